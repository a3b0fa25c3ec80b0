//! `validate`: would `run` start on this file?

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::EnvVar;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::warn;

use super::pki;
use crate::config::{self, Config};
use crate::exit::Outcome;
use crate::input::Source;
use crate::{deployed, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver validate config.yaml
  kube-approver validate values.yaml

Exits 0 or 2. Of Helm values it checks what reaches kube-approver; Helm checks the rest against the chart's schema.")]
pub(crate) struct Args {
    /// A config file or a file of Helm values, or - for standard input
    #[arg(required_unless_present = "config")]
    file: Option<PathBuf>,

    /// The same, as the other commands take it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// The Helm values that reach the program.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Values {
    #[serde(rename = "profile")]
    _profile: Option<Profile>,
    config: Option<Config>,
    extra_args: Option<Vec<String>>,
    extra_env: Option<Vec<EnvVar>>,
    pki: Option<PkiValues>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Profile {
    Kubeadm,
    Eks,
    Generic,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PkiValues {
    enable: Vec<pki::Part>,
    config: pki::Config,
}

pub(crate) fn execute(args: &Args) -> Result<Outcome> {
    let source = Source::read(&args.file.clone().or(args.config.clone()).unwrap_or_default())?;
    let keys: HashMap<String, IgnoredAny> = config::parse(&source)?;
    let is_values = ["config", "profile", "image"].into_iter().any(|key| keys.contains_key(key));
    let values = if is_values {
        config::parse(&source)?
    } else {
        Values { config: Some(config::parse(&source)?), ..Default::default() }
    };

    let check = || {
        let Values { config, extra_args, extra_env, pki, .. } = values;
        let run = deployed::parse_run(&extra_args.unwrap_or_default(), &extra_env.unwrap_or_default())?;
        run.policy.lay_over(config.unwrap_or_default())?.with_warnings();
        let pki = pki.unwrap_or_default();
        pki.config.trust.warnings(Timestamp::now()).iter().for_each(|warning| warn!("{warning}"));
        pki.config.validate(&pki.enable)
    };
    check().map_err(|error| source.error(error))?;
    output::print(format!("{}: valid {}\n", source.name, if is_values { "Helm values" } else { "config" }))?;
    Ok(Outcome::Yes)
}
