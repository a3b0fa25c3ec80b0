//! Rule 7: a certificate speaks for the machine that earned it, and a machine has one name.
//!
//! | File | Decides |
//! |---|---|
//! | this one | which of the conditions apply, and what must be found out for them |
//! | [`key`] | whose certificate a request was made with, and when an unknown one is taken on trust |
//! | [`copies`] | whether a request repeats another's proof |
//! | [`picked`] | when a machine gets a name that it picks itself |
//! | [`succession`] | when a name, and its Node, have passed to another machine |
//! | [`recording`] | what may go on a record: our approvals, those of others, and `adopt` |

mod copies;
mod key;
pub(crate) mod picked;
pub(crate) mod recording;
pub(crate) mod succession;

use jiff::Timestamp;

use super::host::Identification;
use crate::records::{Record, RecordView, TO_REINSTALL};
use crate::source::Host;
use crate::text::quote;
use crate::{Kind, NodeName, Objection, Reason, Request, Unavailable};

/// A record drops no live certificate, so this bounds its size.
const MOST_CERTIFICATES: usize = 256;

impl RecordView {
    pub(crate) fn check(&self, request: &Request, host: &Host, is_proven: bool) -> [Option<Objection>; 7] {
        let own = self.own.as_deref();
        let lacks_requests = self.filed.is_none() && is_proven && self.needs_requests(request, host);
        [
            own.and_then(|own| check_usable(own, self.now)),
            self.check_key(request, host),
            own.filter(|_| !self.is_remade()).and_then(|own| self.check_one_name(request, own)),
            own.filter(|_| host.joins_once()).and_then(|own| self.check_first_join(request, own, host)),
            self.check_picked_name(request, host),
            self.check_original(request),
            lacks_requests.then(|| Unavailable::new("the other requests for its name were not read").into()),
        ]
    }

    /// Whether the verdict on a proven request would turn on the other requests for the name. That is rare, and
    /// takes a list of them all.
    pub(crate) fn needs_requests(&self, request: &Request, host: &Host) -> bool {
        self.would_trust(request, host) || self.may_be_a_copy(request)
    }

    /// Whether too much rests on which machine has the name to take that from a cache.
    pub(crate) fn needs_fresh_facts(&self, request: &Request, host: &Host) -> bool {
        self.foreign_holder(host).is_some() || self.is_overtaken(request.node()) || self.is_remade()
    }

    fn check_one_name(&self, request: &Request, own: &Record) -> Option<Objection> {
        let Record { machine, spec, .. } = own;
        let is_another = request.kind() == Kind::Bootstrap && spec.node != request.node().as_str();
        (is_another && (self.former_node.is_some() || own.may_be_in_use(self.now))).then(|| {
            let message = format!(
                "{machine} is on record as {}; to rename it to {} on purpose, delete that Node and \
                 `kubectl delete nodeidentity {machine}`",
                quote(&spec.node),
                request.node()
            );
            Objection::hold(Reason::NODE_EXISTS, message)
        })
    }

    /// For a shared token that is good only once, and once more for a reinstall.
    fn check_first_join(&self, request: &Request, own: &Record, host: &Host) -> Option<Objection> {
        let Record { machine, spec, .. } = own;
        let is_approved = spec.awaited.iter().any(|it| it.uid == request.uid);
        let is_reopened = match host.names.picked {
            // Whoever has this token may take any name that is free, and a pool uses its names again.
            Some(_) => self.without_node.is_some() || !own.has_a_name(),
            None => self.without_node.is_some_and(|since| self.now.duration_since(since) < TO_REINSTALL),
        };
        (!is_approved && !is_reopened).then(|| {
            let message = format!(
                "{machine} is on record, and a shared token is good only for a first join, or for an hour after its \
                 Node is deleted; to let it join again now, `kubectl delete nodeidentity {machine}`"
            );
            Objection::hold(Reason::REQUESTER_NOT_PROVEN, message)
        })
    }
}

/// The machine whose record to judge by. A request that is not proven need not have one.
pub(crate) fn machine_of(who: &Identification) -> Option<Result<&str, Unavailable>> {
    let refuse = |why: String| Some(Err(Unavailable::new(why)));
    match who.host() {
        Some(host) if host.id.parse::<NodeName>().is_ok() => Some(Ok(&host.id)),
        Some(host) => refuse(format!("the machine's id {} is not valid as a record's name", quote(&host.id))),
        None if who.proof.is_ok() => refuse("the verifier names no machine to record".to_owned()),
        None => None,
    }
}

/// Holds every request of a machine that is marked as revoked, or whose record is full.
fn check_usable(Record { machine, spec, .. }: &Record, now: Timestamp) -> Option<Objection> {
    if let Some(revoked) = spec.revoked {
        let message = format!("{machine} was revoked at {revoked:.0}; `kube-approver revoke --undo` restores it");
        return Some(Objection::hold(Reason::REVOKED, message));
    }
    (spec.live(now).count() + spec.awaited.len() >= MOST_CERTIFICATES).then(|| {
        let message = format!("{machine} has {MOST_CERTIFICATES} unexpired certificates, as no kubelet has; revoke it");
        Objection::hold(Reason::TOO_MANY_CERTIFICATES, message).lasting()
    })
}
