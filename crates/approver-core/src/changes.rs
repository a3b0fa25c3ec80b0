//! How a source that watches its machines tells of news.

use tokio::sync::broadcast;

use crate::NodeName;

/// More news than this at once counts as news of every node.
const ROOM: usize = 1024;

/// Has a [`Controller`](crate::Controller) look at held requests at once, and not in their next round. Clones share it.
#[derive(Clone, Debug)]
pub struct Changes(broadcast::Sender<Option<NodeName>>);

impl Default for Changes {
    fn default() -> Self {
        Self(broadcast::Sender::new(ROOM))
    }
}

impl Changes {
    /// Says that the facts behind a node name have changed.
    pub fn of(&self, name: &NodeName) {
        _ = self.0.send(Some(name.clone()));
    }

    /// Says that any may have.
    pub fn of_all(&self) {
        _ = self.0.send(None);
    }

    /// Anything but a name stands for all of them.
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Option<NodeName>> {
        self.0.subscribe()
    }
}
