//! How a source that watches its machines tells of news.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::broadcast;

use crate::NodeName;

/// More news than this at once counts as news of every node.
const ROOM: usize = 1024;

/// Has a [`Controller`](crate::Controller) look at held requests at once, and not in their next round. Clones share it.
#[derive(Clone, Debug)]
pub struct Changes {
    news: broadcast::Sender<Option<NodeName>>,
    is_lost: Arc<AtomicBool>,
    has_died: Arc<AtomicBool>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { news: broadcast::Sender::new(ROOM), is_lost: Arc::default(), has_died: Arc::default() }
    }
}

impl Changes {
    /// Says that the facts behind a node name have changed.
    pub fn of(&self, name: &NodeName) {
        _ = self.news.send(Some(name.clone()));
    }

    /// Says that any may have.
    pub fn of_all(&self) {
        _ = self.news.send(None);
    }

    /// Says whether the machines are out of sight. While they are, a leader keeps offering its Lease to other replicas.
    pub fn set_lost(&self, is_lost: bool) {
        self.is_lost.store(is_lost, Relaxed);
    }

    /// Says that a task of the source has died, so that its facts will never be current again. A controller then ends.
    pub fn set_dead(&self) {
        self.has_died.store(true, Relaxed);
    }

    /// Whether that has been said.
    pub fn is_dead(&self) -> bool {
        self.has_died.load(Relaxed)
    }

    #[doc(hidden)]
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Anything but a name stands for all of them.
    #[doc(hidden)]
    pub fn subscribe(&self) -> broadcast::Receiver<Option<NodeName>> {
        self.news.subscribe()
    }
}
