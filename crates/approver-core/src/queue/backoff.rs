//! Exponential delays with jitter.

use std::time::Duration;

/// Delays that double from a first one up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
}

impl Backoff {
    /// Delays from `first` to `limit`.
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit }
    }

    /// The delay after `earlier_failures` others in a row.
    ///
    /// Jitter takes off up to a fifth, at the limit too, but never goes below the first delay.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let full = self.first.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(self.limit);
        full.mul_f64(1.0 - fastrand::f64() / 5.0).max(self.first)
    }

    /// At most this many retries, with these delays before them.
    pub fn retries(self, most: u32) -> Retries {
        Retries { backoff: self, made: 0, most }
    }
}

/// The retries of one piece of work.
#[derive(Debug)]
pub struct Retries {
    backoff: Backoff,
    made: u32,
    most: u32,
}

impl Retries {
    /// Waits for the next retry, or says at once that there is none left.
    pub async fn wait(&mut self) -> bool {
        let has_more = self.made < self.most;
        if has_more {
            self.made += 1;
            tokio::time::sleep(self.backoff.delay(self.made - 1)).await;
        }
        has_more
    }
}
