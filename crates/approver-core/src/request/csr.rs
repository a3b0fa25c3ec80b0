//! The CertificateSigningRequest object and its state.

use jiff::Timestamp;
pub use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequestCondition, CertificateSigningRequestSpec};

use super::pkcs10::{self, Pkcs10};
use crate::NodeName;
use crate::text::printable;

/// The signer of kubelets' client certificates.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// The signer of kubelets' serving certificates.
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

pub(crate) const ANNOTATION_PREFIX: &str = "kube-approver.io/";

/// How far a CSR has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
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

/// The CSR's condition of one type, such as `Denied`.
pub fn condition<'a>(
    csr: &'a CertificateSigningRequest,
    type_: &str,
) -> Option<&'a CertificateSigningRequestCondition> {
    csr.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

/// When it was approved, by the approval's own word, and no earlier than it was filed.
pub(crate) fn approved_at(csr: &CertificateSigningRequest) -> Timestamp {
    let approval =
        condition(csr, "Approved").into_iter().flat_map(|it| [&it.last_update_time, &it.last_transition_time]);
    approval.chain([&csr.metadata.creation_timestamp]).flatten().map(|time| time.0).max().unwrap_or_default()
}

/// The issued certificate, as PEM.
pub fn certificate(csr: &CertificateSigningRequest) -> Option<&[u8]> {
    Some(csr.status.as_ref()?.certificate.as_ref()?.0.as_slice()).filter(|pem| !pem.is_empty())
}

/// The SHA-256 of the request's DER, as [`Request::sha256`](crate::Request::sha256) will give it.
pub fn sha256(csr: &CertificateSigningRequest) -> Option<Vec<u8>> {
    pkcs10::unwrap_pem(&csr.spec.request.0).ok().map(|der| pkcs10::sha256(&der))
}

/// The node that a CSR's subject names, if it parses. Nothing is verified.
pub fn node_name(csr: &CertificateSigningRequest) -> Option<NodeName> {
    Pkcs10::parse(&pkcs10::unwrap_pem(&csr.spec.request.0).ok()?).ok()?.node_name()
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
