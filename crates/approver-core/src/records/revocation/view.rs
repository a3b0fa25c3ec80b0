//! The list as an approver sees it.

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy as Policy;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{RevocationList, policy};
use crate::Unavailable;
use crate::cluster::{A_MOMENT, ApiError, Event, Objects, Recent, SILENCE_LIMIT, Sight, Watch};
use crate::records::{Listed, Revocation};

/// Clones share it. The default is of an approver that has no cluster, for which nobody is revoked.
#[derive(Clone, Default)]
pub(crate) struct RevocationView {
    /// `None` until the list has been seen.
    listed: Arc<Mutex<Option<Listed>>>,
    /// `None` unless it is watched.
    sight: Option<Sight>,
    /// Why the list was last out of sight.
    failure: Arc<Mutex<Option<Unavailable>>>,
    /// Set if it is read for each judgement.
    on_demand: Option<Arc<OnDemand>>,
}

struct OnDemand {
    client: Client,
    latest: Recent<Result<Listed, Unavailable>>,
}

/// An installation may predate the right to read the list, and a cluster its API. That must keep no node waiting.
fn is_out_of_reach(error: &ApiError) -> bool {
    error.is_forbidden() || error.is_not_found()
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
            Err(error) if is_out_of_reach(&error) => Ok(Listed::default()),
            entries => Ok(by_name(entries?)),
        };
        latest.get(A_MOMENT, read).await
    }

    /// One that holds every request until it is [followed](Self::follow).
    pub(crate) fn watched(sight: Sight) -> Self {
        Self { sight: Some(sight), ..Self::default() }
    }

    pub(crate) fn get(&self) -> Result<Listed, Unavailable> {
        if self.sight.as_ref().is_none_or(Sight::is_current) {
            return Ok(self.listed.lock().clone().unwrap_or_default());
        }
        Err(self.failure.lock().clone().unwrap_or_else(|| Unavailable::new("the watch on the revocation list is down")))
    }

    /// How many names are revoked, once that is known.
    pub(crate) fn count(&self) -> Option<usize> {
        self.listed.lock().as_ref().map(|listed| listed.len())
    }

    /// Whether the first attempt to see the list has ended, well or not.
    pub(crate) fn was_tried(&self) -> bool {
        self.failure.lock().is_some() || self.sight.as_ref().is_none_or(Sight::is_current)
    }

    /// Keeps it current. Names that were seen outlast the loss of the right, which an API server that is starting
    /// can deny for a moment.
    pub(crate) async fn follow(&self, client: &Client) -> Infallible {
        let Some(sight) = &self.sight else { return std::future::pending().await };
        let one = format!("metadata.name={}", RevocationList::POLICY);
        let mut watch = Watch::new(Objects::<Policy>::of(Api::<Policy>::all(client.clone())).fields(&one));
        let (mut found, mut stands_aside) = (Vec::new(), false);
        loop {
            match watch.next().await {
                Ok(Event::Listing) => found.clear(),
                Ok(Event::Listed(Ok(policy))) => found = policy::entries(&policy),
                Ok(Event::ListEnded) => self.take_in(std::mem::take(&mut found)),
                Ok(Event::CurrentUntil(until)) => {
                    (stands_aside, *self.failure.lock()) = (false, None);
                    sight.renew("the revocation list", until);
                }
                Ok(Event::Changed(Ok(policy))) => self.take_in(policy::entries(&policy)),
                Ok(Event::Deleted(_)) => self.take_in(Vec::new()),
                Ok(Event::Listed(Err(why)) | Event::Changed(Err(why))) => {
                    self.lose(sight, watch.give_up(&why.to_string()));
                }
                Err(error) if is_out_of_reach(&error) => {
                    if !std::mem::replace(&mut stands_aside, true) {
                        warn!("a node that is revoked from now on is held only if it has a record: {error}");
                    }
                    sight.waive(Instant::now() + SILENCE_LIMIT);
                }
                Err(error) => self.lose(sight, error),
            }
        }
    }

    fn lose(&self, sight: &Sight, error: ApiError) {
        sight.lose(&error);
        *self.failure.lock() = Some(error.into());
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
