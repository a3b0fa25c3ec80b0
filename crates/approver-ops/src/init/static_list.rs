//! A draft that lists the cluster's Nodes.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use approver_core::cluster::Objects;
use approver_core::source::Reserved;
use approver_core::{Approver, DnsName, NoCloud, San};
use futures::TryStreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};
use prometheus_client::registry::Registry;

use crate::Policy;
use crate::init::{self, Drafted, Order, scalar};
use crate::nodes::{self, Node};
use crate::output::count;

pub(super) async fn draft(client: &Client, order: &Order) -> Result<Drafted> {
    let nodes = nodes::read(client).await?;
    if nodes.is_empty() {
        return Ok(Drafted { text: Err(anyhow!("the cluster has no Node to draft from")), left_out: Vec::new() });
    }
    let sans_of = |node: &Node| {
        let mut sans = Vec::from_iter(node.slim.addresses.iter().chain([&node.slim.name]).map(|text| San::parse(text)));
        sans.sort();
        sans.dedup();
        sans
    };
    let mut claims: HashMap<San, usize> = HashMap::new();
    nodes.iter().flat_map(sans_of).for_each(|san| *claims.entry(san).or_default() += 1);

    let (reserved, api_servers) = (reserved(client).await?, api_servers(client).await?);
    let (mut machines, mut shared) = (String::new(), BTreeSet::new());
    for node in &nodes {
        let (mut addresses, mut names) = (Vec::new(), Vec::new());
        for san in sans_of(node) {
            let is_reserved = reserved.iter().any(|it| it.covers(&san));
            match san {
                // The list would make the source's word of a worker's.
                _ if is_reserved && !node.slim.is_control_plane() => {}
                San::Ip(address) if is_reserved && !api_servers.contains(&san) => _ = shared.insert(address),
                _ if claims[&san] > 1 => {}
                San::Ip(address) => addresses.push(scalar(address)),
                San::Dns(name) if name != node.slim.name && name.parse::<DnsName>().is_ok() => names.push(scalar(name)),
                San::Dns(_) => {}
            }
        }
        let (name, addresses, names) = (scalar(&node.slim.name), addresses.join(", "), names.join(", "));
        machines += &format!("    - {{name: {name}, addresses: [{addresses}], dnsNames: [{names}]}}\n");
    }
    let text = format!(
        "# Drafted by `kube-approver init` from {}. Every name and address is that Node's own word, so check each against\n\
         # your inventory. What two Nodes claim is left out, and so is what a worker claims of the API server's.\n\
         cloud: static\n\
         {}\
         static:\n  \
           # A machine joins only with a tokenId of its own. Where all share one token, as with Talos, uncomment this,\n  \
           # or set `signers: serving`.\n  \
           # allowSharedToken: true\n  \
           machines:\n{machines}",
        count(nodes.len(), "Node"),
        as_shared(&shared),
    );
    let approver = Policy::new(init::read_back(&text)?)?.approver(None, &mut Registry::default()).await?;
    Ok(Drafted { left_out: init::try_on(&approver, &nodes).await?, text: Ok(order.render(&text, "kubeadm")) })
}

fn as_shared(addresses: &BTreeSet<IpAddr>) -> String {
    let prefixes =
        Vec::from_iter(addresses.iter().map(|it| scalar(format!("{it}/{}", if it.is_ipv4() { 32 } else { 128 }))));
    match prefixes.join(", ") {
        none if none.is_empty() => none,
        prefixes => format!(
            "# The cluster's endpoint moves between machines, as with kube-vip, so it is shared. Only a control-plane Node\n\
             # that reports it gets it.\n\
             extraIpPrefixes: [{prefixes}]\n"
        ),
    }
}

async fn reserved(client: &Client) -> Result<Arc<[Reserved]>> {
    Ok(Approver::new(NoCloud::new(Vec::new())).in_cluster(client).reserved(Duration::ZERO).await?)
}

/// Each one's own address.
async fn api_servers(client: &Client) -> Result<Vec<San>> {
    let slices = Objects::<EndpointSlice>::of(Api::<EndpointSlice>::namespaced(client.clone(), "default"));
    let slices: Vec<_> = slices.labels("kubernetes.io/service-name=kubernetes").list().try_collect().await?;
    let endpoints = slices.into_iter().flatten().flat_map(|slice| slice.endpoints);
    Ok(endpoints.flat_map(|it| it.addresses).map(|it| San::parse(&it)).collect())
}
