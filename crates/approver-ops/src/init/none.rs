//! A draft for a cluster with no source of identity, which needs no setting unless its Nodes share addresses.

use anyhow::Result;
use kube::Client;
use prometheus_client::registry::Registry;

use crate::init::{self, Drafted, Order};
use crate::{Policy, nodes};

const CONFIG: &str = "\
# Drafted by `kube-approver init`. It approves serving certificates, and leaves joins to Kubernetes' own approver.
cloud: none
# If several Nodes have one address, as behind a NAT, give its prefix here.
# extraIpPrefixes: [192.0.2.1/32]
";

pub(super) async fn draft(client: &Client, order: &Order) -> Result<Drafted> {
    let approver = Policy::new(init::read_back(CONFIG)?)?.approver(Some(client), &mut Registry::default()).await?;
    let left_out = init::try_on(&approver, &nodes::read(client).await?).await?;
    Ok(Drafted { text: Ok(order.render(CONFIG, "generic")), left_out })
}
