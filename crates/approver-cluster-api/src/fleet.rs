//! One Cluster's Machines in memory, by name, by address and by token.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use approver_core::{DnsName, NodeLabels, NodeName, San};
use tokio::time::Instant;

use crate::objects::Tokens;
use crate::rules::{self, CONTROL_PLANE, DEPLOYMENT, POOL, Word};
use crate::{Cluster, Machine, Policy};

/// Cluster API's own limit. A guest decides how many there are.
const MOST_ADDRESSES: usize = 256;
/// How long a Machine's deletion is told of.
const REMEMBERED: Duration = Duration::from_hours(1);

/// What is kept of a Machine.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) name: String,
    pub(crate) names: Vec<NodeName>,
    /// How many of those, from the first, are [firm](Self::has_firmly).
    firm_names: usize,
    pub(crate) addresses: Vec<San>,
    pub(crate) word: Word,
    /// The keys of the labels that Cluster API copies to its Node, of those that `nodeLabels` can name.
    pub(crate) copied_labels: Vec<String>,
    provider_id: Option<String>,
    /// The name of its KubeadmConfig.
    pub(crate) config: Option<String>,
    pub(crate) group: Option<Group>,
    /// The places of the `allow` entries that match it.
    pub(crate) entries: Vec<usize>,
    pub(crate) is_deleted: bool,
    pub(crate) is_paused: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Group {
    ControlPlane,
    Deployment(String),
    Pool(String),
}

impl Listing {
    /// `None` for a Machine of another Cluster.
    pub(crate) fn of(Machine { metadata, spec, status }: Machine, policy: &Policy) -> Option<Self> {
        (spec.cluster_name == policy.cluster() && metadata.may_be_in(policy.namespace())).then_some(())?;
        let (labels, word) = (&metadata.labels, Word::of(&spec.infrastructure_ref.kind, policy));
        let mut firm =
            Vec::from_iter([&metadata.name, &spec.infrastructure_ref.name].into_iter().flat_map(|it| it.parse()));
        firm.extend(policy.node_names.iter().filter_map(|template| template.fill(policy.cluster(), &metadata.name)));
        // OpenStack names its guests so.
        let mut others = Vec::from_iter(metadata.name.replace('.', "-").parse());
        let mut addresses = Vec::new();
        for listed in status.addresses.iter().take(MOST_ADDRESSES) {
            // Hetzner adds a prefix length.
            match San::parse(listed.address.trim().split('/').next().unwrap_or_default()) {
                San::Dns(name) if word != Word::Guest && name.parse::<DnsName>().is_ok() => {
                    let names = if word == Word::Cloud { &mut firm } else { &mut others };
                    names.extend([&*name, name.split('.').next().unwrap_or_default()].into_iter().flat_map(str::parse));
                }
                San::Dns(_) => {}
                address => addresses.push(address),
            }
        }
        let firm = once_each(firm);
        let group = (labels.contains_key(CONTROL_PLANE).then_some(Group::ControlPlane))
            .or_else(|| labels.get(POOL).cloned().map(Group::Pool))
            .or_else(|| labels.get(DEPLOYMENT).cloned().map(Group::Deployment));
        // A pool's Machines share whatever config they have.
        let has_config = spec.bootstrap.config_ref.kind == "KubeadmConfig" && !labels.contains_key(POOL);
        Some(Self {
            firm_names: firm.len(),
            names: once_each([firm, others].concat()),
            addresses: once_each(addresses),
            word,
            copied_labels: labels.keys().filter(|key| NodeLabels::may_have(key)).cloned().collect(),
            provider_id: spec.provider_id.map(|id| id.to_lowercase()),
            config: has_config.then_some(spec.bootstrap.config_ref.name),
            group,
            entries: (0..policy.allow.len()).filter(|&at| rules::matches(&policy.allow[at], labels)).collect(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            is_paused: metadata.is_paused(),
            name: metadata.name,
        })
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.group == Some(Group::ControlPlane)
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.word != Word::Guest
    }

    /// Whether one of its names or addresses is known to be no other Machine's.
    pub(crate) fn has_firmly(&self, san: &San) -> bool {
        match san {
            San::Dns(name) => self.names.iter().take(self.firm_names).any(|own| own.as_str() == name),
            San::Ip(_) => self.word == Word::Cloud,
        }
    }

    fn sans(&self) -> impl Iterator<Item = San> {
        self.names.iter().map(|name| San::Dns(name.to_string())).chain(self.addresses.iter().cloned())
    }
}

fn once_each<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items.shrink_to_fit();
    items
}

#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) cluster: Option<Cluster>,
    pub(crate) machines: HashMap<String, Arc<Listing>>,
    by_san: Several<San, Arc<Listing>>,
    by_config: Several<String, Arc<Listing>>,
    by_provider_id: Several<String, Arc<Listing>>,
    /// Those of the whole namespace.
    pub(crate) configs: HashMap<String, Tokens>,
    /// The names of the configs that have each token.
    by_token: Several<String, String>,
    /// The tokens that a template has or has had, and so hands to every Machine that is made from it.
    pub(crate) preset: HashSet<String>,
    /// When each Machine was seen to be deleted, unless one has taken its name since.
    deleted: HashMap<String, Instant>,
}

impl Fleet {
    /// Returns the node names whose facts this changes.
    pub(crate) fn set_machine(&mut self, name: &str, new: Option<Listing>) -> Vec<NodeName> {
        if self.machines.get(name).map(Arc::as_ref) == new.as_ref() {
            return Vec::new();
        }
        if new.is_some() {
            self.deleted.remove(name);
        } else if self.machines.get(name).is_some_and(|it| it.is_deleted) {
            self.note_deletion(name);
        }
        let (old, new) = (self.machines.remove(name), new.map(Arc::new));
        if let Some(old) = &old {
            old.sans().for_each(|san| self.by_san.remove(&san, |it| it.name == name));
            old.provider_id.iter().for_each(|id| self.by_provider_id.remove(id, |it| it.name == name));
            old.config.iter().for_each(|config| self.by_config.remove(config, |it| it.name == name));
        }
        if let Some(new) = &new {
            new.sans().for_each(|san| self.by_san.add(san, new.clone()));
            new.provider_id.iter().for_each(|id| self.by_provider_id.add(id.clone(), new.clone()));
            new.config.iter().for_each(|config| self.by_config.add(config.clone(), new.clone()));
            self.machines.insert(name.to_owned(), new.clone());
        }
        once_each(old.iter().chain(&new).flat_map(|it| it.names.clone()).collect())
    }

    /// The same.
    pub(crate) fn set_config(&mut self, name: &str, new: Option<Tokens>) -> Vec<NodeName> {
        for id in self.configs.remove(name).iter().flat_map(|old| &old.all) {
            self.by_token.remove(id, |config| config == name);
        }
        if let Some(new) = new {
            new.all.iter().for_each(|id| self.by_token.add(id.clone(), name.to_owned()));
            self.configs.insert(name.to_owned(), new);
        }
        self.by_config.get(&name.to_owned()).iter().flat_map(|it| it.names.clone()).collect()
    }

    /// Call it while the Machine is still here. A move deletes Machines that live on elsewhere, and pauses them first.
    pub(crate) fn note_deletion(&mut self, name: &str) {
        if self.deleted.len().is_power_of_two() {
            self.deleted.retain(|_, at| at.elapsed() < REMEMBERED);
        }
        let is_at_rest = self.cluster.as_ref().is_some_and(|it| !it.is_paused);
        if is_at_rest && self.machines.get(name).is_some_and(|it| !it.is_paused) {
            self.deleted.insert(name.to_owned(), Instant::now());
        }
    }

    /// The names of the Machines that are being deleted, or have lately been seen to be.
    pub(crate) fn ended(&self) -> impl Iterator<Item = &String> {
        let ending = self.machines.values().filter(|it| it.is_deleted && !it.is_paused).map(|it| &it.name);
        ending.chain(self.deleted.iter().filter(|(_, at)| at.elapsed() < REMEMBERED).map(|(name, _)| name))
    }

    /// The Machines that have a name or an address, on whatever word.
    pub(crate) fn with(&self, san: &San) -> &[Arc<Listing>] {
        self.by_san.get(san)
    }

    /// The Machines that may take a node name. Where one has it firmly, no other counts.
    pub(crate) fn named(&self, name: &NodeName) -> Vec<Arc<Listing>> {
        let san = San::Dns(name.to_string());
        let (firm, others): (Vec<_>, _) = self.with(&san).iter().cloned().partition(|it| it.has_firmly(&san));
        if firm.is_empty() { others } else { firm }
    }

    /// A Machine's names, less any that it yields to another.
    pub(crate) fn names_of(&self, machine: &Listing) -> Vec<NodeName> {
        let is_kept = |name: &&NodeName| self.named(name).iter().any(|it| it.name == machine.name);
        let (firm, others) = machine.names.split_at(machine.firm_names);
        firm.iter().chain(others.iter().filter(is_kept)).cloned().collect()
    }

    /// A host of bare metal can pass from one Machine to the next, and while both have its id that names neither.
    pub(crate) fn with_provider_id(&self, id: &str) -> Option<&Listing> {
        if let [machine] = self.by_provider_id.get(&id.to_lowercase()) { Some(machine) } else { None }
    }

    /// The Machine whose own token this is. It must be in one config and in no template, and that config must be one
    /// Machine's.
    pub(crate) fn owner_of(&self, token: &str) -> Option<&Arc<Listing>> {
        let [config] = self.by_token.get(&token.to_owned()) else { return None };
        let [machine] = self.by_config.get(config) else { return None };
        (self.configs.get(config)?.asking.as_deref() == Some(token) && !self.preset.contains(token)).then_some(machine)
    }

    /// A Machine's own token.
    pub(crate) fn token_of(&self, machine: &Listing) -> Option<&String> {
        self.configs.get(machine.config.as_ref()?)?.asking.as_ref().filter(|token| self.owner_of(token).is_some())
    }
}

/// A map to lists, most of which have one item.
struct Several<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for Several<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> Several<K, V> {
    fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, key: K, value: V) {
        self.0.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    fn remove(&mut self, key: &K, is_it: impl Fn(&V) -> bool) {
        if let Some(values) = self.0.get_mut(key) {
            values.retain(|value| !is_it(value));
            if values.is_empty() {
                self.0.remove(key);
            }
        }
    }
}
