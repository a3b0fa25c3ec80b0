//! Rule 2: a request has the shape that a kubelet gives it. [`key`](super::key) has the rest of this rule.

use std::collections::BTreeSet;
use std::time::Duration;

use humantime::format_duration;
use x509_parser::oid_registry::{OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME};

use crate::request::csr::CertificateSigningRequest;
use crate::request::pkcs10::Pkcs10;
use crate::request::{NODE_USER_PREFIX, NODES_GROUP};
use crate::text::{list, quote};
use crate::{Kind, NodeName, Objection, Reason, San};

/// A kubelet may ask for every pod address of its machine. 64 interfaces, each with 50 IPv4 addresses,
/// their names and 50 IPv6 addresses, make 9,600.
const MAX_SANS: usize = 10_240;

pub(super) fn check_subject(parsed: &Pkcs10<'_>) -> Result<NodeName, Objection> {
    parsed.node_name().ok_or_else(|| {
        let message = format!(
            "the subject is {}; expected O={NODES_GROUP} and CN={NODE_USER_PREFIX}<a valid Node name>, \
             as UTF8String or PrintableString",
            list(parsed.subject.iter().map(|(oid, value)| describe_attribute(oid, value.content)))
        );
        Objection::no_kubelets(Reason::BAD_SUBJECT, message)
    })
}

fn describe_attribute(oid: &[u8], value: &[u8]) -> String {
    let label = match oid {
        _ if oid == OID_X509_COMMON_NAME.as_bytes() => "CN",
        _ if oid == OID_X509_ORGANIZATION_NAME.as_bytes() => "O",
        _ => "other",
    };
    format!("{label}={}", quote(&String::from_utf8_lossy(value)))
}

pub(super) fn check_usages(csr: &CertificateSigningRequest, kind: Kind, parsed: &Pkcs10<'_>) -> Option<Objection> {
    let purpose = if kind == Kind::Serving { "server auth" } else { "client auth" };
    let asked = csr.spec.usages.as_deref().unwrap_or_default();
    let needed: BTreeSet<&str> =
        asked.iter().map(String::as_str).filter(|&usage| usage != "key encipherment").collect();
    let message = if needed != BTreeSet::from(["digital signature", purpose]) {
        format!(
            "the usages are {}; expected digital signature and {purpose}, with or without key encipherment",
            list(asked.iter().map(|usage| quote(usage)))
        )
    } else if parsed.asks_to_be_ca {
        "the request asks for a CA certificate".to_owned()
    } else {
        return None;
    };
    Some(Objection::no_kubelets(Reason::BAD_USAGES, message))
}

pub(super) fn check_sans(kind: Kind, parsed: &Pkcs10<'_>) -> Option<Objection> {
    let sans = &parsed.sans;
    let is_wildcard = |san: &&San| matches!(san, San::Dns(name) if name.contains('*'));
    let message = if parsed.has_other_sans {
        "the request has a SAN that is neither a DNS name nor an IP address".to_owned()
    } else if kind != Kind::Serving && !sans.is_empty() {
        format!("a client certificate has no SANs, and this asks for {}", list(sans))
    } else if kind == Kind::Serving && !(1..=MAX_SANS).contains(&sans.len()) {
        format!("the request has {} SANs; expected 1 to {MAX_SANS}", sans.len())
    } else if let Some(wildcard) = sans.iter().find(is_wildcard) {
        format!("{wildcard} is a wildcard")
    } else {
        return None;
    };
    Some(Objection::no_kubelets(Reason::FORBIDDEN_SAN, message))
}

pub(super) fn check_expiration(csr: &CertificateSigningRequest, limit: Duration) -> Option<Objection> {
    let is_too_long = |seconds: &i32| !u64::try_from(*seconds).is_ok_and(|seconds| seconds <= limit.as_secs());
    let (seconds, most) = (csr.spec.expiration_seconds.filter(is_too_long)?, limit.as_secs());
    let message = format!("expirationSeconds is {seconds}; maxExpiration allows {most} ({})", format_duration(limit));
    Some(Objection::deny(Reason::EXPIRATION_TOO_LONG, message).with_advice("ask for less, or raise that"))
}
