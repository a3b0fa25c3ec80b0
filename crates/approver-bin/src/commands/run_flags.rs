//! The flags of `run`, which other commands read too: from a deployed pod, and from Helm values.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use approver_core::text::printable;
use approver_ops::deployed::Flags;
use approver_ops::expansion::Expanded;
use clap::{Args as _, FromArgMatches};

use crate::logging::LogArgs;
use crate::policy::PolicyArgs;
use crate::service::ServiceArgs;
use crate::variables;

#[derive(clap::Args)]
#[command(mut_arg("cluster", |flag| flag.hide(true)), after_help = "\
Examples:
  kube-approver run --region eu-west-1 --allowed-asgs workers,gpu --leader-election
  kube-approver run --config config.yaml --dry-run --audit    # shadow another approver")]
pub(crate) struct Args {
    /// Log and count verdicts, and write nothing to the cluster
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Hold whatever would be denied
    #[arg(long)]
    pub(super) no_deny: bool,

    /// Also judge the kubelet CSRs that someone else approves, and warn of any that fail
    #[arg(long)]
    pub(super) audit: bool,

    /// Serve every labelled Cluster of this management cluster, with the gate in this file, which the chart writes
    #[arg(long, value_name = "FILE")]
    pub(super) fleet: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) policy: PolicyArgs,

    #[command(flatten)]
    pub(super) service: ServiceArgs,

    #[command(flatten)]
    pub(crate) log: LogArgs,
}

/// Reads the flags and variables of a `run` other than this process.
pub(crate) fn parse(container: &Expanded) -> Result<Args> {
    let command = Args::augment_args(clap::Command::new("run")).no_binary_name(true);
    let matches = variables::from_map(command, &container.variables).try_get_matches_from(&container.flags);
    matches.and_then(|matches| Args::from_arg_matches(&matches)).map_err(|error| {
        anyhow!(printable(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "), 400))
    })
}

pub(crate) fn read_flags(container: &Expanded) -> Result<Flags> {
    let Args { dry_run, policy, service, .. } = parse(container)?;
    Ok(Flags {
        dry_run,
        leader_election: service.leader_election,
        lease_namespace: service.leader_election_namespace,
        lease: service.leader_election_id,
        config: policy.config.clone(),
        lay_over: Box::new(move |config| policy.adjust(config)),
    })
}
