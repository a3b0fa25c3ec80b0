//! Events on CSRs and Nodes, sent under a budget of their own so that they never delay a decision.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use crate::cluster::Notice;
use crate::queue::{Backoff, RateLimit};

const PER_SECOND: u32 = 10;
const BURST: u32 = 25;
const AFTER_A_FAILURE: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// What an Event is about. Each topic has room of its own and its turn, so a flood of one delays no other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Violation,
    Denial,
    Hold,
    Approval,
}

impl Topic {
    const ALL: [Self; 4] = [Self::Violation, Self::Denial, Self::Hold, Self::Approval];

    /// An approval is in the CSR already, so few of those are worth keeping.
    fn room(self) -> usize {
        if self == Self::Approval { 16 } else { 256 }
    }
}

/// The Events that wait to be sent. One stays here until the API server has it.
#[derive(Default)]
pub(super) struct Outbox {
    waiting: Mutex<[VecDeque<Arc<Notice>>; Topic::ALL.len()]>,
    filled: Notify,
}

impl Outbox {
    /// Takes an Event if there is room, and says whether there was.
    pub(super) fn offer(&self, topic: Topic, notice: &Arc<Notice>) -> bool {
        let waiting = &mut self.waiting.lock()[topic as usize];
        let has_room = waiting.len() < topic.room();
        if has_room {
            waiting.push_back(notice.clone());
            self.filled.notify_one();
        }
        has_room
    }

    pub(super) async fn flushed(&self) {
        while !self.is_empty() {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub(super) async fn send_all(&self, client: &Client) {
        let budget = RateLimit::new(PER_SECOND, BURST);
        let mut failures: u32 = 0;
        for topic in Topic::ALL.into_iter().cycle() {
            while self.is_empty() {
                self.filled.notified().await;
            }
            let Some(notice) = self.waiting.lock()[topic as usize].front().cloned() else { continue };
            budget.acquire().await;
            let failure = notice.record(client).await.err();
            {
                let waiting = &mut self.waiting.lock()[topic as usize];
                waiting.pop_front();
                waiting.extend(failure.as_ref().filter(|error| !error.is_invalid()).map(|_| notice));
            }
            let Some(error) = failure else {
                failures = 0;
                continue;
            };
            if failures == 0 {
                warn!("{error}");
            }
            sleep(AFTER_A_FAILURE.delay(failures).max(error.retry_after())).await;
            failures = failures.saturating_add(1);
        }
    }

    fn is_empty(&self) -> bool {
        self.waiting.lock().iter().all(VecDeque::is_empty)
    }
}
