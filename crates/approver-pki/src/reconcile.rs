//! The loop that both custom resources share: watch, queue, reconcile, and write the status.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use approver_core::cluster::{self, Event, Notice, Objects, Watch, WatchStatus};
use approver_core::queue::{Queue, Work};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::PostParams;
use kube::core::object::HasStatus;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::context::Context;
use crate::error::{Error, Retry};

const WORKERS: usize = 16;
/// Secrets are not watched, as that would need the right to list them all. So a refusal is looked
/// at again, in case a token or a Secret's owner has changed.
const REFUSAL_POLL: Duration = Duration::from_secs(10);
/// A certificate that is due as soon as it is issued must not be renewed in a loop.
pub(crate) const MIN_RENEWAL_GAP: jiff::SignedDuration = jiff::SignedDuration::from_secs(10);

/// All is well.
pub(crate) struct Ready {
    pub(crate) reason: &'static str,
    /// A new message is a new Event.
    pub(crate) message: String,
    /// When to look again, unless `look_every` is sooner.
    pub(crate) renew_at: Timestamp,
    pub(crate) look_every: Duration,
}

impl Ready {
    pub(crate) fn until(reason: &'static str, not_after: Timestamp, renew_at: Timestamp, look_every: Duration) -> Self {
        let message = format!("the certificate is valid until {not_after}, and is renewed at {renew_at:.0}");
        Self { reason, message, renew_at, look_every }
    }
}

pub(crate) trait Reconcile {
    type Object: Resource<DynamicType = ()>
        + HasStatus<Status = Self::Status>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + 'static;
    type Status: Clone + Default + PartialEq;

    /// Brings one object up to date. What it puts in `status` is written even if it then fails.
    async fn reconcile(
        &self,
        context: &Context,
        object: &Self::Object,
        status: &mut Self::Status,
    ) -> Result<Ready, Error>;

    fn conditions(status: &mut Self::Status) -> &mut Vec<Condition>;

    fn forget(&self, _name: &str) {}
}

/// What the watch reads of an object. Our own status writes must not cut a backoff short, so only
/// these count as a change.
#[derive(Deserialize)]
struct Watched {
    metadata: Intent,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Intent {
    name: String,
    uid: String,
    generation: i64,
    annotations: BTreeMap<String, String>,
}

pub(crate) struct Runner<'a, R: Reconcile> {
    pub(crate) reconciler: &'a R,
    pub(crate) context: &'a Context,
    pub(crate) objects: Api<R::Object>,
    pub(crate) status: &'a WatchStatus,
}

impl<R: Reconcile> Runner<'_, R> {
    /// Returns once `stop` is cancelled and the work in hand is done.
    pub(crate) async fn run(&self, stop: &CancellationToken) {
        let queue = Queue::new();
        let turns = stream::repeat(()).then(|()| async {
            let work = queue.next().await;
            self.context.leadership.acquired().await;
            work
        });
        tokio::select! {
            () = turns.take_until(stop.cancelled()).for_each_concurrent(WORKERS, |work| self.work(work)) => {}
            never = self.watch(&queue) => match never {},
        }
    }

    async fn watch(&self, queue: &Queue<String>) -> Infallible {
        let mut seen = HashMap::new();
        let take = |event| match event {
            Event::Listed(Ok(Watched { metadata: intent })) | Event::Changed(Ok(Watched { metadata: intent })) => {
                if seen.insert(intent.name.clone(), intent.clone()).as_ref() != Some(&intent) {
                    queue.add(intent.name, 0);
                }
            }
            Event::Listed(Err(unreadable)) | Event::Changed(Err(unreadable)) => warn!("{unreadable}"),
            Event::Deleted(gone) => {
                seen.remove(&gone.name);
                queue.add(gone.name, 0);
            }
            Event::Listing | Event::ListEnded | Event::Synced | Event::Failed(_) => {}
        };
        Watch::new(Objects::of(self.objects.clone()), self.status).forever(take).await
    }

    async fn work(&self, work: Work<String>) {
        match self.turn(work.key()).await {
            Ok(None) => {
                self.reconciler.forget(work.key());
                self.context.metrics.forget::<R::Object>(work.key());
            }
            Ok(Some(Retry::After(delay))) => work.revisit_after(delay),
            Ok(Some(Retry::Never)) => work.revisit_after(REFUSAL_POLL),
            Ok(Some(Retry::WithBackoff)) => work.retry(),
            Err(error) => {
                warn!(name = work.key(), "{error}");
                if let Retry::After(delay) = error.retry { work.revisit_after(delay) } else { work.retry() }
            }
        }
    }

    /// Returns when to come back, or `None` if the object is gone.
    async fn turn(&self, name: &str) -> Result<Option<Retry>, Error> {
        let object = cluster::call("read the object", self.objects.get_opt(name)).await?;
        let Some(object) = object.filter(|object| object.meta().deletion_timestamp.is_none()) else { return Ok(None) };
        let mut status = object.status().cloned().unwrap_or_default();
        let (is_ready, reason, message, retry) =
            match self.reconciler.reconcile(self.context, &object, &mut status).await {
                Ok(Ready { reason, message, renew_at, look_every }) => {
                    let until_due = Duration::try_from(renew_at.duration_since(self.context.now())).unwrap_or_default();
                    (true, reason.to_owned(), message, Retry::After(until_due.min(look_every)))
                }
                Err(Error { reason, message, retry }) => (false, reason, message, retry),
            };
        self.context.metrics.set_ready(&object, is_ready);
        let ready = Condition {
            type_: "Ready".to_owned(),
            status: if is_ready { "True" } else { "False" }.to_owned(),
            last_transition_time: Time(self.context.now()),
            observed_generation: object.meta().generation,
            reason,
            message,
        };

        let is_news = set_ready(R::conditions(&mut status), ready.clone());
        if object.status() != Some(&status) {
            self.write_status(&object, &status).await?;
        }
        if is_news {
            self.context.check_leading()?;
            self.announce(&object, is_ready, ready).await;
        }
        Ok(Some(retry))
    }

    async fn write_status(&self, read: &R::Object, status: &R::Status) -> Result<(), Error> {
        let (name, params) = (&read.name_any(), &PostParams::default());
        let attempt = |known: Option<R::Object>| async move {
            let mut object = match known {
                Some(object) => object,
                None => cluster::call("read the object", self.objects.get(name)).await?,
            };
            if object.uid() == read.uid() && self.context.check_leading().is_ok() {
                *object.status_mut() = Some(status.clone());
                cluster::call("write the status", self.objects.replace_status(name, params, &object)).await?;
            }
            Ok(())
        };
        let mut known = Some(read.clone());
        cluster::despite_conflicts(|| attempt(known.take())).await?;
        self.context.check_leading()
    }

    async fn announce(&self, object: &R::Object, is_ready: bool, Condition { reason, message, .. }: Condition) {
        let (kind, name) = (R::Object::kind(&()), object.name_any());
        if is_ready {
            info!(%kind, name, reason, "{message}");
        } else {
            warn!(%kind, name, reason, "{message}");
        }
        let notice = Notice::new("kube-approver-pki", object, &reason, &message).warning(!is_ready);
        if let Err(error) = notice.record(&self.context.client).await {
            warn!("{error}");
        }
    }
}

/// Replaces the condition of that type, and returns whether it now says something else.
fn set_ready(conditions: &mut Vec<Condition>, mut ready: Condition) -> bool {
    let before = conditions.extract_if(.., |condition| condition.type_ == ready.type_).last();
    let mut is_news = true;
    if let Some(before) = before.filter(|before| before.status == ready.status) {
        ready.last_transition_time = before.last_transition_time;
        is_news = before.reason != ready.reason || before.message != ready.message;
    }
    conditions.push(ready);
    is_news
}
