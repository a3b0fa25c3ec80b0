//! What every step of a job needs to know: the cluster, the time, and whether it may write.

use std::sync::Arc;

use approver_core::Leadership;
use jiff::Timestamp;
use kube::Client;

use crate::Error;
use crate::metrics::Metrics;

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) leadership: Leadership,
    pub(crate) clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub(crate) metrics: Metrics,
}

impl Context {
    /// On the system clock, with no election.
    pub(crate) fn new(client: Client) -> Self {
        Self { client, leadership: Leadership::default(), clock: Arc::new(Timestamp::now), metrics: Metrics::default() }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Goes right before each write, as a turn can outlast a term.
    pub(crate) fn check_leading(&self) -> Result<(), Error> {
        self.leadership
            .is_leading()
            .then_some(())
            .ok_or_else(|| Error::passing("Unavailable", "this replica no longer leads"))
    }
}
