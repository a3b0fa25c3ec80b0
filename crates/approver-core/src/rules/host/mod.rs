//! Rules 3 to 6, over the facts of any source.
//!
//! | File | Decides |
//! |---|---|
//! | [`selection`] | which machine a request is about |
//! | [`requester`] | whether that machine is the one that asks |
//! | [`names`] | whether the node name and each SAN are its own |
//! | [`guests`] | what a guest's own word earns |
//! | this one | whether it is admitted and active, and what its Nodes say |

pub(crate) mod guests;
mod names;
mod requester;
mod selection;

use jiff::Timestamp;

use self::guests::OnRecord;
pub(crate) use self::selection::{Selected, select};
use super::node::NodeView;
use crate::source::host::{Activity, Admission, Binding, Completeness, Host, Place};
use crate::text::quote;
use crate::{Answer, Kind, Machine, Objection, Reason, Request, San};

/// Gives a source's own words for mending a reason.
pub(crate) type Advice<'a> = dyn Fn(Reason) -> Option<&'a str> + Sync + 'a;

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once, and nearly always holds an answer")]
pub(crate) enum Outcome {
    Answer(Answer),
    /// Nothing stands against the request that a confirmed proof could not settle.
    NeedsConfirmation,
}

pub(crate) fn judge(
    request: &Request,
    selected: Selected,
    nodes: &NodeView,
    records: &[OnRecord],
    now: Timestamp,
    advice: &Advice<'_>,
) -> Outcome {
    let Selected { mut host, is_by_name } = selected;
    host.binding = requester::with_node_credential(request, host.binding);
    let is_weak = !matches!(host.binding, Binding::Proven(_) | Binding::ProvenUntilJoined(_) | Binding::Unconfirmed);
    let joins_once = matches!(host.binding, Binding::SharedTokenOnce);
    let is_spent_by_a_node = joins_once || matches!(host.binding, Binding::ProvenUntilJoined(_));
    let primary = names::primary_sans(request, &host);

    let objections = [
        requester::check_binding(&host, now, advice),
        requester::check_filed_after_start(request, &host).filter(|_| is_by_name),
        check_admitted(&host),
        check_active(&host, request.kind()),
        names::check_node_name(request, &host, advice),
        names::check_sans(request, &host, &primary, advice),
        guests::check(request, &host, records),
        nodes.check(request, host.started.filter(|_| is_weak)),
        if is_spent_by_a_node { nodes.check_never_joined() } else { nodes.check_aliases(request, host.started) },
    ];

    let (objections, proof) = (Vec::from_iter(objections.into_iter().flatten()), requester::proof(&host.binding));
    let answer = match proof {
        _ if !objections.is_empty() => Answer::unproven(objections),
        Some(proof) => {
            let group = host.place.group.as_deref().map_or_else(|| "no group".to_owned(), quote);
            Answer::proven(format!("{} in {group}, on {}", host.id, proof.phrase))
        }
        None => return Outcome::NeedsConfirmation,
    };
    let unlisted_sans = Some(names::unlisted_sans(request, &host));
    let listed = host.addresses.primary.iter().chain(&host.addresses.secondary);
    let Place { group, account, region } = host.place;
    Outcome::Answer(answer.about(Machine {
        instance: Some(host.id),
        group,
        account,
        region,
        started: host.started,
        launched: host.first_started,
        names: host.names.all().cloned().collect(),
        primary_sans: primary,
        listed_addresses: listed.filter_map(San::address).collect(),
        allowed_by: if let Admission::By(entry) = host.admission { Some(entry) } else { None },
        proof: proof.map(|proof| proof.code.to_owned()),
        has_weak_proof: is_weak,
        labels: host.labels,
        joins_once,
        unlisted_sans,
        reserved: host.addresses.reserved,
        token: None,
        unsettled: if let Completeness::Unsettled(why) = host.completeness { Some(why) } else { None },
    }))
}

fn check_admitted(host: &Host) -> Option<Objection> {
    let Admission::Refused(why) = &host.admission else { return None };
    Some(Objection::hold(Reason::INSTANCE_NOT_ALLOWED, why))
}

fn check_active(host: &Host, kind: Kind) -> Option<Objection> {
    match &host.activity {
        Activity::Active => None,
        Activity::Leaving(_) if kind != Kind::Bootstrap => None,
        Activity::Leaving(why) | Activity::Inactive(why) => Some(Objection::hold(Reason::INSTANCE_NOT_ACTIVE, why)),
    }
}

fn hold_with_advice(reason: Reason, fact: String, advice: &Advice<'_>) -> Objection {
    Objection::hold(reason, advice(reason).into_iter().fold(fact, |fact, advice| format!("{fact}; {advice}")))
}
