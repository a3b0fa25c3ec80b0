//! `run`: the controller.

use anyhow::{Result, anyhow};
use approver_core::Controller;
use approver_core::text::printable;
use approver_ops::deployed::{DEFAULT_LEASE, Flags};
use approver_ops::expansion::Expanded;
use clap::{Args as _, FromArgMatches};
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use crate::exit::Outcome;
use crate::logging::LogArgs;
use crate::policy::PolicyArgs;
use crate::service::{self, ServiceArgs};
use crate::variables;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver run --region eu-west-1 --allowed-asgs workers,gpu --leader-election
  kube-approver run --config config.yaml --dry-run --audit    # shadow another approver")]
pub(crate) struct Args {
    /// Log and count verdicts, and write nothing to the cluster
    #[arg(long)]
    dry_run: bool,

    /// Hold whatever would be denied
    #[arg(long)]
    no_deny: bool,

    /// Also judge the kubelet CSRs that someone else approves, and warn of any that fail
    #[arg(long)]
    audit: bool,

    #[command(flatten)]
    pub(crate) policy: PolicyArgs,

    #[command(flatten)]
    service: ServiceArgs,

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

pub(crate) async fn execute(mut args: Args, mut registry: Registry) -> Result<Outcome> {
    let policy = args.policy.resolve()?;
    let approver = args.policy.approver(&policy, &mut registry).await?;
    // A replica that could approve nothing must not turn ready.
    let place = policy.start().await?;
    let (client, server) = args.policy.cluster.deciding_client().await?;

    if args.dry_run && std::mem::take(&mut args.service.leader_election) {
        warn!("--dry-run writes nothing, so it takes no Lease and never keeps a real approver from leading");
    }
    let (election, leadership) = args.service.election(&client, DEFAULT_LEASE);
    let controller = Controller::new(client, approver.no_deny(args.no_deny))
        .dry_run(args.dry_run)
        .audit(args.audit)
        .verify_nodes(policy.config().verifies_nodes())
        .leadership(leadership)
        .metrics(&mut registry);

    let (readiness, termination) = (controller.readiness(), service::termination()?);
    // No verdict waits for this: a private network may have no way to STS.
    tokio::spawn(async move {
        let place = place.await;
        info!(
            version = env!("CARGO_PKG_VERSION"),
            cluster = server,
            account = place.account,
            region = place.region,
            dry_run = args.dry_run,
            no_deny = args.no_deny,
            audit = args.audit,
            "starting"
        );
    });
    let work = async { Ok(controller.run(termination).await?) };
    args.service.host(registry, move || readiness.is_ready(), election, work).await?;
    Ok(Outcome::Yes)
}
