//! `cloud: aws`.

mod access;
pub(crate) mod connect;
mod inventory;
mod prefixes;
mod senders;
mod tokens;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use approver_aws::{AwsVerifier, InstanceId, Instances, Policy, PolicyError, Region, SdkInventory};
use approver_core::source::Place;
use approver_core::{ApiError, Approver, IpPrefix, Reason, Verifier, async_trait};
use aws_config::SdkConfig;
use futures::future::BoxFuture;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::sync::OnceCell;
use tracing::warn;

use super::Support;
use crate::finding::Finding;
use crate::nodes::Node;
use crate::{Config, bad_input};

struct Aws {
    as_written: Policy,
    /// What every IP SAN must be in, and what any node may have.
    ip_prefixes: [Vec<IpPrefix>; 2],
    /// The SDK's settings from their standard chain, and the policy with their region.
    connected: OnceCell<(SdkConfig, Policy)>,
    /// The first verifier's.
    inventory: OnceLock<Arc<SdkInventory>>,
}

pub(super) fn support(config: &Config) -> Result<Box<dyn Support>> {
    config.aws.validate().map_err(|error| match error {
        PolicyError::NothingAllowed => bad_input(format!("{error}, or give --allowed-asgs")),
        PolicyError::AttestationNeedsRoles => bad_input(format!("{error} (--cluster-id and --node-roles)")),
        _ => bad_input(error),
    })?;
    Ok(Box::new(Aws {
        as_written: config.aws.clone(),
        ip_prefixes: [config.ip_prefixes.clone(), config.extra_ip_prefixes.clone()],
        connected: OnceCell::new(),
        inventory: OnceLock::new(),
    }))
}

impl Aws {
    async fn connect(&self) -> Result<&(SdkConfig, Policy)> {
        self.connected.get_or_try_init(|| connect::with_region(self.as_written.clone())).await
    }

    fn policy(&self) -> &Policy {
        self.connected.get().map_or(&self.as_written, |(_, policy)| policy)
    }
}

#[async_trait]
impl Support for Aws {
    async fn verifier(&self, _: Option<&Client>, registry: &mut Registry) -> Result<Arc<dyn Verifier>> {
        let (sdk, policy) = self.connect().await?;
        let inventory = Arc::new(SdkInventory::new(sdk, policy).metrics(registry));
        _ = self.inventory.set(inventory.clone());
        Ok(Arc::new(AwsVerifier::new(policy.clone(), inventory)?))
    }

    fn verifier_on(&self, files: &[PathBuf]) -> Result<(Arc<dyn Verifier>, Vec<String>)> {
        let (inventory, notes) = inventory::read(files, self.policy())?;
        Ok((Arc::new(AwsVerifier::new(self.policy().clone(), inventory)?), notes))
    }

    fn warnings(&self) -> Vec<String> {
        let by_tags = self
            .policy()
            .allow
            .iter()
            .filter(|it| !it.instance_tags.is_empty() && it.node_labels.iter().next().is_some());
        let by_tags = by_tags.map(|entry| format!("whoever can tag an instance can give it the nodeLabels of {entry}"));
        self.policy().warnings().into_iter().chain(by_tags).collect()
    }

    async fn start(&self) -> Result<BoxFuture<'static, Place>> {
        let (sdk, policy) = self.connect().await?.clone();
        connect::credentials(&sdk).await?;
        Ok(Box::pin(async move {
            let account = approver_aws::own_account(&sdk).await;
            account.iter().flat_map(|own| policy.unread_account_warnings(own)).for_each(|warning| warn!("{warning}"));
            let account = Some(account.unwrap_or_else(|cause| format!("unknown: {cause}")));
            Place { group: None, account, region: policy.region.as_ref().map(Region::to_string) }
        }))
    }

    fn is_machine_id(&self, text: &str) -> bool {
        text.parse::<InstanceId>().is_ok()
    }

    fn proofs(&self) -> String {
        let policy = self.policy();
        let others = [
            policy.cluster_id.is_some().then_some("to run `kube-approver join`"),
            (!policy.node_roles.is_empty()).then_some("an IAM session of aws.nodeRoles"),
            policy.allow.iter().any(|it| it.allow_shared_token).then_some("any token where allowSharedToken is set"),
        ];
        Vec::from_iter(["a per-instance token"].into_iter().chain(others.into_iter().flatten())).join(", or ")
    }

    async fn check_tokens(&self, client: &Client) -> Result<Vec<Finding>, ApiError> {
        tokens::check(client, self.policy()).await
    }

    async fn check_access(&self, _: &Client, findings: &mut Vec<Finding>) -> Result<(), &'static str> {
        match self.connect().await {
            Ok((sdk, policy)) if access::check(sdk, policy, findings).await => return Ok(()),
            Ok(_) => {}
            Err(error) => findings.push(Finding::problem("region", error, "give --region, or set aws.region")),
        }
        Err("AWS")
    }

    async fn check_cluster(&self, judged: &Client, approver: &Approver, nodes: &[Node]) -> Vec<Finding> {
        let mut findings = Vec::from_iter(senders::check(judged, approver, self.policy()).await);
        if let Some(inventory) = self.inventory.get().filter(|_| approver.judges_serving()) {
            findings.extend(prefixes::check(approver, self.policy(), &self.ip_prefixes, inventory, nodes).await);
        }
        findings
    }

    fn advice(&self, reason: Reason, node: &Node, is_listed_by_id: bool) -> Option<&'static str> {
        (reason == Reason::INSTANCE_NOT_FOUND).then(|| match &node.provider {
            _ if is_in_another_region(node, self.policy()) => {
                "its providerID is of another region than the approver's; check aws.region, or add it to aws.accounts"
            }
            _ if is_listed_by_id => "its instance is listed under other names; see aws.nodeNameTag",
            _ if !node.slim.entry().1.ready => "it is not Ready; delete the Node if its instance is gone",
            Some(_) => {
                "its instance is of another account than the approver's (aws.accounts), or outside \
                 aws.vpcIds"
            }
            None => {
                "it is of another account, region or VPC than the approver's, or has a name that \
                 EC2 did not give (aws.nodeNameTag), or is not an EC2 instance"
            }
        })
    }
}

pub(crate) fn is_in_another_region(node: &Node, policy: &Policy) -> bool {
    node.provider.as_ref().and_then(|(zone, _)| Region::of_zone(zone)).is_some_and(|own| !policy.has_region(&own))
}

/// Every instance that could have a Node's name.
pub(crate) async fn namesakes(node: &Node, inventory: &SdkInventory) -> Instances {
    let Ok(name) = node.slim.name.parse() else { return Ok(Vec::new()) };
    inventory.named(&name).await
}
