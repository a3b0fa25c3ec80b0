//! The list as it is stored: a ValidatingAdmissionPolicy and its binding.
//!
//! The names are in the policy's expressions, which alone say who is revoked. Each name's note is an annotation of its
//! own, so damage to a note lifts no revocation and spoils no other note. Only a [`NodeName`] ever reaches an
//! expression, and that cannot hold a quote.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec, Validation,
};
use kube::ResourceExt;

use super::RevocationList;
use crate::NodeName;
use crate::records::{Note, Revocation};
use crate::request::NODE_USER_PREFIX;

const MOST_NAMES: usize = 1000;
/// An expression may have 100,000 characters, and a name with its prefix and quotes has up to 269.
const NAMES_IN_AN_EXPRESSION: usize = 350;
/// The API server's limit on all of an object's annotations.
const ANNOTATION_BYTES: usize = 256 << 10;
/// With its key. There is room for 500 of these.
const NOTE_BYTES: usize = 520;

pub(super) fn entries(policy: &ValidatingAdmissionPolicy) -> Vec<Revocation> {
    names(policy).into_iter().map(|node| Revocation { note: note(policy, &node), node }).collect()
}

/// Whether it does what it would if nobody had edited it.
pub(super) fn is_intact(policy: &ValidatingAdmissionPolicy) -> bool {
    policy.spec == Some(spec(&names(policy)))
}

/// Lists more names. The error says why there is no room.
pub(super) fn add(policy: &mut ValidatingAdmissionPolicy, added: &[Revocation]) -> Result<(), String> {
    let mut listed = names(policy);
    let before = listed.len();
    for Revocation { node, note: new } in added {
        let mut kept = if listed.insert(node.clone()) { None } else { note(policy, node) };
        kept.iter_mut().zip(new).for_each(|(kept, new)| kept.widen(new));
        set_note(policy, node, kept.or_else(|| new.clone()));
    }
    policy.spec = Some(spec(&listed));
    let bytes: usize = policy.annotations().iter().map(|(key, value)| key.len() + value.len()).sum();
    if listed.len() > MOST_NAMES || bytes > ANNOTATION_BYTES {
        return Err(format!(
            "it has {before} names, and no room for {} more; lift those whose certificates have expired",
            listed.len() - before
        ));
    }
    Ok(())
}

/// Takes a machine off a name's entry, and the name with its last machine. With no machine, takes off the name.
pub(super) fn remove(policy: &mut ValidatingAdmissionPolicy, node: &NodeName, machine: Option<&str>) {
    let (mut listed, mut left) = (names(policy), note(policy, node));
    left.iter_mut().for_each(|note| note.machines.retain(|own| machine.is_some_and(|machine| own != machine)));
    let left = left.filter(|note| !note.machines.is_empty());
    if left.is_none() {
        listed.remove(node);
    }
    set_note(policy, node, left);
    policy.spec = Some(spec(&listed));
}

pub(super) fn binding_spec() -> ValidatingAdmissionPolicyBindingSpec {
    ValidatingAdmissionPolicyBindingSpec {
        policy_name: Some(RevocationList::POLICY.to_owned()),
        validation_actions: Some(vec!["Deny".to_owned()]),
        ..Default::default()
    }
}

fn names(policy: &ValidatingAdmissionPolicy) -> BTreeSet<NodeName> {
    let validations = policy.spec.iter().flat_map(|spec| spec.validations.iter().flatten());
    let literals = validations.flat_map(|it| it.expression.split(['\'', '"']));
    literals.filter_map(|literal| literal.strip_prefix(NODE_USER_PREFIX)?.parse().ok()).collect()
}

/// With every default that the API server would fill in, so that it can be compared with what is stored.
fn spec(names: &BTreeSet<NodeName>) -> ValidatingAdmissionPolicySpec {
    let all = |pattern: &str| Some(vec![pattern.to_owned()]);
    let every_write = NamedRuleWithOperations {
        api_groups: all("*"),
        api_versions: all("*"),
        resources: all("*/*"),
        operations: all("*"),
        scope: Some("*".to_owned()),
        resource_names: None,
    };
    let users = Vec::from_iter(names.iter().map(|name| format!("'{NODE_USER_PREFIX}{name}'")));
    let refuse = |users: &[String]| Validation {
        expression: format!("!(request.userInfo.username in [{}])", users.join(", ")),
        message: Some("this node is revoked".to_owned()),
        reason: Some("Forbidden".to_owned()),
        message_expression: None,
    };
    ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".to_owned()),
        match_constraints: Some(MatchResources {
            match_policy: Some("Equivalent".to_owned()),
            namespace_selector: Some(Default::default()),
            object_selector: Some(Default::default()),
            resource_rules: Some(vec![every_write]),
            exclude_resource_rules: None,
        }),
        match_conditions: Some(vec![MatchCondition {
            name: "by-a-node".to_owned(),
            expression: format!("request.userInfo.username.startsWith('{NODE_USER_PREFIX}')"),
        }]),
        validations: Some(users.chunks(NAMES_IN_AN_EXPRESSION).map(refuse).collect()),
        ..Default::default()
    }
}

/// What may stand before the slash of an annotation's key is exactly what may name a Node.
fn key(node: &NodeName) -> String {
    format!("{node}/revoked")
}

fn note(policy: &ValidatingAdmissionPolicy, node: &NodeName) -> Option<Note> {
    serde_json::from_str(policy.annotations().get(&key(node))?).ok()
}

fn set_note(policy: &mut ValidatingAdmissionPolicy, node: &NodeName, note: Option<Note>) {
    let key = key(node);
    let Some(mut note) = note else {
        policy.annotations_mut().remove(&key);
        return;
    };
    let text = |note: &Note| serde_json::json!(note).to_string();
    note.reason.truncate(note.reason.floor_char_boundary(NOTE_BYTES));
    while key.len() + text(&note).len() > NOTE_BYTES && note.reason.pop().is_some() {}
    policy.annotations_mut().insert(key, text(&note));
}
