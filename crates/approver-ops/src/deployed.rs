//! The approver as a cluster runs it: the chart's workload, with its flags and config file.
//!
//! Any tenant can give a workload the chart's labels. Only an admin can give its service account the approver's rights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use approver_cluster_api::ClusterName;
use approver_core::cluster::Objects;
use approver_core::text::list;
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec};
use kube::{Api, Client, Resource};
use serde::Deserialize;

use crate::Config;
use crate::expansion::Expanded;
use crate::input::Input;
use crate::rights::{CERTIFICATES, CORE, Right, ServiceAccount, is_allowed};

pub const DEFAULT_LEASE: &str = "kube-approver";
/// What every release of the chart has, whatever its names are overridden to.
const COMPONENT: &str = "app.kubernetes.io/component=approver";
/// That of the profile `fleet`, which judges other clusters than the one that it is in.
const FLEET: &str = "app.kubernetes.io/component=fleet";
const CONTAINER: &str = "kube-approver";

/// Reads the flags and variables of a `run` other than this process. Only the binary knows them.
pub type ReadFlags = fn(&Expanded) -> Result<Flags>;

pub struct Flags {
    pub dry_run: bool,
    pub leader_election: bool,
    pub lease_namespace: Option<String>,
    pub lease: Option<String>,
    pub config: Option<PathBuf>,
    /// Lays the policy flags over that file.
    pub lay_over: Box<dyn Fn(Config) -> Result<Config> + Send + Sync>,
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
pub struct Pods {
    #[serde(rename = "replicas", alias = "currentNumberScheduled")]
    pub all: u32,
    #[serde(rename = "readyReplicas", alias = "numberReady")]
    pub ready: u32,
    #[serde(rename = "updatedReplicas", alias = "updatedNumberScheduled")]
    pub updated: u32,
}

#[derive(Deserialize)]
struct Files {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

#[derive(derive_more::Display)]
#[display("{workload} in {namespace}")]
pub struct Installation {
    /// As kubectl takes it, such as `daemonset/kube-approver`.
    pub workload: String,
    pub namespace: String,
    pub pods: Pods,
    pub run: Flags,
    pub(crate) account: ServiceAccount,
    /// If not, it is a dry run that may list CSRs, and no command that writes may go by it.
    pub may_approve: bool,
    pod: PodSpec,
    container: Container,
    expanded: Expanded,
}

/// The workloads that have the chart's labels.
#[derive(Default)]
pub struct Deployed {
    pub installations: Vec<Installation>,
    /// The names of those whose accounts lack the rights.
    pub passed_over: Vec<String>,
}

impl Deployed {
    /// Nothing in a look-alike can make this fail.
    pub async fn read(client: &Client, read_flags: ReadFlags) -> Result<Self> {
        let mut deployed = Self::default();
        let [daemon_sets, deployments] = [
            Candidate::all::<DaemonSet>(client, COMPONENT).await?,
            Candidate::all::<Deployment>(client, COMPONENT).await?,
        ];
        for candidate in daemon_sets.into_iter().chain(deployments) {
            let (name, may_approve) = (candidate.to_string(), candidate.account.may_approve(client).await?);
            let to_list = Right::to("list", CERTIFICATES, "certificatesigningrequests");
            let may_read = may_approve || is_allowed(client, Some(&candidate.account), to_list).await?;
            match may_read.then(|| candidate.install(read_flags, may_approve)) {
                Some(Ok(it)) if may_approve || it.run.dry_run => deployed.installations.push(it),
                Some(Err(error)) if may_approve => {
                    return Err(error.context(format!("this version cannot read the flags of {name}")));
                }
                _ => deployed.passed_over.push(name),
            }
        }
        Ok(deployed)
    }

    /// The fleets of a management cluster, each with its config. One counts only if its account may read the Secrets of
    /// every namespace that it claims, which makes it an admin of those Clusters already.
    pub async fn fleets(client: &Client, read_flags: ReadFlags) -> Result<Vec<(Installation, Config)>> {
        let mut fleets = Vec::new();
        'candidates: for candidate in Candidate::all::<Deployment>(client, FLEET).await? {
            let Ok(installation) = candidate.install(read_flags, true) else { continue };
            let Ok(config) = installation.config(client).await else { continue };
            let Some(section) = config.cluster_api.as_ref().filter(|it| it.is_of_a_fleet()) else { continue };
            for namespace in section.namespaces() {
                let to_read = Right::to("get", CORE, "secrets").within(namespace);
                if !is_allowed(client, Some(&installation.account), to_read).await? {
                    continue 'candidates;
                }
            }
            fleets.push((installation, config));
        }
        Ok(fleets)
    }

    /// The one of those that is for this Cluster.
    pub async fn fleet_of(
        client: &Client,
        read_flags: ReadFlags,
        name: &ClusterName,
    ) -> Result<(Installation, Config)> {
        let mut fleets = Self::fleets(client, read_flags).await?;
        fleets.retain(|(_, config)| config.cluster_api.iter().any(|it| it.covers(name.namespace(), name.name())));
        ensure!(fleets.len() < 2, "several fleets serve {name}: {}", list(fleets.iter().map(|(it, _)| it)));
        fleets
            .pop()
            .with_context(|| format!("no release with the profile fleet serves the namespace {}", name.namespace()))
    }
}

/// A workload that has the chart's labels.
#[derive(derive_more::Display)]
#[display("{workload} in {}", account.namespace)]
struct Candidate {
    workload: String,
    pods: Pods,
    account: ServiceAccount,
    pod: PodSpec,
    container: Container,
}

impl Candidate {
    async fn all<K: Resource<DynamicType = ()>>(client: &Client, labels: &str) -> Result<Vec<Self>> {
        let workloads = Objects::<Workload>::of(Api::<K>::all(client.clone())).labels(labels).list();
        let candidate = |Workload { metadata: Metadata { name, namespace }, spec, status: pods }| {
            let (workload, pod) = (format!("{}/{name}", K::kind(&()).to_lowercase()), spec.template.spec);
            let container = pod.containers.iter().find(|it| it.name == CONTAINER)?.clone();
            let name = pod.service_account_name.clone().unwrap_or_else(|| "default".to_owned());
            Some(Self { workload, pods, account: ServiceAccount { namespace, name }, pod, container })
        };
        Ok(workloads.try_collect::<Vec<_>>().await?.into_iter().flatten().filter_map(candidate).collect())
    }

    fn install(self, read_flags: ReadFlags, may_approve: bool) -> Result<Installation> {
        let Self { workload, pods, account, pod, container } = self;
        let flags = container.args.as_deref().and_then(|args| args.get(1..)).unwrap_or_default();
        let expanded = Expanded::new(flags, container.env.as_deref().unwrap_or_default());
        let (run, namespace) = (read_flags(&expanded)?, account.namespace.clone());
        Ok(Installation { workload, namespace, pods, run, account, may_approve, pod, container, expanded })
    }
}

impl Installation {
    /// The one that decides, or else the one that shadows.
    pub fn choose(all: &[Self]) -> Result<Option<&Self>> {
        let is_shadow = all.iter().all(|it| it.run.dry_run);
        match Vec::from_iter(all.iter().filter(|it| it.run.dry_run == is_shadow))[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => bail!("there are several approvers: {}", list(several)),
        }
    }

    /// The namespace and name of its Lease.
    pub(crate) fn lease(&self) -> (&str, &str) {
        let Flags { lease_namespace, lease, .. } = &self.run;
        (lease_namespace.as_deref().unwrap_or(&self.namespace), lease.as_deref().unwrap_or(DEFAULT_LEASE))
    }

    /// Its config file, with its flags and variables laid over it.
    pub async fn config(&self, client: &Client) -> Result<Config> {
        let is_hidden = self.expanded.unknown().next().is_some();
        ensure!(!is_hidden && self.container.env_from.is_none(), "{self} takes variables from other objects");

        let from_file = match &self.run.config {
            Some(path) => self.file(client, path).await?.settings()?,
            None => Config::default(),
        };
        let mut config = (self.run.lay_over)(from_file)?;
        config.join_domains();
        #[cfg(feature = "aws")]
        if config.aws.region.is_none() {
            config.aws.region = self.expanded.variables.get("AWS_REGION").and_then(|region| region.parse().ok());
        }
        Ok(config)
    }

    async fn file(&self, client: &Client, path: &Path) -> Result<Input> {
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
        Ok(Input { text: text.with_context(|| format!("there is no {name}"))?, name })
    }
}
