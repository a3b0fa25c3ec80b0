//! Keeps the gauge `gate_open` current, and logs its changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::Running;
use crate::gate::Gate;

/// A reading gets one period to finish, so the gauge is never older than two.
const PERIOD: Duration = Duration::from_secs(30);

impl Running {
    pub(super) async fn watch_gate(self: Arc<Self>) {
        let mut logged = None;
        loop {
            let next = Instant::now() + PERIOD;
            let ignored = &self.setup.approver.scope.ignore_nodes;
            let is_open = |gate: Gate| gate.is_open() || gate.renews_beyond(ignored).is_some();
            let is_open = match timeout(PERIOD, Gate::read(&self.setup.client)).await {
                Ok(gate) => gate.map(is_open).map_err(|error| error.to_string()),
                Err(_) => Err("the API server is too slow".to_owned()),
            };
            let known = is_open.as_ref().ok().copied();
            self.setup.metrics.gate_open.set(known.map(usize::from));
            match is_open {
                _ if logged.replace(known) == Some(known) => {}
                Ok(true) => warn!("the gate is open: the built-in approver can approve nodes unchecked; run `doctor`"),
                Ok(false) => info!("the gate is shut"),
                Err(cause) => warn!("it is not known whether the gate is shut: {cause}"),
            }
            sleep_until(next).await;
        }
    }
}
