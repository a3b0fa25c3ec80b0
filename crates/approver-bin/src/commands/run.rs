//! `run`: the controller.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use approver_core::Controller;
use approver_ops::deployed::DEFAULT_LEASE;
use approver_ops::fleet::{self, Fleet, Manifests};
use approver_ops::{Policy, bad_input, connect};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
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
    if args.policy.cluster.cluster.is_some() {
        return Err(bad_input("run takes no --cluster: a fleet serves each Cluster that has the label"));
    }
    if let Some(gate) = &args.fleet {
        return serve_fleet(&args, policy, gate, registry).await;
    }
    let approver = args.policy.approver(&policy, &mut registry).await?;
    // A replica that could approve nothing must not turn ready.
    let place = policy.start().await?;
    let (client, server) = args.policy.cluster.own.deciding_client().await?;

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
    args.service.host(move |text| encode(text, &registry), move || readiness.is_ready(), election, work).await?;
    Ok(Outcome::Yes)
}

async fn serve_fleet(args: &Args, policy: Policy, gate: &Path, registry: Registry) -> Result<Outcome> {
    if args.dry_run {
        return Err(bad_input(
            "a fleet's dry run would leave its gated clusters unserved; label each Cluster dry-run instead",
        ));
    }
    let management = match policy.config().cluster_api.as_ref().and_then(|it| it.kubeconfig.as_ref()) {
        Some(path) => connect::following(path, None).await?.0,
        None => args.policy.cluster.own.deciding_client().await?.0,
    };
    // A cluster behind a proxy takes about twenty connections, and a container's soft limit can be 1,024 files.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let (manifests, replica) = (Manifests::load(gate)?, service::replica());
    let settings = fleet::Settings { policy, manifests, audit: args.audit, no_deny: args.no_deny, replica };
    let (fleet, termination) = (Arc::new(Fleet::new(management, settings)?), service::termination()?);
    info!(version = env!("CARGO_PKG_VERSION"), no_deny = args.no_deny, audit = args.audit, "starting a fleet");
    let (measured, probed) = (fleet.clone(), fleet.clone());
    let metrics = move |text: &mut String| measured.encode_metrics(text).and_then(|()| encode(text, &registry));
    let work = async { Ok(fleet.run(termination).await?) };
    args.service.host(metrics, move || probed.is_ready(), None, work).await?;
    Ok(Outcome::Yes)
}
