//! One approver for every labelled Cluster of a management cluster.
//!
//! ```text
//! one set of watches ─► a member for each Cluster ─► its label: the order ─► its Secret: a client
//!                                                                                   │
//!                        Events, metrics ◄─ its Lease, its gate and its controller ◄┘
//! ```
//!
//! Nothing is stored in the management cluster. Whether a cluster is gated, and who serves it, is in that cluster.

mod gate;
mod member;
mod metrics;
pub(crate) mod order;
pub(crate) mod secret;
mod service;
pub(crate) mod status;
mod takeover;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use approver_cluster_api::Cluster;
pub use approver_cluster_api::{ClusterName, Mode};
use approver_core::TaskDied;
use kube::Client;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::gate::{Gate, Manifests, Owner};
use self::member::Member;
pub use self::secret::workload;
use self::status::State;
use crate::{Policy, bad_input};

pub struct Settings {
    pub policy: Policy,
    pub manifests: Manifests,
    pub audit: bool,
    pub no_deny: bool,
    /// What each Lease calls this replica.
    pub replica: String,
}

/// What every member has.
struct Shared {
    management: Client,
    clusters: approver_cluster_api::Fleet,
    default_mode: Mode,
    policy: Policy,
    manifests: Manifests,
    audit: bool,
    no_deny: bool,
    replica: String,
}

/// A Cluster that is made anew has another uid, and inherits nothing.
type Key = (ClusterName, String);

pub struct Fleet {
    shared: Arc<Shared>,
    /// Each with the token that ends it.
    members: Mutex<BTreeMap<Key, (Arc<Member>, CancellationToken)>>,
}

impl Fleet {
    /// Starts to watch the management cluster.
    pub fn new(management: Client, Settings { policy, manifests, audit, no_deny, replica }: Settings) -> Result<Self> {
        let section = policy.config().cluster_api.clone().filter(approver_cluster_api::Policy::is_of_a_fleet);
        let section =
            section.ok_or_else(|| bad_input("a fleet needs cloud: cluster-api, with no namespace and no cluster"))?;
        let (default_mode, clusters) =
            (section.default_mode(), approver_cluster_api::Fleet::watch(&management, section));
        let shared = Shared { management, clusters, default_mode, policy, manifests, audit, no_deny, replica };
        Ok(Self { shared: shared.into(), members: Mutex::default() })
    }

    /// No workload cluster has a say in this.
    pub fn is_ready(&self) -> bool {
        self.shared.clusters.is_synced()
    }

    pub fn encode_metrics(&self, text: &mut String) -> fmt::Result {
        let members = Vec::from_iter(self.members.lock().values().map(|(member, _)| member.clone()));
        metrics::encode(text, self.is_ready(), &members)
    }

    /// Runs until `shutdown` resolves, and then hands over each Lease.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<(), TaskDied> {
        let (mut shutdown, stop, mut tasks) = (std::pin::pin!(shutdown), CancellationToken::new(), JoinSet::new());
        loop {
            tokio::select! {
                () = &mut shutdown => break,
                Some(ended) = tasks.join_next() => ended??,
                () = self.shared.clusters.changed() => self.take_in(&mut tasks, &stop),
            }
        }
        stop.cancel();
        tasks.join_all().await.into_iter().collect()
    }

    fn take_in(&self, tasks: &mut JoinSet<Result<(), TaskDied>>, stop: &CancellationToken) {
        let keyed = |cluster: Cluster| Some(((cluster.name()?, cluster.uid.clone()), cluster));
        let clusters: HashMap<Key, Cluster> = self.shared.clusters.clusters().into_iter().filter_map(keyed).collect();
        let mut members = self.members.lock();
        members.extract_if(.., |key, _| !clusters.contains_key(key)).for_each(|(_, (_, end))| end.cancel());
        for (key, cluster) in clusters {
            if let Some((member, _)) = members.get(&key) {
                member.observe(&cluster);
                continue;
            }
            let (member, events) = Member::new(self.shared.clone(), key.0.clone(), &cluster);
            let (member, end, stop) = (Arc::new(member), stop.child_token(), stop.clone());
            members.insert(key, (member.clone(), end.clone()));
            let span = member.span.clone();
            let life = async move {
                member.run(events, &end).await?;
                if !stop.is_cancelled() && member.is_served() {
                    let why =
                        "it was deleted or has moved, so it is no longer served here; any gate that it has stays shut";
                    member.status.announce_now(&member.shared.management, State::Vanished.because(why)).await;
                }
                Ok(())
            };
            tasks.spawn(life.instrument(span));
        }
    }
}
