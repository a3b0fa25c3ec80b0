//! A draft that lists the cluster's Nodes.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use approver_core::{DnsName, San};
use kube::Client;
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

    let mut text = format!(
        "# Drafted by `kube-approver init` from {}. Every name and address is that Node's own word, so check each against\n\
         # your inventory. What two Nodes claim is left out.\n\
         cloud: static\n\
         static:\n  \
           # A machine joins only with a tokenId of its own. Where all share one token, as with Talos and kubespray,\n  \
           # uncomment this, or set `signers: serving`.\n  \
           # allowSharedToken: true\n  \
           machines:\n",
        count(nodes.len(), "Node")
    );
    for node in &nodes {
        let (mut addresses, mut names) = (Vec::new(), Vec::new());
        for san in sans_of(node).into_iter().filter(|san| claims[san] == 1) {
            match san {
                San::Ip(address) => addresses.push(scalar(address)),
                San::Dns(name) if name != node.slim.name && name.parse::<DnsName>().is_ok() => names.push(scalar(name)),
                San::Dns(_) => {}
            }
        }
        let (name, addresses, names) = (scalar(&node.slim.name), addresses.join(", "), names.join(", "));
        text += &format!("    - {{name: {name}, addresses: [{addresses}], dnsNames: [{names}]}}\n");
    }
    let approver = Policy::new(init::read_back(&text)?)?.approver(None, &mut Registry::default()).await?;
    Ok(Drafted { left_out: init::try_on(&approver, &nodes).await?, text: Ok(order.render(&text, "kubeadm")) })
}
