//! Certificates, with the few facts that are needed about them.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, PublicKeyData};
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;

use crate::Error;
use crate::subject::Subject;

const LABEL: &str = "CERTIFICATE";

/// One X.509 certificate. Two are equal if their DER is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub(crate) der: Vec<u8>,
    pub(crate) subject: Subject,
    pub(crate) issuer: Subject,
    pub(crate) public_key: Vec<u8>,
    pub(crate) is_ca: bool,
    pub(crate) not_before: Timestamp,
    pub(crate) not_after: Timestamp,
    /// In lower-case hex.
    pub(crate) serial: String,
    /// The value of its subjectAltName extension.
    pub(crate) sans: Option<Vec<u8>>,
    name: String,
}

impl Certificate {
    /// Reads every certificate in PEM text, of which there must be one. Text between the blocks is
    /// passed over; a block that is damaged or of another type is an error.
    pub(crate) fn from_pem(text: &[u8]) -> Result<Vec<Self>, Error> {
        let bad = |why: &str| Error::refusal("BadCertificate", why);
        let count = |marker: &[u8]| text.windows(marker.len()).filter(|window| *window == marker).count();
        if count(b"PRIVATE KEY-----") > 0 {
            return Err(bad("it holds a private key; give only certificates"));
        }
        let blocks =
            pem::parse_many(text).ok().filter(|blocks| [count(b"-----BEGIN"), count(b"-----END")] == [blocks.len(); 2]);
        match blocks.ok_or_else(|| bad("it has a damaged PEM block"))? {
            blocks if blocks.is_empty() => Err(bad("it holds no PEM certificate")),
            blocks if blocks.iter().any(|block| block.tag() != LABEL) => {
                Err(bad("it holds a PEM block that is not a CERTIFICATE"))
            }
            blocks => blocks.into_iter().map(|block| Self::from_der(block.into_contents())).collect(),
        }
    }

    pub(crate) fn from_der(der: Vec<u8>) -> Result<Self, Error> {
        let read = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok().filter(|(rest, _)| rest.is_empty())?;
            let sans = parsed.extensions().iter().find(|extension| extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME);
            let validity = parsed.validity();
            Some(Self {
                der: der.clone(),
                subject: Subject(parsed.subject().as_raw().to_vec()),
                issuer: Subject(parsed.issuer().as_raw().to_vec()),
                public_key: parsed.public_key().raw.to_vec(),
                is_ca: parsed.is_ca(),
                not_before: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
                // 9999-12-31 means "never", and is past the last moment that jiff has.
                not_after: Timestamp::from_second(validity.not_after.timestamp()).unwrap_or(Timestamp::MAX),
                serial: format!("{:x}", parsed.serial),
                sans: sans.map(|extension| extension.value.to_vec()),
                name: parsed.subject().to_string(),
            })
        };
        read().ok_or_else(|| Error::refusal("BadCertificate", "a certificate in it does not parse"))
    }

    /// Its subject, for people to read.
    pub fn subject(&self) -> &str {
        &self.name
    }

    /// When it expires.
    pub fn not_after(&self) -> Timestamp {
        self.not_after
    }

    /// The SHA-256 of its DER, in lower-case hex.
    pub fn fingerprint(&self) -> String {
        sha256(&self.der)
    }

    pub(crate) fn is_for(&self, key: &KeyPair) -> bool {
        self.public_key == key.subject_public_key_info()
    }

    /// Whether an issuer gave us what we asked for.
    pub(crate) fn check_issued_for(
        &self,
        key: &KeyPair,
        subject: &Subject,
        now: Timestamp,
    ) -> Result<(), &'static str> {
        if !self.is_for(key) {
            Err("the issued certificate is for another key")
        } else if !self.subject.says_the_same_as(subject) {
            Err("the issued certificate has another subject than was asked for")
        } else if self.not_after <= now || self.not_before.duration_since(now).as_secs() > 300 {
            Err("the issued certificate is expired or not yet valid")
        } else {
            Ok(())
        }
    }
}

pub(crate) fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(|certificate| to_pem(LABEL, &certificate.der)).collect()
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}
