//! Whether a replica's view of the cluster is current.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::call::{ApiError, SILENCE_LIMIT};

/// How one [`Watch`](super::Watch) stands. It stops being current by itself, even in a frozen process. Clones share it.
#[derive(Clone, Debug)]
pub struct WatchStatus {
    /// What is watched, for messages.
    what: Arc<str>,
    state: watch::Sender<State>,
}

#[derive(Debug)]
enum State {
    NotTried,
    CurrentUntil(Instant),
    AssumedUntil(Instant),
    Failed(String),
}

impl WatchStatus {
    /// That of a watch on `what` which has yet to begin.
    pub fn new(what: &str) -> Self {
        Self { what: what.into(), state: watch::Sender::new(State::NotTried) }
    }

    /// Whether the view may be relied on just now.
    pub fn is_current(&self) -> bool {
        self.state.borrow().is_current()
    }

    /// Says why it may not.
    pub fn check(&self) -> Result<(), String> {
        match &*self.state.borrow() {
            state if state.is_current() => Ok(()),
            State::Failed(cause) => Err(cause.clone()),
            _ => Err(format!("the watch on {} is down", self.what)),
        }
    }

    /// Waits until the first attempt has ended, well or not.
    pub async fn tried(&self) {
        _ = self.state.subscribe().wait_for(|state| !matches!(state, State::NotTried)).await;
    }

    pub(crate) async fn current(&self) {
        _ = self.state.subscribe().wait_for(State::is_current).await;
    }

    /// Lets work go on for a while with no watch, as when there is nothing to watch.
    pub fn assume_current(&self) {
        self.state.send_replace(State::AssumedUntil(Instant::now() + SILENCE_LIMIT));
    }

    /// Ends the view's currency, and logs nothing.
    pub fn set_failed(&self, cause: String) {
        self.state.send_replace(State::Failed(cause));
    }

    /// Returns whether that is news.
    pub(crate) fn renew(&self, until: Instant) -> bool {
        let before = self.state.send_replace(State::CurrentUntil(until));
        let is_news = !matches!(before, State::CurrentUntil(_)) || !before.is_current();
        if is_news {
            info!("watching {}", self.what);
        }
        is_news
    }

    pub(crate) fn fail(&self, cause: &ApiError) {
        self.set_failed(cause.to_string());
        if cause.is_refusal() {
            error!("{}", cause.with_remedy());
        } else {
            warn!("{cause}");
        }
    }
}

impl State {
    fn is_current(&self) -> bool {
        matches!(self, Self::CurrentUntil(until) | Self::AssumedUntil(until) if Instant::now() < *until)
    }
}

/// Whether a controller's view of the cluster is current. A standby's is too. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<Mutex<Vec<WatchStatus>>>);

impl Readiness {
    /// Adds a watch, and hands it back.
    pub fn add(&self, watch: WatchStatus) -> WatchStatus {
        self.0.lock().push(watch.clone());
        watch
    }

    /// True while every watch is synced.
    pub fn is_ready(&self) -> bool {
        self.0.lock().iter().all(WatchStatus::is_current)
    }
}
