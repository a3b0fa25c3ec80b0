//! Ranges of addresses.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Invalid, San};

/// A range of addresses in CIDR notation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct IpPrefix(pub(crate) IpNet);

impl IpPrefix {
    /// Whether `address` is in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl FromStr for IpPrefix {
    type Err = Invalid;

    fn from_str(prefix: &str) -> Result<Self, Invalid> {
        // ipnet alone would read 010.0.0.0 as 10.0.0.0, where other tools read it as octal.
        let has_plain_address = prefix.split_once('/').is_some_and(|(address, _)| address.parse::<IpAddr>().is_ok());
        let parsed = prefix.parse().ok().filter(|_| has_plain_address);
        parsed.map(Self).ok_or_else(|| Invalid::new(prefix, "an IP prefix such as 10.0.0.0/16 or 2001:db8::/56"))
    }
}

impl Serialize for IpPrefix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for IpPrefix {
    type Error = Invalid;

    fn try_from(prefix: String) -> Result<Self, Invalid> {
        prefix.parse()
    }
}

impl San {
    /// Whether it is an address in one of these ranges.
    pub(crate) fn is_within(&self, ranges: &[IpPrefix]) -> bool {
        self.address().is_some_and(|address| ranges.iter().any(|it| it.contains(address)))
    }
}
