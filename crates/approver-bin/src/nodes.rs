//! The cluster's Nodes, as `doctor` and `init` read them.

use std::sync::Arc;

use approver_aws::{Freshness, Instance, Inventory, Policy, Query, Region};
use approver_core::cluster::{Objects, Read, SlimNode};
use approver_core::{ApiError, NodeState, Unavailable};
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
    pub(crate) is_control_plane: bool,
}

impl TryFrom<Value> for Node {
    type Error = serde_json::Error;

    fn try_from(node: Value) -> Result<Self, Self::Error> {
        let (labels, provider) = (&node["metadata"]["labels"], node["spec"]["providerID"].as_str());
        let compute = labels["eks.amazonaws.com/compute-type"].as_str();
        let slim = SlimNode::deserialize(&node)?;
        let is_foreign = matches!(compute, Some("fargate" | "hybrid"))
            || labels["type"] == "virtual-kubelet"
            || slim.name.starts_with("hyperpod-");
        Ok(Self {
            slim,
            provider: provider.and_then(provider_of).map(|(zone, instance)| (zone.to_owned(), instance.to_owned())),
            needs_certificate: !is_foreign,
            is_control_plane: labels.get("node-role.kubernetes.io/control-plane").is_some(),
        })
    }
}

impl Node {
    pub(crate) fn is_outside_the_regions_of(&self, policy: &Policy) -> bool {
        self.provider.as_ref().and_then(|(zone, _)| Region::of_zone(zone)).is_some_and(|own| !policy.has_region(&own))
    }

    /// Every instance that could have its name.
    pub(crate) async fn namesakes(
        &self,
        inventory: &dyn Inventory,
        policy: &Policy,
    ) -> Result<Vec<Arc<Instance>>, Unavailable> {
        let Ok(name) = self.slim.name.parse() else { return Ok(Vec::new()) };
        inventory.find(&Query::for_node(&name, policy), Freshness::Recent).await
    }

    pub(crate) fn entry(&self) -> (String, NodeState) {
        SlimNode { name: self.slim.name.clone(), state: self.slim.state, addresses: Vec::new() }.into_entry()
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
            is_control_plane: false,
        })
    };
    let nodes = Objects::of(Api::<k8s_openapi::api::core::v1::Node>::all(client.clone()));
    nodes.list().map_ok(or_its_name).try_collect().await
}
