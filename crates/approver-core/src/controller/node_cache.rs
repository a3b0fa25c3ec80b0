//! Every Node's name and Ready condition, and nothing else of it.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use kube::Client;
use parking_lot::RwLock;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::cluster::{SlimNode, WatchStatus};
use crate::{NodeName, NodeState, Nodes, Unavailable};

/// Once the first list has taken this long, the API server is asked about single Nodes, for so many requests at once.
const LONG_LIST: Duration = Duration::from_millis(250);
const ASKERS: usize = 16;

/// The state of each Node, which is `None` if it cannot be read.
pub(super) type States = HashMap<String, Option<NodeState>>;

pub(super) struct NodeCache {
    states: RwLock<States>,
    /// While this is not current, a Node that is missing may well exist.
    pub(super) status: WatchStatus,
    began: Instant,
    first_list: CancellationToken,
    askers: Semaphore,
    client: Client,
}

impl NodeCache {
    pub(super) fn new(client: Client, status: WatchStatus) -> Self {
        let (states, first_list) = Default::default();
        Self { states, status, began: Instant::now(), first_list, askers: Semaphore::new(ASKERS), client }
    }

    /// Whether the first list is still under way.
    pub(super) fn is_early(&self) -> bool {
        !self.first_list.is_cancelled()
    }

    pub(super) fn end_first_list(&self) {
        self.first_list.cancel();
    }

    /// The Nodes for one judgement.
    pub(super) fn asker(&self) -> Asker<'_> {
        Asker { cache: self, turn: OnceCell::new() }
    }

    /// Returns the names of those that are gone.
    pub(super) fn replace(&self, new: States) -> Vec<String> {
        let mut states = self.states.write();
        std::mem::replace(&mut *states, new).into_keys().filter(|name| !states.contains_key(name)).collect()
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

pub(super) struct Asker<'a> {
    cache: &'a NodeCache,
    /// Kept for all its names. If each had to queue, no request of a backlog would get through before the last.
    turn: OnceCell<Option<SemaphorePermit<'a>>>,
}

impl Asker<'_> {
    /// A list of one name, as the approver has no right to `get` Nodes.
    async fn is_known_to_be_absent(&self, name: &NodeName) -> bool {
        let NodeCache { began, askers, client, .. } = self.cache;
        sleep_until(*began + LONG_LIST).await;
        self.turn.get_or_init(|| async { askers.acquire().await.ok() }).await;
        pin!(SlimNode::all(client).fields(&format!("metadata.name={name}")).list()).next().await.is_none()
    }
}

#[async_trait]
impl Nodes for Asker<'_> {
    async fn get(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable> {
        if self.cache.is_early() {
            // A Node that exists, or cannot be read, is left to the list.
            tokio::select! {
                biased;
                () = self.cache.first_list.cancelled() => {}
                true = Box::pin(self.is_known_to_be_absent(name)) => return Ok(None),
            }
        }
        self.cache.status.check().map_err(Unavailable::new)?;
        Ok(self.cache.peek(name.as_str()))
    }
}
