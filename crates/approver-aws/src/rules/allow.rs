//! Rule 4: an `allow` entry admits the instance.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_core::Objection;
use approver_core::text::{list, quote};

use crate::{Allow, Instance, Policy, reason};

pub(super) fn check(instance: &Instance, policy: &Policy) -> Option<Objection> {
    (!admits(instance, policy)).then(|| {
        let account =
            if policy.accounts.is_empty() { String::new() } else { format!("; account: {}", instance.account) };
        let message = format!(
            "no allow entry admits {} (group: {}; instance profile: {}{account}); \
             if it belongs in this cluster, add it to aws.allow",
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
    policy.allow.iter().filter(|entry| entry.matches(instance, policy))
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

    fn matches(&self, instance: &Instance, policy: &Policy) -> bool {
        let account_holds = match self.accounts().next() {
            Some(id) => id == instance.account,
            None => instance.is_proven_own || policy.is_own_account(&instance.account),
        };
        let group_holds = match &instance.group {
            Some(group) => self.matches_group(&group.name, &group.tags),
            None => !self.needs_group(),
        };
        let profile = instance.profile.as_deref();
        account_holds
            && group_holds
            && self.instance_profile.as_ref().is_none_or(|wanted| profile == Some(wanted.as_str()))
            && self
                .instance_profile_pattern
                .as_ref()
                .is_none_or(|wanted| profile.is_some_and(|arn| wanted.matches(arn)))
            && has_all(&instance.tags, &self.instance_tags)
    }

    /// Whether it may yet admit the instance, once AWS lists a group, a profile or a tag that it has not so far.
    pub(super) fn awaits_facts(&self, instance: &Instance) -> bool {
        (self.needs_group() && instance.group.is_none())
            || ((self.instance_profile.is_some() || self.instance_profile_pattern.is_some())
                && instance.profile.is_none())
            || self.instance_tags.keys().any(|key| !instance.tags.contains_key(key))
    }

    pub(super) fn has_extra(&self, address: IpAddr) -> bool {
        self.extra_ip_prefixes.iter().any(|prefix| prefix.contains(address))
    }
}

fn has_all(tags: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| tags.get(key) == Some(value))
}
