//! `revoke`: contain a node that was taken over.

mod list;

use anyhow::Result;
use approver_ops::revoke::{self, Order};

use super::run_flags;
use crate::connect::TargetArgs;
use crate::exit::Outcome;
use crate::output::{self, OutputArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver revoke ip-10-0-1-5.ec2.internal --evict --reason 'incident 42'
  kube-approver revoke --list
  kube-approver revoke --undo ip-10-0-1-5.ec2.internal

Run it as a cluster admin. It needs Kubernetes 1.30, and no AWS. It exits 0 only after it has seen the API server refuse \
a write by each name.")]
pub(crate) struct Args {
    /// Node names; instances that are on record or in a verified label; or certificates that are on record
    #[arg(value_name = "NODE|INSTANCE|FINGERPRINT", required_unless_present = "list", conflicts_with = "list")]
    sought: Vec<String>,

    /// Why, to be kept beside each name
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Then delete each Node and its pods, which ends new reads of their Secrets
    #[arg(long, conflicts_with_all = ["undo", "list"])]
    evict: bool,

    /// Also revoke a name that is unknown, is a control-plane node's, or has passed to another instance
    #[arg(long)]
    force: bool,

    /// Lift the revocation
    #[arg(long, conflicts_with = "list")]
    undo: bool,

    /// Show what is revoked
    #[arg(long)]
    list: bool,

    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: TargetArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let Args { sought, reason, evict, force, dry_run, .. } = args;
    let (client, say) = (args.cluster.client().await?, |line: &str| output::print(format!("{line}\n")));
    if args.list {
        return list::print(&client, &args.output).await;
    }
    if args.undo {
        return Ok(if revoke::undo(&client, &sought, dry_run, &say).await? { Outcome::Yes } else { Outcome::No });
    }
    let order =
        Order { sought, reason: reason.unwrap_or_default(), evict, force, dry_run, read_flags: run_flags::read_flags };
    revoke::revoke(client, order, &say).await.map(|()| Outcome::Yes)
}
