//! Whether an allowed range would let a node pass as another.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use approver_aws::{Policy, SdkInventory};
use approver_core::text::list;
use approver_core::{Approver, IpPrefix, San};
use futures::{StreamExt, TryStreamExt, stream};

use super::namesakes;
use crate::CONCURRENCY;
use crate::finding::Finding;
use crate::nodes::Node;

/// `allowed` is what every IP SAN must be in, and `shared` is for every entry. That the reserved names cannot be read is another check's finding.
pub(super) async fn check(
    approver: &Approver,
    policy: &Policy,
    [allowed, shared]: &[Vec<IpPrefix>; 2],
    inventory: &SdkInventory,
    nodes: &[Node],
) -> Vec<Finding> {
    let prefixes =
        Vec::from_iter(policy.allow.iter().flat_map(|entry| &entry.extra_ip_prefixes).chain(shared).copied());
    let Some(reserved) = approver.reserved(Duration::from_mins(1)).await.ok().filter(|_| !prefixes.is_empty()) else {
        return Vec::new();
    };
    let each = Vec::from_iter(nodes.iter().map(|node| namesakes(node, inventory)));
    let found: Vec<_> = match stream::iter(each).buffered(CONCURRENCY).try_collect().await {
        Ok(found) => found,
        Err(failure) => return vec![Finding::problem("prefix", failure, "mend that, and run doctor again")],
    };
    let mut owners: BTreeMap<IpAddr, &str> = BTreeMap::new();
    for (node, instances) in nodes.iter().zip(found) {
        owners.extend(instances.iter().flat_map(|it| it.addresses()).map(|ip| (ip, &*node.slim.name)));
    }
    owners.retain(|ip, _| allowed.is_empty() || allowed.iter().any(|it| it.contains(*ip)));
    owners.retain(|ip, _| !reserved.iter().any(|it| it.covers(&San::Ip(*ip))));
    let check_one = |prefix: IpPrefix| {
        let held = owners.iter().filter(|(ip, _)| prefix.contains(**ip)).map(|(ip, owner)| format!("{ip} of {owner}"));
        match &Vec::from_iter(held)[..] {
            [] => Finding::ok("prefix", format!("{prefix} gives no node an address that is known to be another's")),
            held => Finding::problem(
                "prefix",
                format!("{prefix} lets nodes get a certificate for {}", list(held)),
                "narrow extraIpPrefixes, or put those addresses in reservedIpPrefixes",
            ),
        }
    };
    prefixes.into_iter().map(check_one).collect()
}
