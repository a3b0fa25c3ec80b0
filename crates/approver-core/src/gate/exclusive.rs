//! Whether the chart's admission policy is whole, and in force.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding as Binding,
};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Gate, control_plane};
use crate::ApiError;
use crate::cluster::{Objects, Read};
use crate::request::csr::CLIENT_SIGNER;

/// By its usual users, or else by its words, as kube-controller-manager can be given any credential.
const BY_THE_BUILT_IN: &str = "request.userInfo.username in ['system:kube-controller-manager', \
    'system:serviceaccount:kube-system:certificate-controller'] || \
    object.?status.?conditions.orValue([]).exists(it, it.?message.orValue('') in \
    ['Auto approving kubelet client certificate after SubjectAccessReview.', \
    'Auto approving self kubelet client certificate after SubjectAccessReview.'])";

pub(super) enum Policy {
    Intact,
    Absent,
    Flawed(&'static str),
}

#[derive(Deserialize)]
struct Stored {
    spec: Value,
}

impl Policy {
    pub(super) async fn read(client: &Client) -> Result<Self, ApiError> {
        let policies = Objects::of(Api::<ValidatingAdmissionPolicy>::all(client.clone()));
        let bindings = Objects::of(Api::<Binding>::all(client.clone()));
        let spec = |read: Read<Stored>| read.map(|it| it.spec).unwrap_or_default();
        let (policy, binding) = (policies.get(Gate::POLICY).await?, bindings.get(Gate::POLICY).await?);
        Ok(match (policy.map(spec), binding.map(spec)) {
            (None, None) => Self::Absent,
            (None, _) => Self::Flawed("only its binding is left"),
            (_, None) => Self::Flawed("it has no binding"),
            (Some(policy), _) if !is_the_charts(&policy) => Self::Flawed("it has been changed"),
            (_, Some(binding)) if !denies_everywhere(&binding) => Self::Flawed("its binding has been changed"),
            // The plugin is on by default, so it counts as on where its flags cannot be seen.
            _ if control_plane::are_policies_disabled(client).await.unwrap_or_default() => {
                Self::Flawed("a kube-apiserver pod disables its admission plugin")
            }
            _ => Self::Intact,
        })
    }
}

/// With every default that the API server fills in. The words of its refusal do not matter.
fn is_the_charts(spec: &Value) -> bool {
    let approvals = json!({
        "apiGroups": ["certificates.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["certificatesigningrequests/approval"],
        "scope": "*",
    });
    *spec
        == json!({
            "failurePolicy": "Fail",
            "matchConstraints": {
                "matchPolicy": "Equivalent",
                "namespaceSelector": {},
                "objectSelector": {},
                "resourceRules": [approvals],
            },
            "matchConditions": [{"name": "by-the-built-in-approver", "expression": BY_THE_BUILT_IN}],
            "validations": [{
                "expression": format!("oldObject.spec.signerName != '{CLIENT_SIGNER}'"),
                "message": spec["validations"][0]["message"],
                "reason": "Forbidden",
            }],
        })
}

fn denies_everywhere(binding: &Value) -> bool {
    let actions = &binding["validationActions"];
    actions.as_array().is_some_and(|actions| actions.contains(&json!("Deny")))
        && *binding == json!({"policyName": Gate::POLICY, "validationActions": actions})
}
