//! The inventory that asks AWS, and spends as little of each account's rate limit as it can.

mod autoscaling;
mod batcher;
mod cache;
mod ec2;
mod failure;
mod listing;
mod metrics;
mod reader;
mod role;
mod room;
mod rosters;
mod service;
mod sts;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use approver_core::{Look, NodeName, Unavailable, async_trait};
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use self::cache::MAX_AGE;
use self::metrics::Metrics;
use self::reader::Reader;
use self::sts::Sts;
pub use self::sts::{attest, own_account};
use crate::search::Search;
use crate::{Account, Attestation, Caller, Freshness, InstanceId, Instances, Inventory, Policy, Query, Region, names};

/// Reads EC2 and Auto Scaling, with look-ups merged, batched, cached and rate-limited for each account and region.
///
/// It needs `ec2:DescribeInstances` and `autoscaling:DescribeAutoScalingInstances`, and
/// `autoscaling:DescribeAutoScalingGroups` for `asgTags` and to clear a large backlog faster. For the policy's
/// `accounts` it needs `sts:AssumeRole` on their roles, which need the same.
#[derive(derive_more::Debug)]
#[debug("SdkInventory {{ .. }}")]
pub struct SdkInventory {
    policy: Policy,
    own_region: String,
    own: Reader,
    /// In the order of the policy's `accounts`.
    others: Vec<Reader>,
    /// By region.
    sts: HashMap<String, Sts>,
    metrics: Metrics,
}

impl SdkInventory {
    /// An inventory that reads what `policy` needs, and no other tags. Give the verifier the same
    /// policy, or entries that mention other tags will never match.
    pub fn new(config: &SdkConfig, policy: &Policy) -> Self {
        // Retries are ours, so that each takes a token from the rate limit.
        let config = config.to_builder().retry_config(RetryConfig::disabled()).build();
        let (metrics, mut sts) = (Metrics::default(), HashMap::new());
        let region_of = |config: &SdkConfig| config.region().map(ToString::to_string).unwrap_or_default();
        let mut reader = |account: &Account| {
            let config = account.sdk_config(&config);
            let region = region_of(&config);
            let metrics_of = |id| if policy.accounts.is_empty() { metrics.clone() } else { metrics.of(id, &region) };
            sts.entry(region.clone()).or_insert_with(|| Sts::new(&config, metrics_of(None)));
            Reader::new(&config, policy, metrics_of(account.id()))
        };
        let (own, others) = (reader(&Account::default()), policy.accounts.iter().map(reader).collect());
        Self { policy: policy.clone(), own_region: region_of(&config), own, others, sts, metrics }
    }

    /// Adds the inventory's metrics to `registry`, under the prefix `kube_approver`.
    #[must_use]
    pub fn metrics(self, registry: &mut Registry) -> Self {
        self.metrics.register(registry.sub_registry_with_prefix("kube_approver"));
        self
    }

    /// Tries the two calls that every look-up needs with the config that it was given, and returns the failures.
    pub async fn probe(&self) -> Vec<Unavailable> {
        self.own.probe().await
    }

    /// Every Auto Scaling group in that config's account and region, with its tags.
    pub async fn groups(&self) -> Result<BTreeMap<String, BTreeMap<String, String>>, Unavailable> {
        self.own.groups().await
    }

    /// Every instance, in any of the policy's accounts, that could be the node `name`.
    pub async fn named(&self, name: &NodeName) -> Instances {
        let query = names::query(name, &self.policy);
        Search::everywhere(self, &self.policy, Freshness::Recent, Look::First).find(&query).await
    }

    fn reader_of(&self, account: &Account) -> Result<&Reader, Unavailable> {
        let own = self.policy.all_accounts().zip(self.readers()).find(|(known, _)| *known == account);
        Ok(own.ok_or_else(|| Unavailable::new("the inventory was made for a policy without this account"))?.1)
    }

    fn readers(&self) -> impl Iterator<Item = &Reader> {
        std::iter::once(&self.own).chain(&self.others)
    }
}

#[async_trait]
impl Inventory for SdkInventory {
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
        let reader = self.reader_of(account)?;
        let find = reader.find(look, query, freshness);
        let mut found = if self.others.is_empty() {
            find.await?
        } else {
            let slow_accounts = || reader.is_slow().then(|| self.readers().filter(|it| it.is_slow()).count());
            Box::pin(reader.room.wait_for(find, slow_accounts)).await?
        };
        for instance in found.iter_mut().filter(|it| account.id().is_none() && !self.policy.is_own_account(&it.account))
        {
            Arc::make_mut(instance).is_proven_own = true;
        }
        Ok(found)
    }

    async fn terminated_in(&self, account: &Account) -> Result<Vec<InstanceId>, Unavailable> {
        self.reader_of(account)?.terminated().await
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        let Some(sts) = self.sts.get(attestation.region().map_or(&*self.own_region, Region::as_str)) else {
            return Ok(Caller::Refused("RegionNotConfigured".to_owned()));
        };
        let late = |_| Unavailable::new("STS gave no answer in time: it is slow, throttling or out of reach");
        timeout(2 * MAX_AGE, sts.caller(attestation)).await.map_err(late)?
    }
}
