//! `init`: a config under which the cluster's present Nodes pass.

mod draft;
mod placement;
mod roles;

use anyhow::{Context, Result, anyhow};
use approver_aws::{AwsVerifier, ClusterId, Policy, SdkInventory};
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::{Approver, Verdict, cluster};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use rcgen::KeyPair;

use self::draft::Draft;
use self::placement::Placed;
use super::connect;
use crate::doctor::is_kubeadms;
use crate::input::Input;
use crate::nodes::{self, Node};
use crate::output::count;
use crate::{CONCURRENCY, Config, kubelet};

/// A config, and what it leaves out.
pub struct Drafted {
    /// The error says that no Node has a place.
    pub text: Result<String>,
    /// The name of each Node that would not pass, and why.
    pub left_out: Vec<(String, String)>,
}

/// `base` gives the region, the accounts and the name tag.
pub async fn draft(client: &Client, base: Policy, id: Option<ClusterId>, as_values: bool) -> Result<Drafted> {
    let (sdk, base) = connect::with_region(base).await?;
    let (inventory, nodes) = (SdkInventory::new(&sdk, &base), nodes::read(client).await?);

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

    let is_eks = is_eks(client, &nodes).await?;
    let draft = Draft {
        base: &base,
        placed: &placed,
        foreign: &foreign,
        roles: roles::of(&placed, &base, &sdk).await,
        cluster_id: if is_eks { None } else { Some(cluster_id(id, client).await?) },
    };

    // What is tried is the very text that is printed.
    let text = draft.config();
    let drafted: Config = Input { name: "the draft".to_owned(), text: text.clone() }.settings()?;
    let approver = Approver::new(AwsVerifier::new(drafted.aws, inventory)?).signers(drafted.signers);
    let key = kubelet::new_key()?;
    let tried = stream::iter(&placed)
        .map(async |it| Some((it.node.slim.name.clone(), objection(it.node, &approver, &key).await?)));
    left_out.extend(tried.buffered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().flatten());
    Ok(Drafted { text: Ok(if as_values { draft.values() } else { text }), left_out })
}

/// EKS Distro has the same version strings, and a control plane of your own.
async fn is_eks(client: &Client, nodes: &[Node]) -> Result<bool> {
    let version = cluster::call("read the version", client.apiserver_version()).await?.git_version;
    Ok(version.contains("-eks-") && !nodes.iter().any(|node| node.is_control_plane) && !is_kubeadms(client).await?)
}

async fn cluster_id(given: Option<ClusterId>, client: &Client) -> Result<ClusterId> {
    if let Some(given) = given {
        return Ok(given);
    }
    let system = cluster::call("read kube-system", Api::<Namespace>::all(client.clone()).get("kube-system")).await?;
    Ok(system.uid().context("kube-system has no uid; give --cluster-id")?.parse()?)
}

/// Why the Node's next renewal or serving request would not be approved.
async fn objection(node: &Node, approver: &Approver, key: &KeyPair) -> Option<String> {
    let (name, addresses) = (&node.slim.name, &node.slim.addresses[..]);
    let serving = Some((SERVING_SIGNER, addresses)).filter(|_| !addresses.is_empty());
    for (signer, sans) in [(CLIENT_SIGNER, &[][..])].into_iter().chain(serving) {
        let Ok(csr) = kubelet::request_by(name, signer, sans, key) else {
            return Some("one of its addresses is not ASCII".to_owned());
        };
        let decision = approver.review(&csr, None).await;
        if matches!(decision.verdict, Verdict::Hold | Verdict::Deny) {
            return Some(format!("{}: {}", decision.reason, decision.message));
        }
    }
    None
}
