//! Whether an allowed range of addresses would let a node pass as an API server or as another node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use approver_aws::Inventory;
use approver_core::checks::IpPrefix;
use approver_core::cluster::Objects;
use approver_core::text::list;
use approver_core::{ApiError, San};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};

use super::finding::Finding;
use crate::commands::check::CONCURRENCY;
use crate::config::Config;
use crate::nodes::Node;

const API_SERVER: &str = "the API server";

type Owners<'a> = BTreeMap<IpAddr, &'a str>;

/// Nothing tells one node's address from another's here, so only the API server's are looked for.
pub(super) async fn check_without_cloud(
    client: &Client,
    server: Option<IpAddr>,
    config: &Config,
) -> Result<Vec<Finding>, ApiError> {
    let owners = api_servers(client, server).await?;
    Ok(config.ip_prefixes.iter().map(|prefix| check(*prefix, "ipPrefixes", &owners, config)).collect())
}

pub(super) async fn check_extra(
    client: &Client,
    server: Option<IpAddr>,
    inventory: &dyn Inventory,
    config: &Config,
    nodes: &[Node],
) -> Result<Vec<Finding>, ApiError> {
    let mut owners = Owners::new();
    let look_up = async |node| (node, Node::namesakes(node, inventory, &config.aws).await);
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
    owners.extend(api_servers(client, server).await?);
    let prefixes = config.aws.allow.iter().flat_map(|entry| &entry.extra_ip_prefixes);
    Ok(prefixes.map(|prefix| check(*prefix, "extraIpPrefixes", &owners, config)).collect())
}

fn check(prefix: IpPrefix, key: &str, owners: &Owners<'_>, config: &Config) -> Finding {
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
async fn api_servers(client: &Client, server: Option<IpAddr>) -> Result<Owners<'static>, ApiError> {
    let services = Objects::<Service>::of(Api::<Service>::namespaced(client.clone(), "default"));
    let service = services.get("kubernetes").await?.and_then(|read| read.ok()?.spec?.cluster_ips);
    let slices = Objects::<EndpointSlice>::of(Api::<EndpointSlice>::namespaced(client.clone(), "default"));
    let slices: Vec<_> = slices.labels("kubernetes.io/service-name=kubernetes").list().try_collect().await?;
    let endpoints = slices.into_iter().flatten().flat_map(|slice| slice.endpoints).flat_map(|it| it.addresses);
    let addresses = service.into_iter().flatten().chain(endpoints).filter_map(|text| text.parse().ok());
    Ok(addresses.chain(server).map(|ip| (ip, API_SERVER)).collect())
}
