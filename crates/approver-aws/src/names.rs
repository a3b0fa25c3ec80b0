//! The node names that an instance may take, and how to find an instance from one.

use std::net::{IpAddr, Ipv4Addr};

use approver_core::NodeName;
use approver_core::source::Names;
use approver_core::text::first_label;

use crate::{Instance, Policy, Query, Region};

pub(crate) fn of(instance: &Instance, policy: &Policy) -> Names {
    let private_dns = instance.private_dns_name.as_deref();
    // The private DNS name carries the region's domain too, which serves when no region is set.
    let domains: Vec<String> =
        (instance.region.as_ref().or(policy.region.as_ref()).map(Region::internal_domain).into_iter())
            .chain(private_dns.and_then(|name| Some(name.split_once('.')?.1.to_owned())))
            .chain(policy.domains.iter().map(ToString::to_string))
            .collect();
    let hosts = instance.host_names();
    let qualified =
        |host: &String| Vec::from_iter(domains.iter().map(|domain| format!("{host}.{domain}")).chain([host.clone()]));
    let candidates = (private_dns.map(str::to_owned).into_iter())
        .chain(hosts.iter().flat_map(qualified))
        .chain(instance.private_ip.map(|ip| ip.to_string()));

    let mut names = Names::assigned([]);
    for name in candidates.filter_map(|name| name.parse().ok()) {
        if !names.assigned.contains(&name) {
            names.assigned.push(name);
        }
    }
    (names.hosts, names.chosen) = (hosts, from_tag(instance, policy));
    names
}

/// A tag must not let one instance take a name that EC2 gives to another.
pub(crate) fn from_tag(instance: &Instance, policy: &Policy) -> Option<NodeName> {
    let value = instance.tags.get(policy.node_name_tag.as_ref()?)?;
    value.to_ascii_lowercase().parse().ok().filter(|name| assigned_by_ec2(name).is_none())
}

impl Instance {
    /// The first labels of the names that EC2 gives it.
    pub fn host_names(&self) -> Vec<String> {
        let assigned = self.private_dns_name.as_deref().map(first_label).map(str::to_owned);
        // EC2 answers to the IP-based name of an instance with a resource-based one too.
        let by_address =
            self.private_ip.filter(|_| has_resource_name(self)).map(|ip| format!("ip-{ip}").replace('.', "-"));
        [assigned, Some(self.id.to_string()), by_address].into_iter().flatten().collect()
    }
}

fn has_resource_name(instance: &Instance) -> bool {
    instance.private_dns_name.as_deref().map(first_label) == Some(instance.id.as_str())
}

/// Whether EC2 has yet to list its primary address. An IPv6-only instance never gets one.
pub(crate) fn awaits_addresses(instance: &Instance) -> bool {
    let is_ipv6_only = || {
        has_resource_name(instance)
            && instance.addresses().next().is_some()
            && instance.addresses().all(|ip| ip.is_ipv6())
    };
    instance.private_ip.is_none() && !is_ipv6_only()
}

/// The address in a label such as `ip-10-0-1-5`.
pub(crate) fn address_in(label: &str, prefix: &str) -> Option<IpAddr> {
    label.strip_prefix(prefix)?.replace('-', ".").parse::<Ipv4Addr>().ok().map(IpAddr::V4)
}

/// The address that a name is, or is made from.
pub(crate) fn address_of(name: &str) -> Option<IpAddr> {
    name.parse().ok().or_else(|| address_in(first_label(name), "ip-"))
}

/// A DHCP domain changes the host's name but not EC2's, so such names go by their first label.
pub(crate) fn assigned_by_ec2(name: &NodeName) -> Option<Query> {
    let name = name.as_str();
    address_of(name).map(Query::PrivateIp).or_else(|| first_label(name).parse().ok().map(Query::Id))
}

/// The query that finds every instance that could take `name`.
pub(crate) fn query(name: &NodeName, policy: &Policy) -> Query {
    assigned_by_ec2(name).unwrap_or_else(|| match &policy.node_name_tag {
        Some(key) => Query::Tag { key: key.clone(), value: name.clone() },
        None => Query::PrivateDnsName(name.clone()),
    })
}
