//! What the rules add up to. Nothing outside this file can make an [`Approval`], and none is written without one.

use std::sync::Arc;

use jiff::Timestamp;

use super::identity::recording::Grant;
use super::{Facts, judge, reserved, shape};
use crate::request::csr::CertificateSigningRequest;
use crate::verdict::WakeOn;
use crate::{Answer, Kind, NodeName, Objection, Reason, Request, Unavailable, Verdict};

/// Shows that a request was proven, and that no rule objected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Approval(());

/// The outcome of judging one CSR.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What should happen to it.
    pub verdict: Verdict,
    /// Why, as a code.
    pub reason: Reason,
    /// Why, for a person: one line of printable ASCII.
    pub message: String,
    /// What kind of request it is, if it is for a kubelet signer.
    pub kind: Option<Kind>,
    /// The node that it names, if it parsed.
    pub node: Option<NodeName>,
    /// The id of the machine that was judged, if one was found.
    pub instance: Option<String>,
    /// That machine's group.
    pub group: Option<String>,
    /// Every objection that was raised. The first gave the verdict.
    pub objections: Vec<Objection>,
    pub(crate) approval: Option<Approval>,
    pub(crate) wake_on: WakeOn,
    pub(crate) started: Option<Timestamp>,
    /// Its machine's first start, or else its latest.
    pub(crate) launched: Option<Timestamp>,
    /// Whether any SAN rests on less than its source's word.
    pub(crate) has_unlisted_sans: bool,
    /// Set if the verifier has proven it and named its machine, whatever else objects.
    pub(crate) grant: Option<Arc<Grant>>,
}

impl Decision {
    /// Puts a request through the rules.
    pub(crate) fn on(request: &Request, facts: &Facts) -> Self {
        let grant = facts.answer.is_proven().then(|| Grant::new(request, &facts.answer.machine, facts.view()));
        let decision = Self::new(judge(request, facts), Some(request.kind()), Some(request.node().clone()));
        let has_unlisted_sans = !reserved::in_doubt(request, &facts.answer).is_empty();
        Self { grant: grant.flatten().map(Arc::new), has_unlisted_sans, ..decision }
    }

    /// For a CSR that is not [admitted](super::admit), which no new fact can change.
    pub(crate) fn not_admitted(csr: &CertificateSigningRequest, objections: Vec<Objection>) -> Self {
        let lasting = objections.into_iter().map(Objection::lasting).collect();
        Self::new(Answer::unproven(lasting), Kind::of(csr), shape::node_name(csr))
    }

    /// For a CSR that someone has decided.
    pub(crate) fn too_late(csr: &CertificateSigningRequest, objection: Objection) -> Self {
        Self::new(objection.into(), Kind::of(csr), None)
    }

    fn new(answer: Answer, kind: Option<Kind>, node: Option<NodeName>) -> Self {
        let read = |it: &Objection| (it.verdict(), it.reason(), it.message().to_owned(), it.wake_on().clone());
        let (verdict, reason, message, wake_on) = match (answer.objection(), answer.proof()) {
            (Some(strongest), _) => read(strongest),
            (None, Some(how)) => (Verdict::Approve, Reason::AUTO_APPROVED, how.to_owned(), WakeOn::Nothing),
            (None, None) => read(&Unavailable::new("the verifier gave neither a proof nor an objection").into()),
        };
        let launched = answer.machine.first_start();
        Self {
            verdict,
            reason,
            message,
            kind,
            node,
            objections: answer.objections().to_vec(),
            instance: answer.machine.instance,
            group: answer.machine.group,
            approval: (verdict == Verdict::Approve).then_some(Approval(())),
            wake_on,
            started: answer.machine.started,
            launched,
            has_unlisted_sans: false,
            grant: None,
        }
    }
}
