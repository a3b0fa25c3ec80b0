//! Rules 3 and 5 for a cluster with no source of identity but its own CA.

use crate::{Answer, DnsName, Kind, Objection, Reason, Request, San};

pub(crate) fn judge(request: &Request, domains: &[DnsName]) -> Answer {
    let node = request.node().as_str();
    let objection = if request.kind() == Kind::Serving {
        Objection::strongest(request.sans().iter().filter_map(|san| check_name(node, san, domains)))
    } else {
        Some(Objection::hold(Reason::REQUESTER_NOT_PROVEN, "only a cloud can prove a client request"))
    };
    objection.map_or_else(|| Answer::proven(format!("{node}, on its node credential")), |it| it.lasting().into())
}

fn check_name(node: &str, san: &San, domains: &[DnsName]) -> Option<Objection> {
    let San::Dns(name) = san else { return None };
    match name.strip_prefix(node).and_then(|rest| rest.strip_prefix('.')) {
        None if name == node => None,
        Some(domain) if domains.iter().any(|allowed| allowed.as_str() == domain) => None,
        Some(_) => Some(Objection::hold(
            Reason::UNKNOWN_DOMAIN,
            format!("{san} is the node's name under an unknown domain; if that is yours, add it to domains"),
        )),
        None => Some(Objection::deny(
            Reason::SAN_NOT_OWNED,
            format!("{san} is neither {node} nor that name under one of the configured domains"),
        )),
    }
}
