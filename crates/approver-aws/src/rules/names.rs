//! The node names that an instance may take, and how to find an instance from one.

use std::net::{IpAddr, Ipv4Addr};

use approver_core::text::quote;
use approver_core::{NodeName, Objection, Reason};

use crate::{Instance, Policy, Query, reason};

/// How a name stands to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Own,
    /// The instance's own host name, under a domain that is not configured.
    UnknownDomain,
    /// EC2 has yet to fill in the name that would settle it.
    Undecided,
    Foreign,
}

impl Standing {
    /// The hold for a name that is neither the instance's own nor provably foreign.
    pub(crate) fn hold(self, name: &str, instance: &Instance) -> Option<Objection> {
        let (id, domain) = (&instance.id, name.split_once('.').map_or("", |(_, domain)| domain));
        match self {
            Self::Own | Self::Foreign => None,
            Self::UnknownDomain => Some(Objection::hold(
                Reason::UNKNOWN_DOMAIN,
                format!(
                    "{} has the host name of {id} under an unknown domain; if {} is yours, add it to aws.domains",
                    quote(name),
                    quote(domain)
                ),
            )),
            Self::Undecided => Some(Objection::hold(
                reason::INSTANCE_NOT_FOUND,
                format!("EC2 has yet to list the names and addresses of {id}, so {} cannot be judged", quote(name)),
            )),
        }
    }
}

/// All the names that one instance may take.
pub(crate) struct Names<'a> {
    instance: &'a Instance,
    /// Those that follow from what EC2 assigned, and then the one from a tag, if any.
    all: Vec<NodeName>,
    from_tag: Option<NodeName>,
}

impl<'a> Names<'a> {
    pub(crate) fn of(instance: &'a Instance, policy: &Policy) -> Self {
        let private_dns = instance.private_dns_name.as_deref();
        // The private DNS name carries the region's domain too, which serves when no region is set.
        let domains: Vec<String> = (policy.region.iter().map(|region| region.internal_domain()))
            .chain(private_dns.and_then(|name| Some(name.split_once('.')?.1.to_owned())))
            .chain(policy.domains.iter().map(ToString::to_string))
            .collect();
        let hosts = host_names(instance)
            .flat_map(|host| domains.iter().map(move |domain| format!("{host}.{domain}")).chain([host.to_owned()]));
        let candidates =
            private_dns.map(str::to_owned).into_iter().chain(hosts).chain(instance.private_ip.map(|ip| ip.to_string()));

        // A tag must not let one instance take a name that EC2 gives to another.
        let tag = policy.node_name_tag.as_ref().and_then(|key| instance.tags.get(key));
        let from_tag = tag.and_then(|value| value.parse().ok()).filter(|name| assigned_by_ec2(name).is_none());

        let mut all: Vec<NodeName> = Vec::new();
        for name in candidates.filter_map(|name| name.parse().ok()).chain(from_tag.clone()) {
            if !all.contains(&name) {
                all.push(name);
            }
        }
        Self { instance, all, from_tag }
    }

    pub(crate) fn all(&self) -> &[NodeName] {
        &self.all
    }

    pub(crate) fn is_from_tag(&self, name: &str) -> bool {
        self.from_tag.as_ref().is_some_and(|tag| tag.as_str() == name)
    }

    pub(crate) fn standing(&self, name: &str) -> Standing {
        if self.all.iter().any(|own| own.as_str() == name) {
            Standing::Own
        } else if self.instance.private_dns_name.is_none() {
            Standing::Undecided
        } else if host_names(self.instance).any(|host| host == first_label(name)) {
            Standing::UnknownDomain
        } else {
            Standing::Foreign
        }
    }
}

fn host_names(instance: &Instance) -> impl Iterator<Item = &str> {
    instance.private_dns_name.as_deref().map(first_label).into_iter().chain([instance.id.as_str()])
}

pub(crate) fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

/// The address in a label such as `ip-10-0-1-5`.
pub(crate) fn address_in(label: &str, prefix: &str) -> Option<IpAddr> {
    label.strip_prefix(prefix)?.replace('-', ".").parse::<Ipv4Addr>().ok().map(IpAddr::V4)
}

/// A DHCP domain changes the host's name but not EC2's, so such names go by their first label.
fn assigned_by_ec2(name: &NodeName) -> Option<Query> {
    let label = first_label(name.as_str());
    let address = name.as_str().parse().ok().or_else(|| address_in(label, "ip-"));
    address.map(Query::PrivateIp).or_else(|| label.parse().ok().map(Query::Id))
}

/// The query that finds every instance that could take `name`.
pub(crate) fn query(name: &NodeName, policy: &Policy) -> Query {
    assigned_by_ec2(name).unwrap_or_else(|| match &policy.node_name_tag {
        Some(key) => Query::Tag { key: key.clone(), value: name.clone() },
        None => Query::PrivateDnsName(name.clone()),
    })
}
