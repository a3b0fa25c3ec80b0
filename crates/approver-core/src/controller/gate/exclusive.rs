//! Whether the chart's admission policy is whole, and in force.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding as Binding,
};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Gate, control_plane};
use crate::cluster::{Objects, Read};
use crate::request::csr::CLIENT_SIGNER;
use crate::{ApiError, Pattern};

/// By its usual users, or else by its words, as kube-controller-manager can be given any credential.
const BY_THE_BUILT_IN: &str = "request.userInfo.username in ['system:kube-controller-manager', \
    'system:serviceaccount:kube-system:certificate-controller'] || \
    object.?status.?conditions.orValue([]).exists(it, it.?message.orValue('') in \
    ['Auto approving kubelet client certificate after SubjectAccessReview.', \
    'Auto approving self kubelet client certificate after SubjectAccessReview.'])";

/// The built-in approver uses those words only where the subject is the requester. Each pattern becomes a regular
/// expression, and the chart passes on only those for which that is right.
const OR_AN_IGNORED_NODE: &str = " || \
    object.status.conditions.exists(it, it.?message.orValue('') == \
    'Auto approving self kubelet client certificate after SubjectAccessReview.') && \
    !oldObject.spec.?groups.orValue([]).exists(it, it.startsWith('system:bootstrappers')) && \
    variables.ignoreNodes.exists(it, oldObject.spec.username.matches('^system:node:' + \
    it.replace('.', '[.]').replace('?', '.').replace('*', '.*').replace('[!', '[^') \
    .replace('{', '(').replace(',', '|').replace('}', ')') + '$'))";

pub(super) enum Policy {
    /// With the nodes that it lets the built-in approver renew.
    Intact(Vec<Pattern>),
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
        let (policy, binding) = (policy.map(spec), binding.map(spec));
        let ignored = policy.as_ref().and_then(ignored_in).unwrap_or_default();
        Ok(match (policy, binding) {
            (None, None) => Self::Absent,
            (None, _) => Self::Flawed("only its binding is left"),
            (_, None) => Self::Flawed("it has no binding"),
            (Some(policy), _) if !is_the_charts(&policy, &ignored) => Self::Flawed("it has been changed"),
            (_, Some(binding)) if !denies_everywhere(&binding) => Self::Flawed("its binding has been changed"),
            // The plugin is on by default, so it counts as on where its flags cannot be seen.
            _ if control_plane::are_policies_disabled(client).await.unwrap_or_default() => {
                Self::Flawed("a kube-apiserver pod disables its admission plugin")
            }
            _ => Self::Intact(ignored),
        })
    }
}

fn ignored_in(spec: &Value) -> Option<Vec<Pattern>> {
    serde_json::from_str(spec["variables"][0]["expression"].as_str()?).ok()
}

/// With every default that the API server fills in. The words of its refusal do not matter.
fn is_the_charts(spec: &Value, ignored: &[Pattern]) -> bool {
    let approvals = json!({
        "apiGroups": ["certificates.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["certificatesigningrequests/approval"],
        "scope": "*",
    });
    let exception = if ignored.is_empty() { "" } else { OR_AN_IGNORED_NODE };
    let mut expected = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [approvals],
        },
        "matchConditions": [{"name": "by-the-built-in-approver", "expression": BY_THE_BUILT_IN}],
        "validations": [{
            "expression": format!("oldObject.spec.signerName != '{CLIENT_SIGNER}'{exception}"),
            "message": spec["validations"][0]["message"],
            "reason": "Forbidden",
        }],
    });
    if !ignored.is_empty() {
        expected["variables"] = json!([{"name": "ignoreNodes", "expression": json!(ignored).to_string()}]);
    }
    *spec == expected
}

fn denies_everywhere(binding: &Value) -> bool {
    let actions = &binding["validationActions"];
    actions.as_array().is_some_and(|actions| actions.contains(&json!("Deny")))
        && *binding == json!({"policyName": Gate::POLICY, "validationActions": actions})
}
