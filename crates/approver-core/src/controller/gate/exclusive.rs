//! The admission policy that refuses the built-in approver, as the chart writes it.

use kube::Client;
use serde_json::{Value, json};

use super::Gate;
use super::policy::{self, Policy};
use crate::ApiError;
use crate::request::csr::CLIENT_SIGNER;

/// By its usual users, or else by its words, as kube-controller-manager can be given any credential.
const BY_THE_BUILT_IN: &str = "request.userInfo.username in ['system:kube-controller-manager', \
    'system:serviceaccount:kube-system:certificate-controller'] || \
    object.?status.?conditions.orValue([]).exists(it, it.?message.orValue('') in \
    ['Auto approving kubelet client certificate after SubjectAccessReview.', \
    'Auto approving self kubelet client certificate after SubjectAccessReview.'])";

/// The built-in approver uses those words only where the subject is the requester.
const OR_AN_IGNORED_NODE: &str = " || \
    object.status.conditions.exists(it, it.?message.orValue('') == \
    'Auto approving self kubelet client certificate after SubjectAccessReview.') && \
    !oldObject.spec.?groups.orValue([]).exists(it, it.startsWith('system:bootstrappers')) && ";

pub(super) async fn read(client: &Client) -> Result<Policy, ApiError> {
    Policy::read(client, Gate::POLICY, spec).await
}

fn spec(stored: &Value, has_ignored: bool) -> Value {
    let ignored = OR_AN_IGNORED_NODE.to_owned() + &policy::is_ignored("oldObject.spec.username");
    let exception = if has_ignored { &ignored } else { "" };
    json!({
        "matchConstraints": policy::on("UPDATE", "certificates.k8s.io", "certificatesigningrequests/approval"),
        "matchConditions": [{"name": "by-the-built-in-approver", "expression": BY_THE_BUILT_IN}],
        "validations": [{
            "expression": format!("oldObject.spec.signerName != '{CLIENT_SIGNER}'{exception}"),
            "message": stored["validations"][0]["message"],
            "reason": "Forbidden",
        }],
    })
}
