//! `init`: a config under which the cluster's present Nodes pass.

mod draft;
mod placement;
mod roles;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use approver_aws::{AwsVerifier, ClusterId, Region, SdkInventory};
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::text::printable;
use approver_core::{Approver, Verdict, cluster};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use rcgen::KeyPair;

use self::draft::Draft;
use self::placement::Placed;
use super::check::CONCURRENCY;
use super::doctor::is_kubeadms;
use crate::config::{self, Config};
use crate::connect::{self, ClusterArgs};
use crate::exit::Outcome;
use crate::input::Source;
use crate::kubelet;
use crate::nodes::{self, Node};
use crate::output::{self, count};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver init > config.yaml
  kube-approver init --values --config accounts.yaml > values.yaml

It writes nothing to the cluster or to AWS, and exits 1 if any Node would not pass. Read what it prints: it admits the
group of every Node that is in the cluster now.")]
pub(crate) struct Args {
    /// Print it as values for the Helm chart
    #[arg(long)]
    values: bool,

    /// A config file to take aws.region, aws.accounts and aws.nodeNameTag from
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The AWS region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[arg(long)]
    region: Option<Region>,

    /// The id that nodes will give to `join` [default: the uid of kube-system]
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let mut base = config::load::<Config>(args.config.as_deref())?.aws;
    let client = args.cluster.client().await?;
    let (sdk, region) = connect::aws(args.region.as_ref().or(base.region.as_ref())).await?;
    base.region = Some(region);
    let (inventory, nodes) = (SdkInventory::new(&sdk, &base), nodes::read(&client).await?);

    let (ours, foreign): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| node.needs_certificate);
    let places = stream::iter(&ours).map(|node| Placed::find(node, &inventory, &base)).buffered(CONCURRENCY);
    let (mut placed, mut left_out) = (Vec::new(), Vec::new());
    for (node, place) in ours.iter().zip(places.try_collect::<Vec<_>>().await?) {
        match place {
            Ok(place) => placed.push(place),
            Err(why) => left_out.push((*node, why)),
        }
    }
    if placed.is_empty() {
        report(&left_out);
        bail!("found the instance of none of the cluster's {}; check --region", count(ours.len(), "Node"));
    }

    let is_eks = is_eks(&client, &nodes).await?;
    let draft = Draft {
        base: &base,
        placed: &placed,
        foreign: &foreign,
        roles: roles::of(&placed, &base, &sdk).await,
        cluster_id: if is_eks { None } else { Some(cluster_id(args.cluster_id, &client).await?) },
    };

    // What is tried is the very text that is printed.
    let text = draft.config();
    let drafted: Config = config::parse(&Source { name: "the draft".to_owned(), text: text.clone() })?;
    let approver = Approver::new(AwsVerifier::new(drafted.aws, inventory)?).signers(drafted.signers);
    let key = kubelet::new_key()?;
    let tried = stream::iter(&placed).map(async |it| Some((it.node, objection(it.node, &approver, &key).await?)));
    left_out.extend(tried.buffered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().flatten());

    output::print(if args.values { draft.values() } else { text })?;
    report(&left_out);
    Ok(if left_out.is_empty() { Outcome::Yes } else { Outcome::No })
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

fn report(left_out: &[(&Node, String)]) {
    if !left_out.is_empty() {
        eprintln!("{} could not be placed:", count(left_out.len(), "Node"));
    }
    for (node, why) in left_out {
        eprintln!("  {}", printable(&format!("{}: {why}", node.slim.name), 1500));
    }
}
