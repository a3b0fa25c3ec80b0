//! Keeps the gauges `gate_open` and `registration_open` current, and logs their changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::Running;
use super::metrics::OptionalGauge;
use crate::ApiError;
use crate::gate::{Gate, Registration};

/// A reading gets one period to finish, so a gauge is never older than two.
const PERIOD: Duration = Duration::from_secs(30);

/// What to log when a way in is found to be open, shut, or neither.
struct Words {
    open: &'static str,
    shut: &'static str,
    unknown: &'static str,
}

impl Running {
    pub(super) async fn watch_gate(self: Arc<Self>) {
        let words = Words {
            open: "the gate is open: the built-in approver can approve nodes unchecked; run `doctor`",
            shut: "the gate is shut",
            unknown: "it is not known whether the gate is shut",
        };
        let ignored = &self.setup.approver.scope.ignore_nodes;
        let is_open = |gate: Gate| gate.is_open() || gate.renews_beyond(ignored).is_some();
        keep(&self.setup.metrics.gate_open, words, || async { Gate::read(&self.setup.client).await.map(is_open) })
            .await;
    }

    pub(super) async fn watch_registration(self: Arc<Self>) {
        let words = Words {
            open: "the key of a machine that is gone can register a Node; run `doctor`",
            shut: "a node needs a ticket to register",
            unknown: "it is not known whether a node needs a ticket to register",
        };
        let read = || async {
            let registration = Registration::read(&self.setup.client).await?;
            if let (Registration::Blocked(cause), Some(keeper)) = (&registration, &self.keeper) {
                keeper.failing.fail(&format!("the policy {} is in force, and {cause}", Registration::POLICY));
            }
            Ok(registration.is_open(&self.setup.approver.scope.ignore_nodes))
        };
        keep(&self.setup.metrics.registration_open, words, read).await;
    }
}

async fn keep<F: Future<Output = Result<bool, ApiError>>>(gauge: &OptionalGauge, words: Words, read: impl Fn() -> F) {
    let mut logged = None;
    loop {
        let next = Instant::now() + PERIOD;
        let is_open = match timeout(PERIOD, read()).await {
            Ok(is_open) => is_open.map_err(|error| error.to_string()),
            Err(_) => Err("the API server is too slow".to_owned()),
        };
        let known = is_open.as_ref().ok().copied();
        gauge.set(known.map(usize::from));
        match is_open {
            _ if logged.replace(known) == Some(known) => {}
            Ok(true) => warn!("{}", words.open),
            Ok(false) => info!("{}", words.shut),
            Err(cause) => warn!("{}: {cause}", words.unknown),
        }
        sleep_until(next).await;
    }
}
