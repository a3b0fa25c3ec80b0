//! Whether kube-controller-manager would approve nodes before we can.
//!
//! It approves a client CSR for whoever may create one of two made-up subresources.

use std::collections::HashMap;
use std::pin::pin;

use approver_core::ApiError;
use approver_core::cluster::{Identity, Objects, Unreadable};
use approver_core::text::{list, quote};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};
use kube::{Api, Client};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::control_plane;
use super::finding::Finding;
use crate::config::Config;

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

/// What the built-in approver does in this cluster.
#[derive(Default)]
pub(crate) struct BuiltIn {
    pub(crate) bootstraps: bool,
    pub(super) renews: bool,
    findings: Vec<Finding>,
}

impl BuiltIn {
    pub(crate) async fn find(client: &Client) -> Result<Self, ApiError> {
        if control_plane::all_have(client, "kube-controller-manager", "--controllers", &SWITCHED_OFF).await
            != Some(true)
        {
            return from_bindings(client).await;
        }
        let message = "every kube-controller-manager pod has the built-in approver switched off";
        Ok(Self { findings: vec![Finding::ok("bypass", message)], ..Default::default() })
    }

    /// It must be off where we decide client requests, and on where nothing else does.
    pub(super) async fn check(
        &self,
        client: &Client,
        config: &Config,
        is_shadow: bool,
    ) -> Result<Vec<Finding>, ApiError> {
        let unserved = match (self.bootstraps, self.renews) {
            (true, true) => None,
            (true, false) => Some("renew"),
            (false, true) => Some("join"),
            (false, false) => Some("join or renew"),
        };
        let off = |why: &str, fix: &str| {
            let message = |what: &str| format!("{why}, and the built-in approver is off, so no node can {what}");
            unserved.map(|what| Finding::problem("bypass", message(what), format!("{fix}, or restore its bindings")))
        };
        let bindings = self.findings.iter().cloned();
        Ok(match (config.judges_clients(), is_shadow) {
            (true, false) => bindings.collect(),
            (true, true) => (bindings
                .map(|it| it.excused("none while kube-approver shadows; delete it when you cut over")))
            .chain(off("only a dry run is installed", "set dryRun to false"))
            .collect(),
            (false, _) if !is_kubeadms(client).await? => Vec::new(),
            (false, _) => off("this policy ignores client requests", "set signers to both").into_iter().collect(),
        })
    }
}

/// Other distributions' nodes may need no client certificate, or get it elsewhere.
async fn is_kubeadms(client: &Client) -> Result<bool, ApiError> {
    let maps = Objects::<IgnoredAny>::of(Api::<ConfigMap>::namespaced(client.clone(), "kube-system"));
    Ok(maps.get("kubeadm-config").await?.is_some())
}

async fn from_bindings(client: &Client) -> Result<BuiltIn, ApiError> {
    let (mut findings, mut approved) = (Vec::new(), Vec::new());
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
            approved.extend(granted(true));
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
    let [bootstraps, renews] = SUBRESOURCES.map(|it| approved.contains(&it));
    Ok(BuiltIn { bootstraps, renews, findings })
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
