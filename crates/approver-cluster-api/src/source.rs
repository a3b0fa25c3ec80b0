//! The seam to the core.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use approver_core::identity::Origin;
use approver_core::source::{Changes, Fate, Found, Source};
use approver_core::{Context, NodeName, Reason, Request, San, Unavailable, async_trait};
use futures::future::try_join_all;
use kube::Client;
use parking_lot::RwLock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::facts::Facts;
use crate::fleet::{Fleet, Listing};
use crate::management::{Management, Templates};
use crate::{Cluster, KubeadmConfig, Machine, Policy, Survey, Template};

/// One Cluster's Machines as a [`Source`], and so a [`Verifier`](approver_core::Verifier).
#[derive(derive_more::Debug)]
#[debug("ClusterApi {{ policy: {:?}, .. }}", shared.policy)]
pub struct ClusterApi {
    shared: Arc<Shared>,
    /// They end when this is dropped.
    _watches: JoinSet<()>,
}

#[derive(derive_more::Debug)]
#[debug("ClusterApi")]
struct Shared {
    policy: Policy,
    fleet: RwLock<Fleet>,
    /// `None` for a snapshot.
    management: Option<Management>,
}

/// Objects as they were saved. Those of other namespaces are passed over.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// If the policy's is not among them, it is taken to exist and not to be paused.
    pub clusters: Vec<Cluster>,
    /// The Machines.
    pub machines: Vec<Machine>,
    /// Their bootstrap configs.
    pub kubeadm_configs: Vec<KubeadmConfig>,
    /// What those were made from.
    pub templates: Vec<Template>,
}

impl ClusterApi {
    /// Starts to watch a management cluster, on the current tokio runtime. While its view is not current, requests are held.
    ///
    /// In the policy's namespace, the client needs `list` and `watch` on Clusters, Machines, KubeadmConfigs,
    /// KubeadmConfigTemplates and KubeadmControlPlanes, and `get` on the first two.
    pub fn watch(management: Client, policy: Policy) -> Self {
        let shared =
            Arc::new(Shared { policy, fleet: RwLock::default(), management: Some(Management::new(management)) });
        let mut watches = JoinSet::new();
        watches.spawn(shared.clone().follow());
        Self { shared, _watches: watches }
    }

    /// One that asks no cluster.
    pub fn of_snapshot(snapshot: Snapshot, policy: Policy) -> Self {
        let Snapshot { clusters, machines, kubeadm_configs, templates } = snapshot;
        let is_here = |namespace: &Option<String>| namespace.as_ref().is_none_or(|own| own == policy.namespace());
        let mut fleet = Fleet::default();
        let own = clusters.into_iter().find(|it| it.name == policy.cluster() && is_here(&it.namespace));
        fleet.cluster = Some(own.unwrap_or_default());
        for listing in machines.into_iter().filter_map(|machine| Listing::of(machine, &policy)) {
            fleet.set_machine(&listing.name.clone(), Some(listing));
        }
        for config in kubeadm_configs.into_iter().filter(|it| is_here(&it.namespace)) {
            fleet.set_config(&config.name, Some(config.tokens));
        }
        let templates = templates.into_iter().filter(|Template(it)| is_here(&it.namespace));
        fleet.preset.extend(templates.flat_map(|Template(it)| it.tokens.all));
        Self {
            shared: Arc::new(Shared { policy, fleet: RwLock::new(fleet), management: None }),
            _watches: JoinSet::new(),
        }
    }

    /// Adds its metrics to `registry`, under the prefix `kube_approver`.
    #[must_use]
    pub fn metrics(self, registry: &mut Registry) -> Self {
        registry.sub_registry_with_prefix("kube_approver").register_collector(Box::new(Metrics(self.shared.clone())));
        self
    }

    /// What it knows, for a person.
    pub async fn survey(&self) -> Result<Survey, Unavailable> {
        self.with_facts(|facts| Ok(Survey::of(facts))).await
    }

    fn listing(&self, id: &str) -> Option<Arc<Listing>> {
        self.shared.fleet.read().machines.get(self.shared.policy.machine_of(id)?).cloned()
    }

    async fn with_facts<T>(&self, read: impl FnOnce(&Facts<'_>) -> Result<T, Unavailable>) -> Result<T, Unavailable> {
        let Shared { policy, fleet, management } = &*self.shared;
        if let Some(management) = management {
            management.check_current().await?;
        }
        let fleet = fleet.read();
        let cluster = fleet.cluster.as_ref().ok_or_else(|| {
            Unavailable::new(format!(
                "the management cluster has no Cluster {} in the namespace {}; if that was moved, read it where it is now",
                policy.cluster, policy.namespace
            ))
        })?;
        read(&Facts { fleet: &fleet, cluster, policy })
    }
}

impl Shared {
    /// None of these ends. If one does all the same, no fact is given any more, and a controller ends too.
    async fn follow(self: Arc<Self>) {
        let Self { policy, fleet, management: Some(management) } = &*self else { return };
        let _lifeline = management.changes.lifeline();
        let tell_if_lost = async {
            loop {
                management.changes.set_lost(!management.sees_the_cluster(&fleet.read()));
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            _ = management.follow::<Cluster>(fleet, policy) => {}
            _ = management.follow::<Machine>(fleet, policy) => {}
            _ = management.follow::<KubeadmConfig>(fleet, policy) => {}
            _ = management.follow::<Templates<false>>(fleet, policy) => {}
            _ = management.follow::<Templates<true>>(fleet, policy) => {}
            () = tell_if_lost => {}
        }
    }

    /// A watch that has just gone silent looks like a quiet one, so these are read again, and must be as they were seen.
    async fn confirm(&self, cluster: Cluster, machines: &[Arc<Listing>]) -> Result<(), Unavailable> {
        let (Some(management), policy) = (&self.management, &self.policy) else { return Ok(()) };
        let each = try_join_all(machines.iter().map(|it| management.get::<Machine>(policy, &it.name)));
        let (cluster_now, machines_now) = tokio::try_join!(management.get(policy, policy.cluster()), each)?;
        let is_as_seen = |(now, seen): (Option<Machine>, &Arc<Listing>)| {
            now.and_then(|now| Listing::of(now, policy)).is_some_and(|now| now == **seen)
        };
        // The first is the requester's, whose token may be what sets it apart from the machine on record.
        let token = machines.first().and_then(|it| it.config.clone().zip(self.fleet.read().token_of(it).cloned()));
        let has_its_token = match token {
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
        let ((found, machines), cluster) =
            self.with_facts(|facts| Ok((facts.find(request)?, to_confirm(facts)))).await?;
        if let Some(cluster) = cluster {
            self.shared.confirm(cluster, &machines).await?;
        }
        Ok(found)
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        let policy = &self.shared.policy;
        let Some(name) = policy.machine_of(machine) else { return Ok(Fate::Unknown) };
        let seen =
            self.with_facts(|facts| Ok((facts.fleet.machines.contains_key(name), facts.cluster.is_paused))).await?;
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
        let ids = |facts: &Facts<'_>| Ok(HashSet::from_iter(facts.fleet.ended().map(|name| policy.id_of(name))));
        let ended = self.with_facts(ids).await?;
        // The watch on the Cluster may be behind that on its Machines.
        match management {
            Some(management) if !ended.is_empty() && !management.is_at_rest(policy).await? => Ok(HashSet::new()),
            _ => Ok(ended),
        }
    }

    fn listed(&self) -> Vec<Vec<NodeName>> {
        self.shared.fleet.read().machines.values().map(|machine| machine.names.clone()).collect()
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn token_of(&self, machine: &str) -> Option<String> {
        let fleet = self.shared.fleet.read();
        fleet.token_of(fleet.machines.get(self.shared.policy.machine_of(machine)?)?).cloned()
    }

    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        Some(self.shared.policy.id_of(&self.shared.fleet.read().with_provider_id(provider_id)?.name))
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
        Some(&self.shared.management.as_ref()?.changes)
    }
}

#[derive(Debug)]
struct Metrics(Arc<Shared>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (fleet, management) = (self.0.fleet.read(), &self.0.management);
        let is_synced = management.as_ref().is_none_or(|it| it.sees_the_cluster(&fleet));
        for (name, help, value) in [
            ("cluster_api_synced", "Whether the Cluster is in sight in its management cluster.", u64::from(is_synced)),
            ("cluster_api_machines", "The Cluster's Machines, as last seen.", fleet.machines.len() as u64),
        ] {
            let gauge = ConstGauge::new(value);
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
