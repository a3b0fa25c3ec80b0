//! The approver as a cluster runs it: the chart's workload, with its flags and config file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use approver_core::cluster::Objects;
use approver_core::text::{causes, list, printable};
use clap::{Args, FromArgMatches};
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec};
use kube::{Api, Client, Resource};
use serde::Deserialize;

use crate::commands::run;
use crate::config::{self, Config};
use crate::exit::bad_input;
use crate::expansion::Expanded;
use crate::input::Source;
use crate::policy::{Policy, PolicyArgs};
use crate::variables;

/// What every release of the chart has, whatever its names are overridden to.
const COMPONENT: &str = "app.kubernetes.io/component=approver";
const CONTAINER: &str = "kube-approver";

/// The policy that was given, or else the deployed one.
pub(crate) async fn policy_or(args: &PolicyArgs) -> Result<Policy> {
    if args.is_given() {
        return args.resolve();
    }
    let read = async {
        let client = args.cluster.client().await?;
        let installations = Installation::all(&client).await?;
        let chosen = Installation::choose(&installations)?.context("the chart is not installed")?;
        let config = chosen.config(&client).await?;
        eprintln!("using the config of {chosen}");
        anyhow::Ok(config)
    };
    let config = read.await.map_err(|error| {
        let cause = causes(error.as_ref());
        bad_input(format!(
            "no instance is allowed: give --config or --allowed-asgs, as no deployed config was read: {cause}"
        ))
    })?;
    args.lay_over(config).map(Policy::with_warnings)
}

/// Reads the flags and variables of a `run` other than this process.
pub(crate) fn parse_run(container: &Expanded) -> Result<run::Args> {
    let command = run::Args::augment_args(clap::Command::new("run")).no_binary_name(true);
    let matches = variables::from_map(command, &container.variables).try_get_matches_from(&container.flags);
    matches.and_then(|matches| run::Args::from_arg_matches(&matches)).map_err(|error| {
        anyhow!(printable(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "), 400))
    })
}

#[derive(Deserialize)]
struct Workload {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Pods,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: String,
}

#[derive(Deserialize)]
struct Spec {
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

/// The status of a Deployment, or of a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pods {
    #[serde(rename = "replicas", alias = "currentNumberScheduled")]
    pub(crate) all: u32,
    #[serde(rename = "readyReplicas", alias = "numberReady")]
    pub(crate) ready: u32,
    #[serde(rename = "updatedReplicas", alias = "updatedNumberScheduled")]
    pub(crate) updated: u32,
}

#[derive(Deserialize)]
struct Files {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub(crate) struct Installation {
    /// As kubectl takes it, such as `daemonset/kube-approver`.
    pub(crate) workload: String,
    pub(crate) namespace: String,
    pub(crate) pods: Pods,
    pub(crate) run: run::Args,
    pod: PodSpec,
    container: Container,
    expanded: Expanded,
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.workload, self.namespace)
    }
}

impl Installation {
    pub(crate) async fn all(client: &Client) -> Result<Vec<Self>> {
        let (mut all, more) =
            tokio::try_join!(Self::of_kind::<DaemonSet>(client), Self::of_kind::<Deployment>(client))?;
        all.extend(more);
        Ok(all)
    }

    /// The one that decides, or else the one that shadows.
    pub(crate) fn choose(all: &[Self]) -> Result<Option<&Self>> {
        let is_shadow = all.iter().all(|it| it.run.dry_run);
        match Vec::from_iter(all.iter().filter(|it| it.run.dry_run == is_shadow))[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => bail!("there are several approvers: {}", list(several)),
        }
    }

    async fn of_kind<K: Resource<DynamicType = ()>>(client: &Client) -> Result<Vec<Self>> {
        let workloads = Objects::<Workload>::of(Api::<K>::all(client.clone())).labels(COMPONENT).list();
        let mut found = Vec::new();
        for workload in workloads.try_collect::<Vec<_>>().await? {
            let Workload { metadata: Metadata { name, namespace }, spec, status: pods } = workload?;
            let (workload, pod) = (format!("{}/{name}", K::kind(&()).to_lowercase()), spec.template.spec);
            let Some(container) = pod.containers.iter().find(|it| it.name == CONTAINER).cloned() else { continue };
            let flags = container.args.as_deref().and_then(|args| args.get(1..)).unwrap_or_default();
            let expanded = Expanded::new(flags, container.env.as_deref().unwrap_or_default());
            let run = parse_run(&expanded)
                .with_context(|| format!("this version cannot read the flags of {workload} in {namespace}"))?;
            found.push(Self { workload, namespace, pods, run, pod, container, expanded });
        }
        Ok(found)
    }

    pub(crate) fn service_account(&self) -> &str {
        self.pod.service_account_name.as_deref().unwrap_or("default")
    }

    /// The namespace and name of its Lease.
    pub(crate) fn lease(&self) -> (&str, &str) {
        let service = &self.run.service;
        (
            service.leader_election_namespace.as_deref().unwrap_or(&self.namespace),
            service.leader_election_id.as_deref().unwrap_or(run::DEFAULT_LEASE),
        )
    }

    /// Its config file, with its flags and variables laid over it.
    pub(crate) async fn config(&self, client: &Client) -> Result<Config> {
        let is_hidden = self.expanded.unknown().next().is_some();
        ensure!(!is_hidden && self.container.env_from.is_none(), "{self} takes variables from other objects");

        let from_file = match &self.run.policy.config {
            Some(path) => config::parse(&self.file(client, path).await?)?,
            None => Config::default(),
        };
        let mut config = self.run.policy.lay_over(from_file)?.config;
        let region = || self.expanded.variables.get("AWS_REGION")?.parse().ok();
        config.aws.region = config.aws.region.take().or_else(region);
        Ok(config)
    }

    async fn file(&self, client: &Client, path: &Path) -> Result<Source> {
        let place = || {
            let mut mounts = self.container.volume_mounts.iter().flatten();
            let mount = mounts.find(|mount| path.parent() == Some(Path::new(&mount.mount_path)))?;
            let volume = self.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
            Some((&volume.config_map.as_ref()?.name, path.file_name()?.to_str()?))
        };
        let (name, key) = place().with_context(|| format!("the config file of {self} is not in a ConfigMap"))?;
        let maps = Objects::<Files>::of(Api::<ConfigMap>::namespaced(client.clone(), &self.namespace));
        let text = maps.get(name).await?.transpose()?.and_then(|mut files| files.data.remove(key));
        let name = format!("{key} of configmap/{name} in {}", self.namespace);
        Ok(Source { text: text.with_context(|| format!("there is no {name}"))?, name })
    }
}
