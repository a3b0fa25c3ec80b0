//! What stands for a certificate.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// The SHA-256 of a certificate's DER. It reads as hex in either case, with or without colons.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Debug)]
#[serde(into = "String", try_from = "String")]
#[debug("{}", self)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// The key in `spec.extra` under which Kubernetes, from 1.32, says which certificate a request was made with.
    pub const EXTRA: &str = "authentication.kubernetes.io/credential-id";
    pub(crate) const PREFIX: &str = "X509SHA256=";

    /// The fingerprint of this DER.
    pub fn of(der: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, der).as_ref());
        Self(bytes)
    }

    /// As it stands under [`EXTRA`](Self::EXTRA).
    pub fn to_extra(self) -> String {
        format!("{}{self}", Self::PREFIX)
    }
}

impl FromStr for Fingerprint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (digits, mut bytes) = (text.trim_start_matches(Self::PREFIX).replace(':', ""), [0; 32]);
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| Invalid::new(text, "a SHA-256 fingerprint"))?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        hex::encode(fingerprint.0)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from(*self))
    }
}
