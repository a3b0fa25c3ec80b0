//! Cluster API's objects, in `v1beta2` or `v1beta1`, read only as far as judging needs.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    #[serde(default)]
    pub(crate) uid: String,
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
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MachineStatus {
    pub(crate) addresses: Vec<Address>,
    /// A Machine has the first, and a pool the second. Both follow what a Node says of itself.
    pub(crate) node_ref: Option<Reference>,
    pub(crate) node_refs: Vec<Reference>,
}

/// Providers do not agree on an address's type, so that is not read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Address {
    pub(crate) address: String,
}

/// A MachinePool, read as if it were the one Machine of its template.
#[derive(Debug, Deserialize)]
#[serde(from = "StoredPool")]
pub struct MachinePool(pub(crate) Machine);

#[derive(Deserialize)]
struct StoredPool {
    metadata: Metadata,
    spec: PoolSpec,
    #[serde(default)]
    status: MachineStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PoolSpec {
    cluster_name: String,
    template: PoolTemplate,
}

#[derive(Deserialize)]
struct PoolTemplate {
    #[serde(default)]
    metadata: Labelled,
    spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    labels: BTreeMap<String, String>,
}

impl From<StoredPool> for MachinePool {
    fn from(StoredPool { metadata, spec: PoolSpec { cluster_name, template }, status }: StoredPool) -> Self {
        let metadata = Metadata { labels: template.metadata.labels, ..metadata };
        Self(Machine { metadata, spec: MachineSpec { cluster_name, ..template.spec }, status })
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
    /// Those that a pool's config had before, each with when it was replaced.
    pub(crate) former: Vec<(String, Instant)>,
    /// All of those, and every other that it has.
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
        Self { asking, former: Vec::new(), all, is_by_a_file: discovery["file"].is_object() }
    }
}
