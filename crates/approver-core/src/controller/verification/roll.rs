//! The Nodes that are verified, and which of them are due for a look. Plain data: nothing here waits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::Reason;
use crate::cluster::NodeReport;
use crate::labels::NodeLabels;

/// A doubt outlasts its Node by this, so that a key gains nothing by registering the Node anew.
const REMEMBERED: Duration = Duration::from_mins(10);

/// What a Node's looks have left.
#[derive(Clone)]
pub(super) struct Doubt {
    pub(super) reason: Reason,
    pub(super) since: Instant,
    /// The uid of the Node that it was reported of, once it has been.
    pub(super) reported: Option<String>,
    pub(super) deleted: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Roll {
    /// The keys that we own, beside those of our prefix.
    keys: BTreeSet<String>,
    /// With only our labels.
    nodes: HashMap<Arc<str>, Arc<NodeReport>>,
    pub(super) doubts: HashMap<Arc<str>, Doubt>,
    /// Those that have changed since their last look, and whether each has been Ready meanwhile.
    changed: HashMap<Arc<str>, bool>,
    /// What is left of this pass over all of them, the next last.
    pass: Vec<Arc<str>>,
    /// The label values that have been said to be left out.
    pub(super) unfit: HashSet<String>,
}

impl Roll {
    pub(super) fn new(keys: BTreeSet<String>) -> Self {
        Self { keys, ..Self::default() }
    }

    pub(super) fn owns(&self, key: &str) -> bool {
        key.starts_with(NodeLabels::PREFIX) || self.keys.contains(key)
    }

    /// Takes in a Node. One that a list shows for the first time waits for its turn in a pass.
    pub(super) fn put(&mut self, mut node: NodeReport, is_listed: bool) {
        node.labels.retain(|(key, _)| self.owns(key));
        node.labels.shrink_to_fit();
        let known = self.nodes.get_key_value(&*node.slim.name);
        if known.is_some_and(|(_, known)| known.says_the_same_as(&node)) {
            return;
        }
        let (name, is_due) =
            known.map_or_else(|| (node.slim.name.as_str().into(), !is_listed), |(name, _)| (name.clone(), true));
        if is_due {
            *self.changed.entry(Arc::clone(&name)).or_default() |= node.is_ready();
        }
        self.doubts.get_mut(&name).into_iter().for_each(|doubt| doubt.deleted = None);
        self.nodes.insert(name, node.into());
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.nodes.remove(name);
        self.doubts.get_mut(name).into_iter().for_each(|doubt| doubt.deleted = Some(Instant::now()));
    }

    /// Ends a list, which has shown those that `exists` says.
    pub(super) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        let gone = Vec::from_iter(self.nodes.keys().filter(|name| !exists(name)).cloned());
        gone.iter().for_each(|name| self.remove(name));
    }

    /// Notes if a Node that has just been looked at was deleted meanwhile.
    pub(super) fn settle(&mut self, name: &str) {
        if !self.nodes.contains_key(name) {
            self.remove(name);
        }
    }

    pub(super) fn touch(&mut self, name: &str) {
        if let Some((name, _)) = self.nodes.get_key_value(name) {
            self.changed.entry(name.clone()).or_default();
        }
    }

    pub(super) fn changed(&self) -> impl Iterator<Item = &Arc<str>> {
        self.changed.keys()
    }

    /// A Node for a look, and whether it has been Ready since the last.
    pub(super) fn take(&mut self, name: &str) -> Option<(Arc<NodeReport>, bool)> {
        let was_ready = self.changed.remove(name) == Some(true);
        self.nodes.get(name).map(|node| (node.clone(), was_ready || node.is_ready()))
    }

    /// Those that have no label come first.
    pub(super) fn begin_pass(&mut self) {
        // #[gamma::skip(relational.lt_to_le, reason = "one instant")]
        self.doubts.retain(|_, doubt| doubt.deleted.is_none_or(|at| at.elapsed() < REMEMBERED));
        self.pass = self.nodes.keys().cloned().collect();
        self.pass.sort_by_cached_key(|name| self.nodes.get(name).is_some_and(|node| node.labels.is_empty()));
    }

    pub(super) fn is_in_a_pass(&self) -> bool {
        !self.pass.is_empty()
    }

    pub(super) fn next_of_the_pass(&mut self, count: usize) -> Vec<Arc<str>> {
        self.pass.split_off(self.pass.len().saturating_sub(count))
    }

    /// How many Nodes stand reported for a reason. One that was deleted a moment ago counts, as it may be back.
    pub(super) fn unverified(&self, reason: Reason) -> usize {
        // #[gamma::skip(relational.lt_to_le, reason = "one instant")]
        let stands = |it: &&Doubt| it.reported.is_some() && it.deleted.is_none_or(|at| at.elapsed() < REMEMBERED / 10);
        self.doubts.values().filter(stands).filter(|it| it.reason == reason).count()
    }
}
