//! A valid config, and the approver that it describes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_cluster_api::ClusterName;
use approver_core::checks::{IpPrefixes, PrimaryAddressesOnly, ResolveDns, SystemResolver};
use approver_core::cluster::SlimNode;
use approver_core::identity::Records;
use approver_core::source::Place;
use approver_core::{Approver, NoCloud};
use futures::future::BoxFuture;
use kube::Client;
use prometheus_client::registry::Registry;

use crate::sources::{self, Support};
use crate::{Cloud, Config, Error, bad_input};

/// A [`Config`] that its source of identity can enforce.
#[derive(derive_more::Debug)]
#[debug("Policy {{ config: {config:?}, .. }}")]
pub struct Policy {
    config: Config,
    pub(crate) source: Box<dyn Support>,
}

impl Policy {
    /// Validates a config. Nothing is contacted.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        config.join_domains();
        let config = config.with_defaults();
        if config.records_identities() && !config.judges_clients() {
            let flaw = "recordIdentities must see client certificates, which this cloud or signers leaves out";
            return Err(Error::of(bad_input(flaw)));
        }
        Ok(Self { source: sources::of(&config).map_err(Error::of)?, config })
    }

    /// The binary's own: the same for one Cluster of this management cluster, as it is in a fleet.
    pub fn for_cluster(&self, name: &ClusterName, management: &Client) -> Result<Self> {
        let mut config = self.config.clone();
        let section = config.cluster_api.as_ref().filter(|it| it.covers(name.namespace(), name.name()));
        let section = section.ok_or_else(|| bad_input(format!("this policy is not for the Cluster {name}")))?;
        config.cluster_api = Some(section.for_cluster(name));
        Ok(Self { source: sources::cluster_api::support(&config, Some(management.clone()))?, config })
    }

    /// Its settings, with the defaults of `recordIdentities` and `verifyNodes` written out.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What is valid, and is most likely a mistake.
    pub fn warnings(&self) -> Vec<String> {
        let unused = sources::unused_aws_keys(&self.config).into_iter().map(|key| format!("{key} has no effect"));
        self.source.warnings().into_iter().chain(unused).collect()
    }

    /// The approver that asks the configured source, whose metrics go in `registry`. It gives the verdicts of `run` in
    /// the `judged` cluster, or in that of the controller which it is given to.
    ///
    /// Cluster API looks for its Machines in the `judged` cluster, unless it has a kubeconfig or runs in a pod.
    pub async fn approver(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Approver, Error> {
        let approver = self.approver_in_no_cluster(judged, registry).await.map_err(Error::of)?;
        Ok(judged.into_iter().fold(approver, Approver::in_cluster))
    }

    /// The binary's own: the same, but only the source reads the `judged` cluster.
    pub async fn approver_in_no_cluster(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Approver> {
        Ok(self.with_checks(Approver::new(self.source.verifier(judged, registry).await?)))
    }

    fn retention(&self) -> Option<Duration> {
        self.config.records_identities().then(|| self.config.identity_retention.unwrap_or(Records::RETENTION))
    }

    /// The binary's own: an approver that has its facts from files, and any notes on those.
    pub fn approver_on(&self, files: &[PathBuf]) -> Result<(Approver, Vec<String>)> {
        let (verifier, notes) = self.source.verifier_on(files)?;
        Ok((self.with_checks(Approver::new(verifier)), notes))
    }

    /// The binary's own: with `cloud: none`, an approver that has these Nodes as its source.
    pub fn approver_of_nodes(&self, nodes: &[SlimNode]) -> Option<Approver> {
        let source = || NoCloud::new(self.config.aws.domains.clone()).with_nodes(nodes);
        (self.config.cloud == Cloud::None).then(|| self.with_checks(Approver::new(source())))
    }

    /// The binary's own: fails if the approver could approve nothing. What it returns finds out where that runs.
    pub async fn start(&self) -> Result<BoxFuture<'static, Place>> {
        self.source.start().await
    }

    /// The binary's own: whether the source could have a machine of this id.
    pub fn is_machine_id(&self, text: &str) -> bool {
        self.source.is_machine_id(text)
    }

    pub(crate) fn with_checks(&self, approver: Approver) -> Approver {
        let config = &self.config;
        let prefixes = (!config.ip_prefixes.is_empty()).then(|| IpPrefixes(config.ip_prefixes.clone()));
        let mut approver = approver.signers(config.signers).ignore_nodes(config.ignore_nodes.clone());
        approver = approver.share(config.extra_ip_prefixes.clone());
        approver = self
            .retention()
            .into_iter()
            .fold(approver.reserve(config.reserved_ip_prefixes.clone()), Approver::keep_records);
        if let Some(limit) = config.max_expiration {
            approver = approver.max_expiration(limit);
        }
        if let Some(pattern) = &config.node_name_pattern {
            approver = approver.check(pattern.clone());
        }
        if let Some(prefixes) = &prefixes {
            approver = approver.check(prefixes.clone());
        }
        if config.primary_addresses_only {
            approver = approver.check(PrimaryAddressesOnly);
        }
        if config.resolve_dns {
            approver = approver.check(ResolveDns::new(SystemResolver, prefixes));
        }
        approver
    }
}
