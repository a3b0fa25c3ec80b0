//! Ready-made [`Check`]s, and their settings. Each only ever holds.

mod dns;

use std::str::FromStr;

use async_trait::async_trait;
use ipnet::IpNet;
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

pub use self::dns::{ResolveDns, Resolver, SystemResolver};
pub use crate::prefix::IpPrefix;
use crate::rules::optional;
use crate::{Check, Invalid, Machine, Objection, Request, Unavailable};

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
    async fn check(&self, request: &Request, _: &Machine) -> Result<Option<Objection>, Unavailable> {
        Ok(optional::check_node_name(request, &self.anchored, &self.written))
    }
}

/// Holds a request with an IP SAN that is outside all of these prefixes.
#[derive(Clone, Debug)]
pub struct IpPrefixes(Vec<IpNet>);

impl IpPrefixes {
    /// With no prefix, no address passes.
    pub fn new(prefixes: impl IntoIterator<Item = IpPrefix>) -> Self {
        Self(prefixes.into_iter().map(|prefix| prefix.0).collect())
    }
}

#[async_trait]
impl Check for IpPrefixes {
    async fn check(&self, request: &Request, _: &Machine) -> Result<Option<Objection>, Unavailable> {
        Ok(optional::check_prefixes(request, &self.0))
    }
}

/// Holds a request with a SAN that is not among the machine's [primary ones](Machine::primary_sans).
///
/// An address that is a pod's today may be another machine's tomorrow, while the certificate lives.
#[derive(Clone, Copy, Debug)]
pub struct PrimaryAddressesOnly;

#[async_trait]
impl Check for PrimaryAddressesOnly {
    async fn check(&self, request: &Request, machine: &Machine) -> Result<Option<Objection>, Unavailable> {
        Ok(optional::check_primary(request, machine))
    }
}
