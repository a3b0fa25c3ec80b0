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
pub(crate) use self::names::{may_yet_have_name, primary_sans};
pub(crate) use self::requester::proof;
pub(crate) use self::selection::select;
use super::node::NodeView;
use crate::source::{Activity, Admission, Binding, Host};
use crate::text::{printable, quote};
use crate::verdict::{MESSAGE_LIMIT, rank};
use crate::{Kind, Objection, Reason, Request, San};

/// Gives a source's own words for mending a reason.
pub(crate) type Advice<'a> = dyn Fn(Reason) -> Option<&'a str> + Sync + 'a;

/// Who is asking, as far as the verifier and these rules can tell.
pub(crate) struct Identification {
    pub(crate) host: Result<Box<Host>, NoHost>,
    /// The id of the bootstrap token that was made with that machine.
    pub(crate) token: Option<String>,
    /// How the request is proven, or else what stands against it, the strongest first. Where that is nothing, the source
    /// has a proof to confirm.
    pub(crate) proof: Result<String, Vec<Objection>>,
    /// The SANs that could be earned on less than a source's word, and so must not be reserved.
    pub(crate) unlisted_sans: Vec<San>,
}

/// Why no one machine answers to a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoHost {
    /// The verifier has failed, or has no list of machines.
    NotKnown,
    NotListed,
    /// Several have the name, and none is admitted.
    NotAdmitted,
    Ambiguous,
}

impl Identification {
    /// On the word of a verifier that is no source.
    pub(crate) fn proven(request: &Request, how: &str) -> Self {
        let (proof, unlisted_sans) = (Ok(printable(how, MESSAGE_LIMIT)), request.sans().to_vec());
        Self { host: Err(NoHost::NotKnown), token: None, proof, unlisted_sans }
    }

    pub(crate) fn without_host(why: NoHost, objection: Option<Objection>) -> Self {
        Self { host: Err(why), token: None, proof: Err(Vec::from_iter(objection)), unlisted_sans: Vec::new() }
    }

    pub(crate) fn host(&self) -> Option<&Host> {
        self.host.as_deref().ok()
    }

    pub(crate) fn objections(&self) -> &[Objection] {
        self.proof.as_ref().err().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn needs_confirmation(&self) -> bool {
        self.proof.as_ref().is_err_and(Vec::is_empty)
    }

    /// A denial cannot be undone, so it stands only if the source says the same when it is asked again.
    pub(crate) fn needs_fresh_facts(&self) -> bool {
        self.host().is_some_and(|host| host.unsettled().is_none()) && self.objections().iter().any(Objection::is_denial)
    }
}

/// `is_by_name` says that nothing but the name asked for led to `host`.
pub(crate) fn judge(
    request: &Request,
    (mut host, is_by_name): (Host, bool),
    nodes: &NodeView,
    records: &[OnRecord],
    now: Timestamp,
    advice: &Advice<'_>,
) -> Identification {
    host.binding = requester::with_node_credential(request, host.binding);
    let is_spent_by_a_node = matches!(host.binding, Binding::SharedTokenOnce | Binding::ProvenUntilJoined(_));
    let objections = [
        requester::check_binding(&host, now, advice),
        requester::check_filed_after_start(request, &host).filter(|_| is_by_name),
        check_admitted(&host),
        check_active(&host, request.kind()),
        names::check_node_name(request, &host, advice),
        names::check_sans(request, &host, advice),
        guests::check(request, &host, records, advice),
        nodes.check(request, host.started.filter(|_| host.has_weak_proof())),
        if is_spent_by_a_node { nodes.check_never_joined() } else { nodes.check_aliases(request, host.started) },
    ];

    let objections = rank(objections.into_iter().flatten());
    let is_denied = objections.iter().any(Objection::is_denial);
    let proof = proof(&host.binding).filter(|_| objections.is_empty()).ok_or(objections).map(|proof| {
        let group = host.place.group.as_deref().map(|group| format!(", of the group {},", quote(group)));
        printable(&format!("{}{} asked with {}", host.id, group.unwrap_or_default(), proof.phrase), MESSAGE_LIMIT)
    });
    let unlisted_sans = if is_denied { Vec::new() } else { names::unlisted_sans(request, &host) };
    Identification { host: Ok(host.into()), token: None, proof, unlisted_sans }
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
