//! Whoever can read a request can file it again, proof and all. The copy earns them nothing, as they lack the key, but
//! each approval would take a place on the machine's record, until that is full.
//!
//! A machine's first bootstrap is not checked, which keeps joins cheap. That may be a copy, so one more can pass: the
//! earliest that is pending, which is then the original.

use super::RecordView;
use crate::records::Filed;
use crate::request::csr::State;
use crate::text::quote;
use crate::{Kind, Objection, Reason, Request};

const MOST_APPROVALS: usize = 2;

impl RecordView {
    pub(super) fn may_be_a_copy(&self, request: &Request) -> bool {
        let has_bootstrapped = self.own.as_ref().is_some_and(|own| {
            own.spec.awaited.iter().any(|it| it.kind == Kind::Bootstrap && it.uid != request.uid)
                || own.spec.certificates.iter().any(|it| it.kind == Some(Kind::Bootstrap))
        });
        self.proof.is_some() && has_bootstrapped
    }

    pub(super) fn check_original(&self, request: &Request) -> Option<Objection> {
        let filed = self.filed.as_deref().filter(|_| self.may_be_a_copy(request))?;
        let is_alike = |it: &&Filed| it.proof == self.proof && it.sha256 == request.sha256();
        let (own, others): (Vec<_>, Vec<_>) = filed.iter().filter(is_alike).partition(|it| it.uid == request.uid);
        let own = own.first()?;
        // Times are in whole seconds. Within one, versions give the order, until a write changes them.
        let is_earlier = |it: &Filed| match (it.state, own.state) {
            // #[gamma::skip(relational.lt_to_le, reason = "no two requests have one version")]
            (State::Pending, State::Pending) => (it.created, it.version) < (own.created, own.version),
            _ => it.created < own.created,
        };
        let mut approved = others.iter().filter(|it| matches!(it.state, State::Approved | State::Issued));
        let surplus = approved.nth(MOST_APPROVALS - 1).filter(|_| own.state == State::Pending);
        let original = others.iter().find(|it| is_earlier(it)).or(surplus)?;
        let message =
            format!("it is a copy of {}, with the same key and proof; find out who filed it", quote(&original.name));
        Some(Objection::hold(Reason::REQUESTER_NOT_PROVEN, message).lasting())
    }
}
