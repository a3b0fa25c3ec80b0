//! The conditions that only Cluster API has: its allow list, and whose word counts. Nothing here waits or asks.

use std::collections::BTreeMap;

use crate::{Allow, Policy};

pub(crate) const DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
pub(crate) const POOL: &str = "cluster.x-k8s.io/pool-name";
pub(crate) const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// Their providers read a machine's addresses from a cloud's API.
const TRUSTED_KINDS: [&str; 5] = ["AWSMachine", "AzureMachine", "GCPMachine", "HCloudMachine", "OpenStackMachine"];

pub(crate) fn is_trusted(kind: &str, policy: &Policy) -> bool {
    TRUSTED_KINDS.contains(&kind) || policy.trusted_kinds.iter().any(|own| own == kind)
}

pub(crate) fn matches(entry: &Allow, labels: &BTreeMap<String, String>) -> bool {
    let has = |key: &str, value: &String| labels.get(key) == Some(value);
    entry.machine_deployment.iter().all(|name| has(DEPLOYMENT, name))
        && entry.machine_pool.iter().all(|name| has(POOL, name))
        && entry.control_plane.is_none_or(|wanted| labels.contains_key(CONTROL_PLANE) == wanted)
        && entry.machine_labels.iter().flatten().all(|(key, value)| has(key, value))
}
