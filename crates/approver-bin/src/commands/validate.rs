//! `validate`: would `run` start on these files?

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use approver_core::text::list;
use approver_ops::Policy;
use approver_ops::input::Input;
use jiff::Timestamp;
use tracing::warn;

use super::pki;
use super::values::Values;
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

pub(crate) fn execute(args: &Args) -> Result<Outcome> {
    let paths = if args.files.is_empty() { args.config.as_slice() } else { &args.files };
    let inputs = paths.iter().map(|path| Input::read(path)).collect::<Result<Vec<_>>>()?;
    let all = Input { name: list(inputs.iter().map(|input| &input.name)), text: String::new() };
    let (checked, what) = match Values::read(&inputs)? {
        Some(values) => (check(values), "Helm values"),
        None => (Policy::new(inputs[0].settings()?).map(with_warnings).map(drop).map_err(Into::into), "config"),
    };
    checked.map_err(|error| all.error(error))?;
    output::print(format!("{}: valid {what}\n", all.name))?;
    Ok(Outcome::Yes)
}

fn check(values: Values<pki::Values>) -> Result<()> {
    let config = values.settings()?.config;
    let advice = if values.container().unknown().next().is_some() {
        "; if a variable gives that, add a last file whose extraEnv has its value"
    } else if !config.admits_anybody() {
        "; if these values are an overlay, pass the files beneath it first"
    } else {
        ""
    };
    with_warnings(Policy::new(config).map_err(|error| anyhow!("{error}{advice}"))?);
    let pki = values.pki.unwrap_or_default();
    pki.config.trust.warnings(Timestamp::now()).iter().for_each(|warning| warn!("{warning}"));
    pki.config.validate(&pki.enable)
}
