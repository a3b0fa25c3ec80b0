//! What becomes of an approval that is on record.

use jiff::Timestamp;
use kube::{Client, ResourceExt};

use super::{Awaited, Certificate, Fingerprint, NotRecorded, Records};
use crate::Kind;
use crate::cluster::{ApiError, SlimCsr};
use crate::records::Record;
use crate::request::csr::{CertificateSigningRequest, State};
use crate::text::printable;

pub(crate) enum Outcome {
    Issued(Box<CertificateSigningRequest>, Fingerprint),
    UnderWay,
    /// It was denied or has failed.
    Refused,
    /// Nothing says any more whether it led to a certificate, or to which.
    Lost,
}

impl Awaited {
    /// Whether its CSR is gone, so that any certificate that it led to will never be on record.
    pub async fn is_lost(&self, client: &Client) -> Result<bool, ApiError> {
        Ok(matches!(self.outcome(client).await?, Outcome::Lost))
    }

    /// A CSR whose name had to be escaped or cut is not found, and counts as lost until a watch shows its certificate.
    pub(crate) async fn outcome(&self, client: &Client) -> Result<Outcome, ApiError> {
        Ok(match SlimCsr::all(client).get(&printable(&self.csr, 253)).await? {
            Some(Ok(SlimCsr(csr))) if csr.uid().as_ref() == Some(&self.uid) => match State::of(&csr) {
                State::Pending | State::Approved => Outcome::UnderWay,
                State::Denied | State::Failed => Outcome::Refused,
                State::Issued => {
                    Certificate::issued_in(&csr).map_or(Outcome::Lost, |it| Outcome::Issued(csr.into(), it.sha256))
                }
            },
            Some(Err(unreadable)) if unreadable.identity.uid == self.uid => Outcome::UnderWay,
            _ => Outcome::Lost,
        })
    }
}

impl Records {
    /// Each approval that passes `is_due`, with its machine.
    pub(crate) fn awaited(&self, is_due: impl Fn(&Awaited) -> bool) -> Vec<(String, Awaited)> {
        let index = self.shared.index.read();
        let each = index.machines.values().flat_map(|record| record.spec.awaited.iter().map(move |it| (record, it)));
        each.filter(|(_, it)| is_due(it)).map(|(record, it)| (record.machine.clone(), it.clone())).collect()
    }

    /// Ends the wait for an approval. One that is lost opens nothing, and leaves a note for `doctor`.
    pub(crate) async fn give_up(
        &self,
        machine: &str,
        uid: &str,
        is_lost: bool,
        now: Timestamp,
    ) -> Result<(), NotRecorded> {
        let end = |Record { spec, standing, .. }: &mut Record| {
            let Some(ended) = spec.awaited.extract_if(.., |it| it.uid == uid).next() else { return };
            // A slow replica can note an approval after another has seen it through.
            let is_recorded = spec.certificates.iter().any(|it| it.csr.as_ref() == Some(&ended.csr));
            if is_lost && ended.kind != Kind::Serving && !is_recorded {
                standing.unseen = Some(ended.approved);
            }
        };
        self.change(machine, now, end).await.map(drop)
    }
}
