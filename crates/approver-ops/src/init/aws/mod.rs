//! A draft that admits the groups of the Nodes' instances.

mod draft;
mod placement;
mod roles;

use anyhow::{Context, Result, anyhow};
use approver_aws::{AwsVerifier, ClusterId, SdkInventory};
use approver_core::{Approver, cluster};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};

use self::draft::Draft;
use self::placement::Placed;
use crate::doctor::is_kubeadms;
use crate::init::{self, Drafted, Order};
use crate::nodes::{self, Node};
use crate::output::count;
use crate::sources::aws::connect;
use crate::{CONCURRENCY, Cloud};

/// The order gives the region, the accounts, the name tag and any cluster id.
pub(crate) async fn draft(client: impl Future<Output = Result<Client>>, order: &Order) -> Result<Drafted> {
    let client = &client.await?;
    let nodes = nodes::read(client).await?;
    // Nodes on EC2 have no providerID without a cloud controller, so AWS is asked in any case.
    let may_be_elsewhere = nodes.iter().all(|node| node.provider.is_none());
    let elsewhere = || format!("if these nodes are not EC2's, give --cloud: {}", Cloud::CHOICES);
    match on_aws(client, &nodes, order).await {
        Ok(Drafted { text: Err(error), .. }) if may_be_elsewhere => {
            Ok(Drafted { text: Err(error.context(elsewhere())), left_out: Vec::new() })
        }
        Err(error) if may_be_elsewhere => Err(error.context(elsewhere())),
        drafted => drafted,
    }
}

async fn on_aws(client: &Client, nodes: &[Node], order: &Order) -> Result<Drafted> {
    let (sdk, base) = connect::with_region(order.base.aws.clone()).await?;
    let inventory = SdkInventory::new(&sdk, &base);

    let (ours, foreign): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| node.needs_certificate);
    let places = stream::iter(&ours).map(|node| Placed::find(node, &inventory, &base)).buffered(CONCURRENCY);
    let (mut placed, mut left_out) = (Vec::new(), Vec::new());
    for (node, place) in ours.iter().zip(places.try_collect::<Vec<_>>().await?) {
        match place {
            Ok(place) => placed.push(place),
            Err(why) => left_out.push((node.slim.name.clone(), why)),
        }
    }
    if placed.is_empty() {
        let none = anyhow!("found the instance of none of the cluster's {}; check --region", count(ours.len(), "Node"));
        return Ok(Drafted { text: Err(none), left_out });
    }

    let is_eks = is_eks(client, nodes).await?;
    let draft = Draft {
        base: &base,
        placed: &placed,
        foreign: &foreign,
        roles: roles::of(&placed, &base, &sdk).await,
        cluster_id: if is_eks { None } else { Some(cluster_id(base.cluster_id.clone(), client).await?) },
    };

    let text = draft.config();
    let drafted = init::read_back(&text)?;
    let approver = Approver::new(AwsVerifier::new(drafted.aws, inventory)?).signers(drafted.signers);
    left_out.extend(init::try_on(&approver, placed.iter().map(|it| it.node)).await?);
    Ok(Drafted { text: Ok(order.render(&text, if is_eks { "eks" } else { "kubeadm" })), left_out })
}

/// EKS Distro has the same version strings, and a control plane of your own.
async fn is_eks(client: &Client, nodes: &[Node]) -> Result<bool> {
    let version = cluster::call("read the version", client.apiserver_version()).await?.git_version;
    Ok(version.contains("-eks-")
        && !nodes.iter().any(|node| node.slim.is_control_plane())
        && !is_kubeadms(client).await?)
}

async fn cluster_id(given: Option<ClusterId>, client: &Client) -> Result<ClusterId> {
    if let Some(given) = given {
        return Ok(given);
    }
    let system = cluster::call("read kube-system", Api::<Namespace>::all(client.clone()).get("kube-system")).await?;
    Ok(system.uid().context("kube-system has no uid; give --cluster-id")?.parse()?)
}
