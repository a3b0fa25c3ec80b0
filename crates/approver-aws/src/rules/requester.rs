//! Rule 3, second half: finding an instance shows that it exists, not that it asked.

use approver_core::text::list;
use approver_core::{Objection, Reason, Request};
use jiff::{SignedDuration, Timestamp};

use super::allow;
use super::claims::{CLOCK_SKEW, Claims, Evidence, INSTANCE_GROUP_PREFIX, Proof, not_proven};
use super::names::{Names, Standing};
use crate::{Instance, Policy, reason};

/// Allows for the clocks of the API server and EC2. No kubelet starts this soon after a launch.
const FILING_SKEW: SignedDuration = SignedDuration::from_secs(10);

/// Denies a requester that is provably not `instance`, or asks for a name that is not its own.
pub(super) fn check_agreement(
    request: &Request,
    claims: &Claims,
    instance: &Instance,
    names: &Names<'_>,
) -> Option<Objection> {
    let (id, node) = (&instance.id, request.node());
    let message = if let Some(other) = claims.carried.instances.iter().find(|other| *other != id) {
        format!("the requester claims to be both {id} and {other}")
    } else if let Some(other) = claims.carried.accounts.iter().find(|other| **other != instance.account) {
        format!("the requester is of account {other}, and {id} is of account {}", instance.account)
    } else if names.as_node(node) == Standing::Foreign {
        format!("{id} asked to be {node}, which is not its name (it may be {})", list(names.all()))
    } else {
        return None;
    };
    Some(Objection::deny(Reason::REQUESTER_MISMATCH, message))
}

/// Holds a request whose evidence is not good enough for `instance` at this time.
pub(super) fn check_evidence(
    claims: &Claims,
    instance: &Instance,
    policy: &Policy,
    now: Timestamp,
) -> Option<Objection> {
    match &claims.evidence {
        Evidence::Lacking(objection) => Some(objection.clone()),
        Evidence::Proof(Proof::SharedToken) => {
            check_takes_shared_tokens(instance, policy).or_else(|| check_launch_window(instance, policy, now))
        }
        Evidence::Proof(_) | Evidence::Unconfirmed(_) => None,
    }
}

fn check_takes_shared_tokens(instance: &Instance, policy: &Policy) -> Option<Objection> {
    if allow::entries_for(instance, policy).any(|entry| entry.allow_shared_token) {
        return None;
    }
    let id = &instance.id;
    let message = format!(
        "a shared bootstrap token does not show that {id} is asking; run `kube-approver join` on the node, \
         give it a token in the group {INSTANCE_GROUP_PREFIX}{id}, or set allowSharedToken for its group"
    );
    // The instance may yet show in a group that takes shared tokens.
    let may_change = policy.allow.iter().any(|entry| entry.allow_shared_token);
    Some(if may_change { Objection::hold(Reason::REQUESTER_NOT_PROVEN, message) } else { not_proven(message) })
}

fn check_launch_window(instance: &Instance, policy: &Policy, now: Timestamp) -> Option<Objection> {
    let window = -CLOCK_SKEW..=SignedDuration::try_from(policy.launch_window).unwrap_or(SignedDuration::MAX);
    if instance.launch_time.is_some_and(|launch| window.contains(&now.duration_since(launch))) {
        return None;
    }
    let message = format!(
        "{} was launched at {}, and a shared token is good for {} after that (aws.launchWindow); \
         replace the instance, or run `kube-approver join` on it",
        instance.id,
        instance.launch_time.map_or_else(|| "an unknown time".to_owned(), |launch| launch.to_string()),
        humantime::format_duration(policy.launch_window)
    );
    Some(Objection::hold(reason::LAUNCH_WINDOW_PASSED, message))
}

/// A request that is found by name alone may be from that name's last holder, or lie in wait for its next.
pub(super) fn check_filed_after_launch(request: &Request, claims: &Claims, instance: &Instance) -> Option<Objection> {
    let will_carry_an_id = claims.instance().is_some() || claims.unconfirmed().is_some();
    let (filed, launch) = (request.created()?, instance.launch_time?);
    (!will_carry_an_id && launch.duration_since(filed) > FILING_SKEW).then(|| {
        let message = format!(
            "the request was filed at {filed}, and {} was launched at {launch}; \
             delete it, and its own kubelet will file another",
            instance.id
        );
        Objection::hold(reason::REQUEST_PREDATES_INSTANCE, message).lasting()
    })
}
