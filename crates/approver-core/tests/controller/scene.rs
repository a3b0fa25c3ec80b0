//! A cluster, a register of machines, and controllers between them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use approver_core::testing::Csr;
use approver_core::{
    Answer, Approver, Context, Controller, Election, Look, Objection, Readiness, Reason, Request, Unavailable,
    Verifier, async_trait,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tracing::subscriber::DefaultGuard;

use crate::api_server::{ApiServer, CSRS, EVENTS, NODES};

pub(crate) async fn pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

pub(crate) fn not_listed() -> Objection {
    Objection::hold(Reason::new("NotListed"), "")
}

/// Proves every machine that it has no objection to. Each also answers to `<name>.alias`. A name that starts
/// with `slow-` takes 10 s.
#[derive(Default)]
pub(crate) struct Register {
    objections: Mutex<HashMap<String, Objection>>,
    /// Between reading the facts and answering.
    pub(crate) latency: Mutex<f64>,
    /// Set for a source that watches its machines.
    pub(crate) changes: std::sync::OnceLock<approver_core::source::Changes>,
    pub(crate) looks: Mutex<Vec<(Instant, String, Look)>>,
}

impl Register {
    pub(crate) fn object(&self, node: &str, objection: Objection) {
        self.objections.lock().insert(node.to_owned(), objection);
    }

    pub(crate) fn admit(&self, node: &str) {
        self.objections.lock().remove(node);
    }
}

#[async_trait]
impl Verifier for Register {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let node = request.node();
        self.looks.lock().push((Instant::now(), node.to_string(), context.look()));
        let names = [node.clone(), format!("{node}.alias").parse().unwrap()];
        let on_nodes = context.check_nodes(request, &names, None).await?;
        let (objection, latency) = (self.objections.lock().get(node.as_str()).cloned(), *self.latency.lock());
        pass(if node.as_str().starts_with("slow-") { 10.0 } else { latency }).await;
        Ok(objection.or(on_nodes).map_or_else(|| Answer::proven("listed"), Answer::from))
    }

    fn changes(&self) -> Option<&approver_core::source::Changes> {
        self.changes.get()
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Scene {
    pub(crate) api: ApiServer,
    pub(crate) register: Arc<Register>,
    pub(crate) start: Instant,
    log: Log,
    _logging: DefaultGuard,
}

pub(crate) fn wall_clock(start: Instant) -> Timestamp {
    "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + start.elapsed()
}

impl Scene {
    pub(crate) fn new() -> Self {
        let log = Log::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        Self { api: ApiServer::default(), register: Arc::default(), start: Instant::now(), log, _logging }
    }

    pub(crate) fn controller(&self, api: &ApiServer) -> Controller {
        let start = self.start;
        let approver = Approver::new(self.register.clone()).ignore_nodes(["fargate-*".parse().unwrap()]);
        Controller::new(api.client(), approver.clock(move || wall_clock(start))).audit(true)
    }

    /// Starts a controller, and lets it sync.
    pub(crate) async fn run(&self) -> Replica {
        Replica::start(self.controller(&self.api), None).await
    }

    pub(crate) async fn run_for_election(&self, api: &ApiServer) -> Replica {
        let election = Election::new(api.client(), "default", "lease", "replica");
        Replica::start(self.controller(api).leadership(election.leadership()), Some(election)).await
    }

    /// A CSR as the API server would store it now.
    pub(crate) fn stored(&self, name: &str, csr: Csr) -> Value {
        let mut csr = json!(csr.named(name).build());
        csr["metadata"]["uid"] = format!("uid-{name}").into();
        csr["metadata"]["creationTimestamp"] = format!("{:.0}", wall_clock(self.start)).into();
        csr
    }

    pub(crate) fn file(&self, name: &str, csr: Csr) {
        self.api.store().put(CSRS, self.stored(name, csr));
    }

    /// Files a bootstrap that is named after its node.
    pub(crate) fn join(&self, node: &str) {
        self.file(node, Csr::bootstrap(node));
    }

    pub(crate) fn approve_by_hand(&self, name: &str) {
        self.approve_as(name, "KubectlApprove");
    }

    pub(crate) fn approve_as(&self, name: &str, reason: &str) {
        let (mut store, now) = (self.api.store(), format!("{:.0}", wall_clock(self.start)));
        let mut csr = store.get(CSRS, name).unwrap();
        let approval = json!({"type": "Approved", "status": "True", "reason": reason, "message": "by hand", "lastUpdateTime": now});
        csr["status"] = json!({"conditions": [approval]});
        store.put(CSRS, csr);
    }

    pub(crate) fn node(&self, name: &str, ready: bool) {
        let ready = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        self.api.store().put(NODES, json!({"metadata": {"name": name}, "status": {"conditions": [ready]}}));
    }

    pub(crate) fn state(&self, name: &str) -> String {
        let csr = self.api.store().get(CSRS, name).unwrap();
        csr["status"]["conditions"][0]["type"].as_str().unwrap_or("Pending").to_owned()
    }

    /// The whole seconds from the start at which a node's requests were looked at.
    pub(crate) fn looks_at(&self, node: &str) -> Vec<u64> {
        let looks = self.register.looks.lock();
        looks.iter().filter(|(_, own, _)| own == node).map(|(at, ..)| (*at - self.start).as_secs()).collect()
    }

    pub(crate) fn events(&self, reason: &str) -> usize {
        self.api.store().all(EVENTS).filter(|event| event["reason"] == reason).count()
    }

    /// How many log lines have `text`.
    pub(crate) fn logged(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.log.0.lock()).lines().filter(|line| line.contains(text)).count()
    }
}

pub(crate) struct Replica {
    registry: Registry,
    readiness: Readiness,
    task: JoinHandle<()>,
}

impl Replica {
    pub(crate) async fn start(controller: Controller, election: Option<Election>) -> Self {
        let mut registry = Registry::default();
        let controller = controller.metrics(&mut registry);
        let readiness = controller.readiness();
        let run = controller.run(std::future::pending());
        let task = tokio::spawn(async {
            match election {
                Some(election) => election.during(run).await.unwrap(),
                None => run.await.unwrap(),
            }
        });
        pass(0.1).await;
        Self { registry, readiness, task }
    }

    pub(crate) fn is_ready(&self) -> bool {
        assert!(!self.task.is_finished(), "the controller has ended");
        self.readiness.is_ready()
    }

    /// The value of exactly this series, if there is one.
    pub(crate) fn metric(&self, series: &str) -> Option<u32> {
        let (mut text, start) = (String::new(), format!("kube_approver_{series} "));
        encode(&mut text, &self.registry).unwrap();
        text.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }
}

/// As if its process were killed.
impl Drop for Replica {
    fn drop(&mut self) {
        self.task.abort();
    }
}
