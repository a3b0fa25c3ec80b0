//! The tickets as they are stored: the `resourceNames` of a Role that is bound to `system:nodes`.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{PolicyRule, Role};

use crate::NodeName;

/// No such resource is served. The registration policy only asks the authorizer about it.
const GROUP: &str = "kube-approver.io";
const RESOURCE: &str = "registrations";
const VERB: &str = "use";

/// One version of the Role.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) version: String,
    pub(super) names: BTreeSet<NodeName>,
    /// Whether it grants just what we would for those names.
    pub(super) is_ours: bool,
}

impl From<Role> for Stored {
    fn from(Role { metadata, rules }: Role) -> Self {
        let stored = rules.unwrap_or_default();
        let names = stored.iter().flat_map(|rule| rule.resource_names.iter().flatten());
        let names = names.filter_map(|name| name.parse().ok()).collect();
        Self { version: metadata.resource_version.unwrap_or_default(), is_ours: stored == rules_for(&names), names }
    }
}

impl Stored {
    pub(super) fn is_before(&self, other: &Self) -> bool {
        matches!([self, other].map(|it| it.version.parse::<u64>()), [Ok(own), Ok(other)] if own < other)
    }
}

/// A rule with no names would be for every name, so no tickets make no rule.
pub(super) fn rules_for(names: &BTreeSet<NodeName>) -> Vec<PolicyRule> {
    let rule = || PolicyRule {
        api_groups: Some(vec![GROUP.to_owned()]),
        resources: Some(vec![RESOURCE.to_owned()]),
        resource_names: Some(names.iter().map(ToString::to_string).collect()),
        verbs: vec![VERB.to_owned()],
        non_resource_urls: None,
    };
    Vec::from_iter((!names.is_empty()).then(rule))
}
