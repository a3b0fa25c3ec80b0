//! `pki`: the opt-in controllers. And `crds`, which they need.

use std::path::PathBuf;

use anyhow::Result;
use approver_pki::Pki;
use approver_pki::trust::Publication;
use approver_pki::user::{Endpoint, MIN_TTL, UserLimits};
use prometheus_client::registry::Registry;
use serde::Deserialize;
use tracing::info;

use crate::connect::{self, ClusterArgs};
use crate::exit::{Outcome, bad_input};
use crate::logging::LogArgs;
use crate::service::{self, ServiceArgs};
use crate::{config, output};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver pki --enable users,trust --config pki.yaml --leader-election

Run it under a service account of its own: approving users' certificates is close to cluster-admin.")]
pub(crate) struct Args {
    /// The controllers to run
    #[arg(long, value_enum, value_delimiter = ',', required = true)]
    enable: Vec<Part>,

    /// A YAML or JSON file with the sections users, enrollment and trust
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    service: ServiceArgs,

    #[command(flatten)]
    log: LogArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Users,
    Enrollment,
    Trust,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    users: Option<UserLimits>,
    enrollment: EnrollmentConfig,
    trust: Publication,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct EnrollmentConfig {
    namespace: Option<String>,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let mut registry = Registry::default();
    args.log.install(&mut registry);
    let config: Config = config::load(args.config.as_deref())?;
    let cluster = args.cluster.config().await?;
    let client = connect::client(cluster.clone())?;
    let (election, leadership) = args.service.election(&client, "kube-approver-pki");

    let mut pki = Pki::new(client).leadership(leadership);
    if args.enable.contains(&Part::Users) {
        let limits = check_limits(config.users)?;
        let endpoint = Endpoint::new(&cluster, Some(&limits.server)).map_err(bad_input)?;
        pki = pki.users(limits, endpoint);
    }
    if args.enable.contains(&Part::Enrollment) {
        pki = pki.enrollment(&config.enrollment.namespace.unwrap_or(cluster.default_namespace), &mut registry);
    }
    if args.enable.contains(&Part::Trust) {
        if config.trust.is_empty() {
            return Err(bad_input("trust needs trust.clientCa or trust.frontProxyCa in --config"));
        }
        pki = pki.trust(config.trust);
    }

    let (readiness, termination) = (pki.readiness(), service::termination()?);
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let work = async {
        pki.run(termination).await;
        Ok(())
    };
    args.service.host(registry, move || readiness.is_ready(), election, work).await?;
    Ok(Outcome::Yes)
}

fn check_limits(limits: Option<UserLimits>) -> Result<UserLimits> {
    match limits {
        None => Err(bad_input("--enable users needs users.namespace, server, allowedUsers and maxTtl in --config")),
        Some(limits) if limits.allowed_users.is_empty() => Err(bad_input("users.allowedUsers allows nobody")),
        Some(limits) if limits.max_ttl < MIN_TTL => {
            Err(bad_input("users.maxTtl is under 10m, the least that Kubernetes grants"))
        }
        Some(limits) => Ok(limits),
    }
}

pub(crate) fn print_crds() -> Result<Outcome> {
    for crd in approver_pki::crds() {
        output::print(format!("---\n{}", serde_saphyr::to_string(&crd)?))?;
    }
    Ok(Outcome::Yes)
}
