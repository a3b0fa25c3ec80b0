//! Whether an allowed range of addresses would let a node pass as an API server or as another node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_core::ApiError;
use approver_core::checks::IpPrefix;
use approver_core::cluster::Objects;
use approver_core::text::list;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};

use crate::finding::Finding;
use crate::nodes::Node;
use crate::sources::Ranges;
use crate::{Config, Policy};

type Owners = BTreeMap<IpAddr, String>;

pub(super) async fn check(
    client: &Client,
    server: Option<IpAddr>,
    policy: &Policy,
    nodes: &[Node],
) -> Result<Vec<Finding>, ApiError> {
    let Ranges { key, prefixes, mut owners, is_guarded } = match policy.source.open_ranges(nodes).await {
        Ok(Some(ranges)) => ranges,
        Ok(None) => return Ok(Vec::new()),
        Err(failure) => return Ok(vec![Finding::problem("prefix", failure, "mend that, and run doctor again")]),
    };
    owners.extend(api_servers(client, server).await?);
    owners.retain(|address, _| !is_guarded(*address));
    Ok(prefixes.into_iter().map(|prefix| check_one(prefix, key, &owners, policy.config())).collect())
}

fn check_one(prefix: IpPrefix, key: &str, owners: &Owners, config: &Config) -> Finding {
    let is_in = |prefixes: &[IpPrefix], ip: IpAddr| prefixes.iter().any(|prefix| prefix.contains(ip));
    let is_to_be_had = |ip: IpAddr| {
        prefix.contains(ip)
            && (config.ip_prefixes.is_empty() || is_in(&config.ip_prefixes, ip))
            && !is_in(&config.reserved_ip_prefixes, ip)
    };
    let held = owners.iter().filter(|(ip, _)| is_to_be_had(**ip)).map(|(ip, owner)| format!("{ip} of {owner}"));
    match &Vec::from_iter(held)[..] {
        [] => Finding::ok("prefix", format!("{prefix} gives no node an address that is known to be another's")),
        held => Finding::problem(
            "prefix",
            format!("{prefix} lets nodes get a certificate for {}", list(held)),
            format!("narrow {key}, or put those addresses in reservedIpPrefixes"),
        ),
    }
}

/// The addresses of the Service `kubernetes` and of what is behind it, and `server`, which may be a load balancer's.
async fn api_servers(client: &Client, server: Option<IpAddr>) -> Result<Owners, ApiError> {
    let services = Objects::<Service>::of(Api::<Service>::namespaced(client.clone(), "default"));
    let service = services.get("kubernetes").await?.and_then(|read| read.ok()?.spec?.cluster_ips);
    let slices = Objects::<EndpointSlice>::of(Api::<EndpointSlice>::namespaced(client.clone(), "default"));
    let slices: Vec<_> = slices.labels("kubernetes.io/service-name=kubernetes").list().try_collect().await?;
    let endpoints = slices.into_iter().flatten().flat_map(|slice| slice.endpoints).flat_map(|it| it.addresses);
    let addresses = service.into_iter().flatten().chain(endpoints).filter_map(|text| text.parse().ok());
    Ok(addresses.chain(server).map(|ip| (ip, "the API server".to_owned())).collect())
}
