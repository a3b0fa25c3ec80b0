//! Follows which machines the source has seen end, for the tickets and the taints.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Running;
use crate::rules::registration::Tenancy;
use crate::{Look, NodeName};

/// Between askings of a source that tells of no news.
const PERIOD: Duration = Duration::from_secs(15);
/// The least time between askings, and the most that news waits.
const PAUSE: Duration = Duration::from_millis(250);

impl Running {
    pub(super) async fn watch_ends(self: Arc<Self>) {
        let mut has_warned = false;
        loop {
            sleep(PAUSE).await;
            let matters =
                self.keeper.iter().any(|it| it.has_given_any()) || self.verification.iter().any(|it| it.has_nodes());
            if !matters || !self.may_decide() {
                continue;
            }
            match self.setup.approver.ended().await {
                Ok(ended) => {
                    let (now, before) = (Arc::new(ended), self.ended_machines());
                    self.ends.send_replace(now.clone());
                    self.keeper.iter().for_each(|it| it.hear_of_machines(&(&*now ^ &*before)));
                    has_warned = false;
                }
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(failure) => warn!("it is not known which machines have ended: {failure}"),
            }
            _ = timeout(PERIOD, self.source_news.notified()).await;
        }
    }

    pub(super) async fn tenancy(&self, name: &NodeName, look: Look) -> Tenancy {
        let has_ready_node = |name: &NodeName| self.nodes.peek(name.as_str()).is_some_and(|node| node.ready);
        self.setup.approver.tenancy(name, look, &self.ended_machines(), has_ready_node).await
    }

    /// As last seen.
    pub(super) fn ended_machines(&self) -> Arc<HashSet<String>> {
        self.ends.borrow().clone()
    }
}
