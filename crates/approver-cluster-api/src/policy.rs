//! Which Machines may join: the `clusterApi` section of the config file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use approver_core::text::{list, not_null, quote};
use approver_core::{Invalid, NodeLabels, NodeName, Pattern};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const MACHINE: &str = "{machine}";
const CLUSTER: &str = "{cluster}";

/// The settings of a [`ClusterApi`](crate::ClusterApi). Only a valid one can be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    #[serde(deserialize_with = "namespace")]
    pub(crate) namespace: NodeName,
    pub(crate) cluster: NodeName,
    /// The management cluster's kubeconfig, for whoever makes the client.
    pub kubeconfig: Option<PathBuf>,
    #[serde(default)]
    pub(crate) node_names: Vec<Template>,
    #[serde(default)]
    pub(crate) trusted_kinds: Vec<String>,
    #[serde(deserialize_with = "sound_entries")]
    pub(crate) allow: Vec<Allow>,
}

impl Policy {
    /// The Cluster's namespace.
    pub fn namespace(&self) -> &str {
        self.namespace.as_str()
    }

    /// The Cluster's name.
    pub fn cluster(&self) -> &str {
        self.cluster.as_str()
    }

    /// A Machine is admitted if any of these matches it.
    pub fn allow(&self) -> &[Allow] {
        &self.allow
    }

    /// The name of the Machine that has this id, if it is one of this namespace.
    pub fn machine_of<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(self.namespace())?.strip_prefix('.')
    }

    /// Unlike a uid, this outlasts `clusterctl move`.
    pub(crate) fn id_of(&self, machine: &str) -> String {
        format!("{}.{machine}", self.namespace)
    }
}

/// A node name with a place for the Machine's, and perhaps for the Cluster's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template(String);

impl Template {
    pub(crate) fn fill(&self, cluster: &str, machine: &str) -> Option<NodeName> {
        self.0.replace(CLUSTER, cluster).replace(MACHINE, machine).parse().ok()
    }
}

impl TryFrom<String> for Template {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let template = Self(text);
        if template.0.contains(MACHINE) && template.fill("c", "m").is_some() {
            return Ok(template);
        }
        Err(Invalid::new(&template.0, "a node name with {machine} in it, such as bm-{machine}"))
    }
}

/// One way to be admitted. Every field that is set must hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Allow {
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) machine_deployment: Option<Pattern>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub(crate) machine_pool: Option<Pattern>,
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

    fn conditions(&self) -> impl Iterator<Item = String> {
        let pairs = |labels: &BTreeMap<String, String>| {
            list(labels.iter().map(|(key, value)| quote(&format!("{key}={value}"))))
        };
        (self.machine_deployment.iter().map(|name| format!("machineDeployment {}", quote(&name.to_string()))))
            .chain(self.machine_pool.iter().map(|name| format!("machinePool {}", quote(&name.to_string()))))
            .chain(self.control_plane.iter().map(|is| format!("controlPlane {is}")))
            .chain(self.machine_labels.iter().map(move |labels| format!("machineLabels {}", pairs(labels))))
    }
}

/// Its conditions, as in `machineDeployment "md-0"`.
impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self.conditions()))
    }
}

fn namespace<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NodeName, D::Error> {
    let text = String::deserialize(deserializer)?;
    let name = text.parse().ok().filter(|_| !text.contains('.'));
    name.ok_or_else(|| Error::custom(Invalid::new(&text, "a namespace's name")))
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
            } else if entry.machine_labels.as_ref().is_some_and(BTreeMap::is_empty) {
                Err("an allow entry has a condition that is empty")
            } else {
                Ok(Self(entry))
            }
        }
    }

    let entries = Vec::from_iter(Vec::deserialize(deserializer)?.into_iter().map(|Sound(entry)| entry));
    if entries.is_empty() {
        Err(Error::custom("allow needs an entry, such as `controlPlane: true`"))
    } else {
        Ok(entries)
    }
}
