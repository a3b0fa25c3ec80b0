//! The sources of identity that a config file can name. Each owns its section of that file, and its findings for `doctor`.

#[cfg_attr(not(feature = "aws"), path = "without_aws.rs")]
pub(crate) mod aws;
mod cluster_api;
mod none;
mod static_list;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use approver_core::IpPrefix;
use approver_core::csr::CertificateSigningRequest;
use approver_core::source::Place;
use approver_core::{ApiError, Reason, Unavailable, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::finding::Finding;
use crate::init::{Drafted, Order};
use crate::nodes::Node;
use crate::{Cloud, Config, bad_input};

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
        Cloud::Aws => aws::support(config),
        Cloud::ClusterApi => cluster_api::support(config),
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

/// `client` is for the cluster whose Nodes must pass.
pub async fn draft(client: impl Future<Output = Result<Client>>, order: &Order) -> Result<Drafted> {
    match order.base.cloud {
        Cloud::Aws => aws::draft(client, order).await,
        Cloud::ClusterApi => cluster_api::draft(&client.await?, order).await,
        Cloud::Static => static_list::draft(&client.await?, order).await,
        Cloud::None => Err(bad_input("--cloud none has no machines to draft from; see --cloud static")),
    }
}

/// What the commands need of a source. Only its verifier has a say in any verdict.
#[async_trait]
pub(crate) trait Support: Send + Sync {
    /// Whether [`verifier`](Self::verifier) has a use for the cluster that is judged.
    fn may_read_the_judged_cluster(&self) -> bool {
        false
    }

    async fn verifier(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Arc<dyn Verifier>>;

    /// One that has its facts from files, and any notes on those.
    fn verifier_on(&self, _files: &[PathBuf]) -> Result<(Arc<dyn Verifier>, Vec<String>)> {
        Err(bad_input("only --cloud aws and --cloud cluster-api have a use for --inventory"))
    }

    /// What is valid, and is most likely a mistake.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Fails if the verifier could approve nothing.
    async fn check_credentials(&self) -> Result<()> {
        Ok(())
    }

    /// Where the approver itself is, for its first log line.
    async fn whereabouts(&self) -> Place {
        Place::default()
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

    /// What a request comes from, if the policy should know that and does not.
    fn unknown_sender(&self, _csr: &CertificateSigningRequest) -> Option<String> {
        None
    }

    fn check_senders(&self, _unknown: &BTreeSet<String>) -> Option<Finding> {
        None
    }

    /// The ranges in which it lets a node have any address, if there are any and it knows whose some of those are.
    async fn open_ranges(&self, _nodes: &[Node]) -> Result<Option<Ranges>, Unavailable> {
        Ok(None)
    }

    /// What to do about a Node for which it lists no machine. `is_listed_by_id` is about its `providerID`.
    fn why_unlisted(&self, _node: &Node, _is_listed_by_id: bool) -> &'static str {
        "delete the Node if its machine is gone"
    }

    /// What to do about a Node that is refused for this reason, where the usual advice is not for this source.
    fn fix(&self, _reason: Reason) -> Option<&'static str> {
        None
    }
}

pub(crate) struct Ranges {
    pub(crate) prefixes: Vec<IpPrefix>,
    /// The Node whose machine has each address, as far as that is known.
    pub(crate) owners: BTreeMap<IpAddr, String>,
}
