//! The node names that an instance may take, and how to find an instance from one.

use std::net::{IpAddr, Ipv4Addr};

use approver_core::text::quote;
use approver_core::{NodeName, Objection, Reason, San};

use crate::{Instance, Policy, Query, Region, reason};

/// How a name stands to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Own,
    /// The instance's own host name, under a domain that is not configured.
    UnknownDomain,
    /// EC2 has yet to fill in the name or address that would settle it.
    Undecided,
    /// A node name that only the name tag could give it, and does not yet.
    NotInTag,
    Foreign,
}

/// All the names that one instance may take.
pub(crate) struct Names<'a> {
    instance: &'a Instance,
    tag_key: Option<&'a str>,
    /// The first labels of the names that EC2 gives it.
    hosts: Vec<String>,
    /// Those that follow from what EC2 assigned, and then the one from a tag, if any.
    all: Vec<NodeName>,
    from_tag: Option<NodeName>,
}

impl<'a> Names<'a> {
    pub(crate) fn of(instance: &'a Instance, policy: &'a Policy) -> Self {
        let private_dns = instance.private_dns_name.as_deref();
        // The private DNS name carries the region's domain too, which serves when no region is set.
        let domains: Vec<String> =
            (instance.region.as_ref().or(policy.region.as_ref()).map(Region::internal_domain).into_iter())
                .chain(private_dns.and_then(|name| Some(name.split_once('.')?.1.to_owned())))
                .chain(policy.domains.iter().map(ToString::to_string))
                .collect();
        let hosts = host_names(instance);
        let qualified = |host: &String| {
            Vec::from_iter(domains.iter().map(|domain| format!("{host}.{domain}")).chain([host.clone()]))
        };
        let candidates = (private_dns.map(str::to_owned).into_iter())
            .chain(hosts.iter().flat_map(qualified))
            .chain(instance.private_ip.map(|ip| ip.to_string()));

        // A tag must not let one instance take a name that EC2 gives to another.
        let tag_key = policy.node_name_tag.as_deref();
        let tag = tag_key.and_then(|key| instance.tags.get(key));
        let from_tag = tag
            .and_then(|value| value.to_ascii_lowercase().parse().ok())
            .filter(|name| assigned_by_ec2(name).is_none());

        let mut all: Vec<NodeName> = Vec::new();
        for name in candidates.filter_map(|name| name.parse().ok()).chain(from_tag.clone()) {
            if !all.contains(&name) {
                all.push(name);
            }
        }
        Self { instance, tag_key, hosts, all, from_tag }
    }

    pub(crate) fn all(&self) -> &[NodeName] {
        &self.all
    }

    pub(crate) fn is_from_tag(&self, name: &str) -> bool {
        self.from_tag.as_ref().is_some_and(|tag| tag.as_str() == name)
    }

    pub(super) fn standing(&self, name: &str) -> Standing {
        if self.all.iter().any(|own| own.as_str() == name) {
            Standing::Own
        } else if self.instance.private_dns_name.is_none()
            || (address_of(name).is_some() && awaits_addresses(self.instance))
        {
            Standing::Undecided
        } else if self.hosts.iter().any(|host| host == first_label(name)) {
            Standing::UnknownDomain
        } else {
            Standing::Foreign
        }
    }

    /// The same for the node's own name, which a tag may give it at any time.
    pub(super) fn as_node(&self, name: &NodeName) -> Standing {
        match self.standing(name.as_str()) {
            Standing::Foreign if self.tag_key.is_some() && assigned_by_ec2(name).is_none() => Standing::NotInTag,
            standing => standing,
        }
    }

    /// The hold for a name that is neither the instance's own nor provably foreign.
    pub(super) fn hold(&self, name: &str, standing: Standing) -> Option<Objection> {
        let (id, domain, name) =
            (&self.instance.id, name.split_once('.').map_or("", |(_, domain)| domain), quote(name));
        let (reason, message) = match standing {
            Standing::Own | Standing::Foreign => return None,
            Standing::UnknownDomain => (
                Reason::UNKNOWN_DOMAIN,
                format!(
                    "{name} has the host name of {id} under an unknown domain; if {} is yours, add it to aws.domains",
                    quote(domain)
                ),
            ),
            Standing::Undecided => (
                reason::INSTANCE_NOT_FOUND,
                format!("EC2 has yet to list the names and addresses of {id}, so {name} cannot be judged"),
            ),
            Standing::NotInTag => (
                reason::INSTANCE_NOT_FOUND,
                format!(
                    "{name} is not a name that EC2 assigns, and the tag {} of {id} does not hold it",
                    quote(self.tag_key?)
                ),
            ),
        };
        Some(Objection::hold(reason, message))
    }
}

fn host_names(instance: &Instance) -> Vec<String> {
    let assigned = instance.private_dns_name.as_deref().map(first_label).map(str::to_owned);
    // EC2 answers to the IP-based name of an instance with a resource-based one too.
    let by_address =
        instance.private_ip.filter(|_| has_resource_name(instance)).map(|ip| format!("ip-{ip}").replace('.', "-"));
    [assigned, Some(instance.id.to_string()), by_address].into_iter().flatten().collect()
}

fn has_resource_name(instance: &Instance) -> bool {
    instance.private_dns_name.as_deref().map(first_label) == Some(instance.id.as_str())
}

/// Whether EC2 has yet to list its primary address. An IPv6-only instance never gets one.
pub(super) fn awaits_addresses(instance: &Instance) -> bool {
    let listed = || instance.primary_sans.iter().chain(&instance.interface_sans);
    let has = |is_of_kind: fn(&IpAddr) -> bool| listed().any(|san| matches!(san, San::Ip(ip) if is_of_kind(ip)));
    let is_ipv6_only = || has_resource_name(instance) && has(IpAddr::is_ipv6) && !has(IpAddr::is_ipv4);
    instance.private_ip.is_none() && !is_ipv6_only()
}

pub(crate) fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

/// The address in a label such as `ip-10-0-1-5`.
pub(crate) fn address_in(label: &str, prefix: &str) -> Option<IpAddr> {
    label.strip_prefix(prefix)?.replace('-', ".").parse::<Ipv4Addr>().ok().map(IpAddr::V4)
}

/// The address that a name is, or is made from.
fn address_of(name: &str) -> Option<IpAddr> {
    name.parse().ok().or_else(|| address_in(first_label(name), "ip-"))
}

/// A DHCP domain changes the host's name but not EC2's, so such names go by their first label.
fn assigned_by_ec2(name: &NodeName) -> Option<Query> {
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
