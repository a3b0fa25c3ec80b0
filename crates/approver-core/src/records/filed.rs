//! The other requests for a name.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Certificate, Fingerprint};
use crate::request::authorship;
use crate::request::csr::{self, CertificateSigningRequest, State};
use crate::text::printable;

/// What the rules read of another request.
#[derive(Clone)]
pub(crate) struct Filed {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) created: Timestamp,
    pub(crate) version: Option<u64>,
    pub(crate) state: State,
    pub(crate) sha256: Vec<u8>,
    pub(crate) proof: Option<String>,
    /// Its certificate, once it has one.
    pub(crate) issued: Option<Issued>,
}

#[derive(Clone, Copy)]
pub(crate) struct Issued {
    pub(crate) sha256: Fingerprint,
    pub(crate) approved: Timestamp,
    pub(crate) claims_to_be_ours: bool,
}

impl Filed {
    pub(crate) fn new(csr: &CertificateSigningRequest, proof: Option<String>) -> Self {
        Self {
            name: printable(&csr.name_any(), 253),
            uid: csr.uid().unwrap_or_default(),
            created: csr.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            version: csr.resource_version().and_then(|version| version.parse().ok()),
            state: State::of(csr),
            sha256: csr::sha256(csr).unwrap_or_default(),
            proof,
            issued: Certificate::issued_in(csr).map(|it| Issued {
                sha256: it.sha256,
                approved: csr::approved_at(csr),
                claims_to_be_ours: csr::condition(csr, "Approved").is_some_and(authorship::claims_to_be_ours),
            }),
        }
    }
}
