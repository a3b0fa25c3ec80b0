//! Moves the SDK's answer into the types of [`listing`](crate::listing), field for field.

use std::collections::BTreeSet;
use std::net::IpAddr;

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{self, InstanceNetworkInterface, InstanceNetworkInterfaceAssociation};
use jiff::Timestamp;

use crate::listing::{Address, Association, Attachment, Interface, Ipv6, Listed, Placement, Profile, State, Tag};

/// `None` for an instance with no id or no state.
pub(super) fn of(raw: types::Instance, wanted_tags: &BTreeSet<String>) -> Option<Listed> {
    let tags = raw.tags.into_iter().flatten().filter_map(|tag| Some(Tag { key: tag.key?, value: tag.value? }));
    Some(Listed {
        instance_id: raw.instance_id?.try_into().ok()?,
        state: State { name: raw.state?.name?.as_str().to_owned() },
        placement: raw.placement.map(|it| Placement { availability_zone: it.availability_zone }),
        vpc_id: raw.vpc_id,
        launch_time: time(raw.launch_time),
        iam_instance_profile: raw.iam_instance_profile.and_then(|profile| Some(Profile { arn: profile.arn? })),
        tags: tags.filter(|tag| wanted_tags.contains(&tag.key)).collect(),
        private_ip_address: ip(raw.private_ip_address),
        private_dns_name: raw.private_dns_name,
        public_ip_address: ip(raw.public_ip_address),
        public_dns_name: raw.public_dns_name,
        ipv6_address: ip(raw.ipv6_address),
        network_interfaces: raw.network_interfaces.into_iter().flatten().map(interface).collect(),
    })
}

fn interface(raw: InstanceNetworkInterface) -> Interface {
    let attachment = |it: types::InstanceNetworkInterfaceAttachment| {
        Some(Attachment { status: it.status?.as_str().to_owned(), attach_time: time(it.attach_time) })
    };
    let (v4, v6) = (raw.private_ip_addresses.into_iter().flatten(), raw.ipv6_addresses.into_iter().flatten());
    Interface {
        attachment: raw.attachment.and_then(attachment),
        primary: address(raw.private_ip_address, raw.private_dns_name, raw.association),
        private_ip_addresses: v4
            .map(|it| address(it.private_ip_address, it.private_dns_name, it.association))
            .collect(),
        ipv6_addresses: v6.filter_map(|it| Some(Ipv6 { ipv6_address: ip(it.ipv6_address)? })).collect(),
    }
}

fn address(
    private: Option<String>,
    name: Option<String>,
    public: Option<InstanceNetworkInterfaceAssociation>,
) -> Address {
    let association = public.map(|it| Association {
        public_ip: ip(it.public_ip),
        public_dns_name: it.public_dns_name,
        carrier_ip: ip(it.carrier_ip),
    });
    Address { private_ip_address: ip(private), private_dns_name: name, association: association.unwrap_or_default() }
}

fn ip(field: Option<String>) -> Option<IpAddr> {
    field?.parse().ok()
}

fn time(raw: Option<DateTime>) -> Option<Timestamp> {
    Timestamp::from_second(raw?.secs()).ok()
}
