//! Events on CSRs, sent under a budget of their own so that they never delay a decision.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use crate::csr::CertificateSigningRequest;
use crate::internal::{Backoff, RateLimit, api};
use crate::{ApiError, Reason};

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

pub(super) struct Notice {
    about: ObjectReference,
    topic: Topic,
    reason: Reason,
    message: String,
}

impl Notice {
    pub(super) fn new(csr: &CertificateSigningRequest, topic: Topic, reason: Reason, message: String) -> Arc<Self> {
        Arc::new(Self { about: csr.object_ref(&()), topic, reason, message })
    }

    /// The same from every replica and after every restart, so that there is one of the Event.
    pub(super) fn name(&self) -> String {
        format!("{}.{}", self.about.uid.as_deref().unwrap_or_default(), self.reason.code().to_lowercase())
    }

    pub(super) fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.about.name.as_ref().map_or(0, String::len) + self.message.len()
    }

    async fn send(&self, client: &Client) -> Result<(), ApiError> {
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(self.name()), ..Default::default() },
            involved_object: self.about.clone(),
            type_: Some(if self.topic == Topic::Approval { "Normal" } else { "Warning" }.to_owned()),
            reason: Some(self.reason.code().to_owned()),
            message: Some(self.message.clone()),
            source: Some(EventSource { component: Some("kube-approver".to_owned()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        // Where the API server wants Events about objects that have no namespace.
        let events = Request::new(Event::url_path(&(), Some("default")));
        let request = events.create(&PostParams::default(), json!(event).to_string().into_bytes());
        match api::send(client, api::CALL_DEADLINE, "record an Event", request).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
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
    pub(super) fn offer(&self, notice: &Arc<Notice>) -> bool {
        let waiting = &mut self.waiting.lock()[notice.topic as usize];
        let has_room = waiting.len() < notice.topic.room();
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
            let failure = notice.send(client).await.err();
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
