//! Every condition of an approval, for every source. Nothing here waits or asks.
//!
//! A request is approved only if it is proven, and neither [`admit`] nor [`judge`] objects. What a source has found is
//! proven by the rules of [`host`].

pub(crate) mod credential;
pub(crate) mod decision;
pub(crate) mod host;
pub(crate) mod identity;
pub(crate) mod key;
pub(crate) mod node;
pub(crate) mod optional;
pub(crate) mod registration;
pub(crate) mod reserved;
pub(crate) mod revocation;
pub(crate) mod scope;
pub(crate) mod shape;
pub(crate) mod verified;

use std::time::Duration;

use self::host::Identification;
use self::node::NodeView;
use self::reserved::ReservedView;
use self::scope::Scope;
use crate::records::{Listed, RecordView};
use crate::request::csr::CertificateSigningRequest;
use crate::request::pkcs10::{self, Pkcs10};
use crate::source::Host;
use crate::verdict::rank;
use crate::{Objection, Reason, Request, Unavailable};

/// The rules that need only the CSR. What passes them is a [`Request`], which a verifier may see.
pub(crate) fn admit(
    csr: &CertificateSigningRequest,
    scope: &Scope,
    max_expiration: Duration,
) -> Result<Request, Vec<Objection>> {
    // Each of these needs the one before it.
    let kind = scope.check_signer(csr)?;
    scope::check_serves_a_node(csr, kind)?;
    let der = pkcs10::unwrap_pem(&csr.spec.request.0).map_err(Objection::from)?;
    let parsed = Pkcs10::parse(&der).map_err(Objection::from)?;
    let node = shape::check_subject(&parsed)?;
    scope.check_node(&node)?;

    let objections = [
        key::check(&parsed.signed).err(),
        shape::check_usages(csr, kind, &parsed),
        shape::check_sans(kind, &parsed),
        shape::check_expiration(csr, max_expiration),
        credential::check_own_name(csr, &node),
    ];
    match Vec::from_iter(objections.into_iter().flatten()) {
        objections if objections.is_empty() => Ok(Request::new(csr, kind, node, parsed.sans, &der)),
        objections => Err(objections),
    }
}

/// What has been found out about a request.
pub(crate) struct Facts {
    /// This alone can prove it.
    pub(crate) who: Identification,
    /// Those of the checks, such as the [`optional`] ones.
    pub(crate) checks: Vec<Objection>,
    pub(crate) nodes: NodeView,
    pub(crate) reserved: Result<ReservedView, Unavailable>,
    pub(crate) revoked: Result<Listed, Unavailable>,
    /// `None` with recording off, and for a request that is neither proven nor has a machine.
    pub(crate) records: Option<Result<RecordView, Unavailable>>,
}

impl Facts {
    /// What the records say, with the machine that they say it of.
    pub(crate) fn view(&self) -> Option<(&RecordView, &Host)> {
        self.records.as_ref()?.as_ref().ok().zip(self.who.host())
    }

    /// Whether the name or its machine is known to be revoked, by the list or by a mark on the record.
    fn is_revoked(&self, request: &Request) -> bool {
        self.revoked.as_ref().is_ok_and(|listed| revocation::check(request, self.who.host(), listed).is_some())
            || self.view().is_some_and(|(view, _)| view.own.iter().any(|own| own.spec.revoked.is_some()))
    }

    /// Why the source, the revocation list or the records could not be read.
    fn failure(&self) -> Option<String> {
        let unread = self.revoked.as_ref().err().or_else(|| self.records.as_ref()?.as_ref().err());
        let of_source = self.who.objections().iter().find(|it| it.is_unavailable());
        of_source.map(|it| it.message().to_owned()).or_else(|| unread.map(ToString::to_string))
    }
}

/// Every objection to a request, the strongest first. These rules hold whatever the verifier says.
pub(crate) fn judge(request: &Request, facts: &Facts) -> Vec<Objection> {
    let Facts { who, checks, nodes, reserved, revoked, records } = facts;
    let by_list = match revoked {
        Ok(listed) => revocation::check(request, who.host(), listed),
        Err(unavailable) => Some(unavailable.clone().into()),
    };
    // That a SAN is reserved says more than that it is not listed.
    let (unlisted, by_source): (Vec<_>, Vec<_>) =
        who.objections().iter().cloned().partition(|it| it.reason() == Reason::SAN_NOT_LISTED);
    let objections = (by_list.into_iter())
        .chain(credential::check_is_a_node(request))
        .chain(by_source)
        .chain(reserved::check(who, reserved))
        .chain(unlisted)
        .chain(checks.iter().cloned())
        .chain(nodes.check(request, None))
        .chain(identity::picked::check_has_records(facts))
        .chain(records.iter().filter_map(|read| Some(read.as_ref().err()?.clone().into())))
        .chain(
            facts.view().into_iter().flat_map(|(view, host)| view.check(request, host, who.proof.is_ok())).flatten(),
        );
    let unsettled = who.host().and_then(Host::unsettled);
    rank(objections.map(|objection| unsettled.into_iter().fold(objection, Objection::put_off)))
}
