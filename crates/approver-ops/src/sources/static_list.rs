//! `cloud: static`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use approver_core::text::list;
use approver_core::{ApiError, DnsName, Reason, San, StaticList, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;

use super::Support;
use crate::finding::Finding;
use crate::init::{self, Drafted, Order, scalar};
use crate::nodes::{self, Node};
use crate::output::count;
use crate::{Config, Policy, bad_input};

struct Static(Arc<StaticList>);

pub(super) fn support(config: &Config) -> Result<Box<dyn Support>> {
    let list = config
        .static_list
        .clone()
        .ok_or_else(|| bad_input("cloud: static needs static.machines in the config file"))?;
    Ok(Box::new(Static(Arc::new(list))))
}

#[async_trait]
impl Support for Static {
    async fn verifier(&self, _: Option<&Client>, _: &mut Registry) -> Result<Arc<dyn Verifier>> {
        Ok(self.0.clone())
    }

    fn proofs(&self) -> String {
        let token = if self.0.takes_shared_token() { "any token, as allowSharedToken is set" } else { "its tokenId" };
        format!("a place in static.machines, and {token}")
    }

    async fn check_tokens(&self, _: &Client) -> Result<Vec<Finding>, ApiError> {
        let shut_out = Vec::from_iter(self.0.machines().filter(|(_, can_join)| !can_join).map(|(name, _)| name));
        Ok(vec![if shut_out.is_empty() {
            Finding::ok(
                "token",
                format!("{} listed, each with a way to join", count(self.0.machines().count(), "machine")),
            )
        } else {
            let message =
                format!("{} can renew, and could not join: {}", count(shut_out.len(), "machine"), list(shut_out));
            Finding::warning("token", message, "give a machine its tokenId before it joins")
        }])
    }

    fn why_unlisted(&self, _: &Node, _: bool) -> &'static str {
        "add it to static.machines, or delete the Node"
    }

    fn fix(&self, reason: Reason) -> Option<&'static str> {
        (reason == Reason::SAN_NOT_OWNED)
            .then_some("add that to its entry in static.machines, or give its kubelet --node-ip")
    }
}

pub(super) async fn draft(client: &Client, order: &Order) -> Result<Drafted> {
    let nodes = nodes::read(client).await?;
    if nodes.is_empty() {
        return Ok(Drafted { text: Err(anyhow!("the cluster has no Node to draft from")), left_out: Vec::new() });
    }
    let sans_of = |node: &Node| {
        let mut sans = Vec::from_iter(
            node.report.slim.addresses.iter().chain([&node.report.slim.name]).map(|text| San::parse(text)),
        );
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
                San::Dns(name) if name != node.report.slim.name && name.parse::<DnsName>().is_ok() => {
                    names.push(scalar(name))
                }
                San::Dns(_) => {}
            }
        }
        let (name, addresses, names) = (scalar(&node.report.slim.name), addresses.join(", "), names.join(", "));
        text += &format!("    - {{name: {name}, addresses: [{addresses}], dnsNames: [{names}]}}\n");
    }
    let approver = Policy::new(init::read_back(&text)?)?.approver(None, &mut Registry::default()).await?;
    Ok(Drafted { left_out: init::try_on(&approver, &nodes).await?, text: Ok(order.render(&text, "kubeadm")) })
}
