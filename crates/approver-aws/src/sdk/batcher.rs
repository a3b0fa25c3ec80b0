//! Merges concurrent look-ups into few calls, without making a lone one wait.
//!
//! A batch is chosen only when its call may start, so waiting for the rate limit is what fills it. No
//! key joins a call that has begun, so every answer is newer than its question.
//!
//! A call that no first look needs is a round's, and is paid for from the rounds' share of the budget.
//! The keys of a round also ride along wherever a first look's call has room.

use std::collections::HashMap;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use approver_core::queue::RateLimit;
use approver_core::{Look, Unavailable};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::cache::MAX_AGE;
use super::service::{Permit, Service};

/// First looks that do not fill a batch get this many calls a second. So after a pause nothing waits,
/// and a trickle of them shares calls.
const PART_FULL_PER_SECOND: u32 = 4;
const PART_FULL_BURST: u32 = 2;
/// Time for the rest of a round to arrive.
const GATHER: Duration = Duration::from_millis(25);
/// How long a round's key gives way to first looks.
const GIVES_WAY: Duration = Duration::from_secs(2);

/// One kind of call that answers for many keys.
pub(super) trait Fetch: Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Send + Sync;
    type Value: Clone + Send;

    fn service(&self) -> &Service;

    /// The most keys for the next call.
    fn max_keys(&self) -> usize;

    /// `keys` is never empty, which to AWS would mean "everything".
    fn fetch(
        &self,
        permit: Permit,
        keys: &[Self::Key],
    ) -> impl Future<Output = Result<HashMap<Self::Key, Self::Value>, Unavailable>> + Send;
}

type Reply<F> = oneshot::Sender<Result<Option<<F as Fetch>::Value>, Unavailable>>;
type Batch<F> = HashMap<<F as Fetch>::Key, Vec<Reply<F>>>;

struct Waiter<F: Fetch> {
    key: F::Key,
    look: Look,
    /// Waiters are served in this order.
    due: Instant,
    reply: Reply<F>,
}

struct Shared<F: Fetch> {
    fetch: F,
    /// `Some` exactly while a task is serving the line.
    line: Mutex<Option<Vec<Waiter<F>>>>,
    joined: Notify,
    part_full: RateLimit,
}

pub(super) struct Batcher<F: Fetch>(Arc<Shared<F>>);

impl<F: Fetch> Clone for Batcher<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: Fetch> Batcher<F> {
    pub(super) fn new(fetch: F) -> Self {
        let part_full = RateLimit::new(PART_FULL_PER_SECOND, PART_FULL_BURST);
        Self(Arc::new(Shared { fetch, line: Mutex::new(None), joined: Notify::new(), part_full }))
    }

    /// The value for `key`, or `None` if the call's answer leaves it out.
    pub(super) async fn get(&self, key: F::Key, look: Look) -> Result<Option<F::Value>, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let due = Instant::now() + if look == Look::First { Duration::ZERO } else { GIVES_WAY };
        let start_serving = || {
            tokio::spawn(self.0.clone().serve());
            Vec::new()
        };
        self.0.line.lock().get_or_insert_with(start_serving).push(Waiter { key, look, due, reply });
        self.0.joined.notify_waiters();
        answer.await.unwrap_or_else(|_| {
            Err(Unavailable::new("a call to AWS was given up: it is slow, throttling or out of reach"))
        })
    }
}

impl<F: Fetch> Shared<F> {
    /// Starts calls until nobody is waiting.
    async fn serve(self: Arc<Self>) {
        // After a panic its waiters are told, and the next one starts it again.
        if AssertUnwindSafe(self.start_calls()).catch_unwind().await.is_err() {
            *self.line.lock() = None;
        }
    }

    async fn start_calls(self: &Arc<Self>) {
        loop {
            // Waiters give up by this time, so those that are left are newer and start over.
            if let Ok(permit) = timeout(MAX_AGE, self.permit()).await
                && let Some(batch) = self.take_batch()
            {
                tokio::spawn(self.clone().send(permit, batch));
            }
            let mut line = self.line.lock();
            line.iter_mut().for_each(|waiters| waiters.retain(|waiter| !waiter.reply.is_closed()));
            if line.take_if(|waiters| waiters.is_empty()).is_some() {
                return;
            }
        }
    }

    async fn permit(&self) -> Permit {
        let (service, full) = (self.fetch.service(), self.fetch.max_keys());
        let trickle = async {
            self.has(1, Look::First).await;
            self.part_full.acquire().await;
        };
        let round = async {
            self.has(1, Look::Again).await;
            _ = timeout(GATHER, self.has(full, Look::Again)).await;
            service.share_of_rounds().await
        };
        tokio::select! {
            biased;
            () = self.has(full, Look::First) => service.permit().await,
            () = trickle => service.permit().await,
            share = round => service.permit_from(share).await,
        }
    }

    /// Waits until the line has so many waiters of one kind.
    async fn has(&self, count: usize, look: Look) {
        loop {
            let joined = pin!(self.joined.notified());
            if self.line.lock().iter().flatten().filter(|waiter| waiter.look == look).nth(count - 1).is_some() {
                return;
            }
            joined.await;
        }
    }

    fn take_batch(&self) -> Option<Batch<F>> {
        let (mut line, mut batch, full) = (self.line.lock(), Batch::<F>::new(), self.fetch.max_keys());
        let waiters = line.as_mut()?;
        waiters.sort_by_key(|waiter| waiter.due);
        for waiter in std::mem::take(waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            if batch.len() < full || batch.contains_key(&waiter.key) {
                batch.entry(waiter.key).or_default().push(waiter.reply);
            } else {
                waiters.push(waiter);
            }
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }

    /// However this ends, the batch's waiters are answered or dropped.
    async fn send(self: Arc<Self>, permit: Permit, batch: Batch<F>) {
        let keys: Vec<F::Key> = batch.keys().cloned().collect();
        let Ok(mut fetched) = timeout(MAX_AGE, self.fetch.fetch(permit, &keys)).await else { return };
        for (key, replies) in batch {
            let answer = fetched.as_mut().map(|values| values.remove(&key)).map_err(|error| error.clone());
            let answers = std::iter::repeat_n(answer, replies.len());
            // A waiter that has given up needs no answer.
            replies.into_iter().zip(answers).for_each(|(reply, answer)| _ = reply.send(answer));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::sdk::service::Budget;

    const LATENCY: Duration = Duration::from_millis(50);

    /// Doubles even keys, leaves odd ones out, fails on 666, and records each call's size.
    struct Doubler(Service, Mutex<Vec<usize>>);

    impl Fetch for Doubler {
        type Key = u32;
        type Value = u32;

        fn service(&self) -> &Service {
            &self.0
        }

        fn max_keys(&self) -> usize {
            50
        }

        async fn fetch(&self, _permit: Permit, keys: &[u32]) -> Result<HashMap<u32, u32>, Unavailable> {
            self.1.lock().push(keys.len());
            sleep(LATENCY).await;
            if keys.contains(&666) {
                return Err(Unavailable::new("boom"));
            }
            Ok(keys.iter().filter(|&key| key % 2 == 0).map(|&key| (key, key * 2)).collect())
        }
    }

    fn doubler() -> Batcher<Doubler> {
        Batcher::new(Doubler(Service::new(&Budget::DESCRIBE, Default::default()), Mutex::default()))
    }

    fn calls(batcher: &Batcher<Doubler>) -> Vec<usize> {
        batcher.0.fetch.1.lock().clone()
    }

    /// Keeps `count` keys waiting for ever.
    async fn press(batcher: &Batcher<Doubler>, count: u32, look: Look) {
        let ask = async |key| {
            loop {
                batcher.get(1000 + key, look).await.unwrap();
            }
        };
        join_all((0..count).map(ask)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn lone_lookups_wait_for_nothing_but_their_call() {
        let (batcher, start) = (doubler(), Instant::now());
        assert_eq!(batcher.get(2, Look::First).await, Ok(Some(4)));
        assert_eq!(batcher.get(3, Look::First).await, Ok(None));
        assert_eq!(start.elapsed(), 2 * LATENCY);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_merged_and_cut_at_the_limit() {
        for look in [Look::First, Look::Again] {
            let batcher = doubler();
            let answers = join_all((0..240).map(|n| batcher.get(n / 2 * 2, look))).await;
            assert_eq!(answers, (0..240).map(|n| Ok(Some(n / 2 * 4))).collect::<Vec<_>>());
            assert_eq!(calls(&batcher), [50, 50, 20]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_shares_four_calls_a_second() {
        let batcher = doubler();
        let ask = async |n| {
            sleep(LATENCY * n).await;
            let asked = Instant::now();
            batcher.get(n, Look::First).await.unwrap();
            asked.elapsed()
        };
        let slowest = join_all((0..200).map(ask)).await.into_iter().max().unwrap();
        assert!(slowest <= Duration::from_millis(250) + LATENCY, "{slowest:?}");
        assert_eq!(calls(&batcher).len(), 2 + 4 * 10);
    }

    #[tokio::test(start_paused = true)]
    async fn rounds_take_half_the_budget_and_a_first_look_goes_ahead_of_them() {
        let batcher = doubler();
        let first_look = async {
            sleep(Duration::from_millis(10_100)).await;
            assert_eq!(calls(&batcher).len(), 10 + 5 * 10);
            let asked = Instant::now();
            batcher.get(2, Look::First).await.unwrap();
            assert_eq!(asked.elapsed(), LATENCY);
        };
        tokio::select! {
            () = press(&batcher, 256, Look::Again) => unreachable!(),
            () = first_look => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn first_looks_that_fill_every_call_do_not_starve_a_round() {
        let batcher = doubler();
        let round = async {
            sleep(Duration::from_secs(5)).await;
            timeout(2 * GIVES_WAY, batcher.get(2, Look::Again)).await
        };
        tokio::select! {
            () = press(&batcher, 512, Look::First) => unreachable!(),
            answer = round => assert_eq!(answer, Ok(Ok(Some(4)))),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_never_joins_a_call_that_has_begun() {
        let batcher = doubler();
        let late = async {
            sleep(LATENCY / 2).await;
            batcher.get(2, Look::First).await
        };
        assert_eq!(tokio::join!(batcher.get(2, Look::First), late), (Ok(Some(4)), Ok(Some(4))));
        assert_eq!(calls(&batcher), [1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_call_is_an_error_for_all_and_never_an_absence() {
        let batcher = doubler();
        let answers = join_all([666, 2, 3].map(|key| batcher.get(key, Look::First))).await;
        assert_eq!(answers, vec![Err(Unavailable::new("boom")); 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_that_nobody_waits_for_is_not_sent() {
        let batcher = doubler();
        assert!(futures::FutureExt::now_or_never(batcher.get(2, Look::First)).is_none());
        sleep(LATENCY).await;
        assert_eq!(calls(&batcher), [0; 0]);
    }
}
