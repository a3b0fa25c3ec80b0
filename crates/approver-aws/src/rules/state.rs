//! Which of EC2's and Auto Scaling's states count as existing, and as active.

use approver_core::source::Activity;
use approver_core::text::quote;

use crate::{Instance, Policy, VpcId};

pub(crate) fn exists(instance: &Instance, policy: &Policy) -> bool {
    let is_in = |vpc: &VpcId| instance.vpc_id.as_deref() == Some(vpc.as_str());
    instance.is_live() && (policy.vpc_ids.is_empty() || policy.vpc_ids.iter().any(is_in))
}

/// A state that is not listed here is not active, as AWS keeps adding states.
pub(crate) fn activity(Instance { id, state, group, .. }: &Instance) -> Activity {
    if !matches!(state.as_str(), "pending" | "running") {
        return Activity::Inactive(format!("{id} is {}; expected pending or running", quote(state)));
    }
    let Some(group) = group else { return Activity::Active };
    let lifecycle = group.lifecycle.as_str();
    let why = |what: &str| {
        format!("{id} is {} in {}, which is not an active state{what}", quote(lifecycle), quote(&group.name))
    };
    match lifecycle.split_once(':').map_or(lifecycle, |(phase, _step)| phase) {
        // Launch hooks wait for the node to join.
        "Pending" | "ReplacingRootVolume" => Activity::Active,
        "Terminating" => Activity::Leaving(why(" for a bootstrap request")),
        _ if matches!(lifecycle, "InService" | "EnteringStandby" | "Standby" | "RootVolumeReplaced") => {
            Activity::Active
        }
        _ => Activity::Inactive(why("")),
    }
}
