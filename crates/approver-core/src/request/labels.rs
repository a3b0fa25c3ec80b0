//! Node labels that a kubelet cannot set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Invalid, NodeName};

/// Labels for the Nodes of some machines. Each key is one that the admission plugin NodeRestriction keeps from kubelets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct NodeLabels(BTreeMap<String, String>);

impl NodeLabels {
    /// What the approver's own keys start with.
    pub(crate) const PREFIX: &str = "kube-approver.node-restriction.kubernetes.io/";

    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// Whether `key` is one that a policy can give.
    pub fn may_have(key: &str) -> bool {
        Self::try_from(BTreeMap::from([(key.to_owned(), String::new())])).is_ok()
    }

    /// Its keys.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.0.keys().cloned()
    }
}

impl TryFrom<BTreeMap<String, String>> for NodeLabels {
    type Error = Invalid;

    fn try_from(labels: BTreeMap<String, String>) -> Result<Self, Invalid> {
        for (key, value) in &labels {
            let (domain, name) = key.split_once('/').unwrap_or_default();
            if !is_restricted(key) || domain.parse::<NodeName>().is_err() || name.is_empty() || !is_value(name) {
                let expected = "a label that no kubelet can set, such as node-restriction.kubernetes.io/pool or \
                                node-role.kubernetes.io/worker";
                return Err(Invalid::new(key, expected));
            }
            // Whoever owns a key takes it off every other Node.
            if key.starts_with(Self::PREFIX) || key == "node-role.kubernetes.io/control-plane" {
                return Err(Invalid::new(key, "a label that is yours to give"));
            }
            if !is_value(value) {
                return Err(Invalid::new(value, "a label's value (up to 63 letters, digits, -, _ and .)"));
            }
        }
        Ok(Self(labels))
    }
}

/// Whether no kubelet can set a key.
pub(crate) fn is_restricted(key: &str) -> bool {
    let (domain, _) = key.split_once('/').unwrap_or_default();
    domain == "node-role.kubernetes.io" || format!(".{domain}").ends_with(".node-restriction.kubernetes.io")
}

pub(crate) fn is_value(text: &str) -> bool {
    let is_inner = |c: char| matches!(c, '-' | '_' | '.');
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && text.trim_matches(is_inner) == text
}
