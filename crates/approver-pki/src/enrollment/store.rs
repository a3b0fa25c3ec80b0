//! An enrollment's Secret: the certificate, the exchange in progress, and what is known of both.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::{KeyPair, RsaKeySize};
use serde::{Deserialize, Serialize};

use super::Enrollment;
use super::authority::Terms;
use crate::certificate::bundle;
use crate::context::Context;
use crate::secret::OwnedSecret;
use crate::{Certificate, Error};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const CA: &str = "ca.crt";
const PENDING: &str = "pending";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) management_url: String,
    pub(super) established_at: Option<Timestamp>,
    pub(super) issued_at: Option<Timestamp>,
    /// The renew annotation as it was when the certificate was issued.
    pub(super) renewed_for: Option<String>,
    pub(super) refusal: Option<Refusal>,
}

/// Remembered so that a restart does not offer the token again. It counts only until there is a certificate.
#[derive(Serialize, Deserialize)]
pub(super) struct Refusal {
    /// A hash of everything whose change earns another try.
    pub(super) attempt: String,
    pub(super) reason: String,
    pub(super) message: String,
}

/// An exchange that has begun. A CA that said "wait" must be sent the very same request again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pending {
    pub(super) attempt: String,
    pub(super) key: String,
    pub(super) rsa_bits: u16,
    pub(super) terms: Option<Terms>,
    pub(super) request: ByteString,
}

impl Pending {
    pub(super) async fn with_new_key(attempt: &str, rsa_bits: u16) -> Result<Self, Error> {
        let size = match rsa_bits {
            4096 => RsaKeySize::_4096,
            3072 => RsaKeySize::_3072,
            _ => RsaKeySize::_2048,
        };
        let key = tokio::task::spawn_blocking(move || KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size)).await;
        let key = key.map_err(|_| Error::passing("BadKey", "the key could not be made"))??.serialize_pem();
        Ok(Self { attempt: attempt.to_owned(), key, rsa_bits, terms: None, request: ByteString::default() })
    }
}

pub(super) struct Store {
    secret: OwnedSecret,
    pub(super) record: Record,
}

impl Store {
    pub(super) async fn open(context: &Context, owner: &Enrollment) -> Result<Self, Error> {
        let secret =
            OwnedSecret::open(context, owner, &owner.spec.secret_name, "kubernetes.io/tls", &[CERTIFICATE, KEY])
                .await?;
        Ok(Self { record: secret.record().unwrap_or_default(), secret })
    }

    /// The leaf, and the chain with its key as PEM.
    pub(super) fn identity(&self) -> Option<(Certificate, Vec<u8>)> {
        let (chain, key) = (self.secret.get(CERTIFICATE)?, self.secret.get(KEY)?);
        Some((Certificate::from_pem(chain).ok()?.into_iter().next()?, [chain, b"\n", key].concat()))
    }

    pub(super) fn pending(&self) -> Option<Pending> {
        serde_json::from_slice(self.secret.get(PENDING)?).ok()
    }

    pub(super) fn set_pending(&mut self, pending: &Pending) {
        self.secret.set(PENDING, serde_json::json!(pending).to_string());
    }

    /// The key takes its place in the same write as its certificate.
    pub(super) fn set_identity(&mut self, chain: &[&Certificate], key: &str, authorities: &[Certificate]) {
        self.secret.set(CERTIFICATE, bundle(chain.iter().copied()));
        self.secret.set(KEY, key);
        self.secret.set(CA, bundle(authorities));
        self.secret.remove(PENDING);
    }

    pub(super) async fn save(&mut self) -> Result<(), Error> {
        self.secret.set_record(&self.record);
        self.secret.save().await
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn assert_opens_whole<T: Serialize + DeserializeOwned>(stored: Value) {
        assert_eq!(json!(serde_json::from_value::<T>(stored.clone()).unwrap()), stored);
    }

    /// Secrets outlive the version that wrote them. Add to these samples, and never edit them.
    #[test]
    fn stored_records_open_whole() {
        assert_opens_whole::<Record>(json!({
            "managementUrl": "https://ca.example/management",
            "establishedAt": "2026-01-01T00:00:00Z",
            "issuedAt": "2026-02-01T00:00:00Z",
            "renewedFor": "1",
            "refusal": {"attempt": "ab12", "reason": "Refused", "message": "403"},
        }));
        assert_opens_whole::<Pending>(json!({
            "attempt": "ab12",
            "key": "PEM",
            "rsaBits": 2048,
            "terms": {"subject": "MAA=", "rsaBits": 2048, "submitUrl": "https://a", "managementUrl": "https://b"},
            "request": "MAA=",
        }));
        assert_opens_whole::<Terms>(json!({
            "subject": "MAA=", "sans": "MAA=", "rsaBits": 2048, "submitUrl": "https://a", "managementUrl": "https://b",
        }));
    }
}
