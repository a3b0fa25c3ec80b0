//! What `DescribeInstances` says of one instance, and the one way from that to an [`Instance`].
//!
//! The AWS CLI's output is read into these types, and the SDK's answer is moved into them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use approver_core::{DnsName, San};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{Instance, InstanceId, Region};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    pub(crate) instance_id: InstanceId,
    pub(crate) state: State,
    pub(crate) placement: Option<Placement>,
    pub(crate) vpc_id: Option<String>,
    pub(crate) launch_time: Option<Timestamp>,
    pub(crate) iam_instance_profile: Option<Profile>,
    #[serde(default)]
    pub(crate) tags: Vec<Tag>,
    pub(crate) private_ip_address: Option<IpAddr>,
    pub(crate) private_dns_name: Option<String>,
    pub(crate) public_ip_address: Option<IpAddr>,
    pub(crate) public_dns_name: Option<String>,
    pub(crate) ipv6_address: Option<IpAddr>,
    #[serde(default)]
    pub(crate) network_interfaces: Vec<Interface>,
}

impl Listed {
    pub(crate) fn into_instance(self, account: &str) -> Instance {
        let attached = self.network_interfaces.iter().filter(|interface| interface.is_attached());
        let on_interfaces: BTreeSet<San> = attached.flat_map(Interface::sans).collect();
        let main_addresses = [self.public_ip_address, self.ipv6_address].into_iter().flatten().map(San::Ip);
        let attach_times = self.network_interfaces.iter().filter_map(|it| it.attachment.as_ref()?.attach_time);
        Instance {
            // The primary interface stays attached through a stop and start.
            first_launch_time: attach_times.chain(self.launch_time).min(),
            interface_sans: on_interfaces.into_iter().collect(),
            primary_sans: main_addresses.chain(name(self.public_dns_name.as_deref()).map(San::Dns)).collect(),
            region: self.placement.and_then(|it| Region::of_zone(&it.availability_zone?)),
            vpc_id: self.vpc_id,
            launch_time: self.launch_time,
            profile: self.iam_instance_profile.map(|profile| profile.arn),
            tags: to_map(self.tags),
            private_ip: self.private_ip_address,
            private_dns_name: name(self.private_dns_name.as_deref()),
            ..Instance::new(self.instance_id, account, self.state.name)
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Interface {
    pub(crate) attachment: Option<Attachment>,
    #[serde(flatten)]
    pub(crate) primary: Address,
    #[serde(default)]
    pub(crate) private_ip_addresses: Vec<Address>,
    #[serde(default)]
    pub(crate) ipv6_addresses: Vec<Ipv6>,
}

impl Interface {
    /// A kubelet can see an interface before EC2 calls it attached.
    fn is_attached(&self) -> bool {
        self.attachment.as_ref().is_none_or(|attachment| matches!(attachment.status.as_str(), "attached" | "attaching"))
    }

    fn sans(&self) -> impl Iterator<Item = San> {
        let v4 = self.private_ip_addresses.iter().chain([&self.primary]).flat_map(Address::sans);
        v4.chain(self.ipv6_addresses.iter().map(|it| San::Ip(it.ipv6_address)))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Address {
    pub(crate) private_ip_address: Option<IpAddr>,
    pub(crate) private_dns_name: Option<String>,
    #[serde(default)]
    pub(crate) association: Association,
}

impl Address {
    fn sans(&self) -> impl Iterator<Item = San> {
        let addresses = [self.private_ip_address, self.association.public_ip, self.association.carrier_ip]
            .into_iter()
            .flatten()
            .map(San::Ip);
        let names = [&self.private_dns_name, &self.association.public_dns_name];
        addresses.chain(names.into_iter().filter_map(|field| name(field.as_deref())).map(San::Dns))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Association {
    pub(crate) public_ip: Option<IpAddr>,
    pub(crate) public_dns_name: Option<String>,
    /// In place of a public address, in a Wavelength zone.
    pub(crate) carrier_ip: Option<IpAddr>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Tag {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) value: String,
}

pub(crate) fn to_map(tags: Vec<Tag>) -> BTreeMap<String, String> {
    tags.into_iter().map(|tag| (tag.key, tag.value)).collect()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct State {
    pub(crate) name: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Placement {
    pub(crate) availability_zone: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Profile {
    pub(crate) arn: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Attachment {
    pub(crate) status: String,
    pub(crate) attach_time: Option<Timestamp>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Ipv6 {
    pub(crate) ipv6_address: IpAddr,
}

/// EC2 leaves a name that it does not have empty.
fn name(field: Option<&str>) -> Option<String> {
    field.filter(|name| !name.is_empty()).map(DnsName::fold)
}
