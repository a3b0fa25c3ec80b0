//! A job that fails for one Node fails for all of them, so it gets one log line a minute, and a gauge.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

const A_MINUTE: Duration = Duration::from_mins(1);

pub(super) struct Failing {
    /// What a failure means, which opens its line.
    effect: &'static str,
    /// When it last failed, and when that was last logged.
    last: Mutex<Option<(Instant, Instant)>>,
}

impl Failing {
    pub(super) fn new(effect: &'static str) -> Self {
        Self { effect, last: Mutex::new(None) }
    }

    pub(super) fn fail(&self, cause: &str) {
        let mut last = self.last.lock();
        let logged = last.map(|(_, logged)| logged).filter(|at| at.elapsed() < A_MINUTE);
        if logged.is_none() {
            warn!("{}: {cause}", self.effect);
        }
        *last = Some((Instant::now(), logged.unwrap_or_else(Instant::now)));
    }

    /// 1 for a minute after a failure.
    pub(super) fn gauge(&self) -> usize {
        self.last.lock().is_some_and(|(at, _)| at.elapsed() < A_MINUTE).into()
    }
}
