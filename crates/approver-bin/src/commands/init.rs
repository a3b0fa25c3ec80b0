//! `init`: a config under which the cluster's present Nodes pass.

use std::path::PathBuf;

use anyhow::Result;
use approver_aws::{ClusterId, Region};
use approver_core::text::printable;
use approver_ops::Config;
use approver_ops::init::{self, Drafted};
use approver_ops::output::count;

use crate::connect::ClusterArgs;
use crate::exit::Outcome;
use crate::output;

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
    let mut base = args.config.map(Config::load).transpose()?.unwrap_or_default().aws;
    base.region = args.region.or(base.region);
    let Drafted { text, left_out } =
        init::draft(&args.cluster.client().await?, base, args.cluster_id, args.values).await?;
    let printed = text.and_then(output::print);
    if !left_out.is_empty() {
        eprintln!("{} could not be placed:", count(left_out.len(), "Node"));
    }
    for (node, why) in &left_out {
        eprintln!("  {}", printable(&format!("{node}: {why}"), 1500));
    }
    printed.map(|()| if left_out.is_empty() { Outcome::Yes } else { Outcome::No })
}
