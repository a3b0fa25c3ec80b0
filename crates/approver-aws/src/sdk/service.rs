//! One AWS service's budget: its rate limit, its deadlines, its retries and its back-off.

use std::sync::Arc;
use std::time::Duration;

use approver_core::Look;
use approver_core::queue::{Backoff, RateLimit};
use backon::Retryable;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use super::failure::{ATTEMPT_DEADLINE, Failure, Operation};
use super::metrics::Metrics;
use super::room::Health;

const ATTEMPTS: usize = 3;
const NOTICEABLE_WAIT: Duration = Duration::from_millis(50);
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
const THROTTLED: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// How much of a service may be used.
pub(super) struct Budget {
    pub(super) per_second: u32,
    pub(super) burst: u32,
    /// Also bounds the memory that answers take.
    pub(super) in_flight: usize,
}

impl Budget {
    /// EC2 refills 20 a second for the whole account and region, and others need it too.
    pub(super) const DESCRIBE: Self = Self { per_second: 10, burst: 20, in_flight: 3 };
}

/// The right to have a call in flight, and a token for its first attempt.
pub(super) struct Permit {
    _slot: Option<OwnedSemaphorePermit>,
    has_token: bool,
    /// Whose budget pays for its further attempts and pages.
    look: Look,
    /// Whether its holder has another way to ask, which is better tried than a repeat.
    pub(super) has_fallback: bool,
    /// Whether the rate limit made it wait.
    pub(super) was_limited: bool,
}

/// A token from the rounds' half of the budget.
pub(super) struct Share {
    was_limited: bool,
}

struct Throttle {
    streak: u32,
    until: Instant,
}

pub(super) struct Service {
    limit: RateLimit,
    /// A round's call takes a token from this first, and then one from `limit` like any other.
    rounds: RateLimit,
    slots: Arc<Semaphore>,
    /// Shared by all calls: being throttled is a fact about the account, not about one call.
    throttle: Mutex<Throttle>,
    pub(super) health: Health,
    metrics: Metrics,
}

impl Service {
    pub(super) fn new(budget: &Budget, metrics: Metrics) -> Self {
        Self {
            limit: RateLimit::new(budget.per_second, budget.burst),
            rounds: RateLimit::new(budget.per_second / 2, budget.burst / 2),
            slots: Arc::new(Semaphore::new(budget.in_flight)),
            throttle: Mutex::new(Throttle { streak: 0, until: Instant::now() }),
            health: Health::default(),
            metrics,
        }
    }

    pub(super) async fn permit(&self) -> Permit {
        let slot = self.slots.clone().acquire_owned().await.ok();
        let asked = Instant::now();
        self.token().await;
        let was_limited = asked.elapsed() > NOTICEABLE_WAIT;
        Permit { _slot: slot, has_token: true, look: Look::First, has_fallback: false, was_limited }
    }

    pub(super) async fn share_of_rounds(&self) -> Share {
        let asked = Instant::now();
        self.rounds.acquire().await;
        Share { was_limited: asked.elapsed() > NOTICEABLE_WAIT }
    }

    pub(super) async fn permit_from(&self, share: Share) -> Permit {
        let permit = self.permit().await;
        Permit { look: Look::Again, was_limited: permit.was_limited || share.was_limited, ..permit }
    }

    /// Reads a list to its end. `send` asks for the page with a token, and `read` takes in a page and
    /// returns its token for the next. A page can be empty and still have a successor.
    pub(super) async fn pages<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        permit: &mut Permit,
        operation: Operation,
        send: impl Fn(Option<String>) -> F,
        mut read: impl FnMut(T) -> Option<String>,
    ) -> Result<(), Failure> {
        let mut token = None;
        loop {
            let page = self.call(permit, operation, || send(token.clone())).await?;
            token = read(page).filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
    }

    /// Makes one call, such as for one page, in up to three attempts that each take a token.
    pub(super) async fn call<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        permit: &mut Permit,
        operation: Operation,
        send: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let Permit { has_token, look, has_fallback, .. } = permit;
        (|| self.attempt(std::mem::take(has_token), *look, operation, send()))
            .retry(RETRY.delays().take(ATTEMPTS - 1))
            .when(|failure| matches!(failure, Failure::Throttled) || (failure.is_outage() && !*has_fallback))
            .await
    }

    async fn attempt<T, E: Into<Failure>>(
        &self,
        has_token: bool,
        look: Look,
        operation: Operation,
        send: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        if !has_token {
            if look == Look::Again {
                self.rounds.acquire().await;
            }
            self.token().await;
        }
        let (started, call) = (Instant::now(), self.health.begin());
        let result =
            timeout(ATTEMPT_DEADLINE, send).await.map_or(Err(Failure::TimedOut), |sent| sent.map_err(Into::into));
        call.end(matches!(result, Err(Failure::Throttled)));
        let outcome = result.as_ref().map_or_else(Failure::outcome, |_| "success");
        self.metrics.count_call(operation, outcome, started.elapsed());

        let mut throttle = self.throttle.lock();
        match result {
            Ok(_) => throttle.streak /= 2,
            Err(Failure::Throttled) => {
                throttle.until = Instant::now() + THROTTLED.delay(throttle.streak);
                throttle.streak = (throttle.streak + 1).min(8);
            }
            Err(_) => {}
        }
        result
    }

    async fn token(&self) {
        let until = self.throttle.lock().until;
        if until > Instant::now() {
            sleep_until(until).await;
        }
        self.limit.acquire().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const OPERATION: Operation = Operation { service: "ec2", name: "DescribeInstances" };

    /// Makes `calls` calls that each fail this way, and returns when each attempt was made.
    async fn attempts(calls: usize, failure: fn() -> Failure) -> Vec<Duration> {
        let (service, start, times) =
            (Service::new(&Budget::DESCRIBE, Metrics::default()), Instant::now(), RefCell::new(Vec::new()));
        let send = || async {
            times.borrow_mut().push(start.elapsed());
            Err::<(), _>(failure())
        };
        let call = |_| async { service.call(&mut service.permit().await, OPERATION, send).await.unwrap_err() };
        futures::future::join_all((0..calls).map(call)).await;
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_take_tokens_like_any_call() {
        let times = attempts(100, || Failure::Passing(String::new())).await;
        assert_eq!(times.len(), 300);
        assert!(times[299] >= Duration::from_secs((300 - 20) / 10), "{:?}", times[299]);
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_slows_every_call_far_below_the_rate_limit() {
        let times = attempts(10, || Failure::Throttled).await;
        assert!(times[29] >= Duration::from_secs(20), "{:?}", times[29]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_not_retried() {
        assert_eq!(attempts(1, || Failure::Forbidden).await.len(), 1);
    }
}
