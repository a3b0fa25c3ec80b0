//! `pki`: the opt-in controllers. And `crds`, which they need.

use std::path::{Path, PathBuf};

use anyhow::Result;
use approver_ops::input::Input;
use approver_ops::{bad_input, connect};
use approver_pki::Pki;
use approver_pki::trust::Publication;
use approver_pki::user::{Endpoint, MIN_TTL, UserLimits};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use tracing::info;

use super::values;
use crate::connect::ClusterArgs;
use crate::exit::Outcome;
use crate::logging::LogArgs;
use crate::output;
use crate::service::{self, ServiceArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver pki --enable users,trust --config pki.yaml --leader-election

Run it under a service account of its own: approving users' certificates is close to cluster-admin.")]
pub(crate) struct Args {
    /// The controllers to run
    #[arg(long, value_enum, value_delimiter = ',', required = true)]
    enable: Vec<Part>,

    /// A YAML or JSON file with the sections users, enrollment and trust, or Helm values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    service: ServiceArgs,

    #[command(flatten)]
    pub(crate) log: LogArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Part {
    Users,
    Enrollment,
    Trust,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    users: Option<UserLimits>,
    enrollment: EnrollmentConfig,
    pub(super) trust: Publication,
}

/// The chart's value `pki`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Values {
    pub(super) enable: Vec<Part>,
    pub(super) config: Config,
}

impl Config {
    fn load(path: &Path) -> Result<Self> {
        let input = Input::read(path)?;
        match values::Values::<Values>::read(std::slice::from_ref(&input))? {
            Some(values) => Ok(values.pki.unwrap_or_default().config),
            None => input.settings(),
        }
    }

    /// Fails unless it has what each of `parts` needs.
    pub(super) fn validate(&self, parts: &[Part]) -> Result<()> {
        let flaw = parts.iter().find_map(|part| match (part, &self.users) {
            (Part::Users, None) => {
                Some("--enable users needs users.namespace, server, allowedUsers and maxTtl in --config")
            }
            (Part::Users, Some(limits)) if limits.allowed_users.is_empty() => Some("users.allowedUsers allows nobody"),
            (Part::Users, Some(limits)) if limits.max_ttl < MIN_TTL => {
                Some("users.maxTtl is under 10m, the least that Kubernetes grants")
            }
            (Part::Trust, _) if self.trust.is_empty() => {
                Some("trust needs trust.clientCa or trust.frontProxyCa in --config")
            }
            _ => None,
        });
        flaw.map_or(Ok(()), |flaw| Err(bad_input(flaw)))
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct EnrollmentConfig {
    namespace: Option<String>,
}

pub(crate) async fn execute(args: Args, mut registry: Registry) -> Result<Outcome> {
    let config = args.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    config.validate(&args.enable)?;
    let cluster = args.cluster.config().await?;
    let client = connect::client(cluster.clone())?;
    let (election, leadership) = args.service.election(&client, "kube-approver-pki");

    let mut pki = Pki::new(client).leadership(leadership).metrics(&mut registry);
    if let Some(limits) = config.users.filter(|_| args.enable.contains(&Part::Users)) {
        let endpoint = Endpoint::new(&cluster, Some(&limits.server)).map_err(bad_input)?;
        pki = pki.users(limits, endpoint);
    }
    if args.enable.contains(&Part::Enrollment) {
        pki = pki.enrollment(&config.enrollment.namespace.unwrap_or(cluster.default_namespace), &mut registry);
    }
    if args.enable.contains(&Part::Trust) {
        pki = pki.trust(config.trust);
    }

    let (readiness, termination) = (pki.readiness(), service::termination()?);
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let work = async {
        pki.run(termination).await;
        Ok(())
    };
    args.service.host(move |text| encode(text, &registry), move || readiness.is_ready(), election, work).await?;
    Ok(Outcome::Yes)
}

pub(crate) fn print_crds() -> Result<Outcome> {
    for crd in approver_pki::crds() {
        output::print(format!("---\n{}", serde_saphyr::to_string(&crd)?))?;
    }
    Ok(Outcome::Yes)
}
