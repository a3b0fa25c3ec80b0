//! `validate`: would `run` start on these files?

mod layer;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use approver_core::text::{list, quote};
use approver_ops::Config;
use approver_ops::expansion::Expanded;
use approver_ops::input::Input;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::EnvVar;
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use self::layer::Layer;
use super::{pki, run};
use crate::exit::Outcome;
use crate::output;
use crate::policy::with_warnings;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver validate config.yaml
  kube-approver validate values.yaml production.yaml
  kube-approver validate helm-release.yaml

Exits 0 or 2. Of Helm values it checks what reaches kube-approver; Helm checks the rest against the chart's schema.")]
pub(crate) struct Args {
    /// A config file, or files of Helm values with the last on top; - is standard input. The values may be inside an
    /// umbrella chart's, a HelmRelease or an Application
    #[arg(required_unless_present = "config", value_name = "FILE")]
    files: Vec<PathBuf>,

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
    Management,
    Workload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PkiValues {
    enable: Vec<pki::Part>,
    config: pki::Config,
}

pub(crate) fn execute(args: &Args) -> Result<Outcome> {
    let paths = if args.files.is_empty() { args.config.as_slice() } else { &args.files };
    let inputs = paths.iter().map(|path| Input::read(path)).collect::<Result<Vec<_>>>()?;
    let all = Input { name: list(inputs.iter().map(|input| &input.name)), text: String::new() };
    let (values, is_values) = match &inputs[..] {
        [only] => match Layer::of(only)? {
            Layer::Config => (Values { config: Some(only.settings()?), ..Default::default() }, false),
            // Read from its own text, so that an error has its line.
            Layer::Values(_) => (only.settings()?, true),
            Layer::Part(_) => (merge(&inputs, &all)?, true),
        },
        _ => (merge(&inputs, &all)?, true),
    };
    check(values, is_values).map_err(|error| all.error(error))?;
    output::print(format!("{}: valid {}\n", all.name, if is_values { "Helm values" } else { "config" }))?;
    Ok(Outcome::Yes)
}

fn merge(inputs: &[Input], all: &Input) -> Result<Values> {
    let mut merged = Value::Null;
    for input in inputs {
        match Layer::of(input)? {
            Layer::Values(values) | Layer::Part(values) => layer::lay(values, &mut merged),
            Layer::Config if input.settings::<Value>()?.as_object().is_none_or(|it| it.is_empty()) => {}
            Layer::Config => return Err(input.error("it has no values of this chart, and only those can be layered")),
        }
    }
    // By way of YAML, as the chart writes the config: a number there can be read as a name.
    let name = format!("the values of {}", all.name);
    Input { name, text: serde_saphyr::to_string(&merged)? }.settings()
}

fn check(Values { config, extra_args, extra_env, pki, .. }: Values, is_values: bool) -> Result<()> {
    let container = Expanded::new(&extra_args.unwrap_or_default(), &extra_env.unwrap_or_default());
    container.unknown().for_each(|it| warn!("{} is not checked, as its value is not in these files", quote(it)));
    let (run, config) = (run::parse(&container)?, config.unwrap_or_default());
    let admits_nobody = is_values && !config.admits_anybody() && !run.policy.is_given();
    let advice = if container.unknown().next().is_some() {
        "; if a variable gives that, add a last file whose extraEnv has its value"
    } else if admits_nobody {
        "; if these values are an overlay, pass the files beneath it first"
    } else {
        ""
    };
    with_warnings(run.policy.lay_over(config).map_err(|error| anyhow!("{error}{advice}"))?);
    let pki = pki.unwrap_or_default();
    pki.config.trust.warnings(Timestamp::now()).iter().for_each(|warning| warn!("{warning}"));
    pki.config.validate(&pki.enable)
}
