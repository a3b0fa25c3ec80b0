//! The strict reading of a PEM-wrapped PKCS#10 request (RFC 2986).

use std::collections::HashSet;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use pem::Pem;
use x509_parser::asn1_rs::FromDer;
use x509_parser::extensions::{ParsedExtension, X509Extension};
use x509_parser::oid_registry::{
    OID_PKCS9_EXTENSION_REQUEST, OID_X509_COMMON_NAME, OID_X509_EXT_SUBJECT_ALT_NAME, OID_X509_ORGANIZATION_NAME,
};

use super::der::{self, Element, malformed};
use super::key::Signed;
use super::{NODE_USER_PREFIX, NODES_GROUP};
use crate::text::{list, quote};
use crate::{DnsName, NodeName, Objection, Reason, San};

/// Room for the most SANs allowed, at the length of EC2's names.
pub(crate) const MAX_PEM_BYTES: usize = 64 * 1024;
/// Stands for a request that is over that limit, so that it need not be kept.
pub(crate) const OVERSIZED: &[u8] = b"(too large to keep)";

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE REQUEST-----";
const END: &[u8] = b"-----END CERTIFICATE REQUEST-----";

const ATTRIBUTES_TAG: u8 = 0xa0;
const DNS_NAME_TAG: u8 = 0x82;
const IP_ADDRESS_TAG: u8 = 0x87;

/// 1.3.6.1.4.1.311.2.1.14, which OpenSSL reads as an extension request and Go does not.
const MICROSOFT_EXTENSION_REQUEST: &[u8] = &[0x2b, 6, 1, 4, 1, 0x82, 0x37, 2, 1, 14];

/// The DER inside exactly one PEM block. Go skips a broken block, so nothing may hide beside it.
pub(crate) fn unwrap_pem(pem: &[u8]) -> Result<Vec<u8>, Objection> {
    if pem.len() > MAX_PEM_BYTES || pem == OVERSIZED {
        return Err(malformed(format!("the request is over {} KiB", MAX_PEM_BYTES / 1024)));
    }
    let is_base64 = |b: &u8| b.is_ascii_alphanumeric() || b"+/=\r\n".contains(b);
    let body = pem.trim_ascii().strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix(END));
    // Headers and a second block both need characters that base64 does not have.
    body.filter(|body| body.iter().all(is_base64))
        .and_then(|_| pem::parse(pem).ok())
        .map(Pem::into_contents)
        .ok_or_else(|| malformed("the request is not exactly one PEM block of type CERTIFICATE REQUEST"))
}

pub(crate) fn sha256(der: &[u8]) -> Vec<u8> {
    digest(&SHA256, der).as_ref().to_vec()
}

/// A request that is well formed. Whether it is acceptable is for the shape rules to say.
pub(crate) struct Pkcs10<'a> {
    /// Each attribute's type and value.
    subject: Vec<(&'a [u8], Element<'a>)>,
    pub(super) signed: Signed<'a>,
    pub(super) sans: Vec<San>,
    pub(super) has_other_sans: bool,
    pub(super) asks_to_be_ca: bool,
}

impl<'a> Pkcs10<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Objection> {
        let [info, algorithm, signature] = Element::only(bytes)?.fields()?;
        let [version, subject, key, attributes] = info.fields()?;
        if version.expect(der::INTEGER)? != [0] {
            return Err(malformed("the request is not PKCS#10 version 1"));
        }
        let mut request = Self {
            subject: read_subject(subject)?,
            signed: Signed::read(info, key, algorithm, signature)?,
            sans: Vec::new(),
            has_other_sans: false,
            asks_to_be_ca: false,
        };
        let mut seen = HashSet::new();
        for extension in requested_extensions(attributes)? {
            if !seen.insert(request.read_extension(extension)?) {
                return Err(malformed("an extension is requested twice"));
            }
        }
        Ok(request)
    }

    /// The node named by a subject of exactly one O and one CN. Go would take the last of several.
    pub(crate) fn node_name(&self) -> Result<NodeName, Objection> {
        let text_of = |wanted: &[u8]| {
            let (_, value) = self.subject.iter().find(|(oid, _)| *oid == wanted)?;
            let is_text = matches!(value.tag, der::UTF8_STRING | der::PRINTABLE_STRING);
            str::from_utf8(value.content).ok().filter(|_| is_text)
        };
        text_of(OID_X509_COMMON_NAME.as_bytes())
            .filter(|_| self.subject.len() == 2)
            .filter(|_| text_of(OID_X509_ORGANIZATION_NAME.as_bytes()) == Some(NODES_GROUP))
            .and_then(|common_name| common_name.strip_prefix(NODE_USER_PREFIX)?.parse().ok())
            .ok_or_else(|| {
                let message = format!(
                    "the subject is {}; expected O={NODES_GROUP} and CN={NODE_USER_PREFIX}<a valid Node name>, \
                     as UTF8String or PrintableString",
                    list(self.subject.iter().map(|(oid, value)| describe_attribute(oid, value.content)))
                );
                Objection::deny(Reason::BAD_SUBJECT, message)
            })
    }

    /// Takes what matters from one extension, and returns its type.
    fn read_extension(&mut self, extension: Element<'a>) -> Result<&'a [u8], Objection> {
        let (oid, value) = match extension.children(der::SEQUENCE)?[..] {
            [oid, value] => (oid, value),
            [oid, critical, value] if matches!(critical.expect(der::BOOLEAN)?, [0 | 0xff]) => (oid, value),
            _ => return Err(malformed("an extension does not parse")),
        };
        let (oid, value) = (oid.expect(der::OID)?, Element::only(value.expect(der::OCTET_STRING)?)?);
        if oid == OID_X509_EXT_SUBJECT_ALT_NAME.as_bytes() {
            self.read_sans(value)?;
            return Ok(oid);
        }

        let (_, known) =
            X509Extension::from_der(extension.whole).map_err(|_| malformed("an extension does not parse"))?;
        match known.parsed_extension() {
            ParsedExtension::ParseError { .. } => {
                return Err(malformed(format!("extension {} does not parse", known.oid)));
            }
            ParsedExtension::UnsupportedExtension { .. } if known.critical => {
                return Err(malformed(format!("critical extension {} is unknown", known.oid)));
            }
            ParsedExtension::BasicConstraints(constraints) => self.asks_to_be_ca = constraints.ca,
            _ => {}
        }
        Ok(oid)
    }

    fn read_sans(&mut self, names: Element<'_>) -> Result<(), Objection> {
        for name in names.children(der::SEQUENCE)? {
            match name.tag {
                DNS_NAME_TAG => self.sans.push(San::Dns(read_dns_name(name.content)?)),
                IP_ADDRESS_TAG => self.sans.push(San::Ip(read_address(name.content)?)),
                _ => self.has_other_sans = true,
            }
        }
        Ok(())
    }
}

fn read_subject(subject: Element<'_>) -> Result<Vec<(&[u8], Element<'_>)>, Objection> {
    let mut attributes = Vec::new();
    for part in subject.children(der::SEQUENCE)? {
        for attribute in part.children(der::SET)? {
            let [oid, value] = attribute.fields()?;
            attributes.push((oid.expect(der::OID)?, value));
        }
    }
    Ok(attributes)
}

fn describe_attribute(oid: &[u8], value: &[u8]) -> String {
    let label = match oid {
        _ if oid == OID_X509_COMMON_NAME.as_bytes() => "CN",
        _ if oid == OID_X509_ORGANIZATION_NAME.as_bytes() => "O",
        _ => "other",
    };
    format!("{label}={}", quote(&String::from_utf8_lossy(value)))
}

/// Go merges several extension requests, where other parsers read only the first.
fn requested_extensions(attributes: Element<'_>) -> Result<Vec<Element<'_>>, Objection> {
    let mut requests = Vec::new();
    for attribute in attributes.children(ATTRIBUTES_TAG)? {
        let [oid, values] = attribute.fields()?;
        let (oid, values) = (oid.expect(der::OID)?, values.children(der::SET)?);
        if oid == MICROSOFT_EXTENSION_REQUEST {
            return Err(malformed("the request has a vendor's extension request"));
        }
        if oid == OID_PKCS9_EXTENSION_REQUEST.as_bytes() {
            requests.push(values);
        }
    }
    match &requests[..] {
        [] => Ok(Vec::new()),
        [values] if values.len() == 1 => values[0].children(der::SEQUENCE),
        _ => Err(malformed("the request has several extension requests, or an empty one")),
    }
}

fn read_dns_name(bytes: &[u8]) -> Result<String, Objection> {
    let name = str::from_utf8(bytes).ok().filter(|name| name.is_ascii());
    name.map(DnsName::fold).ok_or_else(|| malformed("a DNS SAN is not ASCII"))
}

fn read_address(bytes: &[u8]) -> Result<IpAddr, Objection> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    let address = address.map_err(|_| malformed(format!("an IP SAN has {} bytes; expected 4 or 16", bytes.len())))?;
    Ok(address.to_canonical())
}
