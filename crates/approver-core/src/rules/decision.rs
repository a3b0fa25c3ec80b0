//! What the rules add up to. Nothing outside this file can make an [`Approval`], and none is written without one.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::identity::recording::Grant;
use super::{Facts, judge};
use crate::request::csr::{self, CertificateSigningRequest};
use crate::source::Host;
use crate::verdict::{WakeOn, rank};
use crate::{Kind, NodeName, Objection, Reason, Request, Unavailable, Verdict};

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
    /// Until when it may be written. One that was reached for an audit or an explanation never may.
    pub(crate) write_by: Option<Instant>,
    /// Its machine's latest start.
    pub(crate) started: Option<Timestamp>,
    pub(crate) first_start: Option<Timestamp>,
    /// Set if it is proven to be a machine's, whatever else objects.
    pub(crate) grant: Option<Arc<Grant>>,
}

impl Decision {
    /// Puts a request through the rules.
    pub(crate) fn on(request: &Request, facts: &Facts) -> Self {
        let (host, proof) = (facts.who.host(), facts.who.proof.as_deref().ok());
        Self {
            kind: Some(request.kind()),
            node: Some(request.node().clone()),
            instance: host.map(|host| host.id.clone()),
            group: host.and_then(|host| host.place.group.clone()),
            started: host.and_then(|host| host.started),
            first_start: host.and_then(Host::first_start),
            grant: proof.and_then(|_| Grant::new(request, facts)).map(Arc::new),
            ..Self::new(judge(request, facts), proof)
        }
    }

    /// For a CSR that is decided or is not [admitted](super::admit), which no new fact can change.
    pub(crate) fn not_admitted(csr: &CertificateSigningRequest, objections: Vec<Objection>) -> Self {
        let lasting = rank(objections.into_iter().map(Objection::lasting));
        Self { kind: Kind::of(csr), node: csr::node_name(csr), ..Self::new(lasting, None) }
    }

    fn new(objections: Vec<Objection>, proof: Option<&str>) -> Self {
        let read = |it: &Objection| (it.verdict(), it.reason(), it.message().to_owned());
        let (verdict, reason, message) = match (objections.first(), proof) {
            (Some(strongest), _) => read(strongest),
            (None, Some(how)) => (Verdict::Approve, Reason::AUTO_APPROVED, how.to_owned()),
            (None, None) => read(&Unavailable::new("the request is not proven").into()),
        };
        let (kind, node, instance, group, write_by, started, first_start, grant) = Default::default();
        let approval = (verdict == Verdict::Approve).then_some(Approval(()));
        Self {
            verdict,
            reason,
            message,
            kind,
            node,
            instance,
            group,
            objections,
            approval,
            write_by,
            started,
            first_start,
            grant,
        }
    }

    /// The name of the node that it lets join.
    pub(crate) fn joining(&self) -> Option<&NodeName> {
        self.node.as_ref().filter(|_| self.verdict == Verdict::Approve && self.kind == Some(Kind::Bootstrap))
    }

    /// What could change it.
    pub(crate) fn wake_on(&self) -> &WakeOn {
        self.objections.first().map_or(&WakeOn::Nothing, Objection::wake_on)
    }
}
