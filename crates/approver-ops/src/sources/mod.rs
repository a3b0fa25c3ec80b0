//! The sources of identity that a config file can name. Each owns its section of that file, and its findings for `doctor`.

#[cfg(feature = "aws")]
pub(crate) mod aws;
pub(crate) mod cluster_api;
mod none;
mod static_list;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use approver_core::source::Place;
use approver_core::{ApiError, Approver, Reason, Verifier, async_trait};
use futures::future::BoxFuture;
use kube::Client;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::finding::Finding;
use crate::nodes::Node;
use crate::{Cloud, Config, bad_input};

#[cfg(not(feature = "aws"))]
pub(crate) const NO_AWS: &str = "cloud: aws needs the cargo feature `aws`, which this build was made without; \
    it has cloud none, cluster-api and static";

/// Fails if the source cannot enforce the config, and contacts nothing.
pub(crate) fn of(config: &Config) -> Result<Box<dyn Support>> {
    // A section that is passed over would look like a limit, and be none.
    let has_machines = matches!(config.cloud, Cloud::ClusterApi | Cloud::Static);
    let sections = [
        ("clusterApi", config.cluster_api.is_some() && config.cloud != Cloud::ClusterApi),
        ("static", config.static_list.is_some() && config.cloud != Cloud::Static),
        ("domains", has_machines && !config.aws.domains.is_empty()),
    ];
    let idle = sections.into_iter().filter(|(_, is_idle)| *is_idle).map(|(key, _)| key.to_owned());
    if let Some(key) = idle.chain(unused_aws_keys(config).into_iter().filter(|_| has_machines)).next() {
        return Err(bad_input(format!("{key} has no effect with cloud: {}", json!(config.cloud))));
    }
    match config.cloud {
        #[cfg(feature = "aws")]
        Cloud::Aws => aws::support(config),
        #[cfg(not(feature = "aws"))]
        Cloud::Aws => Err(bad_input(NO_AWS)),
        Cloud::ClusterApi => cluster_api::support(config, None),
        Cloud::Static => static_list::support(config),
        Cloud::None => none::support(config),
    }
}

/// The keys of the `aws` section that are set under another source, but for the domains.
pub(crate) fn unused_aws_keys(config: &Config) -> Vec<String> {
    let (own, unset) = (json!(config.aws), json!(Config::default().aws));
    let is_set = |(key, value): &(&String, &Value)| *key != "domains" && **value != unset[key] && **value != json!([]);
    let keys = own.as_object().into_iter().flatten().filter(is_set).filter(|_| config.cloud != Cloud::Aws);
    keys.map(|(key, _)| format!("aws.{key}")).collect()
}

/// What the commands need of a source. Only its verifier has a say in any verdict.
#[async_trait]
pub(crate) trait Support: Send + Sync {
    async fn verifier(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Arc<dyn Verifier>>;

    /// One that has its facts from files, and any notes on those.
    fn verifier_on(&self, _files: &[PathBuf]) -> Result<(Arc<dyn Verifier>, Vec<String>)> {
        Err(bad_input("only --cloud aws and --cloud cluster-api have a use for --inventory"))
    }

    /// What is valid, and is most likely a mistake.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Fails if the verifier could approve nothing. What it returns finds out where the approver itself is, which can
    /// take long.
    async fn start(&self) -> Result<BoxFuture<'static, Place>> {
        Ok(Box::pin(async { Place::default() }))
    }

    fn is_machine_id(&self, _text: &str) -> bool {
        false
    }

    /// How a new node must prove itself. It completes the sentence "a new node needs …".
    fn proofs(&self) -> String {
        String::new()
    }

    /// Whether a node could join on any of the cluster's bootstrap tokens.
    async fn check_tokens(&self, _client: &Client) -> Result<Vec<Finding>, ApiError> {
        Ok(Vec::new())
    }

    /// Adds its findings, and fails with the source's name if nothing can be looked up.
    async fn check_access(&self, _judged: &Client, _findings: &mut Vec<Finding>) -> Result<(), &'static str> {
        Ok(())
    }

    /// What is amiss between it and the cluster's Nodes and requests, beyond their verdicts.
    async fn check_cluster(&self, _judged: &Client, _approver: &Approver, _nodes: &[Node]) -> Vec<Finding> {
        Vec::new()
    }

    /// What to do about a Node that is refused for this reason, where the usual advice is not for this source.
    /// `is_listed_by_id` says whether it has a machine for the Node's `providerID`.
    fn advice(&self, _reason: Reason, _node: &Node, _is_listed_by_id: bool) -> Option<&'static str> {
        None
    }
}
