//! The names that have a ticket or may be owed one, and why. Plain data: nothing here waits.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::records::Fingerprint;
use crate::{NodeName, NodeState};

/// How long an approval, or the deletion of its Node, keeps a name in mind.
const AN_HOUR: SignedDuration = SignedDuration::from_hours(1);

/// What is known of one name.
#[derive(Clone)]
pub(super) struct Note {
    /// When something last said that a node may want to register under it.
    pub(super) wanted: Timestamp,
    /// When a bootstrap for it was last approved, by anybody.
    pub(super) bootstrapped: Option<Timestamp>,
    /// When we last found one sound, unless its Node has gone or its machine has changed since.
    pub(super) proven: Option<Instant>,
    /// When a person last approved a client request for it, and the certificate that this led to.
    pub(super) vouched: Option<(Timestamp, Option<Fingerprint>)>,
    /// The machine that had it at the last look.
    pub(super) machine: Option<String>,
    /// Whether the Role has it, or is about to, as far as we have taken that in.
    pub(super) has_ticket: bool,
    /// Whether it needed none at the last look, and so is not in the queue.
    pub(super) is_resting: bool,
    pub(super) refused_since: Option<Instant>,
    pub(super) failing_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) names: HashMap<NodeName, Note>,
    /// The Nodes that keep their tickets.
    pub(super) standing: HashSet<NodeName>,
    /// The Node that this approver's pod runs on, which could not come back without one.
    pub(super) own_node: Option<NodeName>,
    /// How many tickets there were at the last count.
    pub(super) given: usize,
}

impl Notes {
    /// A name's note, made if there is none. The caller queues the name.
    pub(super) fn want(&mut self, name: &NodeName, now: Timestamp) -> &mut Note {
        let note = self.names.entry(name.clone()).or_insert_with(|| Note {
            wanted: now,
            bootstrapped: None,
            proven: None,
            vouched: None,
            machine: None,
            has_ticket: false,
            is_resting: false,
            refused_since: None,
            failing_since: None,
        });
        (note.wanted, note.is_resting) = (now, false);
        note
    }

    /// Whether a ticket would be of any use to a name that has this Node.
    pub(super) fn needs_ticket(&self, name: &NodeName, node: Option<NodeState>, now: Timestamp) -> bool {
        let Some(node) = node else { return true };
        // A Node that is older than the bootstrap says nothing of the new kubelet, and may yet be deleted.
        let is_left_over = |at: Timestamp| is_recent(at, now) && node.created.is_some_and(|created| created < at);
        self.standing.contains(name)
            || self.own_node.as_ref() == Some(name)
            || self.names.get(name).and_then(|note| note.bootstrapped).is_some_and(is_left_over)
    }

    /// Takes in the Role. Returns the names that somebody else has put in or taken out.
    pub(super) fn compare(&mut self, tickets: &BTreeSet<NodeName>, now: Timestamp) -> Vec<NodeName> {
        let is_noted = |name: &NodeName| self.names.get(name).is_some_and(|note| note.has_ticket);
        let lost = self.names.iter().filter(|(name, note)| note.has_ticket && !tickets.contains(*name));
        let changed = tickets.iter().filter(|name| !is_noted(name)).chain(lost.map(|(name, _)| name));
        let changed = Vec::from_iter(changed.cloned());
        changed.iter().for_each(|name| self.want(name, now).has_ticket = tickets.contains(name));
        self.given = tickets.len();
        changed
    }
}

pub(super) fn is_recent(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time) < AN_HOUR
}
