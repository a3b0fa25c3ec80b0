//! The part of a history in which Nodes are deleted, and keys try to register them as the policy lets them.

use fakes::api_server::{NODES, ROLES};
use serde_json::json;

use super::world::{A_WHILE, NAMES, World};
use crate::scene::{pass, tickets_in};

/// The second name's kubelets keep their tickets.
pub(super) const VERSIONS: [&str; 2] = ["v1.34.0", "v1.31.0"];
/// As long as an answer of the source, and the write that follows it, can be under way in two replicas.
const UNDER_WAY: f64 = 10.0;

impl World {
    pub(super) fn has_node(&self, name: usize) -> bool {
        self.fleet.scene.api.store().get(NODES, NAMES[name]).is_some()
    }

    fn has_ticket(&self, name: usize) -> bool {
        self.fleet.scene.tickets().split(' ').any(|it| it == NAMES[name])
    }

    fn is_watched(&self) -> bool {
        self.hosts.iter().any(|host| host.replica.is_some())
    }

    /// Sets a Node's readiness, if there is one.
    pub(super) fn report(&self, name: usize, is_ready: bool) {
        let mut store = self.fleet.scene.api.store();
        let Some(mut node) = store.get(NODES, NAMES[name]) else { return };
        node["status"]["conditions"] = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        store.put(NODES, node);
    }

    /// Each kubelet that has a key and no Node tries.
    pub(super) fn register(&self) {
        for (name, slot) in self.slots.iter().enumerate() {
            if slot.kubelet.key.is_some() && !slot.is_revoked && !self.has_node(name) && self.has_ticket(name) {
                self.fleet.scene.node_of(NAMES[name], VERSIONS[name]);
            }
        }
    }

    pub(super) fn delete_node(&mut self, name: usize) {
        if self.has_node(name) {
            self.fleet.scene.api.store().delete(NODES, NAMES[name]);
        }
        if !self.is_watched() {
            self.forget_deleted_nodes();
        }
    }

    /// Only a replica that saw its Node go knows of a machine that has no record and no ticket.
    pub(super) fn forget_deleted_nodes(&mut self) {
        for name in 0..2 {
            let is_unrecorded = self.fleet.record(&self.slots[name].kubelet.id).is_none();
            self.slots[name].may_need_adopting |= is_unrecorded && !self.has_node(name) && !self.has_ticket(name);
        }
    }

    pub(super) fn empty_role(&mut self) {
        self.fleet.scene.empty_role();
        if !self.is_watched() {
            self.forget_deleted_nodes();
        }
    }

    /// A source that fails takes no ticket from a name that has no Node.
    pub(super) async fn outage(&self, seconds: u32) {
        pass(A_WHILE).await;
        let is_owed = |name: usize| self.has_ticket(name) && !self.has_node(name) && self.is_on_record(name);
        let owed = Vec::from_iter((0..2).filter(|name| is_owed(*name)));
        *self.fleet.machines.is_down.lock() = true;
        pass(seconds.into()).await;
        assert!(owed.into_iter().all(|name| self.has_ticket(name)), "an outage took a ticket");
        *self.fleet.machines.is_down.lock() = false;
    }

    fn is_on_record(&self, name: usize) -> bool {
        self.fleet.record(&self.slots[name].kubelet.id).is_some()
    }

    /// Once a replica has had the time to learn of the end, the name has no ticket, and none is ever written for it.
    pub(super) async fn end(&mut self, name: usize, is_deleted_first: bool) {
        if is_deleted_first {
            self.delete_node(name);
            pass(1.0).await;
        }
        self.fleet.terminate(NAMES[name]);
        pass(UNDER_WAY + 2.0 * A_WHILE).await;
        let known = self.fleet.scene.api.store().history.len();
        assert!(!self.has_ticket(name) || !self.is_watched(), "the dead {} keeps its ticket", NAMES[name]);
        self.delete_node(name);
        pass(A_WHILE).await;
        let store = self.fleet.scene.api.store();
        for (.., role) in store.history[known..].iter().filter(|(resource, ..)| *resource == ROLES) {
            assert!(!tickets_in(role).contains(&NAMES[name]), "the dead {} is given a ticket", NAMES[name]);
        }
    }

    /// At the end of a history, each machine has its Node, and gets it back if that is deleted.
    pub(super) async fn each_can_register(&mut self) {
        for (name, text) in NAMES.into_iter().enumerate() {
            assert!(self.has_node(name), "{text} has been unable to register");
            self.delete_node(name);
            pass(1.0).await;
            assert!(self.has_ticket(name), "{text} has no ticket");
        }
    }
}
