//! Which instances may join: the `aws` section of the config file.

mod accounts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use approver_core::IpPrefix;
use approver_core::text::{list, not_null, quote};
use approver_core::{DnsName, NodeLabels, Pattern};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::Session;
use crate::{Account, AccountId, ClusterId, InstanceProfile, ProfilePattern, Region, Role, VpcId};

/// The settings of an [`AwsVerifier`](crate::AwsVerifier).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Policy {
    /// The region, whose internal domain node names may have.
    pub region: Option<Region>,
    /// Further accounts and regions that nodes are in.
    pub accounts: Vec<Account>,
    /// If not empty, instances in other VPCs do not exist.
    pub vpc_ids: Vec<VpcId>,
    /// Further domains under which an instance may take its own host name.
    pub domains: Vec<DnsName>,
    /// The roles whose session names are believed. Each must trust nothing but EC2, because
    /// whoever else may assume a role picks the session's name.
    pub node_roles: Vec<Role>,
    /// Accepts attestations that were made for this id.
    pub cluster_id: Option<ClusterId>,
    /// How long after its launch an instance may join on a shared token. The default is an hour.
    #[serde(deserialize_with = "approver_core::text::deserialize_duration", serialize_with = "as_written")]
    pub launch_window: Duration,
    /// An instance tag whose value is one more name that the instance may take. Whoever can set
    /// that tag chooses the names of admitted nodes.
    pub node_name_tag: Option<String>,
    /// An instance is admitted if any entry matches it.
    #[serde(deserialize_with = "sound_entries")]
    pub allow: Vec<Allow>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::allowing([])
    }
}

impl Policy {
    /// The default settings, with these `allow` entries.
    pub fn allowing(entries: impl IntoIterator<Item = Allow>) -> Self {
        Self {
            region: None,
            accounts: Vec::new(),
            vpc_ids: Vec::new(),
            domains: Vec::new(),
            node_roles: Vec::new(),
            cluster_id: None,
            launch_window: Duration::from_hours(1),
            node_name_tag: None,
            allow: entries.into_iter().collect(),
        }
    }

    /// Fails if the policy admits nobody, or has an entry that would admit anybody.
    pub fn validate(&self) -> Result<(), PolicyError> {
        if self.allow.is_empty() {
            return Err(PolicyError::NothingAllowed);
        }
        if self.cluster_id.is_some() && self.node_roles.is_empty() {
            return Err(PolicyError::AttestationNeedsRoles);
        }
        let mut places = BTreeSet::new();
        for account in &self.accounts {
            if account.role_arn.is_none() && (account.region.is_none() || account.external_id.is_some()) {
                return Err(PolicyError::AccountNeedsRole);
            }
            if !places.insert((account.id(), &account.region)) {
                return Err(PolicyError::AccountTwice);
            }
        }
        self.allow.iter().try_for_each(Allow::validate)
    }

    /// What is valid, and is most likely a mistake.
    pub fn warnings(&self) -> Vec<String> {
        let wildcards = self.allow.iter().filter_map(|entry| entry.asg.as_ref()).filter(|asg| asg.contains(['*', '?']));
        let exact = wildcards.map(|asg| format!("asg {} is an exact name; for a pattern, use asgPattern", quote(asg)));
        let unread = Some(self.unlisted_accounts()).filter(|ids| ids.len() > 1).map(|ids| {
            format!(
                "aws.allow and aws.nodeRoles name the accounts {}, which aws.accounts does not list; \
                 only one can be the approver's own, and no node of another can join",
                list(ids)
            )
        });
        exact.chain(unread).collect()
    }

    /// A warning for each account that the policy names and that cannot be read, given the id of the approver's `own`.
    pub fn unread_account_warnings(&self, own: &str) -> Vec<String> {
        let warn = |id| format!("aws.allow or aws.nodeRoles names the account {id}, whose nodes cannot be looked up");
        self.unlisted_accounts().into_iter().filter(|id| *id != own).map(warn).collect()
    }

    /// The accounts that roles, profiles and entries name, and that no role is given for.
    fn unlisted_accounts(&self) -> BTreeSet<&str> {
        let named = self.node_roles.iter().map(Role::account).chain(self.allow.iter().flat_map(Allow::accounts));
        named.filter(|id| self.is_own_account(id)).collect()
    }

    /// Whether `arn` is an instance's session of one of the [`node_roles`](Self::node_roles).
    pub fn trusts(&self, arn: &str) -> bool {
        Session::parse(arn).is_some_and(|session| self.node_roles.iter().any(|role| session.is_of(role)))
    }
}

/// One way to be admitted. Every field that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Allow {
    /// The instance's account. With none, and no profile that names one, it is the approver's own.
    #[serde(deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub account: Option<AccountId>,
    /// The exact name of the instance's Auto Scaling group.
    #[serde(deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub asg: Option<String>,
    /// A pattern for that name.
    #[serde(deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub asg_pattern: Option<Pattern>,
    /// Tags that the group must have.
    #[serde(deserialize_with = "some_tags", skip_serializing_if = "BTreeMap::is_empty")]
    pub asg_tags: BTreeMap<String, String>,
    /// The instance's profile.
    #[serde(deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<InstanceProfile>,
    /// A pattern for that ARN.
    #[serde(deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    pub instance_profile_pattern: Option<ProfilePattern>,
    /// Tags that the instance must have. Anyone with `ec2:CreateTags` can set these, so they only
    /// narrow an entry that has another field.
    #[serde(deserialize_with = "some_tags", skip_serializing_if = "BTreeMap::is_empty")]
    pub instance_tags: BTreeMap<String, String>,
    /// Lets these instances join on a shared bootstrap token, soon after their launch. In that
    /// time, whoever holds the token can take the identity of one that has not yet joined.
    pub allow_shared_token: bool,
    /// Addresses that EC2 does not know, such as a VPN's. Each of these instances may ask for any of them.
    pub extra_ip_prefixes: Vec<IpPrefix>,
    /// What the Nodes of these instances get, where Nodes are verified and this is the first entry that admits them.
    pub node_labels: NodeLabels,
}

/// Its conditions, as in `asg "workers", instanceTags pool=gpu`.
impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = (self.asg.iter().map(|name| format!("asg {}", quote(name))))
            .chain(self.asg_pattern.iter().map(|pattern| format!("asgPattern {pattern}")))
            .chain(self.asg_tags.iter().map(|(key, value)| format!("asgTags {key}={value}")))
            .chain(self.instance_profile.iter().map(|profile| format!("instanceProfile {profile}")))
            .chain(self.instance_profile_pattern.iter().map(|pattern| format!("instanceProfilePattern {pattern}")))
            .chain(self.instance_tags.iter().map(|(key, value)| format!("instanceTags {key}={value}")))
            .chain(self.account.iter().map(|account| format!("account {account}")));
        f.write_str(&list(conditions))
    }
}

impl Allow {
    /// Admits the members of one Auto Scaling group.
    pub fn asg(name: impl Into<String>) -> Self {
        Self { asg: Some(name.into()), ..Self::default() }
    }

    /// The account that it admits from, as each of its fields names it.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        let ids = self.account.iter().chain(self.instance_profile_pattern.iter().map(|pattern| &pattern.account));
        ids.map(AccountId::as_str).chain(self.instance_profile.iter().map(InstanceProfile::account))
    }

    fn validate(&self) -> Result<(), PolicyError> {
        if self.asg.as_ref().is_some_and(String::is_empty) {
            Err(PolicyError::EmptyGroupName)
        } else if self.accounts().min() != self.accounts().max() {
            Err(PolicyError::AccountsDiffer)
        } else if self.needs_group() || self.instance_profile.is_some() || self.instance_profile_pattern.is_some() {
            Ok(())
        } else {
            Err(PolicyError::EntryTooWide)
        }
    }
}

fn as_written<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*duration))
}

fn some_tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    not_null(deserializer).map(Option::unwrap_or_default)
}

/// Validates each entry as it is read, so that the error has the entry's line.
fn sound_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Allow>, D::Error> {
    #[derive(Deserialize)]
    #[serde(try_from = "Allow")]
    struct Sound(Allow);

    impl TryFrom<Allow> for Sound {
        type Error = PolicyError;

        fn try_from(entry: Allow) -> Result<Self, PolicyError> {
            entry.validate().map(|()| Self(entry))
        }
    }

    Ok(Vec::<Sound>::deserialize(deserializer)?.into_iter().map(|sound| sound.0).collect())
}

/// A policy that would admit nobody, or anybody.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// There is no `allow` entry.
    #[error("no instance is allowed: aws.allow needs an entry")]
    NothingAllowed,
    /// An entry is empty, or has only instance tags.
    #[error(
        "an allow entry needs asg, asgPattern, asgTags or instanceProfile, or instanceProfilePattern; \
         instanceTags never admit alone"
    )]
    EntryTooWide,
    /// An entry's group name is the empty string.
    #[error("an allowed group's name is empty")]
    EmptyGroupName,
    /// There is a cluster id, but no role whose attestations would count.
    #[error("aws.clusterId needs aws.nodeRoles: the roles whose attestations count")]
    AttestationNeedsRoles,
    /// An entry's account is not that of its profile.
    #[error("an allow entry names two accounts, and so admits nobody")]
    AccountsDiffer,
    /// An entry of `accounts` is empty, or has an external id and no role.
    #[error("an entry of aws.accounts needs a roleArn, or else only a region")]
    AccountNeedsRole,
    /// Two entries of `accounts` are for the same account and region.
    #[error("aws.accounts has two entries for one account and region")]
    AccountTwice,
}
