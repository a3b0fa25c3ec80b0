//! Whether a replica's view of the cluster is current.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::ApiError;

/// Whether the view of one watch is current. It runs out by itself, even in a frozen process.
#[derive(Clone, Debug, Default)]
pub struct Sight(Arc<AssertUnwindSafe<Mutex<Option<Instant>>>>);

impl Sight {
    /// Takes in an [`Event::CurrentUntil`](super::Event::CurrentUntil) of the watch on `what`.
    pub fn renew(&self, what: &str, until: Instant) {
        if !self.is_current() {
            info!("watching {what}");
        }
        *self.0.lock() = Some(until);
    }

    /// Lets work go on without the watch until then.
    pub(crate) fn waive(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    /// Takes in an error of the watch, and logs it.
    pub fn lose(&self, cause: &ApiError) {
        *self.0.lock() = None;
        if cause.is_refusal() {
            error!("{}", cause.with_remedy());
        } else {
            warn!("{cause}");
        }
    }

    /// Whether the view may be relied on just now.
    pub fn is_current(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

/// Whether a controller's view of the cluster is current. A standby's is too. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AssertUnwindSafe<Mutex<Vec<Sight>>>>);

impl Readiness {
    /// Adds a watch, which is not synced yet.
    pub fn add_watch(&self) -> Sight {
        let sight = Sight::default();
        self.add(&sight);
        sight
    }

    pub(crate) fn add(&self, sight: &Sight) {
        self.0.lock().push(sight.clone());
    }

    /// True while every watch is synced.
    pub fn is_ready(&self) -> bool {
        self.0.lock().iter().all(Sight::is_current)
    }
}
