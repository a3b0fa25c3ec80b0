//! Validated names. Neither kind can hold a wildcard, a quote or a control character.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// RFC 1123's limit, which Kubernetes applies to Node names.
const MAX_LENGTH: usize = 253;

/// Kubernetes does not bound the length of one label, so neither does this.
fn is_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= MAX_LENGTH && name.split('.').all(is_label)
}

/// A name that the API server accepts for a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl NodeName {
    /// The name as written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        if !is_subdomain(name) {
            return Err(Invalid::new(name, "a Node name (lower-case letters, digits, - and .)"));
        }
        Ok(Self(name.to_owned()))
    }
}

impl TryFrom<String> for NodeName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        name.parse()
    }
}

/// A host name or domain, folded to lower case and without its trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct DnsName(String);

impl DnsName {
    /// The folded name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Folds any text the way that names are compared, without judging it.
    pub fn fold(name: &str) -> String {
        name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
    }
}

impl FromStr for DnsName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        let folded = Self::fold(name);
        if !is_subdomain(&folded) {
            return Err(Invalid::new(name, "a DNS name such as corp.example"));
        }
        Ok(Self(folded))
    }
}

impl TryFrom<String> for DnsName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        name.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_names_follow_the_api_servers_rule() {
        for good in ["a", "10.0.1.5", "ip-10-0-1-5.ec2.internal", &"a".repeat(253)] {
            assert!(good.parse::<NodeName>().is_ok(), "{good}");
        }
        for bad in ["", "*", "a?", "A", "a.", ".a", "a..b", "-a", "a-", "a b", &"a".repeat(254)] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn dns_names_ignore_case_and_one_trailing_dot() {
        assert_eq!("Corp.Example.".parse::<DnsName>().unwrap().as_str(), "corp.example");
        assert!("corp.example..".parse::<DnsName>().is_err());
    }
}
