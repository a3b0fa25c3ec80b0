//! Rule 7: a certificate speaks for the machine that earned it, and a machine has one name.

use std::sync::Arc;

use jiff::Timestamp;

use crate::identity::{Certificate, Fingerprint, NodeIdentitySpec, Record};
use crate::text::quote;
use crate::{Invalid, Kind, Machine, Objection, Reason, Request};

/// A record drops no live certificate, so this bounds its size.
const MOST_CERTIFICATES: usize = 256;

/// What the records say about one request.
pub(crate) struct RecordView {
    /// The record of the machine that the verifier named.
    pub(crate) own: Option<Arc<Record>>,
    /// The record that has the certificate which the request was made with.
    pub(crate) holder: Option<Arc<Record>>,
    /// By uid, what became of the machine's approved client requests. Read only where there is no holder.
    pub(crate) awaited: Vec<(String, Outcome)>,
    /// Whether the name in its own record has a Node. Read only for a bootstrap.
    pub(crate) has_node: bool,
    /// When recording began.
    pub(crate) since: Timestamp,
    pub(crate) now: Timestamp,
}

pub(crate) enum Outcome {
    Issued(Box<Certificate>),
    NotIssued,
    /// The CSR was deleted before we saw how it ended.
    Lost,
}

/// The certificate that a request was made with.
pub(crate) enum Credential<'a> {
    /// There is none, or the API server does not say which.
    Absent,
    Own,
    /// On no record, and taken for the machine's own: for that of the lost CSR with this uid, or for one from before
    /// recording began.
    Adopted(Fingerprint, Option<String>),
    Foreign(&'a Record),
    Unknown(Option<Fingerprint>),
}

impl RecordView {
    pub(crate) fn check(&self, request: &Request, machine: &Machine) -> [Option<Objection>; 3] {
        let own = self.own.as_deref();
        [
            own.and_then(|own| check_open(&own.machine, &own.spec, self.now)),
            self.check_credential(request, machine),
            own.and_then(|own| self.check_one_name(request, own)),
        ]
    }

    pub(crate) fn credential(&self, request: &Request, machine: &Machine) -> Credential<'_> {
        let fingerprint = match presented(request) {
            None => return Credential::Absent,
            Some(Err(_)) => return Credential::Unknown(None),
            Some(Ok(fingerprint)) => fingerprint,
        };
        let has_it = |outcome: &Outcome| matches!(outcome, Outcome::Issued(issued) if issued.sha256 == fingerprint);
        let lost = self.awaited.iter().find(|(_, outcome)| matches!(outcome, Outcome::Lost));
        match &self.holder {
            Some(holder) if Some(&holder.machine) == machine.instance.as_ref() => Credential::Own,
            Some(holder) => Credential::Foreign(holder),
            None if self.awaited.iter().any(|(_, outcome)| has_it(outcome)) => Credential::Own,
            None if lost.is_some() => Credential::Adopted(fingerprint, lost.map(|(uid, _)| uid.clone())),
            None if self.predates_recording(machine) => Credential::Adopted(fingerprint, None),
            None => Credential::Unknown(Some(fingerprint)),
        }
    }

    fn predates_recording(&self, machine: &Machine) -> bool {
        machine.launched.or(machine.started).is_none_or(|launched| launched < self.since)
            && !self.own.as_ref().is_some_and(|own| own.spec.has_client_certificate())
            && !self.awaited.iter().any(|(_, outcome)| matches!(outcome, Outcome::Issued(_)))
    }

    fn check_credential(&self, request: &Request, machine: &Machine) -> Option<Objection> {
        let (id, node) = (machine.instance.as_deref().unwrap_or_default(), request.node());
        match self.credential(request, machine) {
            Credential::Absent | Credential::Own | Credential::Adopted(..) => None,
            Credential::Foreign(Record { machine: earner, .. }) => Some(Objection::deny(
                Reason::CREDENTIAL_MISMATCH,
                format!(
                    "the request was made with a certificate of {earner}, and {node} is now {id}; \
                     someone has that key, so run `kube-approver revoke {earner}`"
                ),
            )),
            Credential::Unknown(_) => Some(Objection::hold(
                Reason::CREDENTIAL_UNKNOWN,
                format!(
                    "the request was made with a certificate that is not on record for {id}; \
                     if that machine did ask, `kubectl certificate approve` mends its record"
                ),
            )),
        }
    }

    fn check_one_name(&self, request: &Request, Record { machine, spec, .. }: &Record) -> Option<Objection> {
        let is_another = request.kind() == Kind::Bootstrap && spec.node != request.node().as_str();
        (is_another && (self.has_node || spec.may_be_in_use(self.now))).then(|| {
            let message = format!(
                "{machine} is on record as {}; to rename it to {} on purpose, delete that Node and \
                 `kubectl delete nodeidentity {machine}`",
                quote(&spec.node),
                request.node()
            );
            Objection::hold(Reason::NODE_EXISTS, message)
        })
    }
}

/// The certificate that a node made its request with, if the API server says.
pub(crate) fn presented(request: &Request) -> Option<Result<Fingerprint, Invalid>> {
    let ids = request.requester().extra(Fingerprint::EXTRA).filter(|_| request.kind() != Kind::Bootstrap)?;
    // Tokens have ids of other forms. Several ids together read as none.
    ids.iter().any(|id| id.starts_with(Fingerprint::PREFIX)).then(|| ids.join(" ").parse())
}

/// Holds every request of a machine that is revoked, or whose record is full.
pub(crate) fn check_open(machine: &str, record: &NodeIdentitySpec, now: Timestamp) -> Option<Objection> {
    if let Some(revoked) = record.revoked {
        let message = format!("{machine} was revoked at {revoked:.0}; `kube-approver revoke --undo` restores it");
        return Some(Objection::hold(Reason::REVOKED, message));
    }
    (record.live(now).count() + record.awaited.len() >= MOST_CERTIFICATES).then(|| {
        let message = format!("{machine} has {MOST_CERTIFICATES} unexpired certificates, as no kubelet has; revoke it");
        Objection::hold(Reason::TOO_MANY_CERTIFICATES, message)
    })
}

/// The other machine that a Node belongs to, by the records that have its name. Once that one is gone the Node does
/// not block `machine`, as a dead machine's key could keep it Ready for good.
pub(crate) fn predecessor<'a>(namesakes: &'a [Arc<Record>], machine: &Machine) -> Option<&'a Record> {
    let is_own = |record: &Record| Some(&record.machine) == machine.instance.as_ref();
    let may_have_registered = |record: &&Arc<Record>| record.spec.has_client_certificate() || !is_own(record);
    let latest = namesakes.iter().filter(may_have_registered).max_by_key(|record| record.spec.joined)?;
    (!machine.has_weak_proof && machine.instance.is_some() && !is_own(latest)).then_some(latest)
}
