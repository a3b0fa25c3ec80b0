//! A work queue for any key, in which a pile of failing keys never delays a new one.
//!
//! - A key that is added many times is handed out once.
//! - A key is never in work twice at once; one that is added while in work runs again.
//! - First attempts go before revisits, and those before retries. Within each, the highest rank
//!   goes first, and equal ranks go in order of arrival.
//! - Retries back off per key from 200 ms to 100 s, and share a bucket of 10 a second, burst 100.
//!
//! A [`Controller`](crate::Controller) runs on one too. It has workers for each lane, and a write that fails is a retry.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let queue = approver_core::queue::Queue::new();
//! queue.add("older", 1);
//! queue.add("newer", 2);
//!
//! let work = queue.next().await;
//! assert_eq!(*work.key(), "newer");
//! work.retry(); // Dropping it instead would mean "done".
//! assert_eq!(*queue.next().await.key(), "older");
//! # }
//! ```

mod backoff;
mod limit;
mod state;

use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::backoff::Backoff;
pub use self::limit::RateLimit;
use self::state::{Ending, State};
pub(crate) use self::state::{Lane, Owner};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(100));
const RETRIES_PER_SECOND: u32 = 10;
const RETRY_BURST: u32 = 100;

/// A handle to a queue; clones share it. See the [module](self) for its guarantees.
#[derive(Clone, derive_more::Debug)]
#[debug("Queue {{ .. }}")]
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    changed: Notify,
    retries: RateLimit,
}

impl<K: Clone + Eq + Hash> Default for Queue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    /// An empty queue.
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(State::new()),
            changed: Notify::new(),
            retries: RateLimit::new(RETRIES_PER_SECOND, RETRY_BURST),
        }))
    }

    /// Queues a key that is new or has changed, cutting short any delay that it is in.
    pub fn add(&self, key: K, rank: i64) {
        self.add_to(Lane::First, key, Owner::default(), rank);
    }

    pub(crate) fn add_to(&self, lane: Lane, key: K, owner: Owner, rank: i64) {
        self.change(|state| state.enqueue(key, owner, rank, lane));
    }

    /// Cuts short a key's delay.
    pub(crate) fn wake(&self, key: &K) {
        self.change(|state| state.wake(key));
    }

    /// Lets the retries that are due go on with no token, as whatever failed works again.
    pub(crate) fn release_retries(&self) {
        if self.ready_in(Lane::Retry) > 0 {
            self.change(State::release_retries);
        }
    }

    /// Forgets a key and its failures. If it is in work, that work is not retried.
    pub fn remove(&self, key: &K) {
        self.0.state.lock().remove(key);
    }

    /// How many keys are waiting for a worker or for a retry token.
    pub fn depth(&self) -> usize {
        let mut state = self.0.state.lock();
        state.advance(Instant::now());
        Lane::ALL.into_iter().map(|lane| state.ready_in(lane)).sum()
    }

    pub(crate) fn ready_in(&self, lane: Lane) -> usize {
        self.0.state.lock().ready_in(lane)
    }

    /// Whether no key is waiting, delayed or in work.
    pub fn is_idle(&self) -> bool {
        self.0.state.lock().tracked() == 0
    }

    /// Waits for the next key. Cancelling this future loses nothing.
    pub async fn next(&self) -> Work<K> {
        self.wait_for(|| self.try_next(&Lane::ALL)).await
    }

    /// Repeats `attempt` after each change, and at any time that its error gives.
    pub(crate) async fn wait_for<T>(&self, attempt: impl Fn() -> Result<T, Option<Instant>>) -> T {
        loop {
            let changed = pin!(self.0.changed.notified());
            match attempt() {
                Ok(taken) => return taken,
                Err(Some(wake_at)) => _ = timeout_at(wake_at, changed).await,
                Err(None) => changed.await,
            }
        }
    }

    /// Has whoever [waits](Self::wait_for) try again, for a change outside the queue.
    pub(crate) fn stir(&self) {
        self.0.changed.notify_waiters();
    }

    /// The next key of the first of `lanes` that has any, or when there may be one without anything being added.
    pub(crate) fn try_next(&self, lanes: &[Lane]) -> Result<Work<K>, Option<Instant>> {
        let (mut state, now) = (self.0.state.lock(), Instant::now());
        let next_due = state.advance(now);
        let lane = lanes.iter().copied().find(|lane| state.ready_in(*lane) > 0).ok_or(next_due)?;
        // The token is taken now rather than reserved at the failure, so a new key's retry goes
        // ahead of any number of older ones.
        if lane == Lane::Retry
            && let Err(wait) = self.0.retries.try_acquire()
        {
            return Err(next_due.into_iter().chain([now + wait]).min());
        }
        let (key, failures) = state.start(lane).ok_or(next_due)?;
        Ok(Work { queue: self.clone(), key, failures, ending: Ending::Done })
    }

    fn change(&self, change: impl FnOnce(&mut State<K>)) {
        change(&mut self.0.state.lock());
        self.stir();
    }
}

/// The exclusive right to work on one key. Dropping it finishes the work and forgets its failures.
#[derive(Debug)]
#[must_use = "dropping this finishes the work"]
pub struct Work<K: Clone + Eq + Hash> {
    queue: Queue<K>,
    key: K,
    failures: u32,
    ending: Ending,
}

impl<K: Clone + Eq + Hash> Work<K> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// How many times in a row this key has been retried.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Finishes as a failure: the key comes back after its backoff.
    pub fn retry(mut self) {
        self.ending = Ending::RetryAt(Instant::now() + RETRY_BACKOFF.delay(self.failures));
    }

    /// The same, at a time of the caller's choosing.
    pub(crate) fn retry_at(mut self, due: Instant) {
        self.ending = Ending::RetryAt(due);
    }

    /// Finishes as a success, and has the key come back in a lane at the time of a round.
    pub(crate) fn until_round(mut self, round: Instant, lane: Lane) {
        self.ending = Ending::RoundAt(round, lane);
    }

    /// Finishes as a success, and has the key come back after `delay`, or a year if that is less.
    pub fn revisit_after(mut self, delay: Duration) {
        self.ending = Ending::RevisitAt(Instant::now() + delay.min(Duration::from_hours(365 * 24)));
    }
}

impl<K: Clone + Eq + Hash> Drop for Work<K> {
    fn drop(&mut self) {
        self.queue.change(|state| state.finish(self.key.clone(), self.ending));
    }
}
