//! A token bucket on tokio's clock, so that tests can pause it.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// The time since the bucket was made. governor's own clocks ignore `tokio::time::pause`.
#[derive(Debug)]
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// A token bucket that serves its waiters in order.
#[derive(Debug)]
pub struct RateLimit {
    bucket: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>,
    line: Mutex<()>,
}

impl RateLimit {
    /// A full bucket of `burst` tokens that refills at `per_second`. Zero counts as one.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let positive = |count: u32| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::per_second(positive(per_second)).allow_burst(positive(burst));
        Self { bucket: RateLimiter::direct_with_clock(quota, TokioClock(Instant::now())), line: Mutex::new(()) }
    }

    /// Waits for a token.
    pub async fn acquire(&self) {
        let _first_in_line = self.line.lock().await;
        while let Err(wait) = self.try_acquire() {
            sleep(wait).await;
        }
    }

    /// Takes a token, or says how long until there is one.
    pub(crate) fn try_acquire(&self) -> Result<(), Duration> {
        self.bucket.check().map_err(|empty| empty.wait_time_from(self.bucket.clock().now()))
    }
}
