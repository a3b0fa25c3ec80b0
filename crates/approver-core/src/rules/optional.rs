//! The optional checks. Each only holds: what is merely not admitted is not provably false.

use std::collections::HashSet;
use std::net::IpAddr;
use std::str::FromStr;

use async_trait::async_trait;
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

use super::host::primary_sans;
use crate::request::prefix::IpPrefix;
use crate::source::Host;
use crate::text::{list, quote};
use crate::{Check, Invalid, Objection, Reason, Request, San, Unavailable};

/// Holds a request unless a regular expression matches the whole of its node name.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeNamePattern {
    written: String,
    anchored: Regex,
}

impl PartialEq for NodeNamePattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl FromStr for NodeNamePattern {
    type Err = Invalid;

    fn from_str(pattern: &str) -> Result<Self, Invalid> {
        // Compiled alone first, or `a)|(b` would break out of the anchors.
        match Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))) {
            Ok(anchored) => Ok(Self { written: pattern.to_owned(), anchored }),
            Err(error) => {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(Invalid::new(pattern, format!("a regular expression: {cause}")))
            }
        }
    }
}

impl Serialize for NodeNamePattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.written)
    }
}

impl TryFrom<String> for NodeNamePattern {
    type Error = Invalid;

    fn try_from(pattern: String) -> Result<Self, Invalid> {
        pattern.parse()
    }
}

#[async_trait]
impl Check for NodeNamePattern {
    async fn check(&self, request: &Request, _: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        let message = || format!("{} does not match nodeNamePattern {}", request.node(), quote(&self.written));
        let is_refused = !self.anchored.is_match(request.node().as_str());
        Ok(is_refused.then(|| Objection::hold(Reason::NODE_NAME_NOT_ALLOWED, message()).lasting()))
    }
}

/// Holds a request with an IP SAN that is outside all of these prefixes.
#[derive(Clone, Debug)]
pub struct IpPrefixes(pub Vec<IpPrefix>);

impl IpPrefixes {
    fn contain(&self, address: IpAddr) -> bool {
        self.0.iter().any(|prefix| prefix.contains(address))
    }
}

#[async_trait]
impl Check for IpPrefixes {
    async fn check(&self, request: &Request, _: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        let outside = request.sans().iter().find(|san| san.address().is_some_and(|ip| !self.contain(ip)));
        let message = outside.map(|san| format!("{san} is outside ipPrefixes ({})", list(&self.0)));
        Ok(message.map(|it| Objection::hold(Reason::IP_NOT_ALLOWED, it).about_a_san().lasting()))
    }
}

/// Holds a request with a SAN that is not among the machine's primary ones.
///
/// An address that is a pod's today may be another machine's tomorrow, while the certificate lives.
#[derive(Clone, Copy, Debug)]
pub struct PrimaryAddressesOnly;

#[async_trait]
impl Check for PrimaryAddressesOnly {
    async fn check(&self, request: &Request, host: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        let primary = &host.map(|host| primary_sans(request, host)).unwrap_or_default();
        Ok(request.sans().iter().find(|san| !primary.contains(san)).map(|other| {
            let message = format!(
                "{other} is not one of the node's primary addresses and names ({}); give its kubelet --node-ip",
                list(primary)
            );
            Objection::hold(Reason::ADDRESS_NOT_PRIMARY, message).about_a_san()
        }))
    }
}

/// A name must resolve, and only to the `asked` addresses if there are any, within any `prefixes`.
pub(crate) fn check_resolved(
    name: &San,
    resolved: &[IpAddr],
    asked: &HashSet<IpAddr>,
    prefixes: Option<&IpPrefixes>,
) -> Option<Objection> {
    let mut addresses = resolved.iter().map(IpAddr::to_canonical);
    let message = if resolved.is_empty() {
        format!("{name} resolves to nothing")
    } else if let Some(address) = addresses.clone().find(|address| !asked.is_empty() && !asked.contains(address)) {
        format!("{name} resolves to {address}, which is not among the request's addresses")
    } else {
        let prefixes = prefixes?;
        let address = addresses.find(|address| !prefixes.contain(*address))?;
        format!("{name} resolves to {address}, which is outside ipPrefixes")
    };
    Some(Objection::hold(Reason::DNS_MISMATCH, message).about_a_san())
}
