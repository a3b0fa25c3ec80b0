//! The records in memory, with only what the rules read.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cluster::{Read, Unreadable};
use crate::records::{Fingerprint, NodeIdentity, Record};

#[derive(Default)]
pub(super) struct Index {
    pub(super) machines: HashMap<String, Arc<Record>>,
    pub(super) unreadable: HashMap<String, Unreadable>,
    pub(super) holders: HashMap<Fingerprint, Arc<Record>>,
    /// By node name.
    pub(super) names: HashMap<String, Vec<Arc<Record>>>,
    /// By the CSR's uid.
    pub(super) awaiting: HashMap<String, Arc<Record>>,
    /// When recording began. With no record left, it begins again.
    pub(super) since: Option<Timestamp>,
}

impl Index {
    pub(super) fn take_in(&mut self, read: &Read<NodeIdentity>) {
        match read {
            Ok(whole) => self.insert(whole.into()),
            Err(unreadable) => {
                self.unlink(&unreadable.identity.name);
                self.unreadable.insert(unreadable.identity.name.clone(), unreadable.clone());
            }
        }
    }

    pub(super) fn insert(&mut self, record: Record) {
        // Our own write's answer can overtake the watch's news of an earlier one.
        let number = |record: &Record| record.version.parse::<u64>().ok();
        let versions = self.machines.get(&record.machine).and_then(|known| number(known).zip(number(&record)));
        // #[gamma::skip(relational.le_to_lt, reason = "the same version is the same record")]
        if versions.is_some_and(|(known, new)| new <= known) {
            return;
        }
        self.unlink(&record.machine);
        let record = Arc::new(record);
        self.since = self.since.into_iter().chain([record.spec.recording_since]).min();
        self.holders.extend(record.spec.certificates.iter().map(|it| (it.sha256, record.clone())));
        self.awaiting.extend(record.spec.awaited.iter().map(|it| (it.uid.clone(), record.clone())));
        self.names.entry(record.spec.node.clone()).or_insert_with(|| Vec::with_capacity(1)).push(record.clone());
        self.machines.insert(record.machine.clone(), record);
    }

    pub(super) fn remove(&mut self, machine: &str) {
        if self.unlink(machine).is_some() && self.machines.is_empty() {
            self.since = None;
        }
    }

    /// Takes the place of `self` after a list.
    pub(super) fn replace(&mut self, listed: Self) {
        let begun = self.since.filter(|_| self.machines.is_empty());
        *self = Self { since: listed.since.or(begun), ..listed };
    }

    fn unlink(&mut self, machine: &str) -> Option<Arc<Record>> {
        self.unreadable.remove(machine);
        let old = self.machines.remove(machine)?;
        old.spec.certificates.iter().for_each(|it| remove_own(&mut self.holders, &it.sha256, &old));
        old.spec.awaited.iter().for_each(|it| remove_own(&mut self.awaiting, &it.uid, &old));
        if let Some(namesakes) = self.names.get_mut(&old.spec.node) {
            namesakes.retain(|it| !Arc::ptr_eq(it, &old));
            if namesakes.is_empty() {
                self.names.remove(&old.spec.node);
            }
        }
        Some(old)
    }
}

fn remove_own<K: Eq + Hash>(map: &mut HashMap<K, Arc<Record>>, key: &K, own: &Arc<Record>) {
    if map.get(key).is_some_and(|record| Arc::ptr_eq(record, own)) {
        map.remove(key);
    }
}
