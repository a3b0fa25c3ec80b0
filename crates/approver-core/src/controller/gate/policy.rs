//! Whether one of the chart's admission policies is whole, and in force.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding as Binding,
};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::control_plane;
use crate::cluster::{Objects, Read};
use crate::{ApiError, Pattern};

pub(super) enum Policy {
    /// With the nodes that it makes an exception for.
    Intact(Vec<Pattern>),
    Absent,
    Flawed(&'static str),
}

/// Gives the parts of the chart's `spec` in which its policies differ, with every default that the API server fills in.
/// It is shown the stored one, as the words of a refusal do not matter, and is told whether any nodes are ignored.
type Spec = fn(&Value, bool) -> Value;

#[derive(Deserialize)]
struct Stored {
    spec: Value,
}

impl Policy {
    pub(super) async fn read(client: &Client, name: &str, charts: Spec) -> Result<Self, ApiError> {
        let policies = Objects::of(Api::<ValidatingAdmissionPolicy>::all(client.clone()));
        let bindings = Objects::of(Api::<Binding>::all(client.clone()));
        let spec = |read: Read<Stored>| read.map(|it| it.spec).unwrap_or_default();
        let (policy, binding) = (policies.get(name).await?.map(spec), bindings.get(name).await?.map(spec));
        let ignored = policy.as_ref().and_then(ignored_in).unwrap_or_default();
        Ok(match (policy, binding) {
            (None, None) => Self::Absent,
            (None, _) => Self::Flawed("only its binding is left"),
            (_, None) => Self::Flawed("it has no binding"),
            (Some(policy), _) if !is_the_charts(&policy, charts, &ignored) => Self::Flawed("it has been changed"),
            (_, Some(binding)) if !denies_everywhere(&binding, name) => Self::Flawed("its binding has been changed"),
            // The plugin is on by default, so it counts as on where its flags cannot be seen.
            _ if control_plane::are_policies_disabled(client).await.unwrap_or_default() => {
                Self::Flawed("a kube-apiserver pod disables its admission plugin")
            }
            _ => Self::Intact(ignored),
        })
    }
}

/// The `matchConstraints` for one operation on one resource.
pub(super) fn on(operation: &str, group: &str, resource: &str) -> Value {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": [resource], "scope": "*"});
    json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}, "resourceRules": [rule]})
}

/// Each pattern becomes a regular expression, and the chart passes on only those for which that is right.
pub(super) fn is_ignored(username: &str) -> String {
    format!(
        "variables.ignoreNodes.exists(it, {username}.matches('^system:node:' + \
         it.replace('.', '[.]').replace('?', '.').replace('*', '.*').replace('[!', '[^') \
         .replace('{{', '(').replace(',', '|').replace('}}', ')') + '$'))"
    )
}

fn ignored_in(spec: &Value) -> Option<Vec<Pattern>> {
    serde_json::from_str(spec["variables"][0]["expression"].as_str()?).ok()
}

fn is_the_charts(stored: &Value, charts: Spec, ignored: &[Pattern]) -> bool {
    let mut expected = charts(stored, !ignored.is_empty());
    expected["failurePolicy"] = json!("Fail");
    if !ignored.is_empty() {
        expected["variables"] = json!([{"name": "ignoreNodes", "expression": json!(ignored).to_string()}]);
    }
    *stored == expected
}

fn denies_everywhere(binding: &Value, policy: &str) -> bool {
    let actions = &binding["validationActions"];
    actions.as_array().is_some_and(|actions| actions.contains(&json!("Deny")))
        && *binding == json!({"policyName": policy, "validationActions": actions})
}
