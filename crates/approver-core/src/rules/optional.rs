//! The optional checks. Each only holds: what is merely not admitted is not provably false.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use regex::Regex;

use crate::text::{list, quote};
use crate::{Machine, Objection, Reason, Request, San};

pub(crate) fn check_node_name(request: &Request, anchored: &Regex, written: &str) -> Option<Objection> {
    (!anchored.is_match(request.node().as_str())).then(|| {
        let message = format!("{} does not match nodeNamePattern {}", request.node(), quote(written));
        Objection::hold(Reason::NODE_NAME_NOT_ALLOWED, message).lasting()
    })
}

pub(crate) fn check_prefixes(request: &Request, prefixes: &[IpNet]) -> Option<Objection> {
    let outside = request.sans().iter().find(|san| matches!(san, San::Ip(ip) if !is_inside(ip, prefixes)))?;
    let message = format!("{outside} is outside ipPrefixes ({})", list(prefixes));
    Some(Objection::hold(Reason::IP_NOT_ALLOWED, message).lasting())
}

pub(crate) fn check_primary(request: &Request, machine: &Machine) -> Option<Objection> {
    let primary = &machine.primary_sans;
    let other = request.sans().iter().find(|san| !primary.contains(san))?;
    let message = format!(
        "{other} is not one of the node's primary addresses and names ({}); give its kubelet --node-ip",
        list(primary)
    );
    Some(Objection::hold(Reason::ADDRESS_NOT_PRIMARY, message))
}

/// A name must resolve, and only to the `asked` addresses if there are any, within any `prefixes`.
pub(crate) fn check_resolved(
    name: &San,
    resolved: &[IpAddr],
    asked: &HashSet<IpAddr>,
    prefixes: Option<&[IpNet]>,
) -> Option<Objection> {
    let mut addresses = resolved.iter().map(IpAddr::to_canonical);
    let message = if resolved.is_empty() {
        format!("{name} resolves to nothing")
    } else if let Some(address) = addresses.clone().find(|address| !asked.is_empty() && !asked.contains(address)) {
        format!("{name} resolves to {address}, which is not among the request's addresses")
    } else {
        let prefixes = prefixes?;
        let address = addresses.find(|address| !is_inside(address, prefixes))?;
        format!("{name} resolves to {address}, which is outside ipPrefixes")
    };
    Some(Objection::hold(Reason::DNS_MISMATCH, message))
}

fn is_inside(address: &IpAddr, prefixes: &[IpNet]) -> bool {
    prefixes.iter().any(|prefix| prefix.contains(address))
}
