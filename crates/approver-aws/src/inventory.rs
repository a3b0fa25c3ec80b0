//! The seam between the rules and AWS.

use std::net::IpAddr;
use std::sync::Arc;

use approver_core::{Look, NodeName, Unavailable, async_trait};

use crate::{Account, Attestation, Caller, Instance, InstanceId};

/// Which instances to find. No value can hold a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Query {
    /// The one with this id.
    Id(InstanceId),
    /// Those with this primary private address, in any VPC.
    PrivateIp(IpAddr),
    /// Those with this private DNS name.
    PrivateDnsName(NodeName),
    /// Those whose tag `key` has this value, in any letter case.
    Tag {
        /// The policy's `nodeNameTag`.
        key: String,
        /// The name asked for.
        value: NodeName,
    },
}

impl Query {
    /// Every query that `instance` [matches](Self::matches).
    pub(crate) fn all_for(instance: &Instance) -> impl Iterator<Item = Self> {
        let by_name = instance.private_dns_name.as_ref().and_then(|name| name.parse().ok()).map(Self::PrivateDnsName);
        let by_tag = |(key, value): (&String, &String)| {
            Some(Self::Tag { value: value.to_ascii_lowercase().parse().ok()?, key: key.clone() })
        };
        let assigned = [Some(Self::Id(instance.id.clone())), instance.private_ip.map(Self::PrivateIp), by_name];
        assigned.into_iter().flatten().chain(instance.tags.iter().filter_map(by_tag))
    }

    /// Whether `instance` is an answer to this query.
    pub fn matches(&self, instance: &Instance) -> bool {
        match self {
            Self::Id(id) => instance.id == *id,
            Self::PrivateIp(ip) => instance.private_ip == Some(*ip),
            Self::PrivateDnsName(name) => instance.private_dns_name.as_deref() == Some(name.as_str()),
            Self::Tag { key, value } => {
                instance.tags.get(key).is_some_and(|tag| tag.eq_ignore_ascii_case(value.as_str()))
            }
        }
    }
}

/// How old an answer may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Up to 10 s, which with the write keeps an approval's facts under 15 s old.
    Recent,
    /// Read after this call began. A denial rests on nothing less.
    Now,
}

/// What a look-up gives.
pub type Instances = Result<Vec<Arc<Instance>>, Unavailable>;

/// A source of facts about instances.
#[async_trait]
pub trait Inventory: Send + Sync {
    /// Every instance of one account that matches, with its group. What it returns of other accounts is passed over. If
    /// any part cannot be read, that is an error: a partial answer would look like an instance that is in no group.
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances;

    /// The instances of one account that EC2 lists as terminated, which it does for about an hour. By default there
    /// are none, and no Node is ever tainted.
    async fn terminated_in(&self, _account: &Account) -> Result<Vec<InstanceId>, Unavailable> {
        Ok(Vec::new())
    }

    /// Asks STS who signed an attestation. By default there is no STS to ask.
    async fn caller(&self, _attestation: &Attestation) -> Result<Caller, Unavailable> {
        Err(no_sts())
    }
}

pub(crate) fn no_sts() -> Unavailable {
    Unavailable::new("an attestation can be verified only by STS, and this inventory has none")
}

#[async_trait]
impl<I: Inventory + ?Sized> Inventory for Arc<I> {
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
        (**self).find_in(account, query, freshness, look).await
    }

    async fn terminated_in(&self, account: &Account) -> Result<Vec<InstanceId>, Unavailable> {
        (**self).terminated_in(account).await
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        (**self).caller(attestation).await
    }
}
