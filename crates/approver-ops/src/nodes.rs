//! The cluster's Nodes, as `doctor` and `init` read them.

use approver_core::ApiError;
use approver_core::cluster::{Objects, Read, SlimNode};
use futures::TryStreamExt;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

/// A Node, with what it says of itself. That proves nothing, and helps to name a cause.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Node {
    pub(crate) slim: SlimNode,
    /// The zone and instance of its `providerID`.
    pub(crate) provider: Option<(String, String)>,
    /// It does not if it is Fargate's, HyperPod's, hybrid or virtual.
    pub(crate) needs_certificate: bool,
    /// The namespace and name of its Cluster, under Cluster API.
    pub(crate) cluster: Option<(String, String)>,
}

impl TryFrom<Value> for Node {
    type Error = serde_json::Error;

    fn try_from(node: Value) -> Result<Self, Self::Error> {
        let (labels, provider) = (&node["metadata"]["labels"], node["spec"]["providerID"].as_str());
        let compute = labels["eks.amazonaws.com/compute-type"].as_str();
        let noted = |key: &str| node["metadata"]["annotations"][key].as_str().map(str::to_owned);
        let slim = SlimNode::deserialize(&node)?;
        let is_foreign = matches!(compute, Some("fargate" | "hybrid"))
            || labels["type"] == "virtual-kubelet"
            || slim.name.starts_with("hyperpod-");
        Ok(Self {
            slim,
            provider: provider.and_then(provider_of).map(|(zone, instance)| (zone.to_owned(), instance.to_owned())),
            needs_certificate: !is_foreign,
            cluster: noted("cluster.x-k8s.io/cluster-namespace").zip(noted("cluster.x-k8s.io/cluster-name")),
        })
    }
}

/// The zone and instance in a `providerID`.
pub(crate) fn provider_of(id: &str) -> Option<(&str, &str)> {
    id.strip_prefix("aws://")?.trim_start_matches('/').rsplit_once('/')
}

pub(crate) async fn read(client: &Client) -> Result<Vec<Node>, ApiError> {
    let or_its_name = |read: Read<Node>| {
        read.unwrap_or_else(|why| Node {
            slim: SlimNode::from_read(Err(why)),
            provider: None,
            needs_certificate: true,
            cluster: None,
        })
    };
    let nodes = Objects::of(Api::<k8s_openapi::api::core::v1::Node>::all(client.clone()));
    nodes.list().map_ok(or_its_name).try_collect().await
}
