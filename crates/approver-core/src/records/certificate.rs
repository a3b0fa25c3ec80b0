//! What is kept of one certificate.

use std::net::IpAddr;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use crate::Kind;
use crate::request::authorship;
use crate::request::csr::{self, CertificateSigningRequest};
use crate::request::fingerprint::Fingerprint;
use crate::text::printable;

const MOST_SANS: usize = 8;

/// A certificate on record. Of a client certificate that was only seen in use, just the fingerprint is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Certificate {
    /// Its fingerprint.
    pub sha256: Fingerprint,
    /// The kind of request that it was issued for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// That CSR's name, escaped and bounded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csr: Option<String>,
    /// Its serial number, in lower-case hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The start of its validity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// The end of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// Its first eight names and addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sans: Vec<String>,
    /// Who approved it, by the approval's own words. Only the API server's audit log proves that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
}

impl Certificate {
    /// The one that a CSR was issued, if that can be read.
    pub(crate) fn issued_in(csr: &CertificateSigningRequest) -> Option<Self> {
        let pem = pem::parse(csr::certificate(csr)?).ok()?;
        let (_, parsed) = parse_x509_certificate(pem.contents()).ok()?;
        Some(Self {
            sha256: Fingerprint::of(pem.contents()),
            kind: Kind::of(csr),
            csr: Some(printable(&csr.name_any(), 253)),
            serial: Some(printable(&parsed.serial.to_str_radix(16), 64)),
            not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok(),
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).ok(),
            sans: sans_of(&parsed).into_iter().flatten().take(MOST_SANS).collect(),
            approved_by: csr::condition(csr, "Approved").map(authorship::author),
        })
    }

    pub(crate) fn seen_in_use(sha256: Fingerprint) -> Self {
        Self { sha256, ..Self::default() }
    }

    /// Whether a node authenticates with it.
    pub(crate) fn is_client(&self) -> bool {
        self.kind != Some(Kind::Serving)
    }

    /// Whether it is a client certificate that is not known to have expired.
    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        self.is_client() && self.not_after.is_none_or(|end| now <= end)
    }
}

/// A certificate's names and addresses, or `None` if they do not parse.
pub(crate) fn sans_of(certificate: &X509Certificate<'_>) -> Option<Vec<String>> {
    let extension = certificate.subject_alternative_name().ok()?;
    Some(extension.iter().flat_map(|it| &it.value.general_names).filter_map(as_text).collect())
}

fn as_text(san: &GeneralName<'_>) -> Option<String> {
    match *san {
        GeneralName::DNSName(name) => Some(printable(name, 253)),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}
