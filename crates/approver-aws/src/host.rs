//! An instance as the core's rules see it, and what EC2 may yet list for it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use approver_core::source::{Addresses, Claim, Completeness, Gap, Host, Names, Place};
use approver_core::text::{first_label, quote};
use approver_core::{Reason, Request, San};

use crate::names::{self, address_in};
use crate::rules::claims::Claims;
use crate::rules::{allow, state};
use crate::{Instance, Policy};

pub(crate) fn describe(instance: Arc<Instance>, request: &Request, claims: &Claims, policy: &Arc<Policy>) -> Host {
    let mut addresses =
        Addresses::listed(instance.private_ip.map(San::Ip).into_iter().chain(instance.primary_sans.clone()));
    addresses.secondary.clone_from(&instance.interface_sans);
    addresses.ranges =
        allow::entries_for(&instance, policy).flat_map(|entry| entry.extra_ip_prefixes.clone()).collect();
    let is_in_range = |ip: &IpAddr| addresses.ranges.iter().any(|range| range.contains(*ip));
    let names = names::of(&instance, policy);
    let listing = Listing {
        instance: instance.clone(),
        policy: policy.clone(),
        names: names.clone(),
        extra: request.sans().iter().filter_map(San::address).filter(is_in_range).collect(),
        index: OnceLock::new(),
    };
    Host {
        id: instance.id.to_string(),
        place: Place {
            group: instance.group.as_ref().map(|group| group.name.clone()),
            account: Some(instance.account.clone()),
            region: instance.region.as_ref().or(policy.region.as_ref()).map(ToString::to_string),
        },
        names,
        addresses,
        completeness: Completeness::Partial(Arc::new(move |claim| listing.gap(claim))),
        started: instance.launch_time,
        first_started: instance.first_launch_time,
        admission: allow::admission(&instance, policy),
        labels: allow::entries_for(&instance, policy).next().map(|entry| entry.node_labels.clone()).unwrap_or_default(),
        activity: state::activity(&instance),
        binding: claims.binding_to(&instance, policy),
    }
}

/// EC2 lists a new instance's names, addresses, tags and group one after another.
struct Listing {
    instance: Arc<Instance>,
    policy: Arc<Policy>,
    names: Names,
    /// The addresses that it asks for in its `extraIpPrefixes`.
    extra: Vec<IpAddr>,
    /// Few requests need this.
    index: OnceLock<Index>,
}

struct Index {
    addresses: BTreeSet<IpAddr>,
    first_labels: BTreeSet<String>,
    awaits_addresses: bool,
}

impl Listing {
    fn gap(&self, claim: Claim<'_>) -> Option<Gap> {
        let (id, awaits_addresses) = (&self.instance.id, self.index().awaits_addresses);
        let is_unsettled = |name: &str| {
            self.instance.private_dns_name.is_none() || (awaits_addresses && names::address_of(name).is_some())
        };
        let is_its_tag = |name: &str| self.names.chosen.as_ref().is_some_and(|tag| tag.as_str() == name);
        let asked = match claim {
            Claim::Node(name) if is_unsettled(name.as_str()) => name.to_string(),
            Claim::Node(name) => {
                let is_a_host_name = self.names.hosts.iter().any(|host| host == first_label(name.as_str()));
                let key = self
                    .policy
                    .node_name_tag
                    .as_ref()
                    .filter(|_| names::assigned_by_ec2(name).is_none() && !is_a_host_name)?;
                let (name, key) = (quote(name.as_str()), quote(key));
                let why = format!("{name} is not a name that EC2 assigns, and the tag {key} of {id} does not hold it");
                return Some(Gap::new(Reason::INSTANCE_NOT_FOUND, why));
            }
            Claim::Name(name) if self.awaits_name(first_label(name)) || (is_unsettled(name) && !is_its_tag(name)) => {
                name.to_owned()
            }
            Claim::Address(address) if let Some(gap) = allow::awaited_entry(address, &self.instance, &self.policy) => {
                return Some(gap);
            }
            Claim::Address(address) if awaits_addresses => address.to_string(),
            Claim::Name(_) | Claim::Address(_) => return None,
        };
        let why = format!("EC2 has yet to list the names and addresses of {id}, so {} cannot be judged", quote(&asked));
        Some(Gap::new(Reason::INSTANCE_NOT_FOUND, why))
    }

    /// Whether a label is made from what is or may be its address, and EC2 lists no such name yet.
    fn awaits_name(&self, label: &str) -> bool {
        let (index, address) = (self.index(), address_in(label, "ec2-").or_else(|| address_in(label, "ip-")));
        address.is_some_and(|address| index.awaits_addresses || index.addresses.contains(&address))
            && !index.first_labels.contains(label)
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let instance = &*self.instance;
            let listed = || instance.primary_sans.iter().chain(&instance.interface_sans);
            let dns = listed().filter_map(|san| if let San::Dns(name) = san { Some(name.as_str()) } else { None });
            let names = dns.chain(self.names.assigned.iter().map(|name| name.as_str()));
            Index {
                addresses: instance.addresses().chain(self.extra.iter().copied()).collect(),
                first_labels: names.map(|name| first_label(name).to_owned()).collect(),
                awaits_addresses: names::awaits_addresses(instance),
            }
        })
    }
}
