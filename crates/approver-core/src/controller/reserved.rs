//! Keeps the reserved names in sight between requests, so that none is missed, and says when they are not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{error, info};

use super::Running;

const PERIOD: Duration = Duration::from_secs(10);

impl Running {
    pub(super) async fn watch_reserved(self: Arc<Self>) {
        let mut logged = None;
        loop {
            let failure = self.setup.approver.reserved(PERIOD / 2).await.err();
            self.setup.metrics.reserved_synced.set(Some(failure.is_none().into()));
            match &failure {
                _ if failure == logged => {}
                Some(failure) => error!("{failure}; what rests on a prefix, a tag or a node's own word is held"),
                None => info!("the reserved names are in sight again"),
            }
            logged = failure;
            sleep(PERIOD).await;
        }
    }
}
