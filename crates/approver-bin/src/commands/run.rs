//! `run`: the controller.

use anyhow::Result;
use approver_aws::Region;
use approver_core::{Approver, Controller};
use futures::future::OptionFuture;
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use crate::config::Cloud;
use crate::connect;
use crate::exit::Outcome;
use crate::logging::LogArgs;
use crate::policy::PolicyArgs;
use crate::service::{self, ServiceArgs};

pub(crate) const DEFAULT_LEASE: &str = "kube-approver";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver run --region eu-west-1 --allowed-asgs workers,gpu --leader-election
  kube-approver run --config config.yaml --dry-run --audit    # shadow another approver")]
pub(crate) struct Args {
    /// Log and count verdicts, and write nothing to the cluster
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// Hold whatever would be denied
    #[arg(long)]
    no_deny: bool,

    /// Also judge the kubelet CSRs that someone else approves, and warn of any that fail
    #[arg(long)]
    audit: bool,

    #[command(flatten)]
    pub(crate) policy: PolicyArgs,

    #[command(flatten)]
    pub(crate) service: ServiceArgs,

    #[command(flatten)]
    pub(crate) log: LogArgs,
}

pub(crate) async fn execute(mut args: Args, mut registry: Registry) -> Result<Outcome> {
    let mut policy = args.policy.resolve()?;
    let approver = policy.approver(&mut registry).await?;
    let sdk = if policy.config.cloud == Cloud::Aws { Some(policy.sdk().await?) } else { None };
    if let Some(sdk) = &sdk {
        // A replica that could approve nothing must not turn ready.
        connect::aws_credentials(sdk).await?;
    }
    let cluster = args.policy.cluster.config().await?;
    let server = cluster.cluster_url.to_string();
    let client = connect::deciding_client(cluster)?;

    if args.dry_run && std::mem::take(&mut args.service.leader_election) {
        warn!("--dry-run writes nothing, so it takes no Lease and never keeps a real approver from leading");
    }
    let approver = policy.records(&client).into_iter().fold(approver, Approver::record_identities);
    let (election, leadership) = args.service.election(&client, DEFAULT_LEASE);
    let controller = Controller::new(client, approver.no_deny(args.no_deny))
        .dry_run(args.dry_run)
        .audit(args.audit)
        .leadership(leadership)
        .metrics(&mut registry);

    let (readiness, termination) = (controller.readiness(), service::termination()?);
    // No verdict waits for this: a private network may have no way to STS.
    tokio::spawn(async move {
        let account = OptionFuture::from(sdk.as_ref().map(approver_aws::own_account)).await;
        if let Some(Ok(own)) = &account {
            policy.config.aws.unread_account_warnings(own).iter().for_each(|warning| warn!("{warning}"));
        }
        info!(
            version = env!("CARGO_PKG_VERSION"),
            cluster = server,
            account = account.map(|account| account.unwrap_or_else(|cause| format!("unknown: {cause}"))),
            region = policy.config.aws.region.as_ref().map(Region::as_str),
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
