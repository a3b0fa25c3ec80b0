//! `run`: the controller.

use anyhow::Result;
use approver_core::Controller;
use approver_ops::deployed::DEFAULT_LEASE;
use prometheus_client::registry::Registry;
use tracing::{info, warn};

pub(crate) use super::run_flags::Args;
use super::values::Settings;
use crate::exit::Outcome;
use crate::policy::with_warnings;
use crate::service;

pub(crate) async fn execute(mut args: Args, mut registry: Registry) -> Result<Outcome> {
    let Settings { config, dry_run, no_deny } = Settings::load(args.policy.config.as_deref())?;
    (args.dry_run, args.no_deny) = (args.dry_run || dry_run, args.no_deny || no_deny);
    let policy = with_warnings(args.policy.lay_over(config)?);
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
