//! Every condition of an approval that needs AWS: rules 3 to 6. Nothing here waits or asks.

pub(crate) mod admission;
pub(crate) mod allow;
pub(crate) mod claims;
pub(crate) mod names;
pub(crate) mod requester;
pub(crate) mod sans;

use std::sync::Arc;

use approver_core::text::quote;
use approver_core::{Answer, Machine, NodeView, Objection, Request, San};
use jiff::Timestamp;

use self::claims::{Claims, Evidence, Proof};
use self::names::Names;
use crate::{Attestation, Instance, Policy, reason};

/// What AWS and the cluster say about one request.
pub(crate) enum Facts {
    /// No one instance answers to it: see [`admission::select`].
    NoInstance(Objection),
    Instance(Arc<Instance>, NodeView),
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once, and nearly always holds an answer")]
pub(crate) enum Outcome<'a> {
    Answer(Answer),
    /// Nothing stands against the request that STS could not settle. STS is asked last.
    AskSts(&'a Attestation),
}

pub(crate) fn judge<'a>(
    request: &Request,
    claims: &'a Claims,
    facts: &Facts,
    policy: &Policy,
    now: Timestamp,
) -> Outcome<'a> {
    let (instance, nodes) = match (facts, &claims.evidence) {
        (Facts::Instance(instance, nodes), _) => (instance, nodes),
        (Facts::NoInstance(why), Evidence::Unconfirmed(attestation)) if why.reason() == reason::INSTANCE_AMBIGUOUS => {
            return Outcome::AskSts(attestation);
        }
        (Facts::NoInstance(why), _) => return Outcome::Answer(why.clone().into()),
    };
    let (names, node) = (Names::of(instance, policy), request.node().as_str());
    let primary = sans::primary(request, instance, &names, policy);

    let objections = [
        requester::check_agreement(request, claims, instance, &names),
        requester::check_evidence(claims, instance, policy, now),
        requester::check_filed_after_launch(request, claims, instance),
        allow::check(instance, policy),
        admission::check_active(instance, request.kind()),
        names.hold(node, names.as_node(request.node())),
        sans::check(request, instance, &names, &primary, policy),
        nodes.check(request, instance.launch_time.filter(|_| claims.is_weak())),
        nodes.check_aliases(request, instance.launch_time),
    ];

    let objections = Vec::from_iter(objections.into_iter().flatten());
    let answer = match &claims.evidence {
        Evidence::Proof(proof) if objections.is_empty() => Answer::proven(describe(instance, *proof)),
        Evidence::Unconfirmed(attestation) if objections.is_empty() => return Outcome::AskSts(attestation),
        _ => Answer::unproven(objections),
    };
    Outcome::Answer(answer.about(machine(instance, claims, policy, &names, primary)))
}

fn machine(instance: &Instance, claims: &Claims, policy: &Policy, names: &Names<'_>, primary: Vec<San>) -> Machine {
    let mut machine = Machine::named(instance.id.to_string());
    machine.group = instance.group.as_ref().map(|group| group.name.clone());
    machine.started = instance.launch_time;
    machine.launched = instance.first_launch_time;
    machine.names = names.all().to_vec();
    machine.primary_sans = primary;
    machine.listed_addresses = sans::listed_addresses(instance);
    machine.account = Some(instance.account.clone());
    machine.region = instance.region.as_ref().or(policy.region.as_ref()).map(ToString::to_string);
    machine.allowed_by = allow::entries_for(instance, policy).next().map(ToString::to_string);
    machine.has_weak_proof = claims.is_weak();
    if let Evidence::Proof(proof) = claims.evidence {
        machine.proof = Some(proof.code().to_owned());
    }
    machine
}

fn describe(instance: &Instance, proof: Proof) -> String {
    let group = instance.group.as_ref().map_or_else(|| "no group".to_owned(), |group| quote(&group.name));
    format!("{} in {group}, on {proof}", instance.id)
}
