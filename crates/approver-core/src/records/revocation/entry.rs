//! A revoked name, and what is noted beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::NodeName;
use crate::records::NodeIdentity;

pub(crate) type Listed = Arc<BTreeMap<NodeName, Revocation>>;

/// One revoked name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revocation {
    /// The name. The API server refuses every write by the user `system:node:<name>`.
    pub node: NodeName,
    /// What is kept beside it, or `None` if that is damaged.
    pub note: Option<Note>,
}

/// Who revoked a name, when and why, and whose it was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Note {
    /// The machines that are revoked with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<String>,
    /// Whether a machine other than those may have had the name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub or_another: bool,
    /// The user who revoked it.
    pub by: String,
    /// When.
    pub at: Timestamp,
    /// Why, in that user's words, cut to fit. Escape it before you show it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Whether its Node was cordoned for this, and not before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
}

impl Revocation {
    /// A name with its note.
    pub fn new(node: NodeName, note: Note) -> Self {
        Self { node, note: Some(note) }
    }

    /// The machines that its note names.
    pub fn machines(&self) -> &[String] {
        self.note.as_ref().map_or(&[], |note| &note.machines)
    }

    /// When the last client certificate of its name in `records` expires. This is `None` if there is no such certificate,
    /// or if any one's expiry is not known.
    pub fn last_expiry(&self, records: &[NodeIdentity]) -> Option<Timestamp> {
        let mut last = None;
        for record in records.iter().filter(|record| record.spec.node == self.node.as_str()) {
            record.spec.awaited_clients().next().is_none().then_some(())?;
            for certificate in record.spec.certificates.iter().filter(|it| it.is_client()) {
                last = last.max(Some(certificate.not_after?));
            }
        }
        last
    }

    /// Whether its note names all the machines that it is about.
    pub(crate) fn knows_its_machines(&self) -> bool {
        self.note.as_ref().is_some_and(|note| !note.machines.is_empty() && !note.or_another)
    }
}

impl Note {
    /// Takes in a later revocation of the same name, which can only widen it.
    pub(crate) fn widen(&mut self, later: &Self) {
        self.or_another |= later.or_another || self.machines.is_empty() != later.machines.is_empty();
        self.machines = Vec::from_iter(BTreeSet::from_iter(self.machines.iter().chain(&later.machines).cloned()));
        self.cordoned |= later.cordoned;
        if !later.reason.is_empty() {
            self.reason.clone_from(&later.reason);
        }
    }
}
