//! Whether `extraIpPrefixes` would let a node pass as an API server or as another node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_aws::{Inventory, Policy};
use approver_core::cluster::Objects;
use approver_core::text::list;
use approver_core::{ApiError, San};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};

use super::finding::Finding;
use crate::commands::check::CONCURRENCY;
use crate::nodes::Node;

pub(super) async fn check(
    client: &Client,
    inventory: &dyn Inventory,
    policy: &Policy,
    nodes: &[Node],
) -> Result<Vec<Finding>, ApiError> {
    let mut owners: BTreeMap<IpAddr, &str> = BTreeMap::new();
    let look_up = async |node| (node, Node::namesakes(node, inventory, policy).await);
    let mut found = stream::iter(nodes).map(look_up).buffered(CONCURRENCY);
    while let Some((node, instances)) = found.next().await {
        let instances = match instances {
            Ok(instances) => instances,
            Err(failure) => return Ok(vec![Finding::problem("prefix", failure, "mend that, and run doctor again")]),
        };
        for instance in instances {
            let sans = instance.primary_sans.iter().chain(&instance.interface_sans);
            let addresses = sans.filter_map(|san| if let San::Ip(ip) = san { Some(*ip) } else { None });
            owners.extend(addresses.chain(instance.private_ip).map(|ip| (ip, &*node.slim.name)));
        }
    }
    owners.extend(api_servers(client).await?.into_iter().map(|ip| (ip, "the API server")));

    let prefixes = policy.allow.iter().flat_map(|entry| &entry.extra_ip_prefixes);
    let findings = prefixes.map(|prefix| {
        let held = owners.iter().filter(|(ip, _)| prefix.contains(**ip)).map(|(ip, owner)| format!("{ip} of {owner}"));
        match &Vec::from_iter(held)[..] {
            [] => Finding::ok("prefix", format!("{prefix} holds no API server's or Node's EC2 address")),
            held => Finding::problem(
                "prefix",
                format!("{prefix} lets nodes get a certificate for {}", list(held)),
                "narrow extraIpPrefixes to addresses that EC2 does not know",
            ),
        }
    });
    Ok(findings.collect())
}

/// The addresses of the Service `kubernetes`, and of what is behind it.
async fn api_servers(client: &Client) -> Result<Vec<IpAddr>, ApiError> {
    let services = Objects::<Service>::of(Api::<Service>::namespaced(client.clone(), "default"));
    let service = services.get("kubernetes").await?.and_then(|read| read.ok()?.spec?.cluster_ips);
    let slices = Objects::<EndpointSlice>::of(Api::<EndpointSlice>::namespaced(client.clone(), "default"));
    let slices: Vec<_> = slices.labels("kubernetes.io/service-name=kubernetes").list().try_collect().await?;
    let endpoints = slices.into_iter().flatten().flat_map(|slice| slice.endpoints).flat_map(|it| it.addresses);
    Ok(service.into_iter().flatten().chain(endpoints).filter_map(|text| text.parse().ok()).collect())
}
