//! `run`: the controller.

use anyhow::Result;
use approver_core::Controller;
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use crate::config::Cloud;
use crate::connect;
use crate::exit::Outcome;
use crate::logging::LogArgs;
use crate::policy::PolicyArgs;
use crate::service::{self, ServiceArgs};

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
    policy: PolicyArgs,

    #[command(flatten)]
    service: ServiceArgs,

    #[command(flatten)]
    log: LogArgs,
}

pub(crate) async fn execute(mut args: Args) -> Result<Outcome> {
    let mut registry = Registry::default();
    args.log.install(&mut registry);
    let mut policy = args.policy.resolve()?;
    let approver = policy.approver(&mut registry).await?;
    if policy.config.cloud == Cloud::Aws {
        // A replica that could approve nothing must not turn ready and replace one that can.
        connect::aws_credentials(&policy.sdk().await?).await?;
    }
    let client = args.policy.cluster.deciding_client().await?;

    if args.dry_run && std::mem::take(&mut args.service.leader_election) {
        warn!("--dry-run writes nothing, so it takes no Lease and never keeps a real approver from leading");
    }
    let (election, leadership) = args.service.election(&client, "kube-approver");
    let controller = Controller::new(client, approver.no_deny(args.no_deny))
        .dry_run(args.dry_run)
        .audit(args.audit)
        .leadership(leadership)
        .metrics(&mut registry);

    let (readiness, termination) = (controller.readiness(), service::termination()?);
    info!(
        version = env!("CARGO_PKG_VERSION"),
        dry_run = args.dry_run,
        no_deny = args.no_deny,
        audit = args.audit,
        "starting"
    );
    let work = async { Ok(controller.run(termination).await?) };
    args.service.host(registry, move || readiness.is_ready(), election, work).await?;
    Ok(Outcome::Yes)
}
