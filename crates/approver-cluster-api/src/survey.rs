//! A Cluster's Machines, for `doctor` and `init`.

use approver_core::NodeName;

use crate::facts::Facts;
use crate::listing::{Group, Listing};

/// A Cluster at one moment. No verdict rests on this.
#[derive(Debug)]
#[non_exhaustive]
pub struct Survey {
    /// Whether it is paused.
    pub is_paused: bool,
    /// Its Machines, by name.
    pub machines: Vec<Member>,
    /// Its pools, if the policy lets those stand for their machines.
    pub pools: Vec<Member>,
}

/// One Machine.
#[derive(Debug)]
#[non_exhaustive]
pub struct Member {
    /// Its name.
    pub name: String,
    /// The node names that it may take.
    pub names: Vec<NodeName>,
    /// The narrowest `allow` entry that would admit it, if it is in any group.
    pub entry: Option<serde_json::Value>,
    /// The places of the policy's entries that do.
    pub admitted_by: Vec<usize>,
    /// Whether its addresses are a cloud's word, and not its guest's.
    pub is_trusted: bool,
    /// Whether it has no way to ask but with a token that others have too, and the policy does not take that from it.
    pub lacks_a_proof: bool,
    /// Whether its KubeadmConfig has `discovery.file` and no token, and the policy takes no shared one from it.
    pub joins_by_a_file: bool,
}

impl Survey {
    pub(crate) fn of(Facts { namespace, roster, cluster, policy }: &Facts<'_>) -> Self {
        let member = |it: &Listing| {
            let tokens =
                it.config.as_ref().map(|config| namespace.configs.get(config).and_then(|it| it.asking.as_ref()));
            // The first control-plane Machine has no token, and neither has one that is new.
            let shares = tokens.is_none_or(|token| token.is_some_and(|token| namespace.owner_of(token).is_none()));
            let config = it.config.as_ref().and_then(|config| namespace.configs.get(config));
            let may_share = it.entries.iter().any(|&at| policy.allow[at].allow_shared_token);
            Member {
                name: it.name.clone(),
                names: roster.names_of(it),
                entry: it.group.as_ref().map(|group| match group {
                    Group::ControlPlane => serde_json::json!({"controlPlane": true}),
                    Group::Deployment(name) => serde_json::json!({"machineDeployment": name}),
                    Group::Pool(name) => serde_json::json!({"machinePool": name}),
                }),
                admitted_by: it.entries.clone(),
                is_trusted: it.is_trusted(),
                lacks_a_proof: shares && !may_share,
                joins_by_a_file: config.is_some_and(|it| it.is_by_a_file && it.asking.is_none()) && !may_share,
            }
        };
        let mut machines = Vec::from_iter(roster.machines.values().map(|it| member(it)));
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        Self { is_paused: cluster.is_paused, machines, pools: roster.pools.values().map(|it| member(it)).collect() }
    }
}
