//! CSRs and Nodes, read only for the fields that judging needs.
//!
//! The rest is most of their size, and holds times that their authors choose. The API server stores
//! those up to the end of the year 9999, which is later than a [`Timestamp`] goes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequestCondition, CertificateSigningRequestSpec, CertificateSigningRequestStatus,
};
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use serde::Deserialize;

use super::{Objects, Read};
use crate::request::csr::{ANNOTATION_PREFIX, CertificateSigningRequest};
use crate::request::pkcs10::{MAX_PEM_BYTES, OVERSIZED};
use crate::{NodeLabels, NodeState};

/// A CSR with no labels, no managed fields and only our own annotations. Of a request that is too
/// large to be read it keeps just that fact.
#[derive(Debug, Deserialize)]
#[serde(from = "WireCsr")]
pub struct SlimCsr(pub CertificateSigningRequest);

impl SlimCsr {
    /// The cluster's CSRs.
    pub fn all(client: &Client) -> Objects<Self> {
        Objects::of(Api::<CertificateSigningRequest>::all(client.clone()))
    }

    /// Those of one signer. Field selectors have no OR.
    pub fn of_signer(client: &Client, signer: &str) -> Objects<Self> {
        Self::all(client).fields(&format!("spec.signerName={signer}"))
    }
}

#[derive(Deserialize)]
struct WireCsr {
    metadata: Option<CsrMetadata>,
    spec: Option<CertificateSigningRequestSpec>,
    status: Option<CsrStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsrMetadata {
    name: Option<String>,
    generate_name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct CsrStatus {
    certificate: Option<ByteString>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    message: Option<String>,
    last_update_time: Option<String>,
    last_transition_time: Option<String>,
}

impl From<WireCsr> for SlimCsr {
    fn from(WireCsr { metadata, spec, status }: WireCsr) -> Self {
        let CsrMetadata { name, generate_name, uid, resource_version, creation_timestamp, annotations } =
            metadata.unwrap_or_default();
        let (mut spec, mut annotations) = (spec.unwrap_or_default(), annotations.unwrap_or_default());
        if spec.request.0.len() > MAX_PEM_BYTES {
            spec.request.0 = OVERSIZED.to_vec();
            annotations.clear();
        }
        annotations.retain(|key, _| key.starts_with(ANNOTATION_PREFIX));
        let annotations = Some(annotations).filter(|annotations| !annotations.is_empty());
        let metadata = ObjectMeta {
            name,
            generate_name,
            uid,
            resource_version,
            creation_timestamp,
            annotations,
            ..Default::default()
        };
        let status = status.map(|CsrStatus { certificate, conditions }| CertificateSigningRequestStatus {
            certificate,
            conditions: conditions.map(|conditions| conditions.into_iter().map(Into::into).collect()),
        });
        Self(CertificateSigningRequest { metadata, spec, status })
    }
}

impl From<Condition> for CertificateSigningRequestCondition {
    fn from(Condition { r#type, status, reason, message, last_update_time, last_transition_time }: Condition) -> Self {
        // No rule reads these, and the API server fills in those that a write leaves out.
        let time = |text: Option<String>| text?.parse().ok().map(Time);
        let (last_update_time, last_transition_time) = (time(last_update_time), time(last_transition_time));
        Self { type_: r#type, status, reason, message, last_update_time, last_transition_time }
    }
}

/// A Node's name, Ready condition and addresses.
#[derive(Debug, Deserialize)]
#[serde(from = "WireNode")]
pub struct SlimNode {
    /// Its name.
    pub name: String,
    /// Its state, or `None` if that cannot be read.
    pub state: Option<NodeState>,
    /// What its kubelet would ask to have in a serving certificate. They prove nothing.
    pub addresses: Vec<String>,
}

impl SlimNode {
    /// The cluster's Nodes.
    pub fn all(client: &Client) -> Objects<Self> {
        Objects::of(Api::<Node>::all(client.clone()))
    }

    /// A Node of which only the name can be read exists all the same.
    pub fn from_read(read: Read<Self>) -> Self {
        read.unwrap_or_else(|unreadable| Self { name: unreadable.identity.name, state: None, addresses: Vec::new() })
    }

    /// Its name and the state to judge by.
    pub fn into_entry(self) -> (String, NodeState) {
        (self.name, self.state.unwrap_or(NodeState::UNREADABLE))
    }
}

/// The same, with all else of a Node that is [verified](crate::Approver::inspect).
#[derive(Debug, Deserialize)]
#[serde(from = "WholeNode")]
pub struct NodeReport {
    /// What requests are judged by.
    pub slim: SlimNode,
    pub(crate) uid: String,
    pub(crate) provider_id: Option<String>,
    /// Sorted. A map would take half a kilobyte more for each Node.
    pub(crate) labels: Vec<(String, String)>,
}

impl NodeReport {
    /// Either marks a Node of the control plane. NodeRestriction keeps a kubelet from setting or removing them.
    pub const CONTROL_PLANE_LABELS: [&str; 2] =
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

    /// A Node of which only the name can be read exists all the same.
    pub fn from_read(read: Read<Self>) -> Self {
        read.unwrap_or_else(|unreadable| Self {
            uid: unreadable.identity.uid.clone(),
            slim: SlimNode::from_read(Err(unreadable)),
            provider_id: None,
            labels: Vec::new(),
        })
    }

    /// Whether it has one of [`Self::CONTROL_PLANE_LABELS`].
    pub fn is_control_plane(&self) -> bool {
        Self::CONTROL_PLANE_LABELS.iter().any(|key| self.label(key).is_some())
    }

    /// The machine that its verified label names.
    pub fn verified_machine(&self) -> Option<&str> {
        self.label(&format!("{}machine", NodeLabels::PREFIX))
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.slim.state.unwrap_or(NodeState::UNREADABLE).ready
    }

    /// A heartbeat says nothing new.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        (&self.uid, &self.provider_id, &self.labels, &self.slim.addresses, self.is_ready())
            == (&other.uid, &other.provider_id, &other.labels, &other.slim.addresses, other.is_ready())
    }
}

impl From<WholeNode> for NodeReport {
    fn from(WholeNode { metadata, spec, status }: WholeNode) -> Self {
        let WholeMetadata { name, creation_timestamp, uid, labels } = metadata.unwrap_or_default();
        Self {
            slim: WireNode { metadata: Some(NodeMetadata { name, creation_timestamp }), status }.into(),
            uid: uid.unwrap_or_default(),
            provider_id: spec.and_then(|spec| spec.provider_id),
            labels: labels.into_iter().flatten().collect(),
        }
    }
}

#[derive(Deserialize)]
struct WholeNode {
    metadata: Option<WholeMetadata>,
    spec: Option<NodeSpec>,
    status: Option<NodeStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WholeMetadata {
    name: Option<String>,
    creation_timestamp: Option<Timestamp>,
    uid: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

/// No more than a [`SlimNode`] needs, so that nothing else in a file can make it unreadable.
#[derive(Deserialize)]
struct WireNode {
    metadata: Option<NodeMetadata>,
    status: Option<NodeStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeMetadata {
    name: Option<String>,
    creation_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
struct NodeStatus {
    conditions: Option<Vec<NodeCondition>>,
    addresses: Option<Vec<NodeAddress>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    last_heartbeat_time: Option<String>,
}

impl From<WireNode> for SlimNode {
    fn from(WireNode { metadata, status }: WireNode) -> Self {
        let NodeMetadata { name, creation_timestamp: created } = metadata.unwrap_or_default();
        let NodeStatus { conditions, addresses } = status.unwrap_or_default();
        let ready = conditions.into_iter().flatten().find(|condition| condition.r#type == "Ready").unwrap_or_default();
        let heartbeat = ready.last_heartbeat_time.map(|time| time.parse::<Timestamp>()).transpose();
        Self {
            name: name.unwrap_or_default(),
            state: heartbeat
                .ok()
                .map(|heartbeat| NodeState { created, ..NodeState::new(ready.status == "True", heartbeat) }),
            addresses: addresses.into_iter().flatten().map(|it| it.address).collect(),
        }
    }
}
