//! Rule 4: an `allow` entry admits the instance.

use std::collections::BTreeMap;

use approver_core::Objection;
use approver_core::text::{list, quote};

use crate::{Allow, Instance, Policy, reason};

pub(super) fn check(instance: &Instance, policy: &Policy) -> Option<Objection> {
    (!admits(instance, policy)).then(|| {
        let message = format!(
            "no allow entry admits {} (group: {}; instance profile: {}); if it belongs in this cluster, add it to aws.allow",
            instance.id,
            list(instance.group.iter().map(|group| quote(&group.name))),
            list(&instance.profile),
        );
        Objection::hold(reason::INSTANCE_NOT_ALLOWED, message)
    })
}

pub(super) fn admits(instance: &Instance, policy: &Policy) -> bool {
    entries_for(instance, policy).next().is_some()
}

pub(super) fn entries_for<'a>(instance: &Instance, policy: &'a Policy) -> impl Iterator<Item = &'a Allow> {
    policy.allow.iter().filter(|entry| entry.matches(instance))
}

impl Allow {
    /// Whether a group with this name and these tags meets the entry's demands on groups.
    pub fn matches_group(&self, name: &str, tags: &BTreeMap<String, String>) -> bool {
        self.asg.as_ref().is_none_or(|asg| asg == name)
            && self.asg_pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
            && has_all(tags, &self.asg_tags)
    }

    /// Whether the entry makes any demand on groups.
    pub fn needs_group(&self) -> bool {
        self.asg.is_some() || self.asg_pattern.is_some() || !self.asg_tags.is_empty()
    }

    fn matches(&self, instance: &Instance) -> bool {
        let group_holds = match &instance.group {
            Some(group) => self.matches_group(&group.name, &group.tags),
            None => !self.needs_group(),
        };
        group_holds
            && self
                .instance_profile
                .as_ref()
                .is_none_or(|profile| instance.profile.as_deref() == Some(profile.as_str()))
            && has_all(&instance.tags, &self.instance_tags)
    }
}

fn has_all(tags: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| tags.get(key) == Some(value))
}
