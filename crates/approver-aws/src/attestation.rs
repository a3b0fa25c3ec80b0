//! A presigned STS `GetCallerIdentity` call, as proof that an instance asked for one CSR.
//!
//! The node signs two headers: the cluster's id and the hash of its request. It sends only the
//! query. The approver supplies the host and both header values itself, so STS accepts the
//! signature only for this cluster and this key. No message here quotes any part of a proof.

use std::collections::BTreeMap;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::{ClusterId, Region};

/// Session tokens are typically under 4 KiB.
const MAX_BYTES: usize = 8 * 1024;
pub(crate) const MAX_AGE: SignedDuration = SignedDuration::from_mins(15);
pub(crate) const DATE_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// The parameters that can have only one value.
pub(crate) const FIXED: [(&str, &str); 4] = [
    ("Action", "GetCallerIdentity"),
    ("Version", "2011-06-15"),
    ("X-Amz-Algorithm", "AWS4-HMAC-SHA256"),
    ("X-Amz-SignedHeaders", "host;x-kube-approver-cluster;x-kube-approver-csr"),
];
const VARIABLE: [&str; 4] = ["X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Signature"];
const OPTIONAL: &str = "X-Amz-Security-Token";

/// A well-formed, recent proof that is still to be shown to STS.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("Attestation {{ headers: {headers:?}, .. }}")]
pub struct Attestation {
    query: String,
    pub(crate) signed_at: Timestamp,
    region: Option<Region>,
    headers: [(&'static str, String); 2],
}

/// What STS made of an [`Attestation`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The signature is good, and was made by this ARN, which may be of any account.
    Arn(String),
    /// It is not. This is a short code such as `SignatureDoesNotMatch`.
    Refused(String),
}

impl Attestation {
    /// The annotation that carries the proof.
    pub const ANNOTATION: &str = "kube-approver.io/attestation";

    /// The error completes the sentence "the attestation …".
    pub(crate) fn parse(annotation: &str, cluster: &ClusterId, request_sha256: &[u8]) -> Result<Self, String> {
        let parameters = read_parameters(annotation)?;
        if let Some((name, value)) =
            FIXED.iter().find(|(name, value)| parameters.get(name).is_none_or(|found| found != value))
        {
            return Err(format!("does not have {name}={value}"));
        }
        if let Some(name) = VARIABLE.iter().find(|name| !parameters.contains_key(*name)) {
            return Err(format!("has no {name}"));
        }
        let signed_at =
            parameters.get("X-Amz-Date").and_then(|date| read_date(date)).ok_or("has no readable X-Amz-Date")?;
        // The scope is key/date/region/service/aws4_request.
        let region = parameters.get("X-Amz-Credential").and_then(|scope| scope.split('/').nth(2)?.parse().ok());
        // Written anew, so that STS reads exactly what was checked here.
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        Ok(Self { query, signed_at, region, headers: headers(cluster, request_sha256) })
    }

    /// What every spelling of one attestation has in common.
    pub(crate) fn signature(annotation: &str) -> Option<String> {
        Some(read_parameters(annotation).ok()?.get("X-Amz-Signature")?.to_ascii_lowercase())
    }

    /// The query to `GET` from your own STS endpoint. Keep it out of logs.
    pub fn query(&self) -> &str {
        &self.query
    }

    /// The region whose STS it says that it was signed for. The requester chose this.
    pub(crate) fn region(&self) -> Option<&Region> {
        self.region.as_ref()
    }

    /// The headers to send with it.
    pub fn headers(&self) -> &[(&'static str, String)] {
        &self.headers
    }
}

pub(crate) fn headers(cluster: &ClusterId, request_sha256: &[u8]) -> [(&'static str, String); 2] {
    [("x-kube-approver-cluster", cluster.to_string()), ("x-kube-approver-csr", hex::encode(request_sha256))]
}

fn read_parameters(annotation: &str) -> Result<BTreeMap<&'static str, String>, &'static str> {
    if annotation.len() > MAX_BYTES {
        return Err("is over 8 KiB");
    }
    let mut parameters = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(annotation.as_bytes()) {
        let mut known = FIXED.iter().map(|(name, _)| *name).chain(VARIABLE).chain([OPTIONAL]);
        let name = known.find(|known| *known == name).ok_or("has an unknown parameter")?;
        if value.is_empty() || !value.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=;-_.".contains(&b)) {
            return Err("has a garbled parameter");
        }
        if parameters.insert(name, value.into_owned()).is_some() {
            return Err("repeats a parameter");
        }
    }
    Ok(parameters)
}

/// Only the one spelling, so that STS cannot read another time in it than we do.
fn read_date(text: &str) -> Option<Timestamp> {
    let time =
        DateTime::strptime(DATE_FORMAT, text).ok().filter(|time| time.strftime(DATE_FORMAT).to_string() == text)?;
    Offset::UTC.to_timestamp(time).ok()
}
