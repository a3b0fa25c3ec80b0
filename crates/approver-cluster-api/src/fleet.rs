//! Many Clusters behind one set of watches.

use std::sync::Arc;

use approver_core::Unavailable;
use futures::TryStreamExt;
use kube::Client;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::management::{self, Management, VERSIONS, not_served, out_of_reach};
use crate::{Cluster, ClusterApi, ClusterName, Policy};

/// The Clusters that a [`Policy`] covers, and a [`ClusterApi`] for each.
#[derive(derive_more::Debug)]
#[debug("Fleet {{ policy: {policy:?}, .. }}")]
pub struct Fleet {
    policy: Policy,
    /// By the namespace that each watches, which is empty for all of them.
    managements: Vec<(String, Arc<Management>)>,
    changed: Arc<Notify>,
    /// They end when this is dropped.
    _watches: JoinSet<()>,
}

impl Fleet {
    /// Starts to watch a management cluster, on the current tokio runtime. In each of the policy's namespaces, the client
    /// needs the rights that [`ClusterApi::watch`] names.
    pub fn watch(management: &Client, policy: Policy) -> Self {
        let changed = Arc::<Notify>::default();
        let of = |it: &str| (it.to_owned(), Management::new(management.clone(), policy.clone(), it, changed.clone()));
        let managements = Vec::from_iter(policy.namespaces().into_iter().map(of));
        let watches = managements.iter().map(|(_, it)| it.clone().follow_all()).collect();
        Self { policy, managements, changed, _watches: watches }
    }

    /// Whether every watch is current.
    pub fn is_synced(&self) -> bool {
        self.managements.iter().all(|(_, it)| it.is_current())
    }

    /// The Clusters, as last seen.
    pub fn clusters(&self) -> Vec<Cluster> {
        let of = |it: &Management| Vec::from_iter(it.store.read().values().flat_map(|it| it.clusters()).cloned());
        self.managements.iter().flat_map(|(_, it)| of(it)).collect()
    }

    /// Waits until those may have changed since this last returned. It is for one caller.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// One Cluster's Machines, unless the policy does not cover it. It makes no watch of its own.
    pub fn source(&self, name: &ClusterName) -> Option<ClusterApi> {
        let (_, management) = self.managements.iter().find(|(own, _)| own.is_empty() || own == name.namespace())?;
        Some(ClusterApi::within(management.clone(), self.policy.for_cluster(name)))
    }

    /// Reads once the Clusters that a policy covers, with no watch.
    pub async fn list(management: &Client, policy: &Policy) -> Result<Vec<Cluster>, Unavailable> {
        let mut found = Vec::new();
        for namespace in policy.namespaces() {
            found.extend(list_in(management, namespace).await?);
        }
        found.retain(|it| policy.covers(it.namespace.as_deref().unwrap_or_default(), &it.name));
        Ok(found)
    }
}

async fn list_in(client: &Client, namespace: &str) -> Result<Vec<Cluster>, Unavailable> {
    for version in VERSIONS {
        match management::objects::<Cluster>(client, version, namespace).list().try_collect::<Vec<_>>().await {
            Ok(listed) => return Ok(listed.into_iter().flatten().collect()),
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(out_of_reach(&error.to_string())),
        }
    }
    Err(out_of_reach(&not_served::<Cluster>()))
}
