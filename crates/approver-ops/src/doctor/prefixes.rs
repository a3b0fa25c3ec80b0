//! Whether the reserved names can be read, and whether an allowed range would let a node pass as another.

use std::net::IpAddr;
use std::time::Duration;

use approver_core::IpPrefix;
use approver_core::source::Reserved;
use approver_core::text::list;
use approver_core::{Approver, San};

use crate::Policy;
use crate::finding::Finding;
use crate::nodes::Node;
use crate::sources::Ranges;

const FIX: &str = "mend that, and run doctor again";

pub(super) async fn check(approver: &Approver, policy: &Policy, nodes: &[Node]) -> Vec<Finding> {
    if !approver.judges_serving() {
        return Vec::new();
    }
    match (approver.reserved(Duration::from_mins(1)).await, policy.source.open_ranges(nodes).await) {
        (Err(failure), _) => vec![Finding::problem("reserved", failure, FIX)],
        (_, Err(failure)) => vec![Finding::problem("prefix", failure, FIX)],
        (Ok(reserved), Ok(ranges)) => {
            let found = Finding::ok("reserved", "no worker gets a name or an address of the API server");
            let each =
                ranges.iter().flat_map(|all| all.prefixes.iter().map(|it| check_one(*it, all, &reserved, policy)));
            [found].into_iter().chain(each).collect()
        }
    }
}

fn check_one(prefix: IpPrefix, Ranges { owners, .. }: &Ranges, reserved: &[Reserved], policy: &Policy) -> Finding {
    let allowed = &policy.config().ip_prefixes;
    let is_to_be_had = |ip: IpAddr| {
        prefix.contains(ip)
            && (allowed.is_empty() || allowed.iter().any(|it| it.contains(ip)))
            && !reserved.iter().any(|it| it.covers(&San::Ip(ip)))
    };
    let held = owners.iter().filter(|(ip, _)| is_to_be_had(**ip)).map(|(ip, owner)| format!("{ip} of {owner}"));
    match &Vec::from_iter(held)[..] {
        [] => Finding::ok("prefix", format!("{prefix} gives no node an address that is known to be another's")),
        held => Finding::problem(
            "prefix",
            format!("{prefix} lets nodes get a certificate for {}", list(held)),
            "narrow extraIpPrefixes, or put those addresses in reservedIpPrefixes",
        ),
    }
}
