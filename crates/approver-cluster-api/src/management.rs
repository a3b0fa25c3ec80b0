//! Reads a management cluster: one watch for each kind, whatever the number of Clusters, and single objects where a view
//! will not do.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use approver_core::cluster::{Event, Objects, Read, SILENCE_LIMIT, Watch, WatchStatus};
use approver_core::source::Changes;
use approver_core::text::quote;
use approver_core::{ApiError, Unavailable};
use futures::TryStreamExt;
use futures::future::join_all;
use kube::Client;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::kinds::{Kind, PLURALS, Templates};
use crate::namespace::{Namespace, News};
use crate::{Cluster, KubeadmConfig, Machine, MachinePool, Policy};

/// The first that is served is used.
pub(crate) const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
/// Between looks for the CRD of an optional kind, where there is none.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// The namespaces, by name.
pub(crate) type Store = Arc<RwLock<HashMap<String, Namespace>>>;

/// A namespace, and a name there.
type Place = (String, String);

/// How the watch on one kind stands.
struct View {
    status: WatchStatus,
    /// A place in [`VERSIONS`].
    version: AtomicUsize,
}

pub(crate) struct Management {
    client: Client,
    policy: Policy,
    /// The one that is watched. It is empty for all of them.
    namespace: String,
    views: Vec<View>,
    pub(crate) store: Store,
    /// It dies with the watches.
    life: Changes,
    /// Those of the Clusters that have a source.
    listeners: Mutex<HashMap<Place, Weak<Changes>>>,
    /// Told when a Cluster comes, goes or changes.
    clusters_changed: Arc<Notify>,
}

impl Management {
    pub(crate) fn new(client: Client, policy: Policy, namespace: &str, clusters_changed: Arc<Notify>) -> Arc<Self> {
        let kinds = PLURALS.into_iter().filter(|kind| *kind != MachinePool::PLURAL || policy.has_pools());
        let views = kinds.map(|what| View { status: WatchStatus::new(what), version: AtomicUsize::new(0) }).collect();
        let ((store, life, listeners), namespace) = (Default::default(), namespace.to_owned());
        Arc::new(Self { client, policy, namespace, views, store, life, listeners, clusters_changed })
    }

    /// Where the news of the policy's one Cluster is told, for as long as somebody keeps that.
    pub(crate) fn listen(&self, policy: &Policy) -> Arc<Changes> {
        let mut listeners = self.listeners.lock();
        let own = listeners.entry((policy.namespace().to_owned(), policy.cluster().to_owned())).or_default();
        let changes = own.upgrade().unwrap_or_else(|| self.life.branch().into());
        *own = Arc::downgrade(&changes);
        changes
    }

    pub(crate) fn is_current(&self) -> bool {
        !self.life.is_dead() && self.views.iter().all(|view| view.status.is_current())
    }

    /// Waits out the first lists, and fails unless every view is current.
    pub(crate) async fn check_current(&self) -> Result<(), Unavailable> {
        if self.life.is_dead() {
            return Err(out_of_reach("its watches have died"));
        }
        if !self.is_current() {
            _ = timeout(SILENCE_LIMIT, join_all(self.views.iter().map(|view| view.status.tried()))).await;
        }
        self.views.iter().try_for_each(|view| view.status.check()).map_err(|cause| out_of_reach(&cause))
    }

    pub(crate) fn sees(&self, namespace: &str, cluster: &str) -> bool {
        let store = self.store.read();
        self.is_current() && store.get(namespace).and_then(|it| it.rosters.get(cluster)?.cluster.as_ref()).is_some()
    }

    /// One object of the policy's namespace, as it is now.
    pub(crate) async fn get<K: Kind>(&self, policy: &Policy, name: &str) -> Result<Option<K>, Unavailable> {
        let read =
            self.objects::<K>(policy.namespace()).get(name).await.map_err(|error| out_of_reach(&error.to_string()))?;
        read.transpose().map_err(|unreadable| out_of_reach(&unreadable.to_string()))
    }

    /// Whether the Cluster is there, and is not paused. A move pauses it before it takes any Machine, and lets it go on
    /// only when it has brought them all.
    pub(crate) async fn is_at_rest(&self, policy: &Policy) -> Result<bool, Unavailable> {
        Ok(self.get::<Cluster>(policy, policy.cluster()).await?.is_some_and(|it| !it.is_paused))
    }

    /// The token that a KubeadmConfig asks with now. By a list of one name, as the approver has no right to `get` these.
    pub(crate) async fn token_in(&self, policy: &Policy, config: &str) -> Result<Option<String>, Unavailable> {
        let named = self.objects::<KubeadmConfig>(policy.namespace()).fields(&format!("metadata.name={config}"));
        let found: Vec<_> = named.list().try_collect().await.map_err(|error| out_of_reach(&error.to_string()))?;
        Ok(found.into_iter().flatten().find(|it| it.name == config).and_then(|it| it.tokens.asking))
    }

    /// None of these ends. If one does all the same, no fact is given any more, and each controller ends too.
    pub(crate) async fn follow_all(self: Arc<Self>) {
        let _lifeline = self.life.lifeline();
        tokio::select! {
            _ = self.follow::<Cluster>() => {}
            _ = self.follow::<Machine>() => {}
            _ = self.follow::<KubeadmConfig>() => {}
            _ = self.follow::<Templates<false>>() => {}
            _ = self.follow::<Templates<true>>() => {}
            _ = self.follow::<MachinePool>(), if self.policy.has_pools() => {}
            _ = self.tell_who_is_lost() => {}
        }
    }

    async fn tell_who_is_lost(&self) -> Infallible {
        loop {
            self.listeners.lock().retain(|(namespace, cluster), changes| {
                changes.upgrade().inspect(|changes| changes.set_lost(!self.sees(namespace, cluster))).is_some()
            });
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn follow<K: Kind>(&self) -> Infallible {
        let view = &self.views[K::VIEW];
        loop {
            for version in 0..VERSIONS.len() {
                view.version.store(version, Relaxed);
                self.follow_version::<K>().await;
            }
            if K::IS_OPTIONAL {
                self.forget_all_but::<K>(&HashSet::new());
                let is_news = !view.status.is_current();
                view.status.assume_current();
                if is_news {
                    self.tell_all();
                }
                sleep(LOOK_AGAIN).await;
            } else {
                let cause = not_served::<K>();
                warn!("{}", out_of_reach(&cause));
                view.status.set_failed(cause);
                sleep(LOOK_AGAIN / 5).await;
            }
        }
    }

    /// Ends when the version is not served.
    async fn follow_version<K: Kind>(&self) {
        let mut listed = HashSet::new();
        let take_in = |read: Read<K>| {
            let (namespace, name) = match &read {
                Ok(it) => it.place(),
                Err(why) => {
                    warn!("{} of the {} cannot be read, so it counts as absent", quote(&why.identity.name), K::PLURAL);
                    (Some(&*why.identity.namespace), &*why.identity.name)
                }
            };
            let place = (namespace.unwrap_or(&self.namespace).to_owned(), name.to_owned());
            (self.change(&place.0, |it| K::set(it, &place.1, read.ok(), &self.policy)), place)
        };
        let take = |event| match event {
            Event::Listing => listed.clear(),
            Event::Listed(read) => _ = listed.insert(take_in(read).1),
            Event::ListEnded => self.forget_all_but::<K>(&std::mem::take(&mut listed)),
            Event::Changed(read) => {
                let (news, (namespace, _)) = take_in(read);
                self.tell(&namespace, news);
            }
            Event::Deleted(gone) => {
                let news = self.change(&gone.namespace, |it| {
                    K::note_deletion(it, &gone.name);
                    K::set(it, &gone.name, None, &self.policy)
                });
                self.tell(&gone.namespace, news);
            }
            Event::Synced => self.tell_all(),
            Event::Failed(_) => {}
        };
        Watch::new(self.objects::<K>(&self.namespace), &self.views[K::VIEW].status)
            .until(ApiError::is_not_found, take)
            .await;
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Namespace) -> Vec<News>) -> Vec<News> {
        let mut store = self.store.write();
        let namespace = store.entry(name.to_owned()).or_default();
        let news = change(namespace);
        if namespace.is_empty() {
            store.remove(name);
        }
        news
    }

    fn forget_all_but<K: Kind>(&self, listed: &HashSet<Place>) {
        self.store.write().retain(|own, namespace| {
            for name in K::known(namespace).into_iter().filter(|name| !listed.contains(&(own.clone(), name.clone()))) {
                K::set(namespace, &name, None, &self.policy);
            }
            !namespace.is_empty()
        });
    }

    fn tell(&self, namespace: &str, news: Vec<News>) {
        for (cluster, names) in news {
            let changes = self.listeners.lock().get(&(namespace.to_owned(), cluster)).and_then(Weak::upgrade);
            if names.is_empty() {
                changes.iter().for_each(|changes| changes.of_all());
                self.clusters_changed.notify_one();
            }
            changes.iter().for_each(|changes| names.iter().for_each(|name| changes.of(name)));
        }
    }

    fn tell_all(&self) {
        self.listeners.lock().values().filter_map(Weak::upgrade).for_each(|changes| changes.of_all());
        self.clusters_changed.notify_one();
    }

    fn objects<K: Kind>(&self, namespace: &str) -> Objects<K> {
        objects(&self.client, VERSIONS[self.views[K::VIEW].version.load(Relaxed)], namespace)
    }
}

/// Those of a namespace, or of all if that is empty.
pub(crate) fn objects<K: Kind>(client: &Client, version: &str, namespace: &str) -> Objects<K> {
    let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    Objects::at(client.clone(), format!("/apis/{}/{version}{within}/{}", K::GROUP, K::PLURAL))
}

pub(crate) fn not_served<K: Kind>() -> String {
    format!("it serves no {}.{}; see clusterApi.kubeconfig", K::PLURAL, K::GROUP)
}

pub(crate) fn out_of_reach(cause: &str) -> Unavailable {
    Unavailable::new(format!("the management cluster cannot be read: {cause}"))
}
