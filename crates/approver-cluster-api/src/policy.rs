//! Which Machines may join: the `clusterApi` section of the config file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use approver_core::text::{list, not_null, quote};
use approver_core::{Invalid, NodeLabels, NodeName, Pattern};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::forms::Form;
use crate::{ClusterName, Mode};

/// The settings of a [`ClusterApi`](crate::ClusterApi), or with no `namespace` and `cluster` those of a
/// [`Fleet`](crate::Fleet). Only a valid one can be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    namespace: Option<Namespace>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    cluster: Option<NodeName>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    namespaces: Option<Vec<Namespace>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default_mode: Option<Mode>,
    /// The management cluster's kubeconfig, for whoever makes the client.
    pub kubeconfig: Option<PathBuf>,
    #[serde(default)]
    pub(crate) node_names: Vec<Form>,
    #[serde(default)]
    pub(crate) trusted_kinds: Vec<String>,
    #[serde(default = "every_machine", deserialize_with = "sound_entries", skip_serializing_if = "has_no_condition")]
    pub(crate) allow: Vec<Allow>,
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let it = Self::deserialize(deserializer)?;
        Err(Error::custom(match (&it.namespace, &it.cluster) {
            (Some(_), None) => "namespace needs cluster beside it; a fleet takes namespaces",
            (None, Some(_)) => "cluster needs namespace beside it",
            (Some(_), Some(_)) if it.namespaces.is_some() || it.default_mode.is_some() => {
                "namespaces and defaultMode are for a fleet, which names no cluster"
            }
            _ if it.namespaces.as_ref().is_some_and(Vec::is_empty) => "namespaces is empty; leave it out to serve all",
            _ => return Ok(it),
        }))
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl Policy {
    /// Whether it is for many Clusters.
    pub fn is_of_a_fleet(&self) -> bool {
        self.cluster.is_none()
    }

    /// The Cluster's namespace. A fleet's is empty.
    pub fn namespace(&self) -> &str {
        self.namespace.as_ref().map_or("", |it| it.0.as_str())
    }

    /// The Cluster's name. A fleet's is empty.
    pub fn cluster(&self) -> &str {
        self.cluster.as_ref().map_or("", NodeName::as_str)
    }

    /// The namespaces that it reads, each once. An empty name stands for all of them.
    pub fn namespaces(&self) -> BTreeSet<&str> {
        match &self.namespaces {
            Some(some) => some.iter().map(|it| it.0.as_str()).collect(),
            None => BTreeSet::from([self.namespace()]),
        }
    }

    /// Whether it is for this Cluster, alone or among others.
    pub fn covers(&self, namespace: &str, cluster: &str) -> bool {
        match &self.namespaces {
            Some(some) => some.iter().any(|it| it.0.as_str() == namespace),
            None => self.is_of_a_fleet() || (self.namespace(), self.cluster()) == (namespace, cluster),
        }
    }

    /// That of a fleet's Clusters that have no label.
    pub fn default_mode(&self) -> Mode {
        self.default_mode.unwrap_or(Mode::Off)
    }

    /// The same settings for one Cluster.
    #[must_use]
    pub fn for_cluster(&self, name: &ClusterName) -> Self {
        let (namespace, cluster) = (Some(Namespace(name.namespace.clone())), Some(name.name.clone()));
        Self { namespace, cluster, namespaces: None, default_mode: None, ..self.clone() }
    }

    /// A Machine is admitted if any of these matches it.
    pub fn allow(&self) -> &[Allow] {
        &self.allow
    }

    /// Whether a form of `nodeNames` has a `*`, which needs the records.
    pub fn lets_pick_names(&self) -> bool {
        self.node_names.iter().any(Form::has_a_star)
    }

    pub(crate) fn lets_pick(&self, cluster: &str, machine: &str, name: &NodeName) -> bool {
        self.node_names.iter().any(|form| form.has_a_star() && form.lets_pick(cluster, machine, name))
    }

    /// Whether a pool's token could take a name. Otherwise the MachinePools are not read.
    pub(crate) fn has_pools(&self) -> bool {
        self.lets_pick_names() && self.allow.iter().any(Allow::takes_shared_token)
    }

    /// The name of the Machine that has this id, if it is one of this namespace.
    pub fn machine_of<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(self.namespace())?.strip_prefix('.')
    }

    /// Unlike a uid, this outlasts `clusterctl move`.
    pub(crate) fn id_of(&self, machine: &str) -> String {
        format!("{}.{machine}", self.namespace())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Namespace(NodeName);

impl TryFrom<String> for Namespace {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let name = text.parse().ok().filter(|_| !text.contains('.'));
        name.map(Self).ok_or_else(|| Invalid::new(&text, "a namespace's name"))
    }
}

/// A pattern of groups' names. Text that is no pattern is no group's name either, and matches nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Groups(String, Option<Pattern>);

impl Groups {
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.1.as_ref().is_some_and(|pattern| pattern.matches(name))
    }
}

impl From<String> for Groups {
    fn from(text: String) -> Self {
        let pattern = text.parse().ok();
        Self(text, pattern)
    }
}

impl From<Groups> for String {
    fn from(groups: Groups) -> Self {
        groups.0
    }
}

/// One way to be admitted. Every field that is set must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Allow {
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) machine_deployment: Option<Groups>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) machine_pool: Option<Groups>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) control_plane: Option<bool>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) machine_labels: Option<BTreeMap<String, String>>,
    #[serde(default)]
    pub(crate) allow_shared_token: bool,
    #[serde(default)]
    pub(crate) node_labels: NodeLabels,
}

impl Allow {
    /// Whether its Machines may join on a token that others have too.
    pub fn takes_shared_token(&self) -> bool {
        self.allow_shared_token
    }

    /// Its `machineDeployment` or `machinePool`, if that is no pattern and so can match nothing.
    pub fn broken_pattern(&self) -> Option<&str> {
        self.groups().find(|it| it.1.is_none()).map(|it| it.0.as_str())
    }

    fn groups(&self) -> impl Iterator<Item = &Groups> {
        self.machine_deployment.iter().chain(&self.machine_pool)
    }

    fn conditions(&self) -> impl Iterator<Item = String> {
        let pairs = |labels: &BTreeMap<String, String>| {
            list(labels.iter().map(|(key, value)| quote(&format!("{key}={value}"))))
        };
        (self.machine_deployment.iter().map(|name| format!("machineDeployment {}", quote(&name.0))))
            .chain(self.machine_pool.iter().map(|name| format!("machinePool {}", quote(&name.0))))
            .chain(self.control_plane.iter().map(|is| format!("controlPlane {is}")))
            .chain(self.machine_labels.iter().map(move |labels| format!("machineLabels {}", pairs(labels))))
    }
}

/// Its conditions, as in `machineDeployment "md-0"`.
impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.conditions().next() {
            Some(_) => f.write_str(&list(self.conditions())),
            None => f.write_str("a policy with no allow list"),
        }
    }
}

fn every_machine() -> Vec<Allow> {
    vec![Allow::default()]
}

fn has_no_condition(entries: &[Allow]) -> bool {
    entries.iter().all(|entry| entry.conditions().next().is_none())
}

fn sound_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Allow>, D::Error> {
    #[derive(Deserialize)]
    #[serde(try_from = "Allow")]
    struct Sound(Allow);

    impl TryFrom<Allow> for Sound {
        type Error = &'static str;

        fn try_from(entry: Allow) -> Result<Self, &'static str> {
            if entry.conditions().next().is_none() {
                Err("an allow entry needs machineDeployment, machinePool, controlPlane or machineLabels")
            } else if entry.machine_labels.as_ref().is_some_and(BTreeMap::is_empty)
                || entry.groups().any(|it| it.0.is_empty())
            {
                Err("an allow entry has a condition that is empty")
            } else {
                Ok(Self(entry))
            }
        }
    }

    let entries = Vec::from_iter(Vec::deserialize(deserializer)?.into_iter().map(|Sound(entry)| entry));
    if entries.is_empty() {
        Err(Error::custom("allow needs an entry, such as `controlPlane: true`; leave it out to admit every Machine"))
    } else {
        Ok(entries)
    }
}
