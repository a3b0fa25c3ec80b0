//! Who has the rights that the built-in approver asks about.

use std::collections::HashMap;
use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};
use kube::{Api, Client};
use serde::Deserialize;

use crate::ApiError;
use crate::cluster::{Identity, Objects, Unreadable};

pub(super) const TO_JOIN: &str = "nodeclient";
pub(super) const TO_RENEW: &str = "selfnodeclient";
const SUBRESOURCES: [&str; 2] = [TO_JOIN, TO_RENEW];

/// The ClusterRoleBindings that bear on the built-in approver.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Bindings {
    /// Those that grant either right to anybody.
    pub grants: Vec<Grant>,
    /// The roles and bindings that do not parse, each with its kind.
    pub unreadable: Vec<(&'static str, Unreadable)>,
}

/// A ClusterRoleBinding whose subjects' requests the built-in approver approves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    /// Its name.
    pub binding: String,
    /// The names of its subjects.
    pub holders: Vec<String>,
    /// `nodeclient`, which is for bootstraps, or `selfnodeclient`, or both.
    pub subresources: Vec<&'static str>,
    /// It does not open the gate if it is a wildcard for administrators.
    pub opens: bool,
}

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

impl Bindings {
    pub(super) async fn read(client: &Client) -> Result<Self, ApiError> {
        let (mut found, mut granting) = (Self::default(), HashMap::new());
        let mut roles = pin!(Objects::of(Api::<ClusterRole>::all(client.clone())).list());
        while let Some(role) = roles.try_next().await? {
            match role {
                Ok(Role { metadata, rules }) => {
                    let mut rules = rules.unwrap_or_default();
                    rules.retain(|rule| SUBRESOURCES.iter().any(|it| grants(rule, it, true)));
                    granting.extend((!rules.is_empty()).then_some((metadata.name, rules)));
                }
                Err(unreadable) => found.unreadable.push(("ClusterRole", unreadable)),
            }
        }
        let mut bindings = pin!(Objects::<Binding>::of(Api::<ClusterRoleBinding>::all(client.clone())).list());
        while let Some(binding) = bindings.try_next().await? {
            match binding {
                Ok(it) => found.grants.extend(granting.get(&it.role_ref.name).and_then(|rules| Grant::of(it, rules))),
                Err(unreadable) => found.unreadable.push(("ClusterRoleBinding", unreadable)),
            }
        }
        Ok(found)
    }
}

impl Grant {
    fn of(binding: Binding, rules: &[PolicyRule]) -> Option<Self> {
        let subjects = binding.subjects.filter(|subjects| !subjects.is_empty())?;
        let granted = |by_wildcard: bool| {
            SUBRESOURCES.into_iter().filter(move |it| rules.iter().any(|rule| grants(rule, it, by_wildcard)))
        };
        Some(Self {
            binding: binding.metadata.name,
            subresources: granted(true).collect(),
            opens: granted(false).next().is_some() || subjects.iter().any(may_be_a_node),
            holders: subjects.into_iter().map(|subject| subject.name).collect(),
        })
    }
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
