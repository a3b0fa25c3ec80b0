//! The kinds that are watched, and where each goes in a [`Namespace`].

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::listing::Listing;
use crate::namespace::{Namespace, News};
use crate::{Cluster, KubeadmConfig, Machine, MachinePool, Policy, Template};

/// Each kind's plural, at its [`Kind::VIEW`].
pub(crate) const PLURALS: [&str; 6] =
    ["clusters", "machines", "kubeadmconfigs", "kubeadmconfigtemplates", "kubeadmcontrolplanes", "machinepools"];

pub(crate) trait Kind: DeserializeOwned {
    const GROUP: &str = "cluster.x-k8s.io";
    const VIEW: usize;
    const PLURAL: &str = PLURALS[Self::VIEW];
    /// Whether a management cluster may be without it.
    const IS_OPTIONAL: bool = true;

    /// Its namespace, which one from a file may lack, and its name.
    fn place(&self) -> (Option<&str>, &str);

    /// The names of those that are there.
    fn known(namespace: &Namespace) -> Vec<String>;

    /// Puts it in, or takes it out.
    fn set(namespace: &mut Namespace, name: &str, it: Option<Self>, policy: &Policy) -> Vec<News>;

    /// Comes before that, for one that is seen to be deleted and is not just missing from a list.
    fn note_deletion(_namespace: &mut Namespace, _name: &str) {}
}

fn is_wanted(cluster: &str, policy: &Policy) -> bool {
    policy.is_of_a_fleet() || cluster == policy.cluster()
}

impl Kind for Cluster {
    const VIEW: usize = 0;
    const IS_OPTIONAL: bool = false;

    fn place(&self) -> (Option<&str>, &str) {
        (self.namespace.as_deref(), &self.name)
    }

    fn known(namespace: &Namespace) -> Vec<String> {
        namespace.clusters().map(|it| it.name.clone()).collect()
    }

    fn set(namespace: &mut Namespace, name: &str, it: Option<Self>, policy: &Policy) -> Vec<News> {
        let is_gone = it.is_none();
        let news = namespace.set_cluster(name, it.filter(|_| is_wanted(name, policy)));
        if is_gone && !news.is_empty() && !policy.is_of_a_fleet() {
            warn!("the Cluster {name} was deleted or has moved, so every request is held; uninstall its approver here");
        }
        news
    }
}

impl Kind for Machine {
    const VIEW: usize = 1;
    const IS_OPTIONAL: bool = false;

    fn place(&self) -> (Option<&str>, &str) {
        (self.metadata.namespace.as_deref(), &self.metadata.name)
    }

    fn known(namespace: &Namespace) -> Vec<String> {
        namespace.listed(false)
    }

    fn set(namespace: &mut Namespace, name: &str, it: Option<Self>, policy: &Policy) -> Vec<News> {
        let wanted = it.filter(|it| is_wanted(&it.spec.cluster_name, policy));
        namespace.set_listing(false, name, wanted.map(|it| Listing::of(it, policy)))
    }

    fn note_deletion(namespace: &mut Namespace, name: &str) {
        namespace.note_deletion(name);
    }
}

impl Kind for KubeadmConfig {
    const GROUP: &str = "bootstrap.cluster.x-k8s.io";
    const VIEW: usize = 2;

    fn place(&self) -> (Option<&str>, &str) {
        (self.namespace.as_deref(), &self.name)
    }

    fn known(namespace: &Namespace) -> Vec<String> {
        namespace.configs.keys().cloned().collect()
    }

    fn set(namespace: &mut Namespace, name: &str, it: Option<Self>, _: &Policy) -> Vec<News> {
        namespace.set_config(name, it.map(|it| it.tokens))
    }
}

/// The templates of the control plane, or those of the workers.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Templates<const OF_CONTROL_PLANE: bool>(pub(crate) Template);

/// A token stays preset when its template changes or goes, as the configs that were made from that keep it.
impl<const OF_CONTROL_PLANE: bool> Kind for Templates<OF_CONTROL_PLANE> {
    const GROUP: &str = if OF_CONTROL_PLANE { "controlplane.cluster.x-k8s.io" } else { KubeadmConfig::GROUP };
    const VIEW: usize = 3 + OF_CONTROL_PLANE as usize;

    fn place(&self) -> (Option<&str>, &str) {
        self.0.0.place()
    }

    fn known(_: &Namespace) -> Vec<String> {
        Vec::new()
    }

    fn set(namespace: &mut Namespace, _: &str, it: Option<Self>, _: &Policy) -> Vec<News> {
        namespace.preset.extend(it.into_iter().flat_map(|Self(Template(config))| config.tokens.all));
        Vec::new()
    }
}

impl Kind for MachinePool {
    const VIEW: usize = 5;

    fn place(&self) -> (Option<&str>, &str) {
        self.0.place()
    }

    fn known(namespace: &Namespace) -> Vec<String> {
        namespace.listed(true)
    }

    fn set(namespace: &mut Namespace, name: &str, it: Option<Self>, policy: &Policy) -> Vec<News> {
        let wanted = it.filter(|it| policy.has_pools() && is_wanted(&it.0.spec.cluster_name, policy));
        namespace.set_listing(true, name, wanted.map(|it| Listing::of_pool(it, policy)))
    }
}
