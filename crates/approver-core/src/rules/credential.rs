//! Rule 3, as far as it needs no cloud: a node's credential speaks for that node and for no other.

use crate::request::csr::CertificateSigningRequest;
use crate::text::quote;
use crate::{Kind, NodeName, Objection, Reason, Request, Requester};

pub(super) fn check_own_name(csr: &CertificateSigningRequest, asked: &NodeName) -> Option<Objection> {
    let requester = Requester::of(csr);
    let own = requester.node().filter(|own| *own != asked.as_str())?;
    let message = format!("node {} asked for the certificate of {asked}", quote(own));
    let fix = "correct its --hostname-override, or take that node's key out of your image; otherwise revoke that node";
    Some(Objection::deny(Reason::REQUESTER_MISMATCH, message).with_advice(fix))
}

/// Only a node renews, or gets a serving certificate.
pub(super) fn check_is_a_node(request: &Request) -> Option<Objection> {
    let requester = request.requester();
    (request.kind() != Kind::Bootstrap && requester.node().is_none()).then(|| {
        let message = format!("{} is not in the group system:nodes", quote(requester.username()));
        Objection::hold(Reason::REQUESTER_NOT_PROVEN, message).lasting()
    })
}
