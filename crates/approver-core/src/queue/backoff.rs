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

    /// Every delay in turn, without end. This is a schedule for `backon`, which does all retrying in place.
    pub fn delays(self) -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
        (0..u32::MAX).map(move |failures| self.delay(failures))
    }
}
