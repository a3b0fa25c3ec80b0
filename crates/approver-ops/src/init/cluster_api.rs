//! A draft that admits the groups of a Cluster's Machines.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, anyhow};
use approver_cluster_api::{ClusterApi, Member, Policy};
use approver_core::Approver;
use kube::Client;
use serde_json::json;

use crate::bad_input;
use crate::init::{self, Drafted, Order, scalar};
use crate::nodes::{self, Node};
use crate::output::count;
use crate::sources;

pub(crate) async fn draft(client: &Client, order: &Order) -> Result<Drafted> {
    let nodes = nodes::read(client).await?;
    let base =
        order.base.cluster_api.clone().filter(|it| !it.is_of_a_fleet()).map_or_else(|| by_the_nodes(&nodes), Ok)?;
    let kubeconfig = order.management_kubeconfig.as_ref().or(base.kubeconfig.as_ref());
    let management = sources::cluster_api::management(kubeconfig, Some(client)).await?;
    let machines = ClusterApi::watch(management.clone(), base.clone()).survey().await?.machines;

    let mut entries: BTreeMap<String, usize> = BTreeMap::new();
    machines.iter().flat_map(|it| &it.entry).for_each(|entry| *entries.entry(entry.to_string()).or_default() += 1);
    if entries.is_empty() {
        let none = anyhow!(
            "no Machine of the Cluster {} is in a MachineDeployment, a pool or its control plane",
            base.cluster()
        );
        return Ok(Drafted { text: Err(none), left_out: Vec::new() });
    }
    let mut text = format!(
        "# Drafted by `kube-approver init` from {}.\ncloud: cluster-api\n\
         clusterApi:\n  namespace: {}\n  cluster: {}\n",
        count(machines.len(), "Machine"),
        scalar(base.namespace()),
        scalar(base.cluster())
    );
    let mut kept = json!(base);
    let given = kept["nodeNames"].as_array().into_iter().flatten().filter_map(|it| Some(it.as_str()?.to_owned()));
    kept["nodeNames"] = json!(BTreeSet::from_iter(given.chain(templates(&nodes, &machines))));
    for key in ["kubeconfig", "nodeNames", "trustedKinds"]
        .into_iter()
        .filter(|key| ![json!(null), json!([])].contains(&kept[key]))
    {
        text += &format!("  {key}: {}\n", kept[key]);
    }
    text +=
        "  # Add any group that has no Machine now. A pool, or Talos, joins only with allowSharedToken.\n  allow:\n";
    text.extend(
        entries.into_iter().map(|(entry, machines)| format!("    - {entry}  # {}\n", count(machines, "Machine"))),
    );

    let drafted = init::read_back(&text)?.cluster_api.unwrap_or(base.clone());
    let left_out = init::try_on(&Approver::new(ClusterApi::watch(management, drafted)), &nodes).await?;
    let is_apart = order.management_kubeconfig.is_some() && base.kubeconfig.is_none();
    Ok(Drafted { text: Ok(order.render(&text, if is_apart { "management" } else { "kubeadm" })), left_out })
}

/// Cluster API writes its Cluster on each Node. So can a node, and they must all agree.
fn by_the_nodes(nodes: &[Node]) -> Result<Policy> {
    let claimed = Vec::from_iter(BTreeSet::from_iter(nodes.iter().filter_map(|node| node.cluster.as_ref())));
    let [(namespace, cluster)] = claimed[..] else {
        return Err(bad_input("the Nodes do not name one Cluster; give --config with a clusterApi section that does"));
    };
    Ok(serde_json::from_value(json!({"namespace": namespace, "cluster": cluster}))?)
}

/// The forms of the names that are no Machine's, and have one's name in them.
fn templates<'a>(nodes: &'a [Node], machines: &'a [Member]) -> impl Iterator<Item = String> {
    let known: HashSet<&str> = machines.iter().flat_map(|it| &it.names).map(|name| name.as_str()).collect();
    nodes.iter().map(|node| &node.slim.name).filter(move |name| !known.contains(name.as_str())).filter_map(|name| {
        let own = machines.iter().filter(|it| name.contains(&it.name)).max_by_key(|it| it.name.len())?;
        Some(name.replacen(&own.name, "{machine}", 1))
    })
}
