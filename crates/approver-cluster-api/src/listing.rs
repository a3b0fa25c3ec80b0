//! What is kept of a Machine, or of a pool.

use std::collections::HashSet;
use std::hash::Hash;

use approver_core::{DnsName, NodeLabels, NodeName, San};

use crate::rules::{self, CONTROL_PLANE, DEPLOYMENT, POOL, Word};
use crate::{Machine, MachinePool, Policy};

/// Cluster API's own limit. A guest decides how many there are.
const MOST_ADDRESSES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) name: String,
    pub(crate) cluster: String,
    /// Whether it is a pool, which stands for the machines that it does not list.
    pub(crate) is_pool: bool,
    pub(crate) names: Vec<NodeName>,
    /// How many of those, from the first, are [firm](Self::has_firmly).
    pub(crate) firm_names: usize,
    /// The Nodes that say that they are its own, of those whose names it could have picked.
    pub(crate) nodes: Vec<NodeName>,
    pub(crate) addresses: Vec<San>,
    pub(crate) word: Word,
    /// The keys of the labels that Cluster API copies to its Node, of those that `nodeLabels` can name.
    pub(crate) copied_labels: Vec<String>,
    pub(crate) provider_id: Option<String>,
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
    pub(crate) fn of(Machine { metadata, spec, status }: Machine, policy: &Policy) -> Self {
        let cluster = spec.cluster_name;
        let (labels, word) = (&metadata.labels, Word::of(&spec.infrastructure_ref.kind, policy));
        let mut firm =
            Vec::from_iter([&metadata.name, &spec.infrastructure_ref.name].into_iter().flat_map(|it| it.parse()));
        firm.extend(policy.node_names.iter().filter_map(|form| form.name_of(&cluster, &metadata.name)));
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
        let pool = labels.get(POOL).unwrap_or(&metadata.name);
        let could_pick = |node: &NodeName| [&metadata.name, pool].iter().any(|it| policy.lets_pick(&cluster, it, node));
        let nodes = status.node_ref.iter().chain(&status.node_refs).flat_map(|it| it.name.parse());
        Self {
            nodes: once_each(nodes.filter(could_pick).collect()),
            is_pool: false,
            cluster,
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
        }
    }

    pub(crate) fn of_pool(MachinePool(mut template): MachinePool, policy: &Policy) -> Self {
        let Machine { metadata, spec, .. } = &mut template;
        metadata.labels.retain(|key, _| ![CONTROL_PLANE, DEPLOYMENT].contains(&key.as_str()));
        metadata.labels.insert(POOL.to_owned(), metadata.name.clone());
        let config = Some(&spec.bootstrap.config_ref).filter(|it| it.kind == "KubeadmConfig").map(|it| it.name.clone());
        let (names, firm_names, addresses, provider_id) = Default::default();
        Self {
            is_pool: true,
            word: Word::Guest,
            config,
            names,
            firm_names,
            addresses,
            provider_id,
            ..Self::of(template, policy)
        }
    }

    /// Whether it is a Machine of this pool, or that pool.
    pub(crate) fn is_in(&self, pool: &Self) -> bool {
        pool.is_pool && self.group == pool.group
    }

    /// Its names, and then those that it has on its Nodes' word.
    pub(crate) fn all_names(&self) -> impl Iterator<Item = &NodeName> {
        self.names.iter().chain(&self.nodes)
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

    pub(crate) fn sans(&self) -> impl Iterator<Item = San> {
        self.names.iter().map(|name| San::Dns(name.to_string())).chain(self.addresses.iter().cloned())
    }
}

pub(crate) fn once_each<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items.shrink_to_fit();
    items
}
