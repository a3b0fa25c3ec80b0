//! A Cluster, its name, and the mode that its label asks for.

use std::str::FromStr;

use approver_core::source::Reserved;
use approver_core::{Invalid, NodeName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::Metadata;

/// Where kubeadm puts the Service `kubernetes` of a cluster that names no range for its Services.
const DEFAULT_SERVICE: &str = "10.96.0.1";

/// A Cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Stored")]
#[non_exhaustive]
pub struct Cluster {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    /// Its uid, which a move changes.
    pub uid: String,
    /// The version that it was read in, with its group.
    pub api_version: String,
    /// The value of its label [`Mode::LABEL`].
    pub label: Option<String>,
    /// The kind of its control plane, such as `KubeadmControlPlane`.
    pub control_plane: String,
    /// Whether its control plane has ever been up.
    pub is_initialized: bool,
    /// Whether it is paused, as for a move.
    pub is_paused: bool,
    /// Whether it is being deleted.
    pub is_deleted: bool,
    /// Its endpoint, and its Services' addresses.
    pub(crate) reserved: Vec<Reserved>,
}

impl Cluster {
    /// Its namespace and name. One from a file may have none.
    pub fn name(&self) -> Option<ClusterName> {
        Some(ClusterName { namespace: self.namespace.as_ref()?.parse().ok()?, name: self.name.parse().ok()? })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    #[serde(default)]
    api_version: String,
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<Stored> for Cluster {
    fn from(Stored { api_version, mut metadata, spec, status }: Stored) -> Self {
        let ranges = spec["clusterNetwork"]["services"]["cidrBlocks"].as_array().into_iter().flatten();
        let ranges = ranges.filter_map(|range| range.as_str()?.trim().parse().ok());
        let mut reserved = Vec::from_iter(ranges.map(|it| Reserved::range(it, "it is among the Cluster's Services")));
        reserved
            .extend(reserved.is_empty().then(|| Reserved::host(DEFAULT_SERVICE, "it is of the Service kubernetes")));
        let endpoint = spec["controlPlaneEndpoint"]["host"].as_str();
        reserved.extend(endpoint.map(|host| Reserved::host(host, "it is the Cluster's endpoint")));
        Self {
            label: metadata.labels.remove(Mode::LABEL),
            control_plane: spec["controlPlaneRef"]["kind"].as_str().unwrap_or_default().to_owned(),
            is_initialized: status["initialization"]["controlPlaneInitialized"] == true
                || status["controlPlaneReady"] == true,
            is_paused: spec["paused"] == true || metadata.is_paused(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            reserved,
            api_version,
            uid: metadata.uid,
            name: metadata.name,
            namespace: metadata.namespace,
        }
    }
}

/// It reads from `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct ClusterName {
    pub(crate) namespace: NodeName,
    pub(crate) name: NodeName,
}

impl ClusterName {
    /// The Cluster's namespace.
    pub fn namespace(&self) -> &str {
        self.namespace.as_str()
    }

    /// Its name there.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }
}

impl FromStr for ClusterName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = |(namespace, name): (&str, &str)| {
            Some(Self { namespace: namespace.parse().ok()?, name: name.parse().ok()? })
        };
        text.split_once('/').and_then(read).ok_or_else(|| Invalid::new(text, "a Cluster's NAMESPACE/NAME"))
    }
}

/// What a fleet's approver does for one Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case", try_from = "Value")]
pub enum Mode {
    /// It decides, and shuts the built-in approver out.
    #[display("enforce")]
    Enforce,
    /// It judges and logs, and writes nothing.
    #[display("dry-run")]
    DryRun,
    /// Nothing.
    #[display("off")]
    Off,
}

impl Mode {
    /// The label of a Cluster that asks for one.
    pub const LABEL: &str = "kube-approver.io/mode";
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mode = [Self::Enforce, Self::DryRun, Self::Off].into_iter().find(|mode| mode.to_string() == text);
        mode.ok_or_else(|| Invalid::new(text, "enforce, dry-run or off"))
    }
}

/// To Helm, an `off` without quotes is false.
impl TryFrom<Value> for Mode {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        match value {
            Value::Bool(false) => Ok(Self::Off),
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}
