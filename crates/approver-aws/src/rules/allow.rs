//! Which `allow` entry admits an instance.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_core::Reason;
use approver_core::source::{Admission, Gap};
use approver_core::text::{list, quote};

use crate::{Allow, Instance, Policy};

pub(crate) fn admission(instance: &Instance, policy: &Policy) -> Admission {
    if let Some(entry) = entries_for(instance, policy).next() {
        return Admission::By(entry.to_string());
    }
    let account = if policy.accounts.is_empty() { String::new() } else { format!("; account: {}", instance.account) };
    Admission::Refused(format!(
        "no allow entry admits {} (group: {}; instance profile: {}{account}); \
         if it belongs in this cluster, add it to aws.allow",
        instance.id,
        list(instance.group.iter().map(|group| quote(&group.name))),
        list(&instance.profile),
    ))
}

pub(crate) fn admits(instance: &Instance, policy: &Policy) -> bool {
    entries_for(instance, policy).next().is_some()
}

pub(crate) fn entries_for<'a>(instance: &Instance, policy: &'a Policy) -> impl Iterator<Item = &'a Allow> {
    policy.allow.iter().filter(|entry| entry.matches(instance, policy))
}

/// For an address that would be the instance's under an entry that it may yet come to match.
pub(crate) fn awaited_entry(address: IpAddr, instance: &Instance, policy: &Policy) -> Option<Gap> {
    let has_it = |entry: &Allow| entry.extra_ip_prefixes.iter().any(|prefix| prefix.contains(address));
    let may_match = |entry: &Allow| entry.awaits_facts(instance) || !admits(instance, policy);
    let entry = policy.allow.iter().find(|entry| has_it(entry) && may_match(entry))?;
    let why = format!("{address} is in the extraIpPrefixes of {entry}, which does not admit {}", instance.id);
    Some(Gap::new(Reason::INSTANCE_NOT_ALLOWED, why))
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
    fn awaits_facts(&self, instance: &Instance) -> bool {
        (self.needs_group() && instance.group.is_none())
            || ((self.instance_profile.is_some() || self.instance_profile_pattern.is_some())
                && instance.profile.is_none())
            || self.instance_tags.keys().any(|key| !instance.tags.contains_key(key))
    }
}

fn has_all(tags: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| tags.get(key) == Some(value))
}
