//! What a record says beyond its `spec`. It is an annotation, as the first CRD prunes every field that it does not know.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Fingerprint, NodeIdentity};

const ANNOTATION: &str = "kube-approver.io/standing";

/// Which certificates a machine may show: one that is on no record, and which of those that are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Standing {
    /// Whether it was [adopted](crate::Approver::adopt), and has shown no certificate since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
    /// When it was last adopted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Timestamp>,
    /// By whom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted_by: Option<String>,
    /// When someone else last approved a client certificate for its name against the rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violation: Option<Timestamp>,
    /// Whether it was adopted by force after that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub excused: bool,
    /// When we approved a client request whose certificate was never seen, if it has shown none since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Timestamp>,
    /// Which of its client certificates descend from which bootstrap.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) lives: Vec<Life>,
    /// The id of its own bootstrap token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<String>,
    /// When its id was last found to have passed to a machine with another token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remade: Option<Timestamp>,
}

/// A first client certificate, and the renewals that descend from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Life {
    /// When its bootstrap was filed, or else when its certificate was first seen in use. A kubelet that gave up on one
    /// request uses the later one, whichever is issued first.
    pub(crate) began: Timestamp,
    /// The SHA-256 of its bootstrap's public key. A life with none ends no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<Fingerprint>,
    pub(crate) certificates: Vec<Fingerprint>,
}

impl Standing {
    /// Whether a violation keeps it closed.
    pub fn is_violated(&self) -> bool {
        self.violation.is_some() && !self.excused
    }
}

impl NodeIdentity {
    /// Its standing. One that is damaged reads as violated, so that damage opens nothing.
    pub fn standing(&self) -> Standing {
        let damaged = |_| Standing { violation: Some(Timestamp::UNIX_EPOCH), ..Standing::default() };
        let stored = self.annotations().get(ANNOTATION);
        stored.map(|text| serde_json::from_str(text).unwrap_or_else(damaged)).unwrap_or_default()
    }

    pub(crate) fn set_standing(&mut self, standing: &Standing) {
        if *standing == Standing::default() {
            self.metadata.annotations.iter_mut().for_each(|annotations| _ = annotations.remove(ANNOTATION));
        } else {
            self.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::json!(standing).to_string());
        }
    }
}
