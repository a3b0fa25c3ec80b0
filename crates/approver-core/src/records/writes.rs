//! The writes to a record. Each names the version that it read, so replicas and commands can share them.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{NodeIdentity, Record, Records};
use crate::NodeName;
use crate::cluster::{self, ApiError};

const ACTION: &str = "write a NodeIdentity";
/// Only another process can get in between a read and its write.
const RETRIES: usize = 3;

pub(crate) enum NotRecorded {
    /// The record is not as it was judged by, or is gone.
    Changed,
    Failed(ApiError),
}

impl From<ApiError> for NotRecorded {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

impl Records {
    /// Changes a record that exists.
    pub(crate) async fn change(
        &self,
        machine: &str,
        now: Timestamp,
        change: impl Fn(&mut Record),
    ) -> Result<Record, NotRecorded> {
        self.write(machine, now, |record| (!record.version.is_empty()).then(|| change(record))).await
    }

    /// `change` is given the whole record, or an empty one if there is none, and may decline.
    pub(crate) async fn write(
        &self,
        machine: &str,
        now: Timestamp,
        change: impl Fn(&mut Record) -> Option<()>,
    ) -> Result<Record, NotRecorded> {
        let client = self.client()?;
        // In this order, so that a machine that floods us takes only one of the writers.
        let _turn = self.turn_of(machine).await;
        let _permit = self.shared.writers.acquire().await;

        let mut empty = NodeIdentity::new(machine, Default::default());
        empty.spec.recording_since = self.since().unwrap_or(now);
        // A machine that is new takes one call.
        let mut may_be_stored = self.shared.index.read().machines.contains_key(machine);
        let (empty, change) = (&empty, &change);
        let attempt = |is_stored: bool| async move {
            let stored = if is_stored { self.read(client, machine).await? } else { None };
            let mut stored = stored.unwrap_or_else(|| empty.clone());
            let mut record = Record::with_spec(&stored, stored.spec.clone());
            let standing = record.standing.clone();
            change(&mut record).ok_or(NotRecorded::Changed)?;
            if record.spec == stored.spec && record.standing == standing {
                return Ok(record);
            }
            record.spec.tidy(now);
            record.standing.tidy(&record.spec, now);
            stored.spec = record.spec.clone();
            stored.set_standing(&record.standing);
            // Boxed, as every task that may come to write would carry this large future.
            let written = Box::pin(store(client, &stored)).await?;
            self.shared.index.write().insert((&written).into());
            Ok(record)
        };
        (|| attempt(std::mem::replace(&mut may_be_stored, true)))
            .retry(std::iter::repeat_n(Duration::ZERO, RETRIES))
            .when(|why| matches!(why, NotRecorded::Failed(error) if error.is_conflict()))
            .await
    }

    /// Whether a write to its record would have to wait for another.
    // #[gamma::skip(relational.gt_to_ge, reason = "a needless wait changes no record")]
    pub(crate) fn is_busy(&self, machine: &str) -> bool {
        self.shared.busy.lock().get(machine).is_some_and(|turn| turn.strong_count() > 0)
    }

    pub(super) fn client(&self) -> Result<&Client, ApiError> {
        self.shared.client.as_ref().ok_or_else(|| ApiError::new(ACTION, Some(400), "these records are of no cluster"))
    }

    /// The right to give a name to a machine, which one writer has at a time.
    pub(crate) async fn turn_to_give(&self, name: &NodeName) -> OwnedMutexGuard<()> {
        // No machine's id has a slash.
        self.turn_of(&format!("name/{name}")).await
    }

    async fn turn_of(&self, machine: &str) -> OwnedMutexGuard<()> {
        let own = {
            let mut busy = self.shared.busy.lock();
            // #[gamma::skip(relational.gt_to_ge, reason = "it only frees memory")]
            busy.retain(|_, turn| turn.strong_count() > 0);
            let turn = busy.entry(machine.to_owned()).or_default();
            let own: Arc<Mutex<()>> = turn.upgrade().unwrap_or_default();
            *turn = Arc::downgrade(&own);
            own
        };
        own.lock_owned().await
    }

    /// The view learns what this reads, so that a second judgement does not repeat the first.
    async fn read(&self, client: &Client, machine: &str) -> Result<Option<NodeIdentity>, ApiError> {
        let all = NodeIdentity::all(client);
        let read = Box::pin(all.get(machine)).await?;
        match &read {
            Some(read) => self.shared.index.write().take_in(read),
            None => self.shared.index.write().remove(machine),
        }
        read.transpose().map_err(|unreadable| ApiError::new(ACTION, Some(400), &unreadable.to_string()))
    }
}

async fn store(client: &Client, record: &NodeIdentity) -> Result<NodeIdentity, ApiError> {
    let (api, params) = (Api::<NodeIdentity>::all(client.clone()), PostParams::default());
    match record.resource_version() {
        None => cluster::call(ACTION, api.create(&params, record)).await,
        Some(_) => cluster::call(ACTION, api.replace(&record.name_any(), &params, record)).await,
    }
}
