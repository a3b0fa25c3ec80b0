//! The files that `--config` and `validate` take: a config file, or Helm values wherever teams keep those.

mod layer;

use std::path::Path;

use anyhow::Result;
use approver_core::Signers;
use approver_core::text::{list, quote};
use approver_ops::expansion::Expanded;
use approver_ops::input::Input;
use approver_ops::{Cloud, Config, bad_input};
use k8s_openapi::api::core::v1::EnvVar;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tracing::warn;

use self::layer::Layer;
use super::run_flags;

/// What a ConfigMap holds.
const LARGEST_CONFIG: usize = 1 << 20;

/// The Helm values that reach the program. `P` is those of `pki`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Values<P> {
    profile: Option<Profile>,
    config: Option<Config>,
    dry_run: Option<bool>,
    no_deny: Option<bool>,
    extra_args: Option<Vec<String>>,
    extra_env: Option<Vec<EnvVar>>,
    pub(super) pki: Option<P>,
    #[serde(skip)]
    names_signers: bool,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Profile {
    Kubeadm,
    Eks,
    Generic,
    Management,
    Workload,
    Fleet,
}

/// What `--config` says. Values that hold the approver back do so here too.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) config: Config,
    pub(super) dry_run: bool,
    pub(super) no_deny: bool,
}

impl Settings {
    pub(super) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(input) = path.map(Input::read).transpose()? else { return Ok(Self::default()) };
        match Values::<IgnoredAny>::read(std::slice::from_ref(&input))? {
            Some(values) => values.settings().map_err(|error| input.error(error)),
            None => Ok(Self { config: input.settings()?, ..Self::default() }),
        }
    }
}

impl<P: DeserializeOwned> Values<P> {
    /// Lays the files over each other, as Helm does. `None` if they are one config file.
    pub(super) fn read(inputs: &[Input]) -> Result<Option<Self>> {
        let (mut merged, mut own_text) = (Value::Null, None);
        for input in inputs {
            match Layer::of(input)? {
                Layer::Config if inputs.len() == 1 => return Ok(None),
                Layer::Config if input.settings::<Value>()?.as_object().is_none_or(|it| it.is_empty()) => {}
                Layer::Config => {
                    return Err(input.error("it has no values of this chart, and only those can be layered"));
                }
                Layer::Part(values) => layer::lay(values, &mut merged),
                Layer::Values(values) => {
                    own_text = Some(input).filter(|_| inputs.len() == 1);
                    layer::lay(values, &mut merged);
                }
            }
        }
        // Only its own text gives an error's line.
        let as_written: Option<Self> = own_text.map(Input::settings).transpose()?.flatten();
        let all = Input { name: list(inputs.iter().map(|input| &input.name)), text: String::new() };
        let as_helm_reads_it = serde_path_to_error::deserialize(&merged).map_err(|error| {
            let is_unquoted = error.inner().to_string().ends_with("expected a string");
            all.error(format!("{error}{}", if is_unquoted { "; that is how Helm reads it, so quote it" } else { "" }))
        })?;
        let size = serde_saphyr::to_string(&merged["config"])?.len();
        if size > LARGEST_CONFIG {
            let (size, limit) = (size.div_ceil(1024), LARGEST_CONFIG / 1024);
            return Err(all.error(format!("config takes {size} KiB, and the chart's ConfigMap holds {limit} KiB")));
        }
        Ok(Some(Self {
            names_signers: merged["config"]["signers"].is_string(),
            ..as_written.unwrap_or(as_helm_reads_it)
        }))
    }

    /// The pod's further flags and variables.
    pub(super) fn container(&self) -> Expanded {
        Expanded::new(self.extra_args.as_deref().unwrap_or_default(), self.extra_env.as_deref().unwrap_or_default())
    }

    /// What the chart's pod would run with.
    pub(super) fn settings(&self) -> Result<Settings> {
        let (container, is_eks) = (self.container(), self.profile == Some(Profile::Eks));
        container.unknown().for_each(|it| warn!("{} is left out, as its value is not in these files", quote(it)));
        let (run, mut config) = (run_flags::parse(&container)?, self.config.clone().unwrap_or_default());
        if is_eks && !self.names_signers {
            config.signers = Signers::Serving;
        }
        if self.profile == Some(Profile::Fleet) {
            config.cloud = Cloud::ClusterApi;
            config.cluster_api = Some(config.cluster_api.map_or_else(|| serde_json::from_str("{}"), Ok)?);
        }
        if config.cluster_api.is_some() && config.is_of_a_fleet() != (self.profile == Some(Profile::Fleet)) {
            return Err(bad_input(
                "config.clusterApi needs namespace and cluster, except under the profile fleet, which takes neither",
            ));
        }
        Ok(Settings {
            config: run.policy.adjust(config)?,
            dry_run: run.dry_run || self.dry_run.unwrap_or(false),
            no_deny: run.no_deny || self.no_deny.unwrap_or(is_eks),
        })
    }
}
