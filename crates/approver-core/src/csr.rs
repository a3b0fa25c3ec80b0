//! The CertificateSigningRequest object: its state, and the one place that writes a verdict to it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
pub use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequestCondition, CertificateSigningRequestSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Client, Resource, ResourceExt};
use serde_json::json;

use crate::internal::api;
use crate::request::pkcs10::{self, Pkcs10};
use crate::text::printable;
use crate::{ApiError, NodeName, Reason};

/// The signer of kubelets' client certificates.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// The signer of kubelets' serving certificates.
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

pub(crate) const ANNOTATION_PREFIX: &str = "kube-approver.io/";
/// Opens every message that we write. Our reason, `AutoApproved`, is the built-in approver's too.
const SIGNATURE: &str = "kube-approver: ";
/// Short, because a client with `default_retry` sends a throttled write again until then, while the
/// facts behind it get older.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

/// How far a CSR has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nobody has decided.
    Pending,
    /// Approved, and waiting for the signer.
    Approved,
    /// Approved and signed.
    Issued,
    /// Denied.
    Denied,
    /// Refused by the signer.
    Failed,
}

impl State {
    /// The state of `csr`.
    pub fn of(csr: &CertificateSigningRequest) -> Self {
        if condition(csr, "Denied").is_some() {
            Self::Denied
        } else if condition(csr, "Failed").is_some() {
            Self::Failed
        } else if certificate(csr).is_some() {
            Self::Issued
        } else if condition(csr, "Approved").is_some() {
            Self::Approved
        } else {
            Self::Pending
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "Pending",
            Self::Approved => "Approved",
            Self::Issued => "Issued",
            Self::Denied => "Denied",
            Self::Failed => "Failed",
        })
    }
}

/// The CSR's condition of one type, such as `Denied`.
pub fn condition<'a>(
    csr: &'a CertificateSigningRequest,
    type_: &str,
) -> Option<&'a CertificateSigningRequestCondition> {
    csr.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

/// Whether a condition says that kube-approver wrote it. Any approver could say so.
pub fn claims_to_be_ours(condition: &CertificateSigningRequestCondition) -> bool {
    condition.message.as_ref().is_some_and(|message| message.starts_with(SIGNATURE))
}

/// The issued certificate, as PEM.
pub fn certificate(csr: &CertificateSigningRequest) -> Option<&[u8]> {
    Some(csr.status.as_ref()?.certificate.as_ref()?.0.as_slice()).filter(|pem| !pem.is_empty())
}

/// The node that a CSR's subject names, if it parses. Nothing is verified.
pub fn node_name(csr: &CertificateSigningRequest) -> Option<NodeName> {
    Pkcs10::parse(&pkcs10::unwrap_pem(&csr.spec.request.0).ok()?).ok()?.node_name().ok()
}

/// The SHA-256 of the request's DER, as [`Request::sha256`](crate::Request::sha256) will give it.
pub fn sha256(csr: &CertificateSigningRequest) -> Option<Vec<u8>> {
    pkcs10::unwrap_pem(&csr.spec.request.0).ok().map(|der| pkcs10::sha256(&der))
}

/// The reason and message with which a CSR was denied or failed, escaped and bounded.
pub fn refusal(csr: &CertificateSigningRequest) -> String {
    let Some(refusal) = condition(csr, "Denied").or_else(|| condition(csr, "Failed")) else { return String::new() };
    let parts: Vec<&str> = [&refusal.reason, &refusal.message].into_iter().flatten().map(String::as_str).collect();
    printable(&parts.join(": "), 1000)
}

/// A CSR with no name yet, for a certificate with the usages that a kubelet asks of `signer`.
pub fn new(signer: &str, pem: impl Into<Vec<u8>>) -> CertificateSigningRequest {
    let purpose = if signer == SERVING_SIGNER { "server auth" } else { "client auth" };
    let spec = CertificateSigningRequestSpec {
        signer_name: signer.to_owned(),
        request: k8s_openapi::ByteString(pem.into()),
        usages: Some(vec!["digital signature".to_owned(), purpose.to_owned()]),
        ..Default::default()
    };
    CertificateSigningRequest { spec, ..Default::default() }
}

/// Approves exactly the version of the CSR that was judged.
///
/// If it has changed or been replaced since, the error [is a conflict](ApiError::is_conflict):
/// read it again and judge it again.
pub async fn approve(client: &Client, judged: &CertificateSigningRequest, message: &str) -> Result<(), ApiError> {
    conclude(client, judged, "Approved", Reason::AUTO_APPROVED, message).await
}

pub(crate) async fn deny(
    client: &Client,
    judged: &CertificateSigningRequest,
    reason: Reason,
    message: &str,
) -> Result<(), ApiError> {
    conclude(client, judged, "Denied", reason, message).await
}

pub(crate) fn signed(message: &str) -> String {
    format!("{SIGNATURE}{message}")
}

async fn conclude(
    client: &Client,
    judged: &CertificateSigningRequest,
    type_: &str,
    reason: Reason,
    message: &str,
) -> Result<(), ApiError> {
    const ACTION: &str = "write a verdict to a CSR";
    // Without these the API server would apply the verdict to whatever has this name by now.
    let present = |field: Option<String>| field.filter(|value| !value.is_empty());
    let (Some(uid), Some(version)) = (present(judged.uid()), present(judged.resource_version())) else {
        return Err(ApiError::new(ACTION, None, "it has no uid or resourceVersion"));
    };

    let mut conditions = judged.status.as_ref().and_then(|status| status.conditions.clone()).unwrap_or_default();
    conditions.push(CertificateSigningRequestCondition {
        type_: type_.to_owned(),
        status: "True".to_owned(),
        reason: Some(reason.code().to_owned()),
        message: Some(signed(message)),
        last_update_time: Some(Time(Timestamp::now())),
        last_transition_time: None,
    });
    // A patch, because a replacement would also write back the labels and annotations of `judged`,
    // which the controller does not keep.
    let patch = Patch::Merge(json!({
        "metadata": {"uid": uid, "resourceVersion": version},
        "status": {"conditions": conditions},
    }));
    let csrs = kube::core::Request::new(CertificateSigningRequest::url_path(&(), None));
    let request = csrs.patch_subresource("approval", &judged.name_any(), &PatchParams::default(), &patch);
    api::send(client, WRITE_DEADLINE, ACTION, request).await
}
