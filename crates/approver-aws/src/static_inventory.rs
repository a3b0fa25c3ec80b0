//! An inventory in memory: for offline checks, and as the fake cloud of tests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use approver_core::{Look, Unavailable, async_trait};
use parking_lot::{Mutex, MutexGuard};

use crate::inventory::no_sts;
use crate::{Account, Attestation, Caller, Freshness, Instance, InstanceId, Instances, Inventory, Query};

/// A set of instances. Clones share it, so a test can change the cloud under a verifier.
#[derive(Clone, Debug, Default)]
pub struct StaticInventory(pub(crate) Arc<Mutex<Cloud>>);

#[derive(Debug, Default)]
pub(crate) struct Cloud {
    instances: BTreeMap<InstanceId, Arc<Instance>>,
    /// The instances that have ever answered to each query.
    index: HashMap<Query, BTreeSet<InstanceId>>,
    /// The attestations that the fake STS knows, and who signed each.
    pub(crate) signers: HashMap<Attestation, String>,
    pub(crate) fault: Option<Unavailable>,
    pub(crate) account_faults: Vec<(Account, Unavailable)>,
    pub(crate) lookups: usize,
}

impl Cloud {
    fn check(&self, account: &Account) -> Result<(), Unavailable> {
        self.account_faults.iter().find(|(failing, _)| failing == account).map_or(Ok(()), |(_, it)| Err(it.clone()))
    }
}

impl StaticInventory {
    /// Adds an instance, or replaces the one with its id.
    pub fn insert(&self, instance: Instance) {
        let mut cloud = self.0.lock();
        for query in Query::all_for(&instance) {
            cloud.index.entry(query).or_default().insert(instance.id.clone());
        }
        cloud.instances.insert(instance.id.clone(), Arc::new(instance));
    }

    /// The cloud, for one look-up that is counted and may fail.
    fn ask(&self) -> Result<MutexGuard<'_, Cloud>, Unavailable> {
        let mut cloud = self.0.lock();
        cloud.lookups += 1;
        cloud.fault.clone().map_or(Ok(cloud), Err)
    }
}

impl FromIterator<Instance> for StaticInventory {
    fn from_iter<T: IntoIterator<Item = Instance>>(instances: T) -> Self {
        let inventory = Self::default();
        instances.into_iter().for_each(|instance| inventory.insert(instance));
        inventory
    }
}

#[async_trait]
impl Inventory for StaticInventory {
    async fn find_in(&self, account: &Account, query: &Query, _: Freshness, _: Look) -> Instances {
        let cloud = self.ask()?;
        cloud.check(account)?;
        let candidates = cloud.index.get(query).into_iter().flatten().filter_map(|id| cloud.instances.get(id));
        Ok(candidates.filter(|instance| query.matches(instance)).cloned().collect())
    }

    async fn terminated_in(&self, account: &Account) -> Result<Vec<InstanceId>, Unavailable> {
        let cloud = self.ask()?;
        cloud.check(account)?;
        Ok(cloud.instances.values().filter(|it| it.is_terminated()).map(|it| it.id.clone()).collect())
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        let signers = &self.ask()?.signers;
        if signers.is_empty() {
            return Err(no_sts());
        }
        Ok(match signers.get(attestation) {
            Some(arn) => Caller::Arn(arn.clone()),
            None => Caller::Refused("SignatureDoesNotMatch".to_owned()),
        })
    }
}
