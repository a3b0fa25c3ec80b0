//! Rule 5: every name and address asked for is the instance's own according to EC2, or in its `extraIpPrefixes`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use approver_core::text::list;
use approver_core::{Objection, Reason, Request, San};

use super::allow;
use super::names::{Names, Standing, address_in, awaits_addresses, first_label};
use crate::{Allow, Instance, Policy, reason};

/// The instance's node names, its main addresses with their names, and the extra addresses that it asks for.
pub(crate) fn primary(request: &Request, instance: &Instance, names: &Names<'_>, policy: &Policy) -> Vec<San> {
    let entries: Vec<&Allow> = allow::entries_for(instance, policy).collect();
    // Its pods' addresses may be in those prefixes too.
    let is_extra = |san: &&San| {
        matches!(san, San::Ip(ip) if entries.iter().any(|entry| entry.has_extra(*ip)))
            && !instance.interface_sans.contains(san)
    };
    // A tag's value was checked against other instances' only if it is the node's name.
    let usable = names.all().iter().filter(|name| !names.is_from_tag(name.as_str()) || *name == request.node());
    (instance.private_ip.map(San::Ip).into_iter())
        .chain(usable.map(|name| San::Dns(name.to_string())))
        .chain(instance.primary_sans.iter().chain(request.sans().iter().filter(is_extra)).cloned())
        .collect()
}

/// The addresses that EC2 itself gives for it.
pub(crate) fn listed_addresses(instance: &Instance) -> Vec<IpAddr> {
    let sans = instance.primary_sans.iter().chain(&instance.interface_sans);
    sans.filter_map(|san| if let San::Ip(ip) = san { Some(*ip) } else { None }).chain(instance.private_ip).collect()
}

pub(crate) fn check(
    request: &Request,
    instance: &Instance,
    names: &Names<'_>,
    primary: &[San],
    policy: &Policy,
) -> Option<Objection> {
    let own: BTreeSet<&San> = primary.iter().chain(&instance.interface_sans).collect();
    let labels: BTreeSet<&str> =
        own.iter().filter_map(|san| if let San::Dns(name) = san { Some(first_label(name)) } else { None }).collect();
    let is_unlisted = awaits_addresses(instance);
    // A name that is made from what is or may be its address, for which EC2 lists no name yet.
    let awaits_name = |label: &str| {
        let address = address_in(label, "ec2-").or_else(|| address_in(label, "ip-"));
        address.is_some_and(|address| is_unlisted || own.contains(&San::Ip(address))) && !labels.contains(label)
    };
    let mut hold = None;
    for san in request.sans().iter().filter(|san| !own.contains(san)) {
        let (text, standing) = match san {
            San::Dns(name) if name == request.node().as_str() => (name.clone(), names.as_node(request.node())),
            San::Dns(name) if awaits_name(first_label(name)) => (name.clone(), Standing::Undecided),
            San::Dns(name) => (name.clone(), names.standing(name)),
            San::Ip(ip) if let Some(objection) = check_awaited_entry(*ip, instance, policy) => {
                hold = hold.or(Some(objection));
                continue;
            }
            San::Ip(ip) if is_unlisted => (ip.to_string(), Standing::Undecided),
            San::Ip(ip) => (ip.to_string(), Standing::Foreign),
        };
        match names.hold(&text, standing) {
            Some(objection) => hold = hold.or(Some(objection)),
            None => return Some(not_owned(san, instance, &own)),
        }
    }
    hold
}

/// Holds an address that would be the instance's under an entry that it may yet come to match.
fn check_awaited_entry(address: IpAddr, instance: &Instance, policy: &Policy) -> Option<Objection> {
    let may_match = |entry: &Allow| entry.awaits_facts(instance) || !allow::admits(instance, policy);
    let entry = policy.allow.iter().find(|entry| entry.has_extra(address) && may_match(entry))?;
    let message = format!("{address} is in the extraIpPrefixes of {entry}, which does not admit {}", instance.id);
    Some(Objection::hold(reason::INSTANCE_NOT_ALLOWED, message))
}

fn not_owned(san: &San, instance: &Instance, own: &BTreeSet<&San>) -> Objection {
    let is_address = |san: &San| matches!(san, San::Ip(_));
    let noun = if is_address(san) { "an address" } else { "a name" };
    let alike = list(own.iter().filter(|own| is_address(own) == is_address(san)));
    Objection::deny(Reason::SAN_NOT_OWNED, format!("{san} is not {noun} of {} (it has {alike})", instance.id))
}
