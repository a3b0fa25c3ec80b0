//! A Node, read only for the fields that are needed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::api::ObjectMeta;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::notice::Notice;
use super::objects::Objects;
use super::read::Read;
use crate::request::labels::NodeLabels;

/// A Node's age and Ready condition. A node writes the rest of its own object, so that proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeState {
    /// Whether the Node is Ready.
    pub ready: bool,
    /// When its kubelet last reported that condition.
    pub last_heartbeat: Option<Timestamp>,
    /// When the API server created the Node, which no node can change.
    pub created: Option<Timestamp>,
}

impl NodeState {
    /// A Node that cannot be read counts as Ready, so that nobody can take its place.
    pub(crate) const UNREADABLE: Self = Self { ready: true, last_heartbeat: None, created: None };

    /// The state of a Node whose creation time is not known.
    pub fn new(ready: bool, last_heartbeat: Option<Timestamp>) -> Self {
        Self { ready, last_heartbeat, created: None }
    }
}

impl From<&Node> for NodeState {
    fn from(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        Self {
            ready: ready.is_some_and(|condition| condition.status == "True"),
            last_heartbeat: ready.and_then(|condition| Some(condition.last_heartbeat_time.as_ref()?.0)),
            created: node.metadata.creation_timestamp.as_ref().map(|time| time.0),
        }
    }
}

/// What is read of a Node. But for its uid, its creation time and the labels that NodeRestriction guards, its kubelet
/// wrote all of it.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "WireNode")]
pub struct SlimNode {
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// When it was registered.
    pub created: Option<Timestamp>,
    /// Its state, or `None` if that cannot be read.
    pub state: Option<NodeState>,
    /// What its kubelet would ask to have in a serving certificate.
    pub addresses: Vec<String>,
    /// Its `providerID`.
    pub provider_id: Option<String>,
    /// Whether it is unschedulable.
    pub is_cordoned: bool,
    /// Sorted. A map would take half a kilobyte more for each Node.
    pub(crate) labels: Vec<(String, String)>,
    /// Whether its kubelet says that it is of Kubernetes 1.32 or later.
    restarts_without_creating: bool,
    pub(crate) taints: Taints,
    /// `None` while it is Ready, or if that is not known.
    pub(crate) not_ready_since: Option<Timestamp>,
}

/// What it takes to add our taint to a Node's, or to take it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Taints {
    #[default]
    None,
    OnlyOthers,
    /// Its place in the list.
    OursAt(u32),
}

impl Taints {
    /// No kubelet can take it off.
    pub(crate) const KEY: &str = "kube-approver.io/machine-gone";
    pub(crate) const EFFECT: &str = "NoSchedule";

    fn of(taints: &[Taint]) -> Self {
        match (0..).zip(taints).find(|(_, it)| it.key == Self::KEY && it.effect == Self::EFFECT) {
            Some((place, _)) => Self::OursAt(place),
            None if taints.is_empty() => Self::None,
            None => Self::OnlyOthers,
        }
    }

    pub(crate) fn have_ours(self) -> bool {
        matches!(self, Self::OursAt(_))
    }
}

impl SlimNode {
    /// Either marks a Node of the control plane. NodeRestriction keeps a kubelet from setting or removing them.
    const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

    /// The cluster's Nodes.
    pub fn all(client: &Client) -> Objects<Self> {
        Objects::of(Api::<Node>::all(client.clone()))
    }

    /// A Node of which only the name can be read exists all the same.
    pub fn from_read(read: Read<Self>) -> Self {
        read.unwrap_or_else(|why| Self::named(why.identity.name, why.identity.uid))
    }

    pub(crate) fn named(name: String, uid: String) -> Self {
        Self { name, uid, ..Self::default() }
    }

    /// Its name and the state to judge by.
    pub fn entry(&self) -> (String, NodeState) {
        (self.name.clone(), self.state.unwrap_or(NodeState::UNREADABLE))
    }

    /// The value of one of its labels.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    /// Whether it is labelled as one of the control plane.
    pub fn is_control_plane(&self) -> bool {
        Self::CONTROL_PLANE_LABELS.iter().any(|key| self.label(key).is_some())
    }

    /// Whether its name needs a ticket although it exists. A kubelet that restarts tries to create its Node, and before
    /// 1.32 it never gets past a refusal. A control-plane node must be able to come back with no approver running.
    pub(crate) fn keeps_its_ticket(&self) -> bool {
        self.is_control_plane() || !self.restarts_without_creating
    }

    /// The machine that its verified label names.
    pub fn verified_machine(&self) -> Option<&str> {
        self.label(&format!("{}machine", NodeLabels::PREFIX))
    }

    /// A warning about it.
    pub fn notice(&self, reason: &str, message: &str) -> Notice {
        let metadata = ObjectMeta { name: Some(self.name.clone()), uid: Some(self.uid.clone()), ..Default::default() };
        Notice::new("kube-approver", &Node { metadata, ..Default::default() }, reason, message).warning(true)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.state.unwrap_or(NodeState::UNREADABLE).ready
    }

    /// A heartbeat says nothing new.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        (&self.uid, &self.provider_id, &self.labels, &self.addresses, self.is_ready())
            == (&other.uid, &other.provider_id, &other.labels, &other.addresses, other.is_ready())
    }
}

#[derive(Deserialize)]
struct WireNode {
    metadata: Option<Metadata>,
    #[serde(default, deserialize_with = "or_default")]
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    uid: String,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
    taints: Vec<Taint>,
}

/// Without its time, which a kubelet chooses when it registers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    conditions: Option<Vec<Condition>>,
    addresses: Option<Vec<NodeAddress>>,
    #[serde(default, deserialize_with = "or_default")]
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

impl NodeInfo {
    /// As in `v1.31.4-eks-2d5f260`.
    fn version(&self) -> Option<(u32, u32)> {
        let mut numbers = self.kubelet_version.strip_prefix('v')?.split('.').map(|part| part.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }
}

/// The API server stores times up to the end of the year 9999, which is later than a [`Timestamp`] goes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_heartbeat_time: Option<String>,
    #[serde(deserialize_with = "or_default")]
    last_transition_time: Option<Timestamp>,
}

/// For what no verdict of a file needs, so that it cannot make a Node there unreadable. The API server's are well formed.
fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(serde_json::from_str(Box::<RawValue>::deserialize(deserializer)?.get()).unwrap_or_default())
}

impl From<WireNode> for SlimNode {
    fn from(WireNode { metadata, spec, status }: WireNode) -> Self {
        let Metadata { name, creation_timestamp: created, uid, labels } = metadata.unwrap_or_default();
        let Status { conditions, addresses, node_info } = status.unwrap_or_default();
        let ready = conditions.into_iter().flatten().find(|condition| condition.r#type == "Ready").unwrap_or_default();
        let heartbeat = ready.last_heartbeat_time.map(|time| time.parse::<Timestamp>()).transpose();
        Self {
            name: name.unwrap_or_default(),
            uid,
            created,
            state: heartbeat.ok().map(|last_heartbeat| NodeState {
                ready: ready.status == "True",
                last_heartbeat,
                created,
            }),
            addresses: addresses.into_iter().flatten().map(|it| it.address).collect(),
            provider_id: spec.provider_id,
            is_cordoned: spec.unschedulable,
            taints: Taints::of(&spec.taints),
            // A kubelet whose clock is yet to be set gives a time long past.
            not_ready_since: ready.last_transition_time.max(created).filter(|_| ready.status != "True"),
            labels: labels.into_iter().collect(),
            restarts_without_creating: node_info.version() >= Some((1, 32)),
        }
    }
}
