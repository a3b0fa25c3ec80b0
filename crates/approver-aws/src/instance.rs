//! What AWS says about one instance.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_core::San;
use jiff::Timestamp;

use crate::{InstanceId, Region};

/// The facts that the rules need. States are strings because AWS adds to them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// Its id.
    pub id: InstanceId,
    /// The account that owns its reservation.
    pub account: String,
    /// Its region. With none, it is taken to be in the one that it is looked for in.
    pub region: Option<Region>,
    /// Its EC2 state, such as `running`.
    pub state: String,
    /// Its VPC.
    pub vpc_id: Option<String>,
    /// Its latest start.
    pub launch_time: Option<Timestamp>,
    /// Its first start.
    pub first_launch_time: Option<Timestamp>,
    /// The ARN of its instance profile.
    pub profile: Option<String>,
    /// Its tags. An inventory may leave out those that the policy does not mention.
    pub tags: BTreeMap<String, String>,
    /// Its primary private address.
    pub private_ip: Option<IpAddr>,
    /// Its private DNS name in lower case, or `None` while EC2 has it empty.
    pub private_dns_name: Option<String>,
    /// Its main public address, public DNS name and IPv6 address.
    pub primary_sans: Vec<San>,
    /// Every address and DNS name of its attached interfaces, but not their delegated prefixes.
    pub interface_sans: Vec<San>,
    /// Its place in an Auto Scaling group, if it is in one.
    pub group: Option<Membership>,
    /// Whether the approver's own credentials listed it, although a role in the policy names its account.
    pub(crate) is_proven_own: bool,
}

impl Instance {
    pub(crate) const TERMINATED: &str = "terminated";

    /// An instance of which nothing more is known yet.
    pub(crate) fn new(id: InstanceId, account: impl Into<String>, state: impl Into<String>) -> Self {
        Self {
            id,
            account: account.into(),
            region: None,
            state: state.into(),
            vpc_id: None,
            launch_time: None,
            first_launch_time: None,
            profile: None,
            tags: BTreeMap::new(),
            private_ip: None,
            private_dns_name: None,
            primary_sans: Vec::new(),
            interface_sans: Vec::new(),
            group: None,
            is_proven_own: false,
        }
    }

    /// Every address that EC2 gives for it. One may come more than once.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.primary_sans.iter().chain(&self.interface_sans).filter_map(San::address).chain(self.private_ip)
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.state == Self::TERMINATED
    }

    /// EC2 goes on listing an instance for about an hour after it is gone.
    pub(crate) fn is_live(&self) -> bool {
        !matches!(self.state.as_str(), "shutting-down" | Self::TERMINATED)
    }
}

/// An instance's place in an Auto Scaling group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Membership {
    /// The group's name.
    pub name: String,
    /// The instance's lifecycle state, such as `InService`.
    pub lifecycle: String,
    /// The group's tags. An inventory may leave out those that the policy does not mention.
    pub tags: BTreeMap<String, String>,
}

impl Membership {
    /// A place in a group that has no tags.
    pub(crate) fn new(name: impl Into<String>, lifecycle: impl Into<String>) -> Self {
        Self { name: name.into(), lifecycle: lifecycle.into(), tags: BTreeMap::new() }
    }
}
