//! Runs an [`Approver`] against a cluster, and supervises the tasks that takes.
//!
//! Everything that it sees or writes passes through its [`Client`], and all its time is tokio's or
//! the approver's clock. So its tests put an API server in memory behind that client, and pause time.

mod awaited;
mod backlog;
mod disputes;
mod ends;
mod entry;
mod events;
mod failing;
pub mod gate;
mod gate_gauge;
mod issuance;
mod labels;
mod metrics;
mod node_cache;
pub(crate) mod one_node;
mod reserved;
mod rounds;
mod tickets;
mod watches;
mod worker;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures::future::BoxFuture;
use kube::Client;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info};

use self::awaited::Ended;
use self::backlog::{Backlog, Turn};
use self::entry::Key;
use self::events::Outbox;
use self::issuance::RecentGrants;
use self::labels::{LOOKS_AT_ONCE, Verification};
use self::metrics::Metrics;
use self::node_cache::NodeCache;
use self::rounds::Rounds;
use self::tickets::Keeper;
use crate::cluster::{Readiness, WatchStatus, with_grace};
use crate::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use crate::queue::{Lane, Queue};
use crate::records::RevocationView;
use crate::source::Changes;
use crate::{Approver, Leadership};

/// Enough to fill a verifier's batches, and few enough that a new request soon gets a turn.
const FIRST_LOOKS: usize = 512;
const LOOKS_IN_A_ROUND: usize = 256;
/// Each write in flight holds a connection to the API server.
const WRITERS: usize = 32;
const LABEL_WRITERS: usize = 4;
/// Certificates that are put on record at once.
const RECORDERS: usize = 8;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// A task that must never end has ended. Restart the process.
#[derive(Debug, thiserror::Error)]
#[error("a background task died: {0}")]
pub struct TaskDied(String);

impl From<JoinError> for TaskDied {
    fn from(error: JoinError) -> Self {
        Self(error.to_string())
    }
}

/// Watches a cluster's CSRs and writes an [`Approver`]'s verdicts to them.
///
/// It needs `list` and `watch` on CSRs and Nodes, `patch` on `certificatesigningrequests/approval`,
/// `approve` on the signers that it serves, and `create` on Events in the namespace `default`. With `list` and `watch`
/// on the [revocation list](crate::identity::RevocationList::POLICY), it holds what that refuses.
///
/// To read the reserved names it needs `list` on ServiceCIDRs and on the EndpointSlices of `default`, and `get` on the
/// Service `default/kubernetes` and the ConfigMap `kube-public/cluster-info`. Without those, a serving request is held
/// unless its source lists every SAN.
///
/// Where the cluster has the chart's [registration policy](crate::gate::Registration), it must give out the tickets. That
/// takes `get`, `list`, `watch` and `patch` on the Role `kube-system/kube-approver-tickets`, and in that namespace `use`
/// on `registrations.kube-approver.io`.
///
/// With the rights to [read the gate](crate::gate::Gate::read), it says when that is open.
///
/// Give it a [`deciding_client`](crate::cluster::deciding_client). With kube's defaults, a throttled verdict may be sent
/// again for 5 s without being judged again, and the reserved names are out of sight.
#[derive(derive_more::Debug)]
#[debug("Controller {{ approver: {approver:?}, dry_run: {dry_run:?}, audit: {audit:?}, .. }}")]
pub struct Controller {
    client: Client,
    approver: Approver,
    leadership: Leadership,
    dry_run: bool,
    audit: bool,
    verifies_nodes: bool,
    /// The most workers in any lane.
    looks_at_once: usize,
    metrics: Metrics,
    readiness: Readiness,
    /// The signers that it watches.
    signers: Vec<(&'static str, WatchStatus)>,
    nodes: WatchStatus,
}

/// What the controller's tasks share while it runs.
struct Running {
    setup: Controller,
    backlog: Mutex<Backlog>,
    /// The backlog's, to wait on without its lock.
    queue: Queue<Key>,
    rounds: Rounds,
    nodes: NodeCache,
    outbox: Outbox,
    recent_grants: RecentGrants,
    /// How many certificates have been queued for the records.
    issued: AtomicUsize,
    ended: Ended,
    writers: Semaphore,
    verification: Option<Verification>,
    label_writers: Semaphore,
    /// `None` unless it writes verdicts on client requests.
    keeper: Option<Arc<Keeper>>,
    /// The ids of the machines that the source has seen end.
    ends: watch::Sender<Arc<HashSet<String>>>,
    source_news: Notify,
}

impl Controller {
    /// A controller that decides as soon as it is [run](Self::run) and synced.
    pub fn new(client: Client, approver: Approver) -> Self {
        let mut approver = approver.in_cluster(&client);
        let signers =
            [approver.judges_serving().then_some(SERVING_SIGNER), approver.judges_clients().then_some(CLIENT_SIGNER)];
        let readiness = Readiness::default();
        approver.revocations = RevocationView::watched(readiness.add(WatchStatus::new("the revocation list")));
        approver.records().iter().for_each(|records| _ = readiness.add(records.status().clone()));
        Self {
            signers: signers
                .into_iter()
                .flatten()
                .map(|signer| (signer, readiness.add(WatchStatus::new(signer))))
                .collect(),
            nodes: WatchStatus::new("nodes"),
            readiness,
            client,
            approver,
            leadership: Leadership::default(),
            dry_run: false,
            audit: false,
            verifies_nodes: false,
            looks_at_once: usize::MAX,
            metrics: Metrics::default(),
        }
    }

    fn watches_nodes(&self) -> bool {
        self.verifies_nodes || self.approver.judges_clients() || self.approver.source_of_nodes().is_some()
    }

    /// Logs and counts verdicts, and writes nothing at all: no conditions and no Events.
    #[must_use]
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Also judges the kubelet CSRs that someone else approves, and warns of any that fail.
    #[must_use]
    pub fn audit(mut self, audit: bool) -> Self {
        self.audit = audit;
        self
    }

    /// Also checks each Node against the source. One that a live, admitted machine stands behind gets
    /// [labels](crate::NodeLabels) that no kubelet can set, one that disagrees with the source is reported,
    /// and one whose machine was seen to end is tainted.
    ///
    /// This needs `patch` on Nodes, `create`, `get` and `update` on the Lease `kube-system/kube-approver-labels`, and a
    /// verifier that names its machines. It takes a `bool`, or the setting of a config file.
    #[must_use]
    pub fn verify_nodes(mut self, verifies_nodes: impl Into<Option<bool>>) -> Self {
        self.verifies_nodes = verifies_nodes.into().unwrap_or(self.verifies_nodes);
        self
    }

    /// Judges at most so many new requests at once, so many held ones, and so many Nodes. That keeps a flood from slowing
    /// the other controllers of its process. The default is some hundreds, which a verifier needs to fill its batches.
    #[must_use]
    pub fn looks_at_once(self, most: NonZeroUsize) -> Self {
        Self { looks_at_once: most.get(), ..self }
    }

    /// Decides only while leading, and leads only while it is synced. Replicas without this are safe,
    /// and repeat each other's work.
    #[must_use]
    pub fn leadership(mut self, leadership: Leadership) -> Self {
        self.leadership = leadership;
        self
    }

    /// Adds the controller's metrics to `registry`, under the prefix `kube_approver`.
    #[must_use]
    pub fn metrics(self, registry: &mut Registry) -> Self {
        self.metrics.register(registry.sub_registry_with_prefix("kube_approver"));
        self
    }

    /// A handle for a readiness probe.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Runs until `shutdown` resolves, then gives work in hand two seconds to finish.
    ///
    /// Faults of the API server or the verifier are logged, in the caller's span, and retried. The only error is a panic
    /// in one of the controller's tasks, such as in your verifier.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), TaskDied> {
        if self.watches_nodes() {
            self.readiness.add(self.nodes.clone());
        }
        self.approver.source_of_nodes().inspect(|source| source.follow(&self.nodes));
        let _required = self.leadership.require(self.readiness());
        // What does not finish stays pending, for the next leader.
        with_grace(SHUTDOWN_GRACE, shutdown, |stop| self.boxed(stop)).await.unwrap_or(Ok(()))
    }

    /// An `async fn` is compiled in the crate that awaits it. Boxed here, the controller is compiled once, and with
    /// this crate's optimisation.
    #[inline(never)]
    fn boxed(self, stop: CancellationToken) -> BoxFuture<'static, Result<(), TaskDied>> {
        Box::pin(self.run_until(stop))
    }

    async fn run_until(self, stop: CancellationToken) -> Result<(), TaskDied> {
        let backlog = Backlog::default();
        let running = Arc::new(Running {
            queue: backlog.queue.clone(),
            backlog: Mutex::new(backlog),
            rounds: Rounds::starting_now(),
            nodes: NodeCache::new(self.client.clone(), self.nodes.clone()),
            outbox: Outbox::default(),
            recent_grants: RecentGrants::default(),
            issued: AtomicUsize::new(0),
            ended: Ended::default(),
            writers: Semaphore::new(WRITERS),
            verification: self.verifies_nodes.then(|| Verification::new(&self.approver)),
            label_writers: Semaphore::new(LABEL_WRITERS),
            keeper: self.approver.tickets().filter(|_| !self.dry_run).map(|tickets| Keeper::new(tickets).into()),
            ends: watch::Sender::default(),
            source_news: Notify::new(),
            setup: self,
        });

        let mut background = JoinSet::new();
        background.spawn(running.clone().send_events().in_current_span());
        background.spawn(running.clone().measure().in_current_span());
        background.spawn(running.clone().watch_revocations().in_current_span());
        for (signer, status) in &running.setup.signers {
            background.spawn(running.clone().watch_requests(signer, status.clone()).in_current_span());
        }
        if running.setup.watches_nodes() {
            background.spawn(running.clone().watch_nodes().in_current_span());
        } else {
            running.nodes.end_first_list();
        }
        if let Some(keeper) = &running.keeper {
            background.spawn(running.clone().watch_gate().in_current_span());
            background.spawn(running.clone().watch_registration().in_current_span());
            background.spawn(running.clone().watch_tickets(keeper.clone()).in_current_span());
            for lane in [Lane::First, Lane::Revisit] {
                background.spawn(running.clone().look_at_tickets(keeper.clone(), lane).in_current_span());
            }
        }
        if !running.setup.dry_run {
            background.spawn(running.clone().watch_ends().in_current_span());
        }
        if running.verification.is_some() {
            background.spawn(running.clone().schedule_looks().in_current_span());
            background.spawn(running.clone().keep_label_keys().in_current_span());
            background.spawn(running.clone().keep_taints().in_current_span());
        }
        if running.setup.approver.judges_serving() {
            background.spawn(running.clone().watch_reserved().in_current_span());
            background.spawn(running.clone().announce_disputes().in_current_span());
        }

        if let Some(changes) = running.setup.approver.changes() {
            background.spawn(running.clone().watch_source(changes.clone()).in_current_span());
        }
        if let Some(records) = running.setup.approver.records() {
            background.spawn(running.clone().watch_records(records.clone()).in_current_span());
            background.spawn(running.clone().record_node_changes(records.clone()).in_current_span());
        }
        if let Some(records) = running.recording() {
            background.spawn(running.clone().sweep_records(records.clone()).in_current_span());
            background.spawn(running.clone().settle_approvals(records.clone()).in_current_span());
        }

        let [mut first, mut soon, mut again, mut retries, mut issued, mut looks] =
            std::array::from_fn(|_| JoinSet::new());
        loop {
            let may_look =
                running.verification.is_some() && looks.len() < LOOKS_AT_ONCE.min(running.setup.looks_at_once);
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = background.join_next() => {
                    ended?;
                    let is_the_sources = running.setup.approver.changes().is_some_and(Changes::is_dead);
                    return Err(TaskDied(if is_the_sources { "it was the source's" } else { "it returned" }.to_owned()));
                }
                step = running.serve(Lane::Background, &mut issued, RECORDERS) => step?,
                step = running.serve(Lane::Soon, &mut soon, LOOKS_IN_A_ROUND) => step?,
                step = running.serve(Lane::Revisit, &mut again, LOOKS_IN_A_ROUND) => step?,
                step = running.serve(Lane::Retry, &mut retries, LOOKS_IN_A_ROUND) => step?,
                step = running.serve(Lane::First, &mut first, FIRST_LOOKS) => step?,
                Some(ended) = looks.join_next() => ended?,
                work = running.next_look(), if may_look => {
                    looks.spawn(running.clone().look_at_node(work).in_current_span());
                }
            }
        }

        let lanes = [first, soon, again, retries, issued];
        info!(in_flight = lanes.iter().map(JoinSet::len).sum::<usize>(), "shutting down");
        for mut lane in lanes {
            while lane.join_next().await.is_some() {}
        }
        running.outbox.flushed().await;
        Ok(())
    }
}

impl Running {
    /// A stale view of CSRs does no harm, as a verdict's write names the version that was judged. So
    /// work begins while they are still being listed.
    fn may_decide(&self) -> bool {
        self.setup.leadership.is_leading() && (!self.setup.watches_nodes() || self.setup.nodes.is_current())
    }

    /// A verdict needs only its own Nodes, so it need not wait for the first list of them all.
    fn may_conclude(&self) -> bool {
        (self.nodes.is_early() && self.setup.leadership.is_leading()) || self.may_decide()
    }

    /// Reaps one of a lane's workers, or starts one if it has fewer than `most`. Cancelling this loses nothing.
    async fn serve(self: &Arc<Self>, lane: Lane, workers: &mut JoinSet<()>, most: usize) -> Result<(), JoinError> {
        let has_room = workers.len() < most.min(self.setup.looks_at_once);
        tokio::select! {
            biased;
            Some(ended) = workers.join_next() => return ended,
            turn = self.next_turn(lane), if has_room => workers.spawn(self.clone().work(turn).in_current_span()),
        };
        Ok(())
    }

    async fn next_turn(&self, lane: Lane) -> Turn {
        let leadership = &self.setup.leadership;
        let attempt = || match if lane == Lane::First { self.may_conclude() } else { self.may_decide() } {
            true => self.backlog.lock().start(lane).map(Some),
            false if leadership.is_leading() => Err(None),
            false => Ok(None),
        };
        loop {
            leadership.acquired().await;
            if let Some(turn) = self.queue.wait_for(attempt).await {
                return turn;
            }
        }
    }

    async fn send_events(self: Arc<Self>) {
        self.outbox.send_all(&self.setup.client).await;
    }

    async fn measure(self: Arc<Self>) {
        let Controller { metrics, approver, leadership, readiness, .. } = &self.setup;
        loop {
            let summary = self.backlog.lock().summarize(approver.now());
            metrics.observe_cluster(&summary, self.nodes.unreadable(), approver.now());
            approver.records().iter().for_each(|it| metrics.observe_unreadable("nodeidentities", it.unreadable()));
            metrics.revoked_nodes.set(approver.revocations.count());
            leadership.set_lacks_source(approver.changes().is_some_and(Changes::is_lost));
            metrics.observe_replica(leadership.is_leading(), readiness.is_ready());
            sleep(Duration::from_millis(500)).await;
        }
    }
}
