//! A name or a range of addresses by which clients may reach an API server.

use std::net::IpAddr;

use crate::San;
use crate::request::prefix::IpPrefix;

/// What no worker may have in a serving certificate. The cluster's CA signs those, so their holder could pose as the
/// API server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reserved {
    what: What,
    /// Where it is reserved. It completes the sentence "… is reserved, as …".
    pub(crate) why: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum What {
    /// Its first label may be `*`.
    Name(String),
    Range(IpPrefix),
}

impl Reserved {
    /// Why something is reserved in every cluster, if it is.
    pub(crate) fn everywhere(san: &San) -> Option<&'static str> {
        let name = match san {
            San::Ip(address) => {
                return (address.is_loopback() || address.is_unspecified()).then_some("it is every host's own address");
            }
            San::Dns(name) => name,
        };
        match Vec::from_iter(name.split('.'))[..] {
            [.., "localhost"] => Some("it is every host's own name"),
            ["kubernetes"] | ["kubernetes", "default"] | [_, _, "svc", ..] => Some("it is the name of a Service"),
            _ => None,
        }
    }

    /// One name, wildcard or address. `why` completes the sentence "… is reserved, as …".
    pub fn host(host: &str, why: &'static str) -> Self {
        match San::parse(host.trim_matches(['[', ']'])) {
            San::Dns(name) => Self { what: What::Name(name), why },
            San::Ip(address) => Self::range(IpPrefix(address.into()), why),
        }
    }

    /// Every address in a range.
    pub fn range(range: IpPrefix, why: &'static str) -> Self {
        Self { what: What::Range(range), why }
    }

    /// Whether a certificate with `san` would be good for any of it.
    pub fn covers(&self, san: &San) -> bool {
        match (&self.what, san) {
            (What::Range(range), San::Ip(address @ IpAddr::V4(v4))) => {
                // A range of IPv6 covers IPv4 only if it is written for that, and not by being wide.
                range.contains(*address) || (range.0.prefix_len() >= 96 && range.contains(v4.to_ipv6_mapped().into()))
            }
            (What::Range(range), San::Ip(address)) => range.contains(*address),
            (What::Name(own), San::Dns(name)) => match own.strip_prefix("*.") {
                Some(domain) => name.split_once('.').is_some_and(|(_, rest)| rest == domain),
                None => own == name,
            },
            (What::Name(_), San::Ip(_)) | (What::Range(_), San::Dns(_)) => false,
        }
    }
}
