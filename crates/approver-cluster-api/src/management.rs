//! Reads the management cluster: a watch for each kind, and single objects where a view will not do.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use approver_core::cluster::{Event, Objects, Read, SILENCE_LIMIT, Watch, WatchStatus};
use approver_core::source::Changes;
use approver_core::text::quote;
use approver_core::{ApiError, NodeName, Unavailable};
use futures::TryStreamExt;
use futures::future::join_all;
use kube::Client;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::fleet::{Fleet, Listing};
use crate::{Cluster, KubeadmConfig, Machine, Policy, Template};

/// The first that is served is used.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
/// Between looks for the CRD of an optional kind, where there is none.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// One of the kinds that are watched.
pub(crate) trait Kind: DeserializeOwned {
    const GROUP: &str;
    const PLURAL: &str;
    /// Its place in [`Management::views`].
    const VIEW: usize;
    /// Whether a management cluster may be without it.
    const IS_OPTIONAL: bool = false;

    fn name(&self) -> &str;

    /// The names of those that the fleet has.
    fn known(fleet: &Fleet) -> Vec<String>;

    /// Puts it in the fleet, or takes it out. Returns the node names whose facts that changes, or `None` for all.
    fn set(fleet: &mut Fleet, name: &str, it: Option<Self>, policy: &Policy) -> Option<Vec<NodeName>>;

    /// The same for one that is seen to be deleted, and is not just missing from a list.
    fn delete(fleet: &mut Fleet, name: &str, policy: &Policy) -> Option<Vec<NodeName>> {
        Self::set(fleet, name, None, policy)
    }
}

impl Kind for Cluster {
    const GROUP: &str = "cluster.x-k8s.io";
    const PLURAL: &str = "clusters";
    const VIEW: usize = 0;

    fn name(&self) -> &str {
        &self.name
    }

    fn known(fleet: &Fleet) -> Vec<String> {
        fleet.cluster.iter().map(|it| it.name.clone()).collect()
    }

    fn set(fleet: &mut Fleet, name: &str, it: Option<Self>, policy: &Policy) -> Option<Vec<NodeName>> {
        if name != policy.cluster() || fleet.cluster == it {
            return Some(Vec::new());
        }
        if it.is_none() {
            warn!("the Cluster {name} was deleted or has moved, so every request is held; uninstall its approver here");
        }
        fleet.cluster = it;
        None
    }
}

impl Kind for Machine {
    const GROUP: &str = "cluster.x-k8s.io";
    const PLURAL: &str = "machines";
    const VIEW: usize = 1;

    fn name(&self) -> &str {
        &self.metadata.name
    }

    fn known(fleet: &Fleet) -> Vec<String> {
        fleet.machines.keys().cloned().collect()
    }

    fn set(fleet: &mut Fleet, name: &str, it: Option<Self>, policy: &Policy) -> Option<Vec<NodeName>> {
        Some(fleet.set_machine(name, it.and_then(|it| Listing::of(it, policy))))
    }

    fn delete(fleet: &mut Fleet, name: &str, policy: &Policy) -> Option<Vec<NodeName>> {
        fleet.note_deletion(name);
        Self::set(fleet, name, None, policy)
    }
}

impl Kind for KubeadmConfig {
    const GROUP: &str = "bootstrap.cluster.x-k8s.io";
    const PLURAL: &str = "kubeadmconfigs";
    const VIEW: usize = 2;
    const IS_OPTIONAL: bool = true;

    fn name(&self) -> &str {
        &self.name
    }

    fn known(fleet: &Fleet) -> Vec<String> {
        fleet.configs.keys().cloned().collect()
    }

    fn set(fleet: &mut Fleet, name: &str, it: Option<Self>, _: &Policy) -> Option<Vec<NodeName>> {
        Some(fleet.set_config(name, it.map(|it| it.tokens)))
    }
}

/// The templates of the control plane, or those of the workers.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Templates<const OF_CONTROL_PLANE: bool>(Template);

/// A token stays preset when its template changes or goes, as the configs that were made from that keep it.
impl<const OF_CONTROL_PLANE: bool> Kind for Templates<OF_CONTROL_PLANE> {
    const GROUP: &str = if OF_CONTROL_PLANE { "controlplane.cluster.x-k8s.io" } else { KubeadmConfig::GROUP };
    const PLURAL: &str = if OF_CONTROL_PLANE { "kubeadmcontrolplanes" } else { "kubeadmconfigtemplates" };
    const VIEW: usize = 3 + OF_CONTROL_PLANE as usize;
    const IS_OPTIONAL: bool = true;

    fn name(&self) -> &str {
        &self.0.0.name
    }

    fn known(_: &Fleet) -> Vec<String> {
        Vec::new()
    }

    fn set(fleet: &mut Fleet, _: &str, it: Option<Self>, _: &Policy) -> Option<Vec<NodeName>> {
        fleet.preset.extend(it.into_iter().flat_map(|Self(Template(config))| config.tokens.all));
        Some(Vec::new())
    }
}

/// How the watch on one kind stands.
struct View {
    status: WatchStatus,
    /// A place in [`VERSIONS`].
    version: AtomicUsize,
}

pub(crate) struct Management {
    client: Client,
    views: [View; 5],
    pub(crate) changes: Changes,
}

impl Management {
    pub(crate) fn new(client: Client) -> Self {
        let kinds = [
            Cluster::PLURAL,
            Machine::PLURAL,
            KubeadmConfig::PLURAL,
            Templates::<false>::PLURAL,
            Templates::<true>::PLURAL,
        ];
        let views = kinds.map(|what| View { status: WatchStatus::new(what), version: AtomicUsize::new(0) });
        Self { client, views, changes: Changes::default() }
    }

    pub(crate) fn sees_the_cluster(&self, fleet: &Fleet) -> bool {
        fleet.cluster.is_some() && self.views.iter().all(|view| view.status.is_current())
    }

    /// Waits out the first lists, and fails unless every view is current.
    pub(crate) async fn check_current(&self) -> Result<(), Unavailable> {
        if self.changes.is_dead() {
            return Err(out_of_reach("its watches have died"));
        }
        _ = timeout(SILENCE_LIMIT, join_all(self.views.iter().map(|view| view.status.tried()))).await;
        self.views.iter().try_for_each(|view| view.status.check()).map_err(|cause| out_of_reach(&cause))
    }

    /// One object as it is now.
    pub(crate) async fn get<K: Kind>(&self, policy: &Policy, name: &str) -> Result<Option<K>, Unavailable> {
        let read = self.objects::<K>(policy).get(name).await.map_err(|error| out_of_reach(&error.to_string()))?;
        read.transpose().map_err(|unreadable| out_of_reach(&unreadable.to_string()))
    }

    /// Whether the Cluster is there, and is not paused. A move pauses it before it takes any Machine, and lets it go on
    /// only when it has brought them all.
    pub(crate) async fn is_at_rest(&self, policy: &Policy) -> Result<bool, Unavailable> {
        Ok(self.get::<Cluster>(policy, policy.cluster()).await?.is_some_and(|it| !it.is_paused))
    }

    /// The token that a KubeadmConfig asks with now. By a list of one name, as the approver has no right to `get` these.
    pub(crate) async fn token_in(&self, policy: &Policy, config: &str) -> Result<Option<String>, Unavailable> {
        let named = self.objects::<KubeadmConfig>(policy).fields(&format!("metadata.name={config}"));
        let found: Vec<_> = named.list().try_collect().await.map_err(|error| out_of_reach(&error.to_string()))?;
        Ok(found.into_iter().flatten().find(|it| it.name == config).and_then(|it| it.tokens.asking))
    }

    pub(crate) async fn follow<K: Kind>(&self, fleet: &RwLock<Fleet>, policy: &Policy) -> Infallible {
        let view = &self.views[K::VIEW];
        loop {
            for version in 0..VERSIONS.len() {
                view.version.store(version, Relaxed);
                self.follow_version::<K>(fleet, policy).await;
            }
            if K::IS_OPTIONAL {
                self.forget_all_but::<K>(&HashSet::new(), fleet, policy);
                let is_news = !view.status.is_current();
                view.status.assume_current();
                if is_news {
                    self.changes.of_all();
                }
                sleep(LOOK_AGAIN).await;
            } else {
                let cause = format!("it serves no {}.{}; see clusterApi.kubeconfig", K::PLURAL, K::GROUP);
                warn!("{}", out_of_reach(&cause));
                view.status.set_failed(cause);
                sleep(LOOK_AGAIN / 5).await;
            }
        }
    }

    /// Ends when the version is not served.
    async fn follow_version<K: Kind>(&self, fleet: &RwLock<Fleet>, policy: &Policy) {
        let mut listed = HashSet::new();
        let take_in = |read: Read<K>| {
            let name = read.as_ref().map_or_else(|unreadable| &*unreadable.identity.name, K::name).to_owned();
            let it = read
                .inspect_err(|_| warn!("{} of the {} cannot be read, so it counts as absent", quote(&name), K::PLURAL));
            (K::set(&mut fleet.write(), &name, it.ok(), policy), name)
        };
        let take = |event| match event {
            Event::Listing => listed.clear(),
            Event::Listed(read) => _ = listed.insert(take_in(read).1),
            Event::ListEnded => self.forget_all_but::<K>(&std::mem::take(&mut listed), fleet, policy),
            Event::Changed(read) => self.tell(take_in(read).0),
            Event::Deleted(gone) => self.tell(K::delete(&mut fleet.write(), &gone.name, policy)),
            Event::Synced => self.changes.of_all(),
            Event::Failed(_) => {}
        };
        Watch::new(self.objects::<K>(policy), &self.views[K::VIEW].status).until(ApiError::is_not_found, take).await;
    }

    fn forget_all_but<K: Kind>(&self, listed: &HashSet<String>, fleet: &RwLock<Fleet>, policy: &Policy) {
        let mut fleet = fleet.write();
        for name in K::known(&fleet).into_iter().filter(|name| !listed.contains(name)) {
            K::set(&mut fleet, &name, None, policy);
        }
    }

    fn tell(&self, names: Option<Vec<NodeName>>) {
        match names {
            Some(names) => names.iter().for_each(|name| self.changes.of(name)),
            None => self.changes.of_all(),
        }
    }

    fn objects<K: Kind>(&self, policy: &Policy) -> Objects<K> {
        let version = VERSIONS[self.views[K::VIEW].version.load(Relaxed)];
        Objects::at(
            self.client.clone(),
            format!("/apis/{}/{version}/namespaces/{}/{}", K::GROUP, policy.namespace, K::PLURAL),
        )
    }
}

fn out_of_reach(cause: &str) -> Unavailable {
    Unavailable::new(format!("the management cluster cannot be read: {cause}"))
}
