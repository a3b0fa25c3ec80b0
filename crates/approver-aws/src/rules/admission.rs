//! Rule 4: the instance exists, is the only one of its name, and is active.

use std::collections::BTreeSet;
use std::sync::Arc;

use approver_core::text::{list, quote};
use approver_core::{Kind, NodeName, Objection, Request};

use super::allow;
use super::claims::Claims;
use super::names::{self, Names, Standing};
use crate::{Instance, InstanceId, Policy, Query, VpcId, reason};

/// What [`select`] makes of the instances that have been found so far.
pub(crate) enum Selection {
    One(Arc<Instance>),
    None(Objection),
    /// It cannot say without the instances that have the node's name.
    NeedsNamesakes,
}

/// The instance to judge: that of the requester's id if it carries one, and otherwise that of the name.
pub(crate) fn select(
    request: &Request,
    claims: &Claims,
    with_id: &[Arc<Instance>],
    namesakes: Option<&[Arc<Instance>]>,
    policy: &Policy,
) -> Selection {
    let node = request.node();
    let own = claims.instance().map(|id| (id, select_by_id(with_id, id, policy)));
    // Nothing makes a tag's value unique, so the instance must also be the one of that name.
    let is_by_tag = |own: &Instance| allow::admits(own, policy) && Names::of(own, policy).is_from_tag(node.as_str());
    let selected = match (own, namesakes) {
        (Some((_, own)), _) if !own.as_deref().is_ok_and(is_by_tag) => own,
        (_, None) => return Selection::NeedsNamesakes,
        (Some((id, _)), Some(found)) => {
            select_by_name(found, node, policy).and_then(|it| select_by_id(&[it], id, policy))
        }
        (None, Some(found)) => select_by_name(found, node, policy),
    };
    match selected {
        Ok(instance) => Selection::One(instance),
        Err(Missing::NotListed(which)) => Selection::None(not_found(&which, request, claims, policy)),
        Err(Missing::NotAlone(objection)) => Selection::None(objection),
    }
}

enum Missing {
    /// No live instance answers to this description.
    NotListed(String),
    NotAlone(Objection),
}

/// The instance that the requester says it is. Whoever else has the name is beside the point.
fn select_by_id(found: &[Arc<Instance>], id: &InstanceId, policy: &Policy) -> Result<Arc<Instance>, Missing> {
    let instance = found.iter().find(|instance| instance.id == *id && exists(instance, policy));
    instance.cloned().ok_or_else(|| Missing::NotListed(format!("with the id {id}")))
}

/// The one instance that may take `name`. An IP-based name repeats over time and across VPCs.
fn select_by_name(found: &[Arc<Instance>], name: &NodeName, policy: &Policy) -> Result<Arc<Instance>, Missing> {
    let has_name = |instance: &Instance| Names::of(instance, policy).standing(name.as_str()) != Standing::Foreign;
    let live: Vec<&Arc<Instance>> =
        found.iter().filter(|instance| exists(instance, policy) && has_name(instance)).collect();
    let admitted: Vec<&Arc<Instance>> =
        live.iter().copied().filter(|instance| allow::admits(instance, policy)).collect();
    let ids = |instances: &[&Arc<Instance>]| list(instances.iter().map(|instance| &instance.id));
    match (&live[..], &admitted[..]) {
        ([], _) => Err(Missing::NotListed(match names::query(name, policy) {
            Query::Tag { key, .. } => format!("with {name} in its tag {}", quote(&key)),
            _ => format!("named {name}"),
        })),
        ([only], _) | (_, [only]) => Ok(Arc::clone(only)),
        (_, []) => Err(Missing::NotAlone(Objection::hold(
            reason::INSTANCE_NOT_ALLOWED,
            format!("no allow entry admits any of the instances named {name} ({})", ids(&live)),
        ))),
        (_, _) => Err(Missing::NotAlone(Objection::hold(
            reason::INSTANCE_AMBIGUOUS,
            format!(
                "several allowed instances are named {name} ({}); set aws.vpcIds, or name nodes by instance id",
                ids(&admitted)
            ),
        ))),
    }
}

fn exists(instance: &Instance, policy: &Policy) -> bool {
    let is_in = |vpc: &VpcId| instance.vpc_id.as_deref() == Some(vpc.as_str());
    instance.is_live() && (policy.vpc_ids.is_empty() || policy.vpc_ids.iter().any(is_in))
}

fn not_found(which: &str, request: &Request, claims: &Claims, policy: &Policy) -> Objection {
    let regions = BTreeSet::from_iter(policy.all_accounts().filter_map(|account| policy.region_of(account)));
    let region = if regions.is_empty() { String::new() } else { format!(" in {}", list(regions)) };
    let vpcs = if policy.vpc_ids.is_empty() { String::new() } else { format!(" in {}", list(&policy.vpc_ids)) };
    let cause = match (request.kind(), claims.account()) {
        (Kind::Renewal, _) => "a node that renews is not new, so its instance is terminated and someone has its key, \
                               or it is in another account, region or VPC"
            .to_owned(),
        (_, Some(account)) if policy.is_own_account(account) => format!(
            "a new one can take a moment to show, and one of account {account} shows only to that account \
             (aws.accounts)"
        ),
        _ => "a new one can take a moment to show".to_owned(),
    };
    Objection::hold(reason::INSTANCE_NOT_FOUND, format!("EC2 lists no live instance {which}{vpcs}{region}; {cause}"))
}

pub(crate) fn check_active(instance: &Instance, kind: Kind) -> Option<Objection> {
    let id = &instance.id;
    let message = if !matches!(instance.state.as_str(), "pending" | "running") {
        format!("{id} is {}; expected pending or running", quote(&instance.state))
    } else {
        let group = instance.group.as_ref().filter(|group| !is_active(&group.lifecycle, kind))?;
        format!(
            "{id} is {} in {}, which is not an active state for a {} request",
            quote(&group.lifecycle),
            quote(&group.name),
            kind.as_str()
        )
    };
    Some(Objection::hold(reason::INSTANCE_NOT_ACTIVE, message))
}

/// A state that is not listed here is not active, as AWS keeps adding states.
fn is_active(lifecycle: &str, kind: Kind) -> bool {
    match lifecycle.split_once(':').map_or(lifecycle, |(phase, _step)| phase) {
        // Launch hooks wait for the node to join.
        "Pending" | "ReplacingRootVolume" => true,
        // A draining node may still renew.
        "Terminating" => kind != Kind::Bootstrap,
        _ => matches!(lifecycle, "InService" | "EnteringStandby" | "Standby" | "RootVolumeReplaced"),
    }
}
