//! What each mode does in a workload cluster.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use approver_cluster_api::{ClusterApi, Mode};
use approver_core::text::list;
use approver_core::{Approver, Controller, Election, Leadership, Readiness};
use futures::FutureExt;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::gate::{Gate, Mason, Owner};
use super::member::{Member, Setback};
use super::status::{Report, State, Topic};
use super::takeover;
use crate::deployed::DEFAULT_LEASE;

/// Few, so that a flood in one cluster leaves the processors to the others. This source has no batches to fill.
const LOOKS_AT_ONCE: NonZeroUsize = NonZeroUsize::new(8).expect("it is not zero");
/// Between looks at the gate. Another's is looked at more often, as it may be uninstalled to make way for ours.
const GATE_PERIOD: Duration = Duration::from_secs(30);
const WHILE_ANOTHERS: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// A watch that is down for less is not told of.
const PASSING_FAULT: Duration = Duration::from_secs(15);
/// The longest that a cluster's first lists may take, before its gate is shut.
const TO_SYNC: Duration = Duration::from_mins(2);

/// What it takes to judge one cluster.
struct Post<'a> {
    member: &'a Member,
    client: &'a Client,
    leadership: Leadership,
}

impl Member {
    pub(super) async fn shadow(&self, client: &Client, stop: &CancellationToken) -> Result<(), Setback> {
        let post = Post { member: self, client, leadership: Leadership::default() };
        post.serve(Mode::DryRun, stop).boxed().await
    }

    pub(super) async fn enforce(&self, client: &Client, gate: &Gate, stop: &CancellationToken) -> Result<(), Setback> {
        let is_open = gate.owner() == Owner::Nobody;
        if is_open && stop.run_until_cancelled(takeover::check(client)).await.transpose()?.is_none() {
            return Ok(());
        }
        let election = self.election(client);
        let post = Post { member: self, client, leadership: election.leadership() };
        let work = async {
            if is_open && stop.run_until_cancelled(post.until_shut(stop).boxed()).await.transpose()?.is_none() {
                return Ok(());
            }
            post.serve(Mode::Enforce, stop).boxed().await
        };
        election.during(work.boxed()).boxed().await
    }

    /// Under the Lease, so that nobody is putting back what this takes away.
    pub(super) async fn lift(&self, client: &Client, stop: &CancellationToken) -> Result<(), Setback> {
        let election = self.election(client);
        let leadership = election.leadership();
        let lift = async {
            self.lead(&leadership, stop, || async { Ok(!self.weigh(&Gate::read(client).await?)?) }).await?;
            let gate = Gate::read(client).await?;
            if self.weigh(&gate)? {
                let deleted = gate.lift(client).await?;
                if self.weigh(&Gate::read(client).await?)? {
                    return Err(State::GateFailing.because("its gate outlasts its deletion, as by a finalizer").into());
                }
                let done = format!("its gate is lifted, after the deletion of its held client requests ({deleted})");
                self.status.announce(State::GateLifted.because(done));
            }
            Ok(())
        };
        election.during(stop.run_until_cancelled(lift.boxed())).boxed().await.unwrap_or(Ok(()))
    }

    fn election(&self, client: &Client) -> Election {
        Election::new(client.clone(), "kube-system", DEFAULT_LEASE, &self.shared.replica)
    }

    /// Waits for the Lease, or until whoever has that has done the job.
    async fn lead<F: Future<Output = Result<bool, Setback>>>(
        &self,
        leadership: &Leadership,
        stop: &CancellationToken,
        is_done: impl Fn() -> F,
    ) -> Result<(), Setback> {
        let look = async {
            let began = Instant::now();
            loop {
                sleep(WHILE_ANOTHERS).await;
                if is_done().await? {
                    return Ok(());
                }
                if began.elapsed() > GATE_PERIOD {
                    let why = format!("another approver holds its Lease kube-system/{DEFAULT_LEASE}");
                    self.status.set(Topic::Service, State::Waiting.because(why));
                }
            }
        };
        tokio::select! {
            () = leadership.acquired() => Ok(()),
            looked = look => looked,
            never = self.follow_secret(stop, || true) => never,
        }
    }
}

impl Post<'_> {
    fn source(&self) -> Result<ClusterApi, Report> {
        let Member { shared, name, .. } = self.member;
        shared.clusters.source(name).ok_or_else(|| State::EnforceRefused.because("its namespace is not watched"))
    }

    fn approver(&self, source: &Arc<ClusterApi>) -> Approver {
        let shared = &self.member.shared;
        shared.policy.with_checks(Approver::new(source.clone())).no_deny(shared.no_deny)
    }

    fn controller(&self, source: &Arc<ClusterApi>) -> Controller {
        let shared = &self.member.shared;
        Controller::new(self.client.clone(), self.approver(source))
            .audit(shared.audit)
            .verify_nodes(shared.policy.config().verifies_nodes())
            .looks_at_once(LOOKS_AT_ONCE)
            .leadership(self.leadership.clone())
    }

    fn mason(&self) -> Mason<'_> {
        Mason::new(self.client, &self.member.shared.manifests, &self.member.name)
    }

    async fn until_it_can_judge(&self, readiness: &Readiness, source: &ClusterApi) {
        while !(self.leadership.is_leading() && readiness.is_ready() && source.is_in_sight()) {
            sleep(TICK).await;
        }
    }

    /// The controller that shows that the cluster can be judged has no metrics. An open gate is no alarm yet.
    async fn until_shut(&self, stop: &CancellationToken) -> Result<(), Setback> {
        let (member, client) = (self.member, self.client);
        let is_done = || async {
            let gate = Gate::read(client).await?;
            Ok(gate.is_whole() || gate.owner() == Owner::Another)
        };
        member.lead(&self.leadership, stop, is_done).await?;
        if !self.leadership.is_leading() || Gate::read(client).await?.owner() != Owner::Nobody {
            return Ok(());
        }

        let (source, mut mason) = (Arc::new(self.source()?), self.mason());
        source.survey().await.map_err(|failure| State::Waiting.because(failure))?;
        if member.shared.policy.config().records_identities() {
            mason.define_records().await?;
            let left_out = takeover::adopt_nodes(client, self.approver(&source)).boxed().await?;
            left_out.into_iter().for_each(|report| member.status.announce(report));
        }
        let (controller, mut outcome) = (self.controller(&source), Ok(()));
        let readiness = controller.readiness();
        let shut = async {
            let is_ready = timeout(TO_SYNC, self.until_it_can_judge(&readiness, &source)).await;
            outcome = match is_ready {
                Ok(()) => self.mend(&mut mason).await.map(drop),
                Err(_) => {
                    Err(State::Waiting.because("its gate stays open, as it cannot be judged; the log says why").into())
                }
            };
        };
        controller.run(shut.boxed()).await?;
        outcome?;
        member
            .status
            .announce(State::GateShut.because("its gate is shut: only a Machine's own node joins from now on"));
        Ok(())
    }

    /// Returns what it had to put back, or `None` if the gate is another's.
    async fn mend(&self, mason: &mut Mason<'_>) -> Result<Option<Vec<String>>, Setback> {
        let gate = Gate::read(self.client).await?;
        self.member.weigh(&gate)?;
        if gate.owner() == Owner::Another {
            self.member.has_gate.store(false, Relaxed);
            return Ok(None);
        }
        self.member.has_gate.store(true, Relaxed);
        Ok(Some(mason.mend(gate).await?.iter().map(ToString::to_string).collect()))
    }

    async fn serve(&self, mode: Mode, stop: &CancellationToken) -> Result<(), Setback> {
        let Member { name, status, .. } = self.member;
        let labels = [("cluster", name.to_string()), ("mode", mode.to_string())];
        let mut registry = Registry::with_labels(labels.into_iter().map(|(key, value)| (key.into(), value.into())));
        let source = Arc::new(self.source()?.metrics(&mut registry));
        let controller = self.controller(&source).dry_run(mode == Mode::DryRun).metrics(&mut registry);
        let readiness = controller.readiness();
        *status.registry.lock() = Some(registry.into());
        let ended = tokio::select! {
            ended = controller.run(stop.cancelled()) => ended.map_err(Setback::from),
            setback = self.keep_gate(&readiness, &source).boxed(), if mode == Mode::Enforce => Err(setback),
            never = self.tell_health(mode, &readiness) => match never {},
            never = self.member.follow_secret(stop, || readiness.is_ready()) => never,
        };
        *status.registry.lock() = None;
        ended
    }

    /// One that cannot judge leaves the gate as it is, so that `lift` lasts through an outage of the management cluster.
    async fn keep_gate(&self, readiness: &Readiness, source: &ClusterApi) -> Setback {
        let (status, mut mason) = (&self.member.status, self.mason());
        loop {
            self.until_it_can_judge(readiness, source).await;
            let (flaw, pause) = match self.mend(&mut mason).await {
                Ok(Some(mended)) => {
                    if !mended.is_empty() {
                        status.announce(State::GateRestored.because(format!("put back {}", list(mended))));
                    }
                    (None, GATE_PERIOD)
                }
                Ok(None) => {
                    let why = "it is judged, and its gate is left to whoever installed that, until they uninstall it";
                    (Some(State::GateNotOurs.because(why)), WHILE_ANOTHERS)
                }
                Err(Setback::Passing(report)) if report.state == State::GateFailing => (Some(report), AFTER_A_FAILURE),
                Err(setback) => return setback,
            };
            status.set(Topic::Gate, flaw);
            sleep(pause).await;
        }
    }

    async fn tell_health(&self, mode: Mode, readiness: &Readiness) -> Infallible {
        let (status, mut last_ready) = (&self.member.status, Instant::now());
        status.set(Topic::Service, None);
        loop {
            sleep(if status.has(Topic::Service) { AFTER_A_FAILURE } else { TICK }).await;
            if readiness.is_ready() {
                last_ready = Instant::now();
            }
            match (readiness.is_ready(), mode) {
                (true, Mode::DryRun) => {
                    status.set(Topic::Service, State::DryRun.because("it is judged, and nothing is written there"))
                }
                (true, _) => status.set(Topic::Service, State::Enforcing.because("its nodes' requests are decided")),
                _ if last_ready.elapsed() > PASSING_FAULT => {
                    status.set(Topic::Service, State::Unreachable.because("its watches are down; the log says why"))
                }
                _ => {}
            }
        }
    }
}
