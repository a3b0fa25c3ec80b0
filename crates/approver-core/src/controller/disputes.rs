//! With `cloud: none`, tells of each Node that reports what another does. Such a Node need never file a request.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::Running;
use super::events::Topic;
use crate::cluster::SlimNode;
use crate::source::nodes::Dispute;
use crate::text::printable;

const PERIOD: Duration = Duration::from_secs(5);
/// Every Node may be in one, as behind a NAT.
const IN_A_PERIOD: usize = 20;

impl Running {
    pub(super) async fn announce_disputes(self: Arc<Self>) {
        let (approver, mut told) = (&self.setup.approver, HashSet::new());
        let Some(source) = approver.source_of_nodes() else { return std::future::pending().await };
        loop {
            sleep(PERIOD).await;
            let mut disputes = source.claims.read().disputes(approver.now(), &approver.shared);
            disputes.retain(|node, _| node.parse().is_ok_and(|node| approver.scope.check_node(&node).is_ok()));
            self.setup.metrics.disputed_nodes.set(Some(disputes.len()));
            told.retain(|node| disputes.contains_key(node));
            disputes.retain(|node, _| self.may_decide() && !told.contains(node));
            for (node, dispute) in disputes.into_iter().take(IN_A_PERIOD) {
                if self.announce_dispute(&node, dispute) {
                    told.insert(node);
                }
            }
        }
    }

    /// Returns whether there was room for its Event.
    fn announce_dispute(&self, name: &str, Dispute { uid, san, rival }: Dispute) -> bool {
        let message = format!(
            "it reports {san}, and was not seen to do so before the Node {}; {}",
            printable(&rival, 253),
            Dispute::ADVICE
        );
        let notice = SlimNode::named(name.to_owned(), uid).notice("AddressDisputed", &message);
        let is_told = self.setup.dry_run || self.outbox.offer(Topic::Violation, &Arc::new(notice));
        if is_told {
            warn!(node = name, reason = "AddressDisputed", "{message}");
        }
        is_told
    }
}
