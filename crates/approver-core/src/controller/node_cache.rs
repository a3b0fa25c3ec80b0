//! Every Node's name and Ready condition, and nothing else of it.

use std::collections::HashMap;

use async_trait::async_trait;
use parking_lot::RwLock;

use crate::cluster::Sight;
use crate::{NodeName, NodeState, Nodes, Unavailable};

/// The state of each Node, which is `None` if it cannot be read.
pub(super) type States = HashMap<String, Option<NodeState>>;

pub(super) struct NodeCache {
    states: RwLock<States>,
    /// While this is not current, a Node that is missing may well exist.
    pub(super) sight: Sight,
}

impl NodeCache {
    pub(super) fn new(sight: Sight) -> Self {
        Self { states: RwLock::default(), sight }
    }

    pub(super) fn replace(&self, states: States) {
        *self.states.write() = states;
    }

    pub(super) fn set(&self, name: String, state: Option<NodeState>) {
        self.states.write().insert(name, state);
    }

    pub(super) fn remove(&self, name: &str) {
        self.states.write().remove(name);
    }

    /// The last state seen, however long ago.
    pub(super) fn peek(&self, name: &str) -> Option<NodeState> {
        self.states.read().get(name).map(|state| state.unwrap_or(NodeState::UNREADABLE))
    }

    /// Whether a Node has come, gone or changed its readiness since it was `seen`.
    pub(super) fn has_changed(&self, name: &str, seen: Option<NodeState>) -> bool {
        self.peek(name).map(|node| node.ready) != seen.map(|node| node.ready)
    }

    pub(super) fn is_unreadable(&self, name: &str) -> bool {
        self.states.read().get(name).is_some_and(Option::is_none)
    }

    pub(super) fn unreadable(&self) -> usize {
        self.states.read().values().filter(|state| state.is_none()).count()
    }
}

#[async_trait]
impl Nodes for NodeCache {
    async fn get(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable> {
        if !self.sight.is_current() {
            return Err(Unavailable::new("the watch on Nodes is down"));
        }
        Ok(self.peek(name.as_str()))
    }
}
