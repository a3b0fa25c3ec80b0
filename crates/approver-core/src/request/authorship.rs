//! Who wrote a verdict, by its own words.

use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition;

use crate::text::{printable, quote};

/// Opens every message that we write. Our reason, `AutoApproved`, is the built-in approver's too.
const SIGNATURE: &str = "kube-approver: ";
/// Follows that where a person ran a command, and is followed by their name in quotes.
pub(crate) const BY_A_COMMAND: &str = "approved by a command run as ";

/// Whether a condition says that kube-approver wrote it. Any approver could say so.
pub fn claims_to_be_ours(condition: &CertificateSigningRequestCondition) -> bool {
    condition.message.as_ref().is_some_and(|message| message.starts_with(SIGNATURE))
}

/// Whether an approval says that `kubectl certificate approve` wrote it. Only someone who may approve can write one.
pub(crate) fn is_by_kubectl(approval: &CertificateSigningRequestCondition) -> bool {
    approval.reason.as_deref() == Some("KubectlApprove")
}

/// The same for that or for our own `approve`.
pub(crate) fn is_by_a_person(approval: &CertificateSigningRequestCondition) -> bool {
    let ours = approval.message.as_deref().and_then(|message| message.strip_prefix(SIGNATURE));
    is_by_kubectl(approval) || ours.is_some_and(|message| message.starts_with(BY_A_COMMAND))
}

/// Who wrote an approval, by its own words.
pub(crate) fn author(approval: &CertificateSigningRequestCondition) -> String {
    let Some(message) = approval.message.as_deref().and_then(|message| message.strip_prefix(SIGNATURE)) else {
        return format!("someone else, as {}", quote(approval.reason.as_deref().unwrap_or_default()));
    };
    match message.strip_prefix(BY_A_COMMAND).and_then(|rest| rest.split_once(": ")) {
        Some((user, _)) => format!("a command run as {}", printable(user, 300)),
        None => "kube-approver".to_owned(),
    }
}

pub(crate) fn signed(message: &str) -> String {
    format!("{SIGNATURE}{message}")
}
