//! `init`: a config under which the cluster's present Nodes pass.

use std::path::PathBuf;

use anyhow::Result;
#[cfg(feature = "aws")]
use approver_aws::{ClusterId, Region};
use approver_core::text::printable;
use approver_ops::Cloud;
use approver_ops::init::{self, Drafted, Order};
use approver_ops::output::count;

use super::values::Settings;
use crate::connect::ClusterArgs;
use crate::exit::Outcome;
use crate::output;
use crate::policy::cloud_parser;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver init > config.yaml
  kube-approver init --values --config accounts.yaml > values.yaml
  kube-approver init --cloud cluster-api --management-kubeconfig management.conf > config.yaml
  kube-approver init --cloud static > config.yaml
  kube-approver init --cloud none > config.yaml

It writes nothing anywhere, and exits 1 if any Node would not pass. Read what it prints: it admits the
group of every Node that is in the cluster now.")]
pub(crate) struct Args {
    /// Print it as values for the Helm chart
    #[arg(long)]
    values: bool,

    /// The source of identity [default: the config file's, or else aws]
    #[arg(long, value_parser = cloud_parser())]
    cloud: Option<Cloud>,

    /// For Cluster API, the management cluster's kubeconfig [default: the cluster itself]
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,

    /// A config file to take aws.region, aws.accounts, aws.clusterId and aws.nodeNameTag from, or all of clusterApi but
    /// its allow list
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The AWS region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[cfg(feature = "aws")]
    #[arg(long)]
    region: Option<Region>,

    /// The id that nodes will give to `join` [default: the uid of kube-system]
    #[cfg(feature = "aws")]
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let mut base = Settings::load(args.config.as_deref())?.config;
    base.cloud = args.cloud.unwrap_or(base.cloud);
    #[cfg(feature = "aws")]
    {
        base.aws.region = args.region.or(base.aws.region);
        base.aws.cluster_id = args.cluster_id.or(base.aws.cluster_id);
    }
    let order = Order { base, as_values: args.values, management_kubeconfig: args.management_kubeconfig };
    let Drafted { text, left_out } = init::draft(args.cluster.client(), &order).await?;
    let printed = text.and_then(output::print);
    if !left_out.is_empty() {
        eprintln!("{} could not be placed:", count(left_out.len(), "Node"));
    }
    for (node, why) in &left_out {
        eprintln!("  {}", printable(&format!("{node}: {why}"), 1500));
    }
    printed.map(|()| if left_out.is_empty() { Outcome::Yes } else { Outcome::No })
}
