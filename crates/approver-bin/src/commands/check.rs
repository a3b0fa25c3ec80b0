//! `check`: the verdicts that `run` would give, with nothing written.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use approver_aws::{Allow, CliOutput, StaticInventory};
use approver_core::cluster::{Read, SlimCsr, SlimNode};
use approver_core::csr::State;
use approver_core::text::list;
use approver_core::{ApiError, Approver, Decision, NodeState, Nodes, Reason, Verdict};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt};
use serde::Serialize;

use crate::config::Cloud;
use crate::exit::{Outcome, bad_input};
use crate::input::{Objects, Source};
use crate::output::OutputArgs;
use crate::policy::{Policy, PolicyArgs};

/// Enough at once to fill the batches to AWS.
pub(super) const CONCURRENCY: usize = 256;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver check --allowed-asgs workers
  kubectl get csr,nodes -o yaml | kube-approver check --config config.yaml -
  kube-approver check --allowed-asgs workers --inventory instances.json --inventory groups.json csr.yaml

Exits 1 if any verdict is deny or hold.")]
pub(crate) struct Args {
    /// CSRs and Nodes as JSON or YAML, up to 256 MiB each; - is standard input [default: the cluster's]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Instead of AWS, the output of `aws ec2 describe-instances`, and of `aws autoscaling
    /// describe-auto-scaling-instances` or `describe-auto-scaling-groups`
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    inventory: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Row {
    name: String,
    verdict: &'static str,
    reason: &'static str,
    message: String,
    state: String,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let mut policy = args.policy.resolve()?;
    let from_files = if args.files.is_empty() { None } else { Some(read_files(&args.files)?) };
    let approver = if args.inventory.is_empty() {
        policy.approver(&mut Default::default()).await?
    } else {
        policy.approver_on(read_inventory(&args.inventory, &policy)?)?
    };
    let (csrs, nodes) = match from_files {
        Some(Objects { csrs, nodes, .. }) => {
            let csrs = stream::iter(csrs).map(|csr| Ok(Ok(SlimCsr(csr))));
            (csrs.left_stream(), Some(nodes).filter(|nodes| !nodes.is_empty()))
        }
        None => {
            let client = args.policy.cluster.client().await?;
            let nodes = if approver.judges_clients() { Some(read_nodes(&client).await?) } else { None };
            (SlimCsr::all(&client).list().right_stream(), nodes)
        }
    };

    let judged = csrs.map_ok(async |csr| Ok::<_, ApiError>(row(&approver, csr, nodes.as_ref()).await));
    let rows: Vec<Row> = judged.try_buffered(CONCURRENCY).try_collect().await?;
    let all_pass =
        rows.iter().all(|row| [Verdict::Approve, Verdict::Ignore].map(Verdict::as_str).contains(&row.verdict));
    args.output.print(&rows, ["NAME", "STATE", "VERDICT", "REASON", "MESSAGE"], |row| {
        vec![[&row.name, &row.state, row.verdict, row.reason, &row.message]]
    })?;
    Ok(if all_pass { Outcome::Yes } else { Outcome::No })
}

async fn row(approver: &Approver, csr: Read<SlimCsr>, nodes: Option<&HashMap<String, NodeState>>) -> Row {
    match csr {
        Ok(SlimCsr(csr)) => {
            let Decision { verdict, reason, message, .. } =
                approver.explain(&csr, nodes.map(|nodes| nodes as &dyn Nodes)).await;
            let state = State::of(&csr).to_string();
            Row { name: csr.name_any(), verdict: verdict.as_str(), reason: reason.code(), message, state }
        }
        Err(unreadable) => Row {
            message: unreadable.to_string(),
            name: unreadable.identity.name,
            verdict: Verdict::Hold.as_str(),
            reason: Reason::UNAVAILABLE.code(),
            state: "Unknown".to_owned(),
        },
    }
}

fn read_files(paths: &[PathBuf]) -> Result<Objects> {
    let mut objects = Objects::default();
    for path in paths {
        for document in Source::read(path)?.documents()? {
            objects.add(document, "")?;
        }
    }
    if objects.csrs.is_empty() && !objects.has_empty_list {
        let names = list(paths.iter().map(|path| path.display()));
        return Err(bad_input(format!("{names}: there is no CertificateSigningRequest")));
    }
    Ok(objects)
}

async fn read_nodes(client: &Client) -> Result<HashMap<String, NodeState>, ApiError> {
    SlimNode::all(client).list().map_ok(|read| SlimNode::from_read(read).into_entry()).try_collect().await
}

fn read_inventory(paths: &[PathBuf], policy: &Policy) -> Result<StaticInventory> {
    let mut outputs: Vec<CliOutput> = Vec::new();
    for path in paths {
        outputs.extend(Source::read(path)?.cli_outputs()?);
    }
    if policy.config.cloud == Cloud::None {
        return Err(bad_input("--cloud none has no use for --inventory"));
    }
    // A missing file would look like instances that are in no group, and give a wrong reason.
    let allow = &policy.config.aws.allow;
    let missing = |command: &str| bad_input(format!("--inventory also needs the output of `aws {command}`"));
    if !outputs.iter().any(CliOutput::has_instances) {
        return Err(missing("ec2 describe-instances"));
    }
    if allow.iter().all(Allow::needs_group) && !outputs.iter().any(CliOutput::has_memberships) {
        return Err(missing("autoscaling describe-auto-scaling-instances"));
    }
    if allow.iter().any(|entry| !entry.asg_tags.is_empty()) && !outputs.iter().any(CliOutput::has_group_tags) {
        eprintln!("note: asgTags match nothing without the output of `aws autoscaling describe-auto-scaling-groups`");
    }
    Ok(outputs.into_iter().collect())
}
