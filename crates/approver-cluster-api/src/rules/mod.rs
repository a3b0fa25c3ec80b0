//! The conditions that only Cluster API has: its allow list, and whose word counts. Nothing here waits or asks.

use std::collections::BTreeMap;

use crate::policy::Groups;
use crate::{Allow, Policy};

pub(crate) const DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
pub(crate) const POOL: &str = "cluster.x-k8s.io/pool-name";
pub(crate) const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// Their providers read a machine's addresses from a cloud's API.
const CLOUD_KINDS: [&str; 5] = ["AWSMachine", "AzureMachine", "GCPMachine", "HCloudMachine", "OpenStackMachine"];

/// What a Machine's list of addresses is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    /// It is kept current, so it also shows that an address is no other Machine's.
    Cloud,
    /// No guest can write it, but it may be out of date, so it denies nothing.
    Trusted,
    Guest,
}

impl Word {
    pub(crate) fn of(kind: &str, policy: &Policy) -> Self {
        match (CLOUD_KINDS.contains(&kind), policy.trusted_kinds.iter().any(|own| own == kind)) {
            (true, _) => Self::Cloud,
            (_, true) => Self::Trusted,
            _ => Self::Guest,
        }
    }
}

pub(crate) fn matches(entry: &Allow, labels: &BTreeMap<String, String>) -> bool {
    let has = |key: &str, pattern: &Groups| labels.get(key).is_some_and(|name| pattern.matches(name));
    entry.machine_deployment.iter().all(|pattern| has(DEPLOYMENT, pattern))
        && entry.machine_pool.iter().all(|pattern| has(POOL, pattern))
        && entry.control_plane.is_none_or(|wanted| labels.contains_key(CONTROL_PLANE) == wanted)
        && entry.machine_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
}
