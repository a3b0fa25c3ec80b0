//! The seam to the core.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use approver_core::identity::Origin;
use approver_core::source::{Changes, Fate, Found, Source};
use approver_core::{Context, NodeName, Reason, Request, San, Unavailable, async_trait};
use futures::future::try_join_all;
use kube::Client;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use crate::facts::Facts;
use crate::kinds::{Kind, Templates};
use crate::listing::Listing;
use crate::management::{Management, Store};
use crate::namespace::Namespace;
use crate::{Cluster, KubeadmConfig, Machine, MachinePool, Policy, Survey, Template};

/// One Cluster's Machines as a [`Source`], and so a [`Verifier`](approver_core::Verifier).
#[derive(derive_more::Debug)]
#[debug("ClusterApi {{ policy: {:?}, .. }}", shared.policy)]
pub struct ClusterApi {
    shared: Arc<Shared>,
    /// They end when this is dropped. One of a [`Fleet`](crate::Fleet) has none.
    watches: JoinSet<()>,
}

#[derive(derive_more::Debug)]
#[debug("ClusterApi")]
struct Shared {
    policy: Policy,
    store: Store,
    /// These two are `None` for a snapshot.
    management: Option<Arc<Management>>,
    changes: Option<Arc<Changes>>,
}

/// Objects as they were saved. Those of other namespaces are passed over.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// If the policy's is not among them, it is taken to exist and not to be paused.
    pub clusters: Vec<Cluster>,
    /// The Machines.
    pub machines: Vec<Machine>,
    /// The pools.
    pub machine_pools: Vec<MachinePool>,
    /// Their bootstrap configs.
    pub kubeadm_configs: Vec<KubeadmConfig>,
    /// What those were made from.
    pub templates: Vec<Template>,
}

impl ClusterApi {
    /// Starts to watch a management cluster, on the current tokio runtime. While its view is not current, requests are held.
    ///
    /// In the policy's namespace, the client needs `list` and `watch` on Clusters, Machines, KubeadmConfigs,
    /// KubeadmConfigTemplates and KubeadmControlPlanes, and `get` on the first two. If the policy has both
    /// `allowSharedToken` and a name with `*`, it needs `list` and `watch` on MachinePools too.
    pub fn watch(management: Client, policy: Policy) -> Self {
        let management = Management::new(management, policy.clone(), policy.namespace(), Arc::default());
        let mut it = Self::within(management.clone(), policy);
        it.watches.spawn(management.follow_all());
        it
    }

    pub(crate) fn within(management: Arc<Management>, policy: Policy) -> Self {
        let (store, changes) = (management.store.clone(), Some(management.listen(&policy)));
        Self {
            shared: Arc::new(Shared { policy, store, management: Some(management), changes }),
            watches: JoinSet::new(),
        }
    }

    /// One that asks no cluster.
    pub fn of_snapshot(snapshot: Snapshot, policy: Policy) -> Self {
        fn add<K: Kind>(namespace: &mut Namespace, objects: impl IntoIterator<Item = K>, policy: &Policy) {
            for it in objects.into_iter().filter(|it| it.place().0.is_none_or(|own| own == policy.namespace())) {
                let name = it.place().1.to_owned();
                K::set(namespace, &name, Some(it), policy);
            }
        }

        let (mut namespace, store) = (Namespace::default(), Store::default());
        namespace.set_cluster(policy.cluster(), Some(Cluster::default()));
        add(&mut namespace, snapshot.clusters, &policy);
        add(&mut namespace, snapshot.machines, &policy);
        add(&mut namespace, snapshot.machine_pools, &policy);
        add(&mut namespace, snapshot.kubeadm_configs, &policy);
        add(&mut namespace, snapshot.templates.into_iter().map(Templates::<false>), &policy);
        store.write().insert(policy.namespace().to_owned(), namespace);
        Self { shared: Arc::new(Shared { policy, store, management: None, changes: None }), watches: JoinSet::new() }
    }

    /// Adds its metrics to `registry`, under the prefix `kube_approver`.
    #[must_use]
    pub fn metrics(self, registry: &mut Registry) -> Self {
        registry.sub_registry_with_prefix("kube_approver").register_collector(Box::new(Metrics(self.shared.clone())));
        self
    }

    /// Whether its watches are current, and show the Cluster.
    pub fn is_in_sight(&self) -> bool {
        self.shared.is_in_sight()
    }

    /// What it knows, for a person.
    pub async fn survey(&self) -> Result<Survey, Unavailable> {
        self.with_facts(|facts| Ok(Survey::of(facts))).await
    }

    fn listing(&self, id: &str) -> Option<Arc<Listing>> {
        self.shared.as_last_seen(|facts| facts.machine(id).cloned())?
    }

    async fn with_facts<T>(&self, read: impl FnOnce(&Facts<'_>) -> Result<T, Unavailable>) -> Result<T, Unavailable> {
        let Shared { policy, management, .. } = &*self.shared;
        if let Some(management) = management {
            management.check_current().await?;
        }
        self.shared.as_last_seen(read).unwrap_or_else(|| {
            Err(Unavailable::new(format!(
                "the management cluster has no Cluster {} in the namespace {}; if that was moved, read it where it is now",
                policy.cluster(),
                policy.namespace()
            )))
        })
    }
}

impl Shared {
    /// `None` if there is no such Cluster.
    fn as_last_seen<T>(&self, read: impl FnOnce(&Facts<'_>) -> T) -> Option<T> {
        let (store, policy) = (self.store.read(), &self.policy);
        let namespace = store.get(policy.namespace())?;
        let roster = namespace.rosters.get(policy.cluster())?;
        Some(read(&Facts { namespace, roster, cluster: roster.cluster.as_ref()?, policy }))
    }

    fn is_in_sight(&self) -> bool {
        self.management.as_ref().is_none_or(|it| it.sees(self.policy.namespace(), self.policy.cluster()))
    }

    /// A watch that has just gone silent looks like a quiet one, so these are read again, and must be as they were seen.
    async fn confirm(&self, cluster: Cluster, machines: &[Arc<Listing>]) -> Result<(), Unavailable> {
        let (Some(management), policy) = (&self.management, &self.policy) else { return Ok(()) };
        let each = try_join_all(machines.iter().map(|it| management.get::<Machine>(policy, &it.name)));
        let (cluster_now, machines_now) = tokio::try_join!(management.get(policy, policy.cluster()), each)?;
        let is_as_seen =
            |(now, seen): (Option<Machine>, &Arc<Listing>)| now.is_some_and(|now| Listing::of(now, policy) == **seen);
        // The first is the requester's, whose token may be what sets it apart from the machine on record.
        let token_of = |it: &Listing| self.as_last_seen(|facts| facts.namespace.token_of(it).cloned())?;
        let has_its_token = match machines.first().and_then(|it| it.config.clone().zip(token_of(it))) {
            Some((config, seen)) => management.token_in(policy, &config).await? == Some(seen),
            None => true,
        };
        (cluster_now == Some(cluster) && has_its_token && machines_now.into_iter().zip(machines).all(is_as_seen))
            .then_some(())
            .ok_or_else(|| Unavailable::new("the watches on the management cluster are behind"))
    }
}

#[async_trait]
impl Source for ClusterApi {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        let to_confirm = |facts: &Facts<'_>| context.wants_fresh_facts.then(|| facts.cluster.clone());
        // The records are weighed by the Machines' tokens, so those must be known first.
        let holders = match self.shared.policy.lets_pick_names() {
            true => self.with_facts(|_| Ok(())).await.and_then(|()| context.holders(request.node()))?,
            false => Vec::new(),
        };
        let ((found, machines), cluster) =
            self.with_facts(|facts| Ok((facts.find(request, context, &holders)?, to_confirm(facts)))).await?;
        if let Some(cluster) = cluster {
            self.shared.confirm(cluster, &machines).await?;
        }
        Ok(found)
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        let policy = &self.shared.policy;
        let Some(name) = policy.machine_of(machine) else { return Ok(Fate::Unknown) };
        let is_listed = |facts: &Facts<'_>| facts.machine(machine).or(facts.roster.pool_of(name)).is_some();
        let seen = self.with_facts(|facts| Ok((is_listed(facts), facts.cluster.is_paused))).await?;
        let management = match (seen, &self.shared.management) {
            ((true, _), _) => return Ok(Fate::Alive),
            ((_, true), _) => return Ok(Fate::Unknown),
            (_, None) => return Ok(Fate::Gone),
            (_, Some(management)) => management,
        };
        let is_at_rest = || management.is_at_rest(policy);
        Ok(match (is_at_rest().await?, management.get::<Machine>(policy, name).await?, is_at_rest().await?) {
            (_, Some(_), _) => Fate::Alive,
            (true, None, true) => Fate::Gone,
            _ => Fate::Unknown,
        })
    }

    async fn ended(&self) -> Result<HashSet<String>, Unavailable> {
        let Shared { policy, management, .. } = &*self.shared;
        let ids = |facts: &Facts<'_>| Ok(HashSet::from_iter(facts.roster.ended().map(|name| policy.id_of(name))));
        let ended = self.with_facts(ids).await?;
        // The watch on the Cluster may be behind that on its Machines.
        match management {
            Some(management) if !ended.is_empty() && !management.is_at_rest(policy).await? => Ok(HashSet::new()),
            _ => Ok(ended),
        }
    }

    fn listed(&self) -> Vec<Vec<NodeName>> {
        let names =
            |facts: &Facts<'_>| facts.roster.machines.values().map(|it| it.all_names().cloned().collect()).collect();
        self.shared.as_last_seen(names).unwrap_or_default()
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn token_of(&self, machine: &str) -> Option<String> {
        self.shared.as_last_seen(|facts| facts.namespace.token_of(facts.machine(machine)?).cloned())?
    }

    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        self.shared.as_last_seen(|facts| facts.id_by_provider(provider_id))?
    }

    fn ends_with_its_node(&self, machine: &str) -> bool {
        let is_pooled =
            |facts: &Facts<'_>| facts.policy.machine_of(machine).and_then(|it| facts.roster.pool_of(it)).is_some();
        self.shared.as_last_seen(is_pooled).unwrap_or_default()
    }

    /// A list that is empty says nothing, as after a move.
    fn has_given_up(&self, machine: &str, address: IpAddr) -> bool {
        self.listing(machine).is_some_and(|it| !it.addresses.is_empty() && !it.addresses.contains(&San::Ip(address)))
    }

    /// A move brings a Machine without its addresses, and so without the names that are among them.
    fn may_lack_names(&self, machine: &str) -> bool {
        self.listing(machine).is_some_and(|it| it.is_trusted() && it.addresses.is_empty() && !it.entries.is_empty())
    }

    fn copied_label_keys(&self, machine: &str) -> BTreeSet<String> {
        self.listing(machine).iter().flat_map(|it| it.copied_labels.clone()).collect()
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        self.shared.policy.allow.iter().flat_map(|entry| entry.node_labels.keys()).collect()
    }

    fn advice(&self, reason: Reason) -> Option<&str> {
        (reason == Reason::INSTANCE_AMBIGUOUS).then_some("if one is being deleted, this ends when it is gone")
    }

    fn changes(&self) -> Option<&Changes> {
        self.shared.changes.as_deref()
    }
}

#[derive(Debug)]
struct Metrics(Arc<Shared>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let machines = self.0.as_last_seen(|facts| facts.roster.machines.len()).unwrap_or_default();
        for (name, help, value) in [
            (
                "cluster_api_synced",
                "Whether the Cluster is in sight in its management cluster.",
                u64::from(self.0.is_in_sight()),
            ),
            ("cluster_api_machines", "The Cluster's Machines, as last seen.", machines as u64),
        ] {
            let gauge = ConstGauge::new(value);
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
