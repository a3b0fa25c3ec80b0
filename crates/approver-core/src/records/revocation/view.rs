//! The list as an approver sees it.

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy as Policy;
use kube::{Api, Client};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::{RevocationList, policy};
use crate::Unavailable;
use crate::cluster::{A_MOMENT, ApiError, Event, Objects, Recent, Watch, WatchStatus};
use crate::records::{Listed, Revocation};

/// Clones share it. The default is of an approver that has no cluster, for which nobody is revoked.
#[derive(Clone, Default)]
pub(crate) struct RevocationView {
    /// `None` until the list has been seen.
    listed: Arc<Mutex<Option<Listed>>>,
    /// `None` unless it is watched.
    status: Option<WatchStatus>,
    /// Set if it is read for each judgement.
    on_demand: Option<Arc<OnDemand>>,
}

struct OnDemand {
    client: Client,
    latest: Recent<Result<Listed, Unavailable>>,
}

fn by_name(entries: Vec<Revocation>) -> Listed {
    Arc::new(entries.into_iter().map(|entry| (entry.node.clone(), entry)).collect())
}

impl RevocationView {
    /// One that reads the list for each judgement.
    pub(crate) fn on_demand(client: &Client) -> Self {
        Self {
            on_demand: Some(OnDemand { client: client.clone(), latest: Recent::default() }.into()),
            ..Self::default()
        }
    }

    /// The list, for a judgement.
    pub(crate) async fn current(&self) -> Result<Listed, Unavailable> {
        let Some(OnDemand { client, latest }) = self.on_demand.as_deref() else { return self.get() };
        let read = async || match RevocationList::of(client).entries().await {
            Err(error) if error.is_out_of_reach() => Ok(Listed::default()),
            entries => Ok(by_name(entries?)),
        };
        latest.get(A_MOMENT, read).await
    }

    /// One that holds every request until it is [followed](Self::follow).
    pub(crate) fn watched(status: WatchStatus) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    pub(crate) fn get(&self) -> Result<Listed, Unavailable> {
        self.status.iter().try_for_each(WatchStatus::check).map_err(Unavailable::new)?;
        Ok(self.listed.lock().clone().unwrap_or_default())
    }

    /// How many names are revoked, once that is known.
    pub(crate) fn count(&self) -> Option<usize> {
        self.listed.lock().as_ref().map(|listed| listed.len())
    }

    /// Waits until the first attempt to see the list has ended, well or not.
    pub(crate) async fn tried(&self) {
        if let Some(status) = &self.status {
            status.tried().await;
        }
    }

    /// Keeps it current. Names that were seen outlast the loss of the right, which an API server that is starting
    /// can deny for a moment.
    pub(crate) async fn follow(&self, client: &Client) -> Infallible {
        let Some(status) = &self.status else { return std::future::pending().await };
        let one = format!("metadata.name={}", RevocationList::POLICY);
        let mut watch = Watch::new(Objects::of(Api::<Policy>::all(client.clone())).fields(&one), status).strict();
        let (mut found, mut has_warned) = (Vec::new(), false);
        loop {
            let take = |event| match event {
                Event::Listing => found.clear(),
                Event::Listed(Ok(policy)) => found = policy::entries(&policy),
                Event::ListEnded => self.take_in(std::mem::take(&mut found)),
                Event::Changed(Ok(policy)) => self.take_in(policy::entries(&policy)),
                Event::Deleted(_) => self.take_in(Vec::new()),
                Event::Synced => has_warned = false,
                Event::Listed(Err(_)) | Event::Changed(Err(_)) | Event::Failed(_) => {}
            };
            let error = watch.until(ApiError::is_out_of_reach, take).await;
            if !std::mem::replace(&mut has_warned, true) {
                warn!("a node that is revoked from now on is held only if it has a record: {error}");
            }
            status.assume_current();
        }
    }

    /// After a restore of etcd, these lines are all that says which names to revoke again.
    fn take_in(&self, entries: Vec<Revocation>) {
        let now = by_name(entries);
        let before = self.listed.lock().replace(now.clone()).unwrap_or_default();
        now.keys().filter(|it| !before.contains_key(it)).for_each(|it| info!(node = it.as_str(), "is revoked"));
        before
            .keys()
            .filter(|it| !now.contains_key(it))
            .for_each(|it| warn!(node = it.as_str(), "is no longer revoked"));
    }
}
