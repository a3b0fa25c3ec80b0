//! Subjects, and requests for them. rcgen cannot repeat an attribute, as a user's groups do.

use approver_core::text::quote;
use der::asn1::{Any, BitString, ObjectIdentifier, OctetString, SetOfVec};
use der::oid::db::{rfc4519, rfc5912};
use der::{Decode, Encode, Tag};
use k8s_openapi::ByteString;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde::{Deserialize, Serialize};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::ext::Extension;
use x509_cert::name::{Name, RelativeDistinguishedName};
use x509_cert::request::{CertReq, CertReqInfo, ExtensionReq, Version};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};

use crate::Error;

const ATTRIBUTES: [(&str, ObjectIdentifier); 6] = [
    ("O", rfc4519::O),
    ("OU", rfc4519::OU),
    ("L", rfc4519::L),
    ("ST", rfc4519::ST),
    ("C", rfc4519::C),
    ("CN", rfc4519::CN),
];

/// A distinguished name, as DER.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "ByteString", into = "ByteString")]
pub(crate) struct Subject(pub(crate) Vec<u8>);

impl From<ByteString> for Subject {
    fn from(ByteString(der): ByteString) -> Self {
        Self(der)
    }
}

impl From<Subject> for ByteString {
    fn from(Subject(der): Subject) -> Self {
        Self(der)
    }
}

impl Subject {
    pub(crate) fn new<'a>(attributes: impl IntoIterator<Item = (ObjectIdentifier, &'a str)>) -> Result<Self, Error> {
        let mut name = Name::default();
        for (oid, text) in attributes {
            let value =
                Any::new(if oid == rfc4519::C { Tag::PrintableString } else { Tag::Utf8String }, text.as_bytes())?;
            name.0.push(RelativeDistinguishedName(SetOfVec::try_from([AttributeTypeAndValue { oid, value }])?));
        }
        Ok(Self(name.to_der()?))
    }

    /// Reads `O=…,OU=…,CN=…`. Nothing is escaped, so a comma that no `KEY=` follows is text.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let bad = || {
            Error::refusal(
                "BadSubject",
                format!("the subject {} is not like O=a,OU=b,L=c,ST=d,C=DE,CN=e, with one CN", quote(text)),
            )
        };
        let mut parts: Vec<(ObjectIdentifier, String)> = Vec::new();
        for piece in text.split(',') {
            match piece.split_once('=') {
                Some((key, value)) => parts.push((
                    ATTRIBUTES.iter().find(|(known, _)| *known == key.trim()).ok_or_else(bad)?.1,
                    value.to_owned(),
                )),
                None if piece.is_empty() => return Err(bad()),
                None => parts.last_mut().ok_or_else(bad)?.1.extend([",", piece]),
            }
        }
        parts.retain(|(_, value)| !value.is_empty());
        if parts.iter().filter(|(oid, _)| *oid == rfc4519::CN).count() != 1 || text.contains(char::is_control) {
            return Err(bad());
        }
        Self::new(parts.iter().map(|(oid, value)| (*oid, value.as_str())))
    }

    /// Issuers reorder and regroup attributes, and pick their own string types.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        let attributes = |subject: &Self| {
            let name = Name::from_der(&subject.0).ok()?;
            let mut all: Vec<_> =
                name.0.iter().flat_map(|part| part.0.iter()).map(|it| (it.oid, it.value.value().to_vec())).collect();
            all.sort();
            Some(all)
        };
        attributes(self).is_some_and(|own| Some(own) == attributes(other))
    }

    /// A PKCS#10 request as DER, for an RSA or P-256 key. `sans` is the value of a subjectAltName extension.
    pub(crate) fn request(&self, key: &KeyPair, sans: Option<&[u8]>) -> Result<Vec<u8>, Error> {
        let mut attributes = SetOfVec::new();
        if let Some(sans) = sans {
            let extn_value = OctetString::new(sans)?;
            let extension = Extension { extn_id: rfc5912::ID_CE_SUBJECT_ALT_NAME, critical: false, extn_value };
            attributes.insert(ExtensionReq(vec![extension]).try_into()?)?;
        }
        let info = CertReqInfo {
            version: Version::V1,
            subject: Name::from_der(&self.0)?,
            public_key: SubjectPublicKeyInfoOwned::from_der(&key.subject_public_key_info())?,
            attributes,
        };
        let algorithm = if key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
            AlgorithmIdentifierOwned { oid: rfc5912::SHA_256_WITH_RSA_ENCRYPTION, parameters: Some(Any::null()) }
        } else {
            AlgorithmIdentifierOwned { oid: rfc5912::ECDSA_WITH_SHA_256, parameters: None }
        };
        let signature = BitString::from_bytes(&key.sign(&info.to_der()?)?)?;
        Ok(CertReq { info, algorithm, signature }.to_der()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_read_unescaped_and_compared_in_any_order() {
        let subject = Subject::parse("O=Acme, Inc,OU=,C=DE,CN=*Runtime*").unwrap();
        assert!(subject.says_the_same_as(
            &Subject::new([(rfc4519::CN, "*Runtime*"), (rfc4519::C, "DE"), (rfc4519::O, "Acme, Inc")]).unwrap()
        ));
        assert!(!subject.says_the_same_as(&Subject::parse("O=Acme,C=DE,CN=*Runtime*").unwrap()));
        for bad in ["", "runtime", "O=a", "CN=", "CN=a,CN=b", "CN=a,", "X=1,CN=a", "CN=a\n"] {
            assert_eq!(Subject::parse(bad).unwrap_err().reason(), "BadSubject", "{bad}");
        }
    }
}
