//! A bootstrap starts a machine's life anew, and ends the keys of its earlier lives.
//!
//! A renewal belongs to the life of the certificate that it was asked with. If it went by its own time, a thief could
//! outlast a bootstrap by renewing while that is pending.

use jiff::Timestamp;
use kube::ResourceExt;
use x509_parser::parse_x509_certificate;

use super::{Fingerprint, Life, NodeIdentitySpec, Standing};
use crate::request::csr::{self, CertificateSigningRequest};
use crate::{Kind, Requester};

impl Standing {
    /// Whether the machine has begun anew since this certificate of its record. One that has no life is older than all.
    pub fn has_outlived(&self, certificate: Fingerprint) -> bool {
        let began = self.life_of(certificate).map(|life| life.began);
        (began.is_none() && self.remade.is_some()) || self.latest_life().is_some_and(|life| Some(life.began) > began)
    }

    pub(crate) fn life_of(&self, certificate: Fingerprint) -> Option<&Life> {
        self.lives.iter().find(|life| life.certificates.contains(&certificate))
    }

    fn latest_life(&self) -> Option<&Life> {
        self.lives.iter().filter(|life| life.key.is_some()).max_by_key(|life| life.began)
    }

    /// Whether a machine with this token of its own is another than the one on record.
    pub(crate) fn is_of_another_token(&self, own: Option<&str>) -> bool {
        self.token.as_deref().zip(own).is_some_and(|(known, own)| known != own)
    }

    /// Notes the machine's own token. A new one ends every life.
    pub(crate) fn take_token(&mut self, own: &str, now: Timestamp) {
        if self.is_of_another_token(Some(own)) {
            (self.lives, self.remade) = (Vec::new(), Some(now));
        }
        self.token = Some(own.to_owned());
    }

    /// Gives the client certificate of an issued CSR its life.
    pub(crate) fn take_issued(&mut self, csr: &CertificateSigningRequest) {
        let Some(pem) = csr::certificate(csr).and_then(|text| pem::parse(text).ok()) else { return };
        let Ok((_, parsed)) = parse_x509_certificate(pem.contents()) else { return };
        let (began, key) = (csr.creation_timestamp().map(|it| it.0), Fingerprint::of(parsed.public_key().raw));
        let mut life = match (Kind::of(csr), Requester::of(csr).certificate()) {
            (Some(Kind::Bootstrap), _) => began.map(|began| Life { began, key: Some(key), certificates: Vec::new() }),
            (Some(Kind::Renewal), Some(parent)) => parent.ok().and_then(|it| self.life_of(it)).cloned(),
            // Before Kubernetes 1.32 nothing says which certificate asked.
            (Some(Kind::Renewal), None) => self.latest_life().cloned(),
            (Some(Kind::Serving) | None, _) => None,
        };
        life.iter_mut().for_each(|life| life.certificates.push(Fingerprint::of(pem.contents())));
        life.into_iter().for_each(|life| self.take_life(life));
    }

    /// Makes one life of this and of those that have its key or any of its certificates.
    pub(crate) fn take_life(&mut self, mut life: Life) {
        let (key, certificates) = (life.key, life.certificates.clone());
        let is_it = |known: &mut Life| {
            (key.is_some() && known.key == key) || known.certificates.iter().any(|it| certificates.contains(it))
        };
        for mut known in self.lives.extract_if(.., is_it) {
            // A bootstrap's own time counts, and of two with one key the later.
            if life.key.is_none() || (known.key.is_some() && known.began > life.began) {
                (life.began, life.key) = (known.began, known.key);
            }
            known.certificates.retain(|it| !life.certificates.contains(it));
            life.certificates.append(&mut known.certificates);
        }
        self.lives.push(life);
    }

    /// Forgets the certificates that have expired, but never that there was a latest bootstrap.
    pub(crate) fn tidy(&mut self, spec: &NodeIdentitySpec, now: Timestamp) {
        let is_kept = |own: &Fingerprint| match spec.certificates.iter().find(|it| it.sha256 == *own) {
            Some(certificate) => certificate.is_live(now),
            None => !spec.awaited.is_empty(),
        };
        let latest = self.latest_life().and_then(|life| life.key);
        self.lives.iter_mut().for_each(|life| life.certificates.retain(is_kept));
        self.lives.retain(|life| !life.certificates.is_empty() || (life.key.is_some() && life.key == latest));
    }
}
