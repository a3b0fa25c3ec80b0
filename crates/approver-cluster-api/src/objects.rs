//! Cluster API's objects, in `v1beta2` or `v1beta1`, read only as far as judging needs.

use std::collections::BTreeMap;

use approver_core::source::Reserved;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// Where kubeadm puts the Service `kubernetes` of a cluster that names no range for its Services.
const DEFAULT_SERVICE: &str = "10.96.0.1";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "cluster.x-k8s.io/paused")]
    paused: Option<IgnoredAny>,
}

impl Metadata {
    pub(crate) fn is_paused(&self) -> bool {
        self.annotations.paused.is_some()
    }

    /// An object from a file may not say.
    pub(crate) fn may_be_in(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }
}

/// A Machine.
#[derive(Debug, Deserialize)]
pub struct Machine {
    pub(crate) metadata: Metadata,
    pub(crate) spec: MachineSpec,
    #[serde(default)]
    pub(crate) status: MachineStatus,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineSpec {
    pub(crate) cluster_name: String,
    #[serde(rename = "providerID")]
    pub(crate) provider_id: Option<String>,
    #[serde(default)]
    pub(crate) bootstrap: Bootstrap,
    #[serde(default)]
    pub(crate) infrastructure_ref: Reference,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Bootstrap {
    pub(crate) config_ref: Reference,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reference {
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct MachineStatus {
    pub(crate) addresses: Vec<Address>,
}

/// Providers do not agree on an address's type, so that is not read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Address {
    pub(crate) address: String,
}

/// A Cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "StoredCluster")]
pub struct Cluster {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) is_paused: bool,
    /// Its endpoint, and its Services' addresses.
    pub(crate) reserved: Vec<Reserved>,
}

#[derive(Deserialize)]
struct StoredCluster {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
}

impl From<StoredCluster> for Cluster {
    fn from(StoredCluster { metadata, spec }: StoredCluster) -> Self {
        let ranges = spec["clusterNetwork"]["services"]["cidrBlocks"].as_array().into_iter().flatten();
        let ranges = ranges.filter_map(|range| range.as_str()?.trim().parse().ok());
        let mut reserved = Vec::from_iter(ranges.map(|it| Reserved::range(it, "it is among the Cluster's Services")));
        reserved
            .extend(reserved.is_empty().then(|| Reserved::host(DEFAULT_SERVICE, "it is of the Service kubernetes")));
        let endpoint = spec["controlPlaneEndpoint"]["host"].as_str();
        reserved.extend(endpoint.map(|host| Reserved::host(host, "it is the Cluster's endpoint")));
        Self {
            is_paused: spec["paused"] == true || metadata.is_paused(),
            reserved,
            name: metadata.name,
            namespace: metadata.namespace,
        }
    }
}

/// A KubeadmConfig, with the ids of its tokens and none of their secrets.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct KubeadmConfig {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) tokens: Tokens,
}

#[derive(Debug)]
pub(crate) struct Tokens {
    /// The one that its kubelet asks with.
    pub(crate) asking: Option<String>,
    /// That, and every other that it has.
    pub(crate) all: Vec<String>,
    /// Whether it has `discovery.file`, for which Cluster API makes no token.
    pub(crate) is_by_a_file: bool,
}

/// This cannot fail. An error could quote a token, and a config that went unread could hide that one is shared.
impl From<Value> for KubeadmConfig {
    fn from(stored: Value) -> Self {
        let text = |key: &str| stored["metadata"][key].as_str().map(str::to_owned);
        Self {
            name: text("name").unwrap_or_default(),
            namespace: text("namespace"),
            tokens: Tokens::of(&stored["spec"]),
        }
    }
}

/// A KubeadmConfigTemplate or a KubeadmControlPlane, with the ids of the tokens that it puts into each KubeadmConfig.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Template(pub(crate) KubeadmConfig);

impl From<Value> for Template {
    fn from(mut stored: Value) -> Self {
        let spec = ["/spec/template/spec", "/spec/kubeadmConfigSpec"].into_iter().find_map(|it| stored.pointer(it));
        stored = json!({"metadata": stored["metadata"], "spec": spec});
        Self(stored.into())
    }
}

impl Tokens {
    fn of(spec: &Value) -> Self {
        let id = |token: &Value| Some(token.as_str()?.trim().split_once('.')?.0.to_owned()).filter(|id| id.len() == 6);
        let discovery = &spec["joinConfiguration"]["discovery"];
        let joining = [&discovery["tlsBootstrapToken"], &discovery["bootstrapToken"]["token"]];
        let for_everyone = spec["initConfiguration"]["bootstrapTokens"].as_array().into_iter().flatten();
        let for_everyone = Vec::from_iter(for_everyone.filter_map(|it| id(&it["token"])));
        let asking = joining.into_iter().find_map(id).filter(|id| !for_everyone.contains(id));
        let mut all = Vec::from_iter(joining.into_iter().filter_map(id).chain(for_everyone));
        all.sort();
        all.dedup();
        Self { asking, all, is_by_a_file: discovery["file"].is_object() }
    }
}
