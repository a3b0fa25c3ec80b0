//! Rule 5: the node name, and every name and address asked for, are the machine's own.

use std::collections::BTreeSet;

use super::{Advice, guests};
use crate::source::{Addresses, Claim, Completeness, Gap, Host, Reserved};
use crate::text::{list, quote};
use crate::{Kind, NodeName, Objection, Reason, Request, San};

/// How a name or an address stands to a machine.
pub(super) enum Ownership<'a> {
    Own,
    /// The source may yet list it.
    Undecided(Gap),
    /// It is the machine's host name under this domain, which is not configured.
    UnknownDomain {
        name: &'a str,
        domain: &'a str,
    },
    Foreign,
}

pub(super) fn of_node_name<'a>(name: &'a NodeName, host: &Host) -> Ownership<'a> {
    if host.names.all().any(|own| own == name) { Ownership::Own } else { of_unlisted(Claim::Node(name), host) }
}

pub(crate) fn may_yet_have_name(name: &NodeName, host: &Host) -> bool {
    matches!(of_node_name(name, host), Ownership::Undecided(_))
}

fn of_unlisted<'a>(claim: Claim<'a>, host: &Host) -> Ownership<'a> {
    if let Completeness::Partial(may_yet_list) = &host.completeness
        && let Some(gap) = may_yet_list(claim)
    {
        return Ownership::Undecided(gap);
    }
    let name = match claim {
        Claim::Node(name) => name.as_str(),
        Claim::Name(name) => name,
        Claim::Address(_) => return Ownership::Foreign,
    };
    let (label, domain) = name.split_once('.').unwrap_or((name, ""));
    if host.names.hosts.iter().any(|own| own == label) {
        Ownership::UnknownDomain { name, domain }
    } else {
        Ownership::Foreign
    }
}

impl Ownership<'_> {
    fn objection(self, host: &Host, advice: &Advice<'_>, denial: impl FnOnce() -> Objection) -> Option<Objection> {
        match self {
            Self::Own => None,
            Self::Undecided(Gap(why)) => Some(why),
            Self::UnknownDomain { name, domain } => {
                let (id, name, domain) = (&host.id, quote(name), quote(domain));
                let mend = advice(Reason::UNKNOWN_DOMAIN).unwrap_or("have the source list that name");
                let message =
                    format!("{name} has the host name of {id} under an unknown domain; if {domain} is yours, {mend}");
                Some(Objection::hold(Reason::UNKNOWN_DOMAIN, message).about_a_san())
            }
            Self::Foreign => Some(denial()),
        }
    }
}

pub(super) fn check_node_name(request: &Request, host: &Host, advice: &Advice<'_>) -> Option<Objection> {
    let (id, node) = (&host.id, request.node());
    of_node_name(node, host).objection(host, advice, || {
        let message = format!("{id} asked to be {node}, which is not its name (it may be {})", list(host.names.all()));
        Objection::deny(Reason::REQUESTER_MISMATCH, message).with_advice(
            "correct its --hostname-override, or take its token out of your image; otherwise delete the token",
        )
    })
}

/// The machine's main addresses and names, its node names, and what it asks for in its ranges or on
/// its own word. [`guests`] judges the last.
pub(crate) fn primary_sans(request: &Request, host: &Host) -> Vec<San> {
    let Addresses { primary, secondary, ranges, .. } = &host.addresses;
    // Its pods' addresses may be in those ranges too.
    let is_in_range = |san: &&San| san.is_within(ranges) && !secondary.contains(san);
    // A chosen name was checked against other machines' only if it is the node's.
    let names = host.names.assigned.iter().chain(host.names.all().filter(|name| *name == request.node()));
    (primary.iter().cloned())
        .chain(names.map(|name| San::Dns(name.to_string())))
        .chain(request.sans().iter().filter(is_in_range).cloned())
        .chain(guests::asked(request, host).map(|it| it.san.clone()))
        .collect()
}

/// The SANs that rest on a prefix, a tag or a worker's guest, or on nothing. A name that a worker picks counts as one.
pub(super) fn unlisted_sans(request: &Request, host: &Host) -> Vec<San> {
    let Addresses { primary, secondary, ranges, self_reported, is_control_plane, .. } = &host.addresses;
    let listed: BTreeSet<&San> = primary.iter().chain(secondary).collect();
    let picked = host.names.picked.as_ref().map(|name| San::Dns(name.to_string()));
    let is_vouched_for = |san: &San| match san {
        // Whoever calls a worker `kubernetes` does not mean to give it the API server's name.
        San::Dns(name) if host.names.assigned.iter().any(|own| own.as_str() == name) => {
            *is_control_plane || Reserved::everywhere(san).is_none()
        }
        San::Dns(_) => *is_control_plane && picked.as_ref() == Some(san),
        // Outside its ranges, what it does not report is held in any case.
        San::Ip(ip) => {
            *is_control_plane
                && (self_reported.iter().any(|it| it.san == *san) || !ranges.iter().any(|it| it.contains(*ip)))
        }
    };
    let asked = request.sans().iter().chain(picked.iter().filter(|_| request.kind() == Kind::Bootstrap));
    asked.filter(|san| !listed.contains(san) && !is_vouched_for(san)).cloned().collect()
}

/// The first denial, or else the first hold.
pub(super) fn check_sans(request: &Request, host: &Host, advice: &Advice<'_>) -> Option<Objection> {
    let primary = primary_sans(request, host);
    let own: BTreeSet<&San> = primary.iter().chain(&host.addresses.secondary).collect();
    let mut hold = None;
    for san in request.sans().iter().filter(|san| !own.contains(san)) {
        let claim = match san {
            San::Dns(name) if name == request.node().as_str() => Claim::Node(request.node()),
            San::Dns(name) => Claim::Name(name),
            San::Ip(address) => Claim::Address(*address),
        };
        match of_unlisted(claim, host).objection(host, advice, || not_owned(san, host, &own)) {
            Some(denial) if denial.is_denial() => return Some(denial),
            objection => hold = hold.or(objection),
        }
    }
    hold
}

fn not_owned(san: &San, host: &Host, own: &BTreeSet<&San>) -> Objection {
    let is_address = |san: &San| san.address().is_some();
    let noun = if is_address(san) { "an address" } else { "a name" };
    let alike = list(own.iter().filter(|own| is_address(own) == is_address(san)));
    let fix = match san {
        San::Ip(_) => "correct its --node-ip, or put a shared address in extraIpPrefixes; otherwise revoke the node",
        San::Dns(_) => "correct its --hostname-override; otherwise revoke the node",
    };
    let message = format!("{san} is not {noun} of {} (it has {alike})", host.id);
    Objection::deny(Reason::SAN_NOT_OWNED, message).with_advice(fix).about_a_san()
}
