//! When a held request is looked at again.
//!
//! Rounds fall on multiples of their period, counted from one start, and each period divides the
//! longer ones. So requests of any age are due together, and share their verifier's calls.

use std::time::Duration;

use tokio::time::Instant;

/// How long a request is in every round.
pub(super) const NEW: Duration = Duration::from_secs(15);
/// How long a hold counts as the normal start of a join.
pub(super) const YOUNG: Duration = Duration::from_mins(1);
/// Kubelets replace a pending CSR after this time, so nobody is waiting for an older one.
pub(super) const WANTED: Duration = Duration::from_mins(15);
/// Every hold gets a look this often, whatever it waits for.
pub(super) const RESYNC: Duration = Duration::from_mins(3);
/// The longest that the end of an outage goes unnoticed.
const IN_AN_OUTAGE: Duration = Duration::from_secs(20);

/// Between a new request's looks. Its node is most likely waiting only for its source to list it.
const WHILE_JOINING: Duration = Duration::from_millis(500);

/// Under each age, the time between any other looks. `kubeadm join` gives up after 5 minutes.
const PERIODS: [(Duration, Duration); 4] = [
    (NEW, Duration::from_secs(1)),
    (YOUNG, Duration::from_secs(2)),
    (Duration::from_mins(5), Duration::from_secs(20)),
    (WANTED, Duration::from_mins(1)),
];

pub(super) struct Rounds(Instant);

impl Rounds {
    pub(super) fn starting_now() -> Self {
        Self(Instant::now())
    }

    /// The next round for something that has waited so long for a fact.
    pub(super) fn for_age(&self, age: Duration) -> Instant {
        self.next(period(age))
    }

    /// The same for a request that a node is waiting on, with a source that tells of no news.
    pub(super) fn for_request(&self, age: Duration) -> Instant {
        self.next(if age < NEW { WHILE_JOINING } else { period(age) })
    }

    /// The same for something that has been failing so long.
    pub(super) fn for_failure(&self, age: Duration) -> Instant {
        self.next(period(age).min(IN_AN_OUTAGE))
    }

    /// The first of the most frequent rounds that is at least this far off.
    pub(super) fn first_after(&self, wait: Duration) -> Instant {
        self.0 + Duration::from_secs((self.0.elapsed() + wait).as_secs() + 1)
    }

    pub(super) fn resync(&self) -> Instant {
        self.next(RESYNC)
    }

    /// The next of the rounds that are this far apart.
    pub(super) fn next(&self, period: Duration) -> Instant {
        let period = period.as_nanos();
        self.0 + Duration::from_nanos_u128((self.0.elapsed().as_nanos() / period + 1) * period)
    }
}

fn period(age: Duration) -> Duration {
    PERIODS.into_iter().find(|(under, _)| age < *under).map_or(RESYNC, |(_, period)| period)
}
