//! What may go on a machine's record.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{RecordView, check_usable};
use crate::records::{Certificate, Filed, Fingerprint, Life, Origin, Record};
use crate::request::authorship;
use crate::request::csr::{self, CertificateSigningRequest};
use crate::rules::{Facts, host};
use crate::source::{Admission, Host};
use crate::text::{printable, quote};
use crate::{Kind, NodeName, Objection, Reason, Request};

/// Whose certificate a proven request would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) machine: String,
    pub(crate) origin: Origin,
    pub(crate) node: NodeName,
    pub(crate) kind: Kind,
    /// The version of the machine's record that was judged by.
    pub(crate) judged: Option<String>,
    /// The certificate that the request was made with, if it is on no record.
    pub(crate) unrecorded: Option<Fingerprint>,
    /// The life of that certificate, or of one that is on its way to the record, which a renewal then shares.
    pub(crate) life: Option<Life>,
    /// The id of the machine's own token.
    pub(crate) token: Option<String>,
    /// Whether it tells which certificate the machine uses from now on, which closes the machine.
    pub(crate) shows_its_key: bool,
    /// Whether the machine takes back a name that another has had since.
    pub(crate) returns: bool,
    /// Whether another approval for the machine could change the verdict.
    has_rivals: bool,
    /// If it gives the machine a picked name: the versions of the other records of that name that it was judged by.
    pub(crate) passed_over: Option<Vec<String>>,
}

impl Grant {
    /// `None` if no machine was found.
    pub(crate) fn new(request: &Request, facts: &Facts) -> Option<Self> {
        let (host, view) = (facts.who.host()?, facts.view().map(|(view, _)| view));
        let bounded = |text: &Option<String>| text.as_deref().map(|text| printable(text, 253));
        Some(Self {
            machine: host.id.clone(),
            origin: Origin {
                account: bounded(&host.place.account),
                region: bounded(&host.place.region),
                group: bounded(&host.place.group),
                proof: host::proof(&host.binding).map(|proof| printable(proof.code, 253)),
                requester: Some(printable(request.requester().username(), 300)),
                allowed_by: if let Admission::By(entry) = &host.admission { Some(printable(entry, 253)) } else { None },
            },
            node: request.node().clone(),
            kind: request.kind(),
            judged: view.and_then(|view| Some(view.own.as_ref()?.version.clone())),
            unrecorded: view.and_then(|view| view.unknown(request)),
            life: view.and_then(|view| view.unrecorded_life(request)),
            token: facts.who.token.clone(),
            shows_its_key: request.kind() != Kind::Serving || request.presented().is_some(),
            returns: view.is_some_and(|view| view.is_overtaken(request.node())),
            has_rivals: host.joins_once() || view.is_some_and(|view| view.proof.is_some()),
            passed_over: (view.filter(|view| view.gives_its_name(request, host)))
                .map(|view| view.rivals.iter().map(|rival| rival.version.clone()).collect()),
        })
    }

    /// Whether a record is the very one that was judged by. One that is not stored yet has no version.
    pub(crate) fn was_judged_by(&self, record: &Record) -> bool {
        record.version == self.judged.as_deref().unwrap_or_default()
    }

    /// Whether another machine has come by the picked name since it was judged.
    pub(crate) fn is_forestalled(&self, namesakes: &[Arc<Record>]) -> bool {
        let rivals = || namesakes.iter().filter(|it| it.machine != self.machine && it.has_a_name());
        self.passed_over.iter().any(|known| rivals().any(|rival| !known.contains(&rival.version)))
    }

    /// Whether what has happened to the record since it was judged by could not have changed the verdict.
    pub(crate) fn still_holds(&self, record: &Record, now: Timestamp) -> bool {
        self.was_judged_by(record)
            || (check_usable(record, now).is_none()
                && record.spec.node == self.node.as_str()
                && self.unrecorded.is_none_or(|own| record.spec.has(own))
                && !record.standing.is_of_another_token(self.token.as_deref())
                && !self.has_rivals)
    }
}

impl Record {
    /// Takes in what a proven request has shown.
    pub(crate) fn take_in(&mut self, grant: &Grant, now: Timestamp) {
        if self.spec.is_blank() || grant.kind == Kind::Bootstrap {
            (self.spec.origin, self.spec.retired) = (grant.origin.clone(), None);
            if self.spec.node != grant.node.as_str() {
                (self.spec.node, self.spec.joined) = (grant.node.to_string(), now);
            }
        }
        self.take_name_back(grant, now);
        // A request that names no certificate may be the earlier machine's.
        let is_its_own = grant.kind == Kind::Bootstrap || grant.unrecorded.is_some() || self.standing.token.is_none();
        grant.token.iter().filter(|_| is_its_own).for_each(|token| self.standing.take_token(token, now));
        grant.life.iter().for_each(|life| self.standing.take_life(life.clone()));
        if let Some(fingerprint) = grant.unrecorded {
            self.spec.add(Certificate::seen_in_use(fingerprint), None);
        }
        if grant.shows_its_key {
            (self.standing.open, self.standing.unseen) = (false, None);
        }
    }

    /// Makes it the record of whichever machine has a name, for which nobody has asked or proven anything.
    pub(crate) fn take_name(&mut self, holder: &Grant, now: Timestamp) {
        if self.spec.node.is_empty() {
            self.spec.origin = Origin { proof: None, requester: None, ..holder.origin.clone() };
            (self.spec.node, self.spec.joined) = (holder.node.to_string(), now);
        }
        self.take_name_back(holder, now);
    }

    fn take_name_back(&mut self, grant: &Grant, now: Timestamp) {
        if grant.returns {
            (self.spec.joined, self.spec.retired) = (now, None);
        }
    }
}

/// What to do with a certificate that no record awaits, as when someone else approved it.
pub(crate) enum Attribution<'a> {
    Own(&'a Grant),
    /// It could not be judged.
    Unavailable(&'a str),
    /// A new fact could still make it sound.
    NotYet,
    Refused(&'a str),
}

/// `objections` and `grant` are those of our own decision on that request. A person vouches for an unknown certificate,
/// and for nothing else.
pub(crate) fn attribute<'a>(
    csr: &CertificateSigningRequest,
    objections: &'a [Objection],
    grant: Option<&'a Grant>,
    is_young: bool,
) -> Attribution<'a> {
    let is_by_a_person = csr::condition(csr, "Approved").is_some_and(authorship::is_by_kubectl);
    let stands = |objection: &&Objection| !(is_by_a_person && objection.reason() == Reason::CREDENTIAL_UNKNOWN);
    match objections.iter().find(stands) {
        None => grant.map_or(Attribution::Refused("it is proven to be no machine's"), Attribution::Own),
        Some(it) if it.is_unavailable() => Attribution::Unavailable(it.message()),
        Some(it) if it.awaits_facts() && is_young => Attribution::NotYet,
        Some(it) => Attribution::Refused(it.message()),
    }
}

/// The machine that has a name, by the facts about that node's own `request`, whether or not it would pass. The error
/// says why that cannot be told now.
pub(crate) fn holder_to_close(request: &Request, facts: &Facts) -> Result<Option<Grant>, String> {
    match (&facts.records, facts.who.objections().first()) {
        (Some(Ok(_)), _) => Ok(Grant::new(request, facts)),
        (Some(Err(unavailable)), _) => Err(unavailable.to_string()),
        (None, Some(it)) if it.is_unavailable() => Err(it.message().to_owned()),
        (None, _) => Ok(None),
    }
}

/// Whether a client certificate that was approved against the rules at that time closes the machine of its name.
///
/// One from before recording began is what an open machine is expected to show. One that is no later than the violation
/// on record has been dealt with, and must not undo an `adopt --force`.
pub(crate) fn is_new_violation(approved: Timestamp, own: Option<&Record>, since: Timestamp) -> bool {
    // The time of an approval is rounded down to a second.
    approved.duration_since(since) > SignedDuration::from_secs(-1)
        && own.and_then(|own| own.standing.violation).is_none_or(|known| approved > known)
}

impl RecordView {
    fn unrecorded_life(&self, request: &Request) -> Option<Life> {
        let certificate = request.presented()?.ok().filter(|_| self.holder.is_none())?;
        if self.issued.contains(&certificate) {
            return self.standing.life_of(certificate).filter(|_| request.kind() == Kind::Renewal).cloned();
        }
        Some(Life { began: request.created().unwrap_or(self.now), key: None, certificates: vec![certificate] })
    }

    /// When the latest certificate was approved that is on no record, has yet to be judged, and may not be the machine's.
    pub(crate) fn suspect_approval(&self, host: &Host) -> Option<Timestamp> {
        let is_suspect = |stray: &&Filed| {
            let predates_it = host.first_start().is_some_and(|at| stray.created.as_second() < at.as_second());
            self.may_be_a_violation(stray) && (predates_it || stray.issued.is_some_and(|it| !it.claims_to_be_ours))
        };
        self.strays.iter().filter(is_suspect).filter_map(|stray| Some(stray.issued?.approved)).max()
    }

    /// What keeps `adopt` from opening a machine whose Node passes the rules. A thief can ask at once, and a kubelet may
    /// not for months, so it takes `force` where a thief's key is known to be about.
    pub(crate) fn check_adoption(&self, node: &NodeName, host: &Host, force: bool) -> Option<Objection> {
        let own = self.own.as_deref();
        let is_renamed = |own: &&Record| own.spec.node != node.as_str() && !self.is_remade();
        if let Some(Record { machine, spec, .. }) = own.filter(is_renamed) {
            let message =
                format!("{machine} is on record as {}; delete the Node that is not its own", quote(&spec.node));
            return Some(Objection::hold(Reason::NODE_EXISTS, message));
        }
        let cause = match (own.filter(|own| own.standing.is_violated()), self.contender()) {
            _ if force => return None,
            (Some(_), _) => "someone else approved a certificate for this name against the rules".to_owned(),
            (_, Some(rival)) => format!("{} has had this name, and its certificate has not expired", rival.machine),
            _ if self.suspect_approval(host).is_some() => {
                "a certificate for this name was issued that is on no record, and may be another's".to_owned()
            }
            (None, None) => return None,
        };
        let message = format!("{cause}, so the next unknown key may be a thief's; replace the node, or give --force");
        Some(Objection::hold(Reason::CREDENTIAL_UNKNOWN, message))
    }
}

#[test]
fn an_approval_that_was_rounded_down_to_before_recording_began_is_a_violation() {
    for (milliseconds, expected) in [(999, true), (1000, false)] {
        let since = Timestamp::from_millisecond(milliseconds).unwrap();
        assert_eq!(is_new_violation(Timestamp::UNIX_EPOCH, None, since), expected);
    }
}
