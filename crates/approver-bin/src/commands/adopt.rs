//! `adopt`: trust the present certificates of some nodes, which are not on record, and let them register.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use approver_core::cluster::{self, SlimNode};
use approver_core::{NodeName, Objection, Verdict};
use approver_ops::{CONCURRENCY, bad_input};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::commands::deployed::Access;
use crate::exit::Outcome;
use crate::output::OutputArgs;
use crate::policy::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver adopt --all --dry-run
  kube-approver adopt ip-10-0-1-5.ec2.internal

It is for after a restore of etcd, a new CA or a time with recording off, and for a kubelet that has no ticket to \
register. Run it as a cluster admin, with the approver's AWS identity. It exits 1 if it refuses any node.")]
pub(crate) struct Args {
    /// The names of nodes, which need have no Node
    #[arg(value_name = "NODE", required_unless_present = "all", conflicts_with = "all")]
    nodes: Vec<NodeName>,

    /// Every Node that passes the policy
    #[arg(long)]
    all: bool,

    /// Also a named Node for whose name a thief may have a key
    #[arg(long, conflicts_with = "all")]
    force: bool,

    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Row {
    node: String,
    result: &'static str,
    instance: Option<String>,
    reason: Option<&'static str>,
    message: Option<String>,
}

const REFUSED: &str = "refused";

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let policy = args.policy.or_deployed(if args.dry_run { Access::Reads } else { Access::Writes }).await?;
    if args.all && !policy.config().records_identities() {
        return Err(bad_input("this policy keeps no records, so no Node needs adopting: see recordIdentities"));
    }
    let (approver, client) =
        (args.policy.approver(&policy, &mut Default::default()).await?, args.policy.cluster.client().await?);
    let approver = approver.in_cluster(&client);
    if !approver.judges_clients() {
        return Err(bad_input("adopt is for client certificates, which --cloud none and --signers serving leave out"));
    }
    if policy.config().records_identities() && !approver.load_records().await? {
        bail!("this cluster has no CRD for records, so no node needs adopting: each is open when recording begins");
    }
    let by = cluster::own_username(&client).await?.unwrap_or_default();

    let names =
        SlimNode::all(&client).list().try_filter_map(async |read| Ok(SlimNode::from_read(read).name.parse().ok()));
    let chosen: BTreeSet<NodeName> =
        if args.all { names.try_collect().await? } else { BTreeSet::from_iter(args.nodes) };
    let adopt = async |node: &NodeName| match args.dry_run {
        true => Row::new(node, "would adopt", approver.would_adopt(node, args.force).await),
        false => Row::new(node, "adopted", approver.adopt(node, &by, args.force).await),
    };
    let rows: Vec<Row> = stream::iter(&chosen).map(adopt).buffered(CONCURRENCY).collect().await;
    args.output.print(&rows, ["NODE", "RESULT", "INSTANCE", "REASON", "MESSAGE"], Row::lines)?;
    Ok(if rows.iter().any(|row| row.result == REFUSED) { Outcome::No } else { Outcome::Yes })
}

impl Row {
    fn new(node: &NodeName, done: &'static str, outcome: Result<String, Objection>) -> Self {
        let row = Self { node: node.to_string(), result: done, instance: None, reason: None, message: None };
        match outcome {
            Ok(instance) => Self { instance: Some(instance), ..row },
            Err(objection) => Self {
                result: if objection.verdict() == Verdict::Ignore { "ignored" } else { REFUSED },
                reason: Some(objection.reason().code()),
                message: Some(objection.message().to_owned()),
                ..row
            },
        }
    }

    fn lines(&self) -> Vec<[&str; 5]> {
        let [instance, reason] = [self.instance.as_deref(), self.reason].map(|cell| cell.unwrap_or("-"));
        vec![[&self.node, self.result, instance, reason, self.message.as_deref().unwrap_or_default()]]
    }
}
