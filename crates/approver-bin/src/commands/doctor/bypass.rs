//! Whether kube-controller-manager would approve nodes before we can.
//!
//! It approves a client CSR for whoever may create one of two made-up subresources.

use std::collections::HashMap;
use std::pin::pin;

use approver_core::ApiError;
use approver_core::cluster::{Identity, Objects, Unreadable};
use approver_core::text::{list, quote};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};
use kube::{Api, Client};
use serde::Deserialize;

use super::Finding;

const SUBRESOURCES: [&str; 2] = ["nodeclient", "selfnodeclient"];
const SWITCHED_OFF: [&str; 2] = ["-csrapproving", "-certificatesigningrequest-approving-controller"];

#[derive(Deserialize)]
struct Role {
    metadata: Identity,
    rules: Option<Vec<PolicyRule>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    metadata: Identity,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

#[derive(Deserialize)]
struct Manager {
    spec: PodSpec,
}

pub(super) async fn check(client: &Client) -> Result<Vec<Finding>, ApiError> {
    if is_switched_off(client).await {
        return Ok(vec![Finding::ok(
            "bypass",
            "every kube-controller-manager pod has the built-in approver switched off",
        )]);
    }
    let mut findings = Vec::new();
    let unchecked =
        |what: &str, why: Unreadable| Finding::problem("bypass", format!("the {what} {why}"), "check it by hand");
    let mut granting = HashMap::new();
    let mut roles = pin!(Objects::of(Api::<ClusterRole>::all(client.clone())).list());
    while let Some(role) = roles.try_next().await? {
        match role {
            Ok(Role { metadata, rules }) => {
                let mut rules = rules.unwrap_or_default();
                rules.retain(|rule| SUBRESOURCES.iter().any(|it| grants(rule, it, true)));
                granting.extend((!rules.is_empty()).then_some((metadata.name, rules)));
            }
            Err(unreadable) => findings.push(unchecked("ClusterRole", unreadable)),
        }
    }
    let mut bindings = pin!(Objects::of(Api::<ClusterRoleBinding>::all(client.clone())).list());
    while let Some(binding) = bindings.try_next().await? {
        let binding: Binding = match binding {
            Ok(binding) => binding,
            Err(unreadable) => {
                findings.push(unchecked("ClusterRoleBinding", unreadable));
                continue;
            }
        };
        let Some(rules) = granting.get(&binding.role_ref.name) else { continue };
        let granted = |by_wildcard: bool| {
            SUBRESOURCES.into_iter().filter(move |it| rules.iter().any(|rule| grants(rule, it, by_wildcard)))
        };
        let subjects = binding.subjects.as_deref().unwrap_or_default();
        if subjects.is_empty() {
            continue;
        }

        let name = quote(&binding.metadata.name);
        let holders = list(subjects.iter().map(|subject| quote(&subject.name)));
        let grant = format!("ClusterRoleBinding {name} grants {} to {holders}", list(granted(true)));
        findings.push(if granted(false).next().is_some() || subjects.iter().any(may_be_a_node) {
            Finding::problem(
                "bypass",
                format!("{grant}, so the built-in approver approves them unchecked"),
                format!(
                    "kubectl delete clusterrolebinding {name}, or give kube-controller-manager \
                     --controllers=*,bootstrapsigner,tokencleaner,-csrapproving"
                ),
            )
        } else {
            Finding::ok("bypass", format!("{grant}, as part of a wildcard for administrators"))
        });
    }
    if !findings.iter().any(Finding::is_problem) {
        findings
            .push(Finding::ok("bypass", "no binding lets the built-in approver approve a node or a bootstrap token"));
    }
    Ok(findings)
}

fn grants(rule: &PolicyRule, subresource: &str, by_wildcard: bool) -> bool {
    let has = |values: &[String], wanted: &str| values.iter().any(|value| value == wanted || value == "*");
    let is_it = |resource: &String| match resource.split_once('/') {
        Some(("certificatesigningrequests" | "*", granted)) => granted == subresource,
        _ => by_wildcard && resource == "*",
    };
    has(&rule.verbs, "create")
        && has(rule.api_groups.as_deref().unwrap_or_default(), "certificates.k8s.io")
        && rule.resources.iter().flatten().any(is_it)
        // The approver's question names no object.
        && rule.resource_names.as_ref().is_none_or(|names| names.is_empty() || names.iter().any(String::is_empty))
}

fn may_be_a_node(subject: &Subject) -> bool {
    let prefixes = [
        "system:bootstrap",
        "system:node",
        "system:authenticated",
        "system:unauthenticated",
        "system:anonymous",
        "aws:",
    ];
    prefixes.iter().any(|prefix| subject.name.starts_with(prefix))
}

/// Only a control plane that runs as pods, as kubeadm's does, shows its flags.
async fn is_switched_off(client: &Client) -> bool {
    let pods = Objects::of(Api::<Pod>::namespaced(client.clone(), "kube-system"));
    let has_it_off = |pod: Manager| {
        let containers = pod.spec.containers.iter();
        let words = containers.flat_map(|container| container.command.iter().chain(&container.args).flatten());
        words
            .filter_map(|word| word.strip_prefix("--controllers="))
            .flat_map(|names| names.split(','))
            .any(|name| SWITCHED_OFF.contains(&name))
    };
    let each = pods.labels("component=kube-controller-manager").list().map_ok(|pod| pod.is_ok_and(has_it_off));
    each.try_collect::<Vec<bool>>().await.is_ok_and(|off| !off.is_empty() && !off.contains(&false))
}
