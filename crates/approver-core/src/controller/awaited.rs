//! Sees that nothing stays awaited once it is recorded, refused or gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Running;
use super::issuance::record_key;
use crate::Kind;
use crate::cluster::ApiError;
use crate::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use crate::records::{Awaited, NotRecorded, Outcome, Records};

/// Between looks at those that seem to have ended.
const TICK: Duration = Duration::from_secs(1);
/// Between looks at all that are this old, for the ends that no watch of ours has shown.
const PERIOD: Duration = Duration::from_secs(30);

/// The uids of awaited approvals that seem to have ended with no certificate.
#[derive(Default)]
pub(super) struct Ended(Mutex<HashSet<String>>);

impl Running {
    pub(super) fn note_end(&self, uid: &str) {
        if self.recording().is_some_and(|records| records.awaiting(uid).is_some()) {
            self.ended.0.lock().insert(uid.to_owned());
        }
    }

    pub(super) async fn settle_approvals(self: Arc<Self>, records: Records) {
        let mut last_round = Instant::now();
        loop {
            sleep(TICK).await;
            // #[gamma::skip(relational.ge_to_gt, reason = "one instant")]
            let (ended, is_round) = (std::mem::take(&mut *self.ended.0.lock()), last_round.elapsed() >= PERIOD);
            if ended.is_empty() && !is_round {
                continue;
            }
            let now = self.setup.approver.now();
            // #[gamma::skip(relational.ge_to_gt, reason = "one instant")]
            let is_old = |it: &Awaited| now.duration_since(it.approved).unsigned_abs() >= PERIOD;
            for (machine, awaited) in records.awaited(|it| ended.contains(&it.uid) || (is_round && is_old(it))) {
                if !self.may_decide() || !self.setup.readiness.is_ready() {
                    break;
                }
                if let Err(error) = self.settle(&records, &machine, &awaited).await {
                    warn!(instance = machine, "an approval stays awaited: {error}");
                    sleep(error.retry_after()).await;
                    break;
                }
            }
            if is_round {
                last_round = Instant::now();
            }
        }
    }

    async fn settle(&self, records: &Records, machine: &str, awaited: &Awaited) -> Result<(), ApiError> {
        let is_in_hand = || {
            let backlog = self.backlog.lock();
            backlog.get(&awaited.uid).is_some() || backlog.get(&record_key(&awaited.uid)).is_some()
        };
        if is_in_hand() || records.awaiting(&awaited.uid).is_none() {
            return Ok(());
        }
        let is_lost = match awaited.outcome(&self.setup.client).await? {
            Outcome::UnderWay => return Ok(()),
            _ if is_in_hand() => return Ok(()),
            Outcome::Issued(csr, certificate) if !records.has(certificate) => {
                // #[gamma::skip(relational, reason = "it only says which list to repeat on an overflow")]
                let signer = if awaited.kind == Kind::Serving { SERVING_SIGNER } else { CLIENT_SIGNER };
                self.observe_issued(&Arc::from(csr), signer, true);
                return Ok(());
            }
            Outcome::Issued(..) | Outcome::Refused => false,
            Outcome::Lost => true,
        };
        match records.give_up(machine, &awaited.uid, is_lost, self.setup.approver.now()).await {
            Ok(()) | Err(NotRecorded::Changed) => Ok(()),
            Err(NotRecorded::Failed(error)) => Err(error),
        }
    }
}
