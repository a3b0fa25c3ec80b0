//! Whose certificate a request was made with.
//!
//! A fingerprint can only allow. Whoever has a certificate can encode it anew, so an unknown one may be anybody's. It
//! passes only while its machine is open.

use std::time::Duration;

use jiff::SignedDuration;

use super::RecordView;
use super::recording::is_new_violation;
use crate::records::{Filed, Fingerprint, Record};
use crate::source::Host;
use crate::text::quote;
use crate::{Objection, Reason, Request, Unavailable};

/// How long a source that is eventually consistent is given to list a machine again.
const OMISSION: Duration = Duration::from_mins(1);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

impl RecordView {
    pub(super) fn check_key(&self, request: &Request, host: &Host) -> Option<Objection> {
        let (id, node) = (&host.id, request.node());
        if let Some(holder) = self.foreign_holder(host) {
            return Some(self.mismatch(request, host, holder));
        }
        if let (Ok(certificate), None) = (request.presented()?, self.unknown(request)) {
            return self.has_ended(certificate).then(|| {
                let message = format!("the request was made with a certificate from before {id} was installed anew");
                Objection::deny(Reason::CREDENTIAL_MISMATCH, message).with_advice(&format!(
                    "someone has that key, so drain {node}, run `kube-approver revoke {node}`, and give its machine another name"
                ))
            });
        }
        let advice = if !self.would_trust(request, host) {
            format!("if that machine did ask, `kubectl certificate approve` or `kube-approver adopt {node}` mends that")
        } else {
            let stray = self.strays.iter().find(|it| self.may_have_got_it(it, request))?;
            format!("it may be the one of {}, which someone else approved", quote(&stray.name))
        };
        let message = format!("the request was made with a certificate that is not on record for {id}; {advice}");
        Some(Objection::hold(Reason::CREDENTIAL_UNKNOWN, message))
    }

    /// Whether one of the machine's certificates is of an earlier life, or of an earlier machine with its id.
    pub(crate) fn has_ended(&self, certificate: Fingerprint) -> bool {
        self.is_remade() || self.standing.has_outlived(certificate)
    }

    /// Whether its record is that of an earlier machine with its id.
    pub(crate) fn is_remade(&self) -> bool {
        self.standing.is_of_another_token(self.token.as_deref())
    }

    pub(super) fn foreign_holder(&self, host: &Host) -> Option<&Record> {
        self.holder.as_deref().filter(|holder| holder.machine != host.id)
    }

    /// The certificate that it was made with, if that is on no record and on its way to none.
    pub(super) fn unknown(&self, request: &Request) -> Option<Fingerprint> {
        request.presented()?.ok().filter(|it| self.holder.is_none() && !self.issued.contains(it))
    }

    /// Whether it was made with an unknown certificate, and its machine is open.
    pub(super) fn would_trust(&self, request: &Request, host: &Host) -> bool {
        self.unknown(request).is_some()
            && match self.own.as_deref() {
                Some(own) if own.standing.is_violated() || self.is_remade() => false,
                Some(own) if own.standing.open => {
                    own.spec.node == request.node().as_str() && !self.is_overtaken(request.node())
                }
                Some(own) if own.spec.has_client_certificate() => false,
                // It has bootstrapped since recording began, so whatever key it had before is not its own any more.
                Some(own) if own.spec.awaited_clients().next().is_some() || own.standing.unseen.is_some() => false,
                _ => self.predates_recording(host) && self.contender().is_none(),
            }
    }

    /// Another machine whose key may still authenticate under the name.
    pub(super) fn contender(&self) -> Option<&Record> {
        self.rivals.iter().map(AsRef::as_ref).find(|it| it.may_be_in_use(self.now) || it.standing.is_violated())
    }

    pub(super) fn predates_recording(&self, host: &Host) -> bool {
        let since = self.since.unwrap_or(self.now);
        match (host.first_start(), self.node) {
            (Some(launched), _) => launched < since,
            (None, Some(node)) => node.and_then(|node| node.created).is_some_and(|created| created < since),
            // Nothing is approved without the Nodes.
            (None, None) => true,
        }
    }

    /// Whether someone else's approval, which is still to be judged, may have given the certificate.
    fn may_have_got_it(&self, other: &Filed, request: &Request) -> bool {
        let is_earlier = other.uid != request.uid && request.created().is_none_or(|own| other.created <= own);
        // `adopt` has weighed our own approvals, whose records may have been deleted.
        let is_weighed =
            other.issued.is_some_and(|it| it.claims_to_be_ours && Some(it.approved) <= self.standing.adopted);
        is_earlier && !is_weighed && self.may_be_a_violation(other)
    }

    pub(super) fn may_be_a_violation(&self, stray: &Filed) -> bool {
        let issued = stray.issued.zip(self.since);
        issued.is_some_and(|(it, since)| is_new_violation(it.approved, self.own.as_deref(), since))
    }

    fn mismatch(&self, request: &Request, host: &Host, holder: &Record) -> Objection {
        let (earner, id, node) = (&holder.machine, &host.id, request.node());
        if may_coexist(host, holder) && !self.has_taken_over(holder) && self.age.is_some_and(|age| age < OMISSION) {
            let cause = format!("the request was made with a certificate of {earner}, which is not listed just now");
            return Unavailable::new(format!("{cause}; {id} may also be {node}")).into();
        }
        let message = format!("the request was made with a certificate of {earner}, and {node} is now {id}");
        Objection::deny(Reason::CREDENTIAL_MISMATCH, message).with_advice(&format!(
            "someone has that key, so drain and replace {id}, and then run `kube-approver revoke {earner} --force`"
        ))
    }
}

/// Whether a machine may have its address in another network than the holder's, and so need not be its successor.
fn may_coexist(host: &Host, Record { spec, .. }: &Record) -> bool {
    let differ = |one: &Option<String>, other: &Option<String>| one.is_some() && other.is_some() && one != other;
    let launched = host.first_start();
    differ(&host.place.account, &spec.origin.account)
        || differ(&host.place.region, &spec.origin.region)
        || launched.is_some_and(|launched| spec.joined.duration_since(launched) > CLOCK_SKEW)
}
