//! The Nodes that are verified, and which of them are due for a look. Plain data: nothing here waits.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::Reason;
use crate::cluster::SlimNode;
use crate::request::labels::{self, NodeLabels};
use crate::rules::verified::GRACE;

/// A mismatch outlasts its Node by this, so that a key gains nothing by registering the Node anew.
const REMEMBERED: Duration = Duration::from_mins(10);
/// A false address is forgiven this many times more slowly than it is held against a Node.
const SLOWER_TO_FORGIVE: u32 = 10;

/// What a Node's looks have left.
#[derive(Clone)]
pub(super) struct Mismatch {
    pub(super) reason: Reason,
    pub(super) since: Instant,
    /// The uid of the Node that it was reported of, once it has been.
    pub(super) reported: Option<String>,
    pub(super) deleted: Option<Instant>,
    /// When it last showed only its own addresses, if it still does.
    pub(super) mended: Option<Instant>,
}

impl Mismatch {
    /// Counts a time with no false address. If that started the count anew, a Node could hide behind a moment of truth.
    /// Returns whether anything is left.
    pub(super) fn forgive(&mut self, is_still_mended: bool) -> bool {
        let now = Instant::now();
        let mended = self.mended.unwrap_or(now);
        let left = (mended - self.since).min(GRACE).saturating_sub((now - mended) / SLOWER_TO_FORGIVE);
        (self.since, self.mended) = (now - left, is_still_mended.then_some(now));
        !left.is_zero()
    }
}

#[derive(Default)]
pub(super) struct NodeTable {
    /// The keys that we own, beside those of our prefix.
    keys: BTreeSet<String>,
    /// Those that we owned under an earlier config, and still take off.
    former_keys: BTreeSet<String>,
    /// With only the labels that we could own.
    nodes: HashMap<Arc<str>, Arc<SlimNode>>,
    /// The machines in the labels that have come off.
    former_machines: HashMap<Arc<str>, String>,
    pub(super) mismatches: HashMap<Arc<str>, Mismatch>,
    /// Those that have changed since their last look, and whether each has been Ready meanwhile.
    changed: HashMap<Arc<str>, bool>,
    /// What is left of this pass over all of them, the next last.
    pass: Vec<Arc<str>>,
    /// The label values that have been said to be left out.
    pub(super) unfit: HashSet<String>,
}

impl NodeTable {
    pub(super) fn new(keys: BTreeSet<String>) -> Self {
        Self { keys, ..Self::default() }
    }

    pub(super) fn owns(&self, key: &str) -> bool {
        key.starts_with(NodeLabels::PREFIX) || self.keys.contains(key) || self.former_keys.contains(key)
    }

    /// A Node's labels that we own.
    pub(super) fn labels_of(&self, node: &SlimNode) -> BTreeMap<String, String> {
        node.labels.iter().filter(|(key, _)| self.owns(key)).cloned().collect()
    }

    /// Takes in the keys that have been noted as ours.
    pub(super) fn set_former_keys(&mut self, noted: &BTreeSet<String>) {
        self.former_keys = noted - &self.keys;
        let has_one = |node: &SlimNode| node.labels.iter().any(|(key, _)| self.former_keys.contains(key));
        for (name, _) in self.nodes.iter().filter(|(_, node)| has_one(node)) {
            self.changed.entry(name.clone()).or_default();
        }
    }

    /// The config's keys, and the former ones that a verified Node still has.
    pub(super) fn keys_in_use(&self) -> BTreeSet<String> {
        let verified =
            || self.nodes.values().filter(|node| node.labels.iter().any(|it| it.0.starts_with(NodeLabels::PREFIX)));
        let is_left = |key: &&String| verified().any(|node| node.labels.iter().any(|(own, _)| own == *key));
        self.keys.iter().chain(self.former_keys.iter().filter(is_left)).cloned().collect()
    }

    /// Takes in a Node. One that a list shows for the first time waits for its turn in a pass.
    pub(super) fn put(&mut self, mut node: SlimNode, is_listed: bool) {
        node.labels.retain(|(key, _)| labels::is_restricted(key));
        node.labels.shrink_to_fit();
        let known = self.nodes.get_key_value(&*node.name);
        let (name, is_due) = match known {
            Some((_, known)) if known.says_the_same_as(&node) && known.taints == node.taints => return,
            Some((name, known)) => (name.clone(), !known.says_the_same_as(&node)),
            None => (node.name.as_str().into(), !is_listed),
        };
        if let Some(machine) =
            known.and_then(|(_, it)| it.verified_machine()).filter(|_| node.verified_machine().is_none())
        {
            self.former_machines.insert(Arc::clone(&name), machine.to_owned());
        }
        if is_due {
            *self.changed.entry(Arc::clone(&name)).or_default() |= node.is_ready();
        }
        self.mismatches.get_mut(&name).into_iter().for_each(|mismatch| mismatch.deleted = None);
        self.nodes.insert(name, node.into());
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.nodes.remove(name);
        self.former_machines.remove(name);
        self.mismatches.get_mut(name).into_iter().for_each(|mismatch| mismatch.deleted = Some(Instant::now()));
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

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Each Node, with the machine of any label that has come off it.
    pub(super) fn all(&self) -> impl Iterator<Item = (&Arc<SlimNode>, Option<&String>)> {
        self.nodes.iter().map(|(name, node)| (node, self.former_machines.get(name)))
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
    pub(super) fn take(&mut self, name: &str) -> Option<(Arc<SlimNode>, bool)> {
        let was_ready = self.changed.remove(name) == Some(true);
        self.nodes.get(name).map(|node| (node.clone(), was_ready || node.is_ready()))
    }

    /// Those that have no label come first.
    pub(super) fn begin_pass(&mut self) {
        // #[gamma::skip(relational.lt_to_le, reason = "one instant")]
        self.mismatches.retain(|_, mismatch| mismatch.deleted.is_none_or(|at| at.elapsed() < REMEMBERED));
        let mut pass = Vec::from_iter(self.nodes.iter());
        pass.sort_by_cached_key(|(_, node)| !node.labels.iter().any(|(key, _)| self.owns(key)));
        self.pass = pass.into_iter().map(|(name, _)| name.clone()).collect();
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
        let stands =
            |it: &&Mismatch| it.reported.is_some() && it.deleted.is_none_or(|at| at.elapsed() < REMEMBERED / 10);
        self.mismatches.values().filter(stands).filter(|it| it.reason == reason).count()
    }
}
