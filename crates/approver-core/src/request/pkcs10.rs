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
use x509_parser::x509::AlgorithmIdentifier;

use super::der::{self, Element, Malformed, malformed};
use super::{NODE_USER_PREFIX, NODES_GROUP};
use crate::{DnsName, NodeName, San};

/// Room for the most SANs allowed, at the length of EC2's names.
pub(crate) const MAX_PEM_BYTES: usize = 512 * 1024;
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
pub(crate) fn unwrap_pem(pem: &[u8]) -> Result<Vec<u8>, Malformed> {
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
    pub(crate) subject: Vec<(&'a [u8], Element<'a>)>,
    pub(crate) signed: Signed<'a>,
    pub(crate) sans: Vec<San>,
    pub(crate) has_other_sans: bool,
    pub(crate) asks_to_be_ca: bool,
}

impl<'a> Pkcs10<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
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
    pub(crate) fn node_name(&self) -> Option<NodeName> {
        let text_of = |wanted: &[u8]| {
            let (_, value) = self.subject.iter().find(|(oid, _)| *oid == wanted)?;
            let is_text = matches!(value.tag, der::UTF8_STRING | der::PRINTABLE_STRING);
            str::from_utf8(value.content).ok().filter(|_| is_text)
        };
        let is_a_nodes = self.subject.len() == 2 && text_of(OID_X509_ORGANIZATION_NAME.as_bytes()) == Some(NODES_GROUP);
        text_of(OID_X509_COMMON_NAME.as_bytes()).filter(|_| is_a_nodes)?.strip_prefix(NODE_USER_PREFIX)?.parse().ok()
    }

    /// Takes what matters from one extension, and returns its type.
    fn read_extension(&mut self, extension: Element<'a>) -> Result<&'a [u8], Malformed> {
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

    fn read_sans(&mut self, names: Element<'_>) -> Result<(), Malformed> {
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

/// A message, its signature, and the key that is said to have made it.
pub(crate) struct Signed<'a> {
    pub(crate) message: &'a [u8],
    pub(crate) key_type: AlgorithmIdentifier<'a>,
    pub(crate) key: &'a [u8],
    pub(crate) signature_type: AlgorithmIdentifier<'a>,
    pub(crate) signature: &'a [u8],
}

impl<'a> Signed<'a> {
    fn read(
        message: Element<'a>,
        key: Element<'a>,
        signature_type: Element<'a>,
        signature: Element<'a>,
    ) -> Result<Self, Malformed> {
        let [key_type, key] = key.fields()?;
        Ok(Self {
            message: message.whole,
            key_type: read_algorithm(key_type)?,
            key: key.bits()?,
            signature_type: read_algorithm(signature_type)?,
            signature: signature.bits()?,
        })
    }
}

fn read_algorithm(element: Element<'_>) -> Result<AlgorithmIdentifier<'_>, Malformed> {
    let tags: Vec<u8> = element.children(der::SEQUENCE)?.iter().map(|field| field.tag).collect();
    match (&tags[..], AlgorithmIdentifier::from_der(element.whole)) {
        ([der::OID] | [der::OID, der::NULL | der::OID | der::SEQUENCE], Ok((_, algorithm))) => Ok(algorithm),
        _ => Err(malformed("an algorithm identifier does not parse")),
    }
}

fn read_subject(subject: Element<'_>) -> Result<Vec<(&[u8], Element<'_>)>, Malformed> {
    let mut attributes = Vec::new();
    for part in subject.children(der::SEQUENCE)? {
        for attribute in part.children(der::SET)? {
            let [oid, value] = attribute.fields()?;
            attributes.push((oid.expect(der::OID)?, value));
        }
    }
    Ok(attributes)
}

/// Go merges several extension requests, where other parsers read only the first.
fn requested_extensions(attributes: Element<'_>) -> Result<Vec<Element<'_>>, Malformed> {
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

fn read_dns_name(bytes: &[u8]) -> Result<String, Malformed> {
    let name = str::from_utf8(bytes).ok().filter(|name| name.is_ascii());
    name.map(DnsName::fold).ok_or_else(|| malformed("a DNS SAN is not ASCII"))
}

fn read_address(bytes: &[u8]) -> Result<IpAddr, Malformed> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    let address = address.map_err(|_| malformed(format!("an IP SAN has {} bytes; expected 4 or 16", bytes.len())))?;
    Ok(address.to_canonical())
}
