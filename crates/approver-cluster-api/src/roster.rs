//! One Cluster's Machines and pools in memory, by name and by address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use approver_core::{NodeName, San};
use tokio::time::Instant;

use crate::Cluster;
use crate::listing::Listing;
use crate::several::Several;

/// How long a Machine's deletion is told of.
const REMEMBERED: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(crate) struct Roster {
    pub(crate) cluster: Option<Cluster>,
    pub(crate) machines: HashMap<String, Arc<Listing>>,
    pub(crate) pools: HashMap<String, Arc<Listing>>,
    by_san: Several<San, Arc<Listing>>,
    by_node: Several<NodeName, Arc<Listing>>,
    by_provider_id: Several<String, Arc<Listing>>,
    /// When each Machine was seen to be deleted, unless one has taken its name since.
    deleted: HashMap<String, Instant>,
}

impl Roster {
    pub(crate) fn is_empty(&self) -> bool {
        self.cluster.is_none() && self.machines.is_empty() && self.pools.is_empty()
    }

    pub(crate) fn add(&mut self, new: &Arc<Listing>) {
        new.sans().for_each(|san| self.by_san.add(san, new.clone()));
        new.nodes.iter().for_each(|node| self.by_node.add(node.clone(), new.clone()));
        new.provider_id.iter().for_each(|id| self.by_provider_id.add(id.clone(), new.clone()));
        if new.is_pool {
            self.pools.insert(new.name.clone(), new.clone());
        } else {
            self.deleted.remove(&new.name);
            self.machines.insert(new.name.clone(), new.clone());
        }
    }

    pub(crate) fn remove(&mut self, old: &Arc<Listing>) {
        let is_it = |it: &Arc<Listing>| Arc::ptr_eq(it, old);
        old.sans().for_each(|san| self.by_san.remove(&san, is_it));
        old.nodes.iter().for_each(|node| self.by_node.remove(node, is_it));
        old.provider_id.iter().for_each(|id| self.by_provider_id.remove(id, is_it));
        if old.is_pool { &mut self.pools } else { &mut self.machines }.remove(&old.name);
    }

    /// A move deletes Machines that live on elsewhere, and pauses them first.
    pub(crate) fn note_deletion(&mut self, machine: &Listing) {
        if self.deleted.len().is_power_of_two() {
            self.deleted.retain(|_, at| at.elapsed() < REMEMBERED);
        }
        if self.cluster.as_ref().is_some_and(|it| !it.is_paused) && !machine.is_paused && !machine.is_pool {
            self.deleted.insert(machine.name.clone(), Instant::now());
        }
    }

    /// The names of the Machines that are being deleted, or have lately been seen to be.
    pub(crate) fn ended(&self) -> impl Iterator<Item = &String> {
        let ending = self.machines.values().filter(|it| it.is_deleted && !it.is_paused).map(|it| &it.name);
        ending.chain(self.deleted.iter().filter(|(_, at)| at.elapsed() < REMEMBERED).map(|(name, _)| name))
    }

    /// The Machines that have a name or an address, on whatever word.
    pub(crate) fn with(&self, san: &San) -> &[Arc<Listing>] {
        self.by_san.get(san)
    }

    /// The Machines that may take a node name. Where one has it firmly, no other counts.
    pub(crate) fn named(&self, name: &NodeName) -> Vec<Arc<Listing>> {
        let san = San::Dns(name.to_string());
        let (firm, others): (Vec<_>, _) = self.with(&san).iter().cloned().partition(|it| it.has_firmly(&san));
        if firm.is_empty() { others } else { firm }
    }

    /// A Machine's names, less any that it yields to another.
    pub(crate) fn names_of(&self, machine: &Listing) -> Vec<NodeName> {
        let is_kept = |name: &&NodeName| self.named(name).iter().any(|it| it.name == machine.name);
        let (firm, others) = machine.names.split_at(machine.firm_names);
        firm.iter().chain(others.iter().filter(is_kept)).cloned().collect()
    }

    /// A host of bare metal can pass from one Machine to the next, and while both have its id that names neither.
    pub(crate) fn with_provider_id(&self, id: &str) -> Option<&Listing> {
        if let [machine] = self.by_provider_id.get(&id.to_lowercase()) { Some(machine) } else { None }
    }

    /// The Machines and pools that a Node says that it is of.
    pub(crate) fn claimed_by(&self, node: &NodeName) -> &[Arc<Listing>] {
        self.by_node.get(node)
    }

    /// The pool that stands for a machine, by what follows the namespace in that one's id.
    pub(crate) fn pool_of(&self, machine: &str) -> Option<&Arc<Listing>> {
        let pool = machine.rmatch_indices('.').find_map(|(at, _)| self.pools.get(&machine[..at]));
        pool.filter(|_| !self.machines.contains_key(machine))
    }
}
