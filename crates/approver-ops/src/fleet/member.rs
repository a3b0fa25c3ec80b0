//! One Cluster of a fleet: it follows that Cluster's label and Secret, and starts its work anew when either changes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use approver_cluster_api::{Cluster, ClusterName, Mode};
use approver_core::queue::Backoff;
use approver_core::{ApiError, TaskDied};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Span, error_span, info};

use super::Shared;
use super::gate::{Gate, Owner};
use super::order::{self, Order, Orders};
use super::secret::{Stored, Unusable};
use super::status::{Report, State, Status, Topic};

/// A cluster that comes up is gated within seconds.
const AFTER_A_SETBACK: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));
/// For a Cluster that asks for nothing, and is read only to see that it has no gate.
const WHILE_IDLE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
/// Between readings of a Secret whose kubeconfig works, and of one whose does not.
const SECRET_PERIOD: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(3);

/// What ends an attempt before its time.
pub(super) enum Setback {
    Passing(Report),
    Fatal(TaskDied),
}

impl From<Report> for Setback {
    fn from(report: Report) -> Self {
        Self::Passing(report)
    }
}

impl From<TaskDied> for Setback {
    fn from(death: TaskDied) -> Self {
        Self::Fatal(death)
    }
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        State::GateFailing.because(error).into()
    }
}

pub(super) struct Member {
    pub(super) shared: Arc<Shared>,
    pub(super) name: ClusterName,
    pub(super) status: Status,
    /// Everything that is logged about it is within this.
    pub(super) span: Span,
    seen: Mutex<(Cluster, Orders)>,
    order: watch::Sender<Order>,
    /// Whether the fleet's gate is known to be in that cluster.
    pub(super) has_gate: AtomicBool,
    /// The last kubeconfig that worked.
    link: Mutex<Option<(Stored, Client)>>,
}

impl Member {
    pub(super) fn new(shared: Arc<Shared>, name: ClusterName, cluster: &Cluster) -> (Self, mpsc::Receiver<Report>) {
        let ((status, events), span) =
            (Status::new(&name, cluster), error_span!(parent: None, "fleet", cluster = %name));
        let seen = Mutex::new((cluster.clone(), Orders::new(shared.default_mode)));
        let (order, (has_gate, link)) =
            (watch::Sender::new(Order { mode: Mode::Off, lifts: false }), Default::default());
        let member = Self { shared, name, status, span, seen, order, has_gate, link };
        member.observe(cluster);
        (member, events)
    }

    pub(super) fn observe(&self, cluster: &Cluster) {
        let (_entered, mut seen) = (self.span.enter(), self.seen.lock());
        let (order, flaw) = seen.1.read(cluster);
        seen.0 = cluster.clone();
        // What an attempt has found about a missing label stands until there is one.
        if flaw.is_some() || cluster.label.is_some() || order.mode == Mode::Enforce || !self.has_gate.load(Relaxed) {
            self.status.set(Topic::Label, flaw);
        }
        self.order.send_if_modified(|last| std::mem::replace(last, order) != order);
        let paused =
            "it is paused, as for a move, so nothing is denied; its gate stays, and its Lease decides who serves it";
        self.status.set(Topic::Pause, (cluster.is_paused && self.is_served()).then(|| State::Paused.because(paused)));
    }

    pub(super) fn is_served(&self) -> bool {
        self.order.borrow().mode != Mode::Off || self.has_gate.load(Relaxed)
    }

    /// Whether it has any metrics. One that is being deleted is served to the end, and must fire no alert on its way.
    pub(super) fn is_shown(&self) -> bool {
        (self.is_served() || self.status.has(Topic::Label)) && !self.seen.lock().0.is_deleted
    }

    pub(super) async fn run(&self, events: mpsc::Receiver<Report>, stop: &CancellationToken) -> Result<(), TaskDied> {
        let obey = async {
            let mut orders = self.order.subscribe();
            while !stop.is_cancelled() {
                let (order, turn) = (*orders.borrow_and_update(), stop.child_token());
                let interrupt = async {
                    _ = orders.changed().await;
                    turn.cancel();
                    std::future::pending().await
                };
                tokio::select! {
                    ended = self.carry_out(order, &turn) => ended?,
                    () = interrupt => {}
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = obey => ended,
            never = self.status.send_events(&self.shared.management, events) => match never {},
        }
    }

    async fn carry_out(&self, order: Order, turn: &CancellationToken) -> Result<(), TaskDied> {
        let mut failures: u32 = 0;
        while !turn.is_cancelled() {
            // Boxed, as a Cluster that is not served would otherwise have room for a controller.
            match Box::pin(self.attempt(order, &turn.child_token())).await {
                Ok(()) => failures = 0,
                Err(Setback::Fatal(death)) => return Err(death),
                Err(Setback::Passing(report)) => {
                    let is_of_concern = self.is_served() || order.lifts;
                    self.status.set(Topic::Service, is_of_concern.then_some(report));
                    let pauses = if self.is_served() { AFTER_A_SETBACK } else { WHILE_IDLE };
                    turn.run_until_cancelled(sleep(pauses.delay(failures))).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
        [Topic::Service, Topic::Secret, Topic::Gate].into_iter().for_each(|topic| self.status.set(topic, None));
        Ok(())
    }

    /// It lasts until `stop` is cancelled, which a new kubeconfig does too.
    async fn attempt(&self, order: Order, stop: &CancellationToken) -> Result<(), Setback> {
        let Some((client, gate)) = stop.run_until_cancelled(self.reach()).await.transpose()? else { return Ok(()) };
        let is_ours = self.weigh(&gate)?;
        self.has_gate.store(is_ours, Relaxed);
        if is_ours && order.lifts {
            return self.lift(&client, stop).await;
        }
        if is_ours && order.mode != Mode::Enforce && !self.status.has(Topic::Label) {
            self.status.set(Topic::Label, State::LabelLost.because(order::lost(Mode::Enforce)));
        }
        match order.mode {
            _ if is_ours => self.enforce(&client, &gate, stop).await,
            Mode::Enforce => self.enforce(&client, &gate, stop).await,
            Mode::DryRun => self.shadow(&client, stop).await,
            Mode::Off => {
                drop((client, gate, self.link.lock().take()));
                [Topic::Service, Topic::Secret].into_iter().for_each(|topic| self.status.set(topic, None));
                stop.cancelled().await;
                Ok(())
            }
        }
    }

    /// Whether a gate is this Cluster's. If it is another's, so is the API server, and nothing must be done there.
    pub(super) fn weigh(&self, gate: &Gate) -> Result<bool, Report> {
        match gate.owner() {
            Owner::Fleet(cluster) if cluster == self.name.to_string() => Ok(true),
            Owner::Fleet(other) => Err(State::KubeconfigRefused.because(format!(
                "its Secret leads to the API server of the Cluster {other}; if that is this one by an earlier name, run \
                 `kube-approver lift --cluster {}`",
                self.name
            ))),
            Owner::Nobody | Owner::Another => Ok(false),
        }
    }

    async fn reach(&self) -> Result<(Client, Gate), Report> {
        let renewed = self.renew_link().await;
        let known = self.link.lock().as_ref().map(|(_, client)| client.clone());
        match (renewed, known) {
            (Ok(Some(reached)), _) => Ok(reached),
            (Err(report), None) => Err(report),
            (renewed, Some(client)) => match Gate::read(&client).await {
                Ok(gate) => Ok((client, gate)),
                Err(error) => Err(renewed.err().unwrap_or_else(|| self.out_of_reach(error))),
            },
            (Ok(None), None) => Err(self.out_of_reach("it has no kubeconfig")),
        }
    }

    /// Takes up the Secret, if that has changed and works. One that does not leaves the last in use.
    async fn renew_link(&self) -> Result<Option<(Client, Gate)>, Report> {
        let unusable = |why: Unusable| match why {
            Unusable::Refused(..) => State::KubeconfigRefused.because(why),
            Unusable::Missing(_) | Unusable::Unread(_) => self.out_of_reach(why),
        };
        let stored = Stored::read(&self.shared.management, &self.name).await.map_err(unusable)?;
        if self.link.lock().as_ref().is_some_and(|(known, _)| *known == stored) {
            return Ok(None);
        }
        let client = stored.client().await.map_err(unusable)?;
        let gate = Gate::read(&client).await.map_err(|error| self.out_of_reach(error))?;
        self.weigh(&gate)?;
        *self.link.lock() = Some((stored, client.clone()));
        Ok(Some((client, gate)))
    }

    /// A Cluster that has never been up is not expected to answer.
    pub(super) fn out_of_reach(&self, cause: impl ToString) -> Report {
        let is_new = !self.seen.lock().0.is_initialized && self.link.lock().is_none();
        if is_new { State::Provisioning } else { State::Unreachable }.because(cause)
    }

    /// Cancels `stop` when there is a new kubeconfig. `is_working` says whether the present one is seen to work.
    pub(super) async fn follow_secret<T>(&self, stop: &CancellationToken, is_working: impl Fn() -> bool) -> T {
        let mut read = Instant::now();
        self.status.set(Topic::Secret, None);
        while !stop.is_cancelled() {
            sleep(TICK).await;
            if is_working() && read.elapsed() < SECRET_PERIOD {
                continue;
            }
            read = Instant::now();
            match self.renew_link().await {
                Ok(Some(_)) => {
                    info!("its Secret has changed, and is in use");
                    stop.cancel();
                }
                Ok(None) => self.status.set(Topic::Secret, None),
                Err(Report { state, message }) => {
                    self.status
                        .set(Topic::Secret, state.because(format!("{message}; its last kubeconfig stays in use")));
                }
            }
        }
        std::future::pending().await
    }
}
