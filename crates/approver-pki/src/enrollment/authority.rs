//! What the protocols have in common: a CA sets terms, and answers a request that meets them.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::KeyPair;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};

use super::http::{Https, bad_reply};
use crate::subject::Subject;
use crate::{Certificate, Error};

/// Every CA takes RSA, and the connector protocol nothing else.
pub(super) const DEFAULT_RSA_BITS: u16 = 2048;

#[async_trait]
pub(super) trait Authority: Send + Sync {
    /// The terms for a first certificate. Asking may spend the token.
    async fn first_terms(&self, https: &Https) -> Result<Terms, Error>;

    /// The terms for the next certificate. Asking is also the periodic sync.
    async fn next_terms(&self, https: &Https, management_url: &str, current: &Certificate) -> Result<Terms, Error>;

    /// Sends a request, as DER.
    async fn submit(&self, https: &Https, terms: &Terms, request: &[u8]) -> Result<Issued, Error>;
}

/// Kept in the Secret between the two steps. Its URL may hold a token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Terms {
    pub(super) subject: Subject,
    /// The value of the subjectAltName extension to ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sans: Option<ByteString>,
    pub(super) rsa_bits: u16,
    pub(super) submit_url: String,
    pub(super) management_url: String,
}

/// A CA's answer, not yet checked.
pub(super) struct Issued {
    /// The new certificate, and maybe intermediates, in any order.
    pub(super) certificates: Vec<Certificate>,
    /// What the CA says that it is.
    pub(super) authorities: Vec<Certificate>,
}

impl Issued {
    /// Checks the key, subject, dates and chain, and returns the chain from the leaf up, less its root.
    pub(super) fn verify(&self, key: &KeyPair, subject: &Subject, now: Timestamp) -> Result<Vec<&Certificate>, Error> {
        let leaf = self.certificates.iter().find(|certificate| certificate.is_for(key));
        let leaf = leaf.ok_or_else(|| bad_reply("the issued certificate is for another key"))?;
        leaf.check_issued_for(key, subject, now).map_err(bad_reply)?;

        let (mut chain, mut top) = (vec![leaf], leaf);
        let intermediates =
            || self.certificates.iter().chain(&self.authorities).filter(|it| it.is_ca && it.subject != it.issuer);
        while let Some(next) = intermediates().find(|it| it.subject == top.issuer && !chain.contains(it)) {
            chain.push(next);
            top = next;
        }

        let der = |certificate: &Certificate| CertificateDer::from(certificate.der.clone());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().map(der));
        let verifier = WebPkiClientVerifier::builder_with_provider(
            Arc::new(roots),
            Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
        );
        let at = UnixTime::since_unix_epoch(now.max(leaf.not_before).as_duration().unsigned_abs());
        let rest: Vec<CertificateDer<'_>> = chain[1..].iter().copied().map(der).collect();
        let verifier = verifier.build().map_err(|_| bad_reply("the CA gave no usable certificate of its own"))?;
        verifier.verify_client_cert(&der(leaf), &rest, at).map_err(|error| {
            bad_reply(format!("the issued certificate is not a client certificate that chains to the CA: {error}"))
        })?;
        Ok(chain)
    }
}
