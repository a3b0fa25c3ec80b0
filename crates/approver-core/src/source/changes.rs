//! How a source that watches its machines tells of news.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::broadcast;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::NodeName;

/// More news than this at once counts as news of every node.
const ROOM: usize = 1024;
/// The same for a branch, of which a process may have hundreds.
const ROOM_IN_A_BRANCH: usize = 128;

/// Has a [`Controller`](crate::Controller) look at held requests at once, and not in their next round. Clones share it.
#[derive(Clone, Debug)]
pub struct Changes {
    news: broadcast::Sender<Option<NodeName>>,
    is_lost: Arc<AtomicBool>,
    death: CancellationToken,
}

impl Default for Changes {
    fn default() -> Self {
        Self { news: broadcast::Sender::new(ROOM), is_lost: Arc::default(), death: CancellationToken::new() }
    }
}

impl Changes {
    /// One with news of its own, whose [lifeline](Self::lifeline) is this one's.
    #[must_use]
    pub fn branch(&self) -> Self {
        Self { news: broadcast::Sender::new(ROOM_IN_A_BRANCH), is_lost: Arc::default(), death: self.death.clone() }
    }

    /// Says that the facts behind a node name have changed.
    pub fn of(&self, name: &NodeName) {
        _ = self.news.send(Some(name.clone()));
    }

    /// Says that any may have.
    pub fn of_all(&self) {
        _ = self.news.send(None);
    }

    /// Says whether the machines are out of sight. While they are, a leader offers its Lease to other replicas.
    pub fn set_lost(&self, is_lost: bool) {
        self.is_lost.store(is_lost, Relaxed);
    }

    /// For a task to hold that must never end. If it does, as by a panic, the facts will never be current again, and a
    /// controller ends too.
    pub fn lifeline(&self) -> DropGuard {
        self.death.clone().drop_guard()
    }

    /// Whether such a task has ended.
    pub fn is_dead(&self) -> bool {
        self.death.is_cancelled()
    }

    pub(crate) async fn while_alive<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.death.run_until_cancelled(work).await
    }

    /// What was last [said](Self::set_lost).
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// The news from now on. Anything but a name stands for all of them.
    pub fn subscribe(&self) -> broadcast::Receiver<Option<NodeName>> {
        self.news.subscribe()
    }
}
