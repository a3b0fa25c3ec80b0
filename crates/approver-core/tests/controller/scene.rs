//! A cluster, a register of machines, and controllers between them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use approver_core::identity::Origin;
use approver_core::source::{Addresses, Changes, Fate, Found, Gap, Host, Source};
use approver_core::testing::Csr;
use approver_core::{
    Approver, Check, Context, Controller, Election, Look, Objection, Readiness, Reason, Request, Unavailable,
    async_trait,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tracing::subscriber::DefaultGuard;

use crate::common::host;
use approver_core::gate::Registration;
use fakes::api_server::{ApiServer, CSRS, EVENTS, NODES, ROLES};

pub(crate) async fn pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

pub(crate) fn not_listed() -> Objection {
    Objection::hold(Reason::new("NotListed"), "")
}

/// Lists a machine for every name but those that it is told to leave out. Each also answers to `<name>.alias`, and has
/// any IPv4 address. As a check, it raises any other objection, and takes 10 s over a name that starts with `slow-`.
#[derive(Default)]
pub(crate) struct Register {
    unlisted: Mutex<HashSet<String>>,
    objections: Mutex<HashMap<String, Objection>>,
    /// Between reading the facts and answering.
    pub(crate) latency: Mutex<f64>,
    /// Set for a source that watches its machines.
    pub(crate) changes: std::sync::OnceLock<Changes>,
    pub(crate) looks: Mutex<Vec<(Instant, String, Look)>>,
}

impl Register {
    pub(crate) fn leave_out(&self, node: &str) {
        self.unlisted.lock().insert(node.to_owned());
    }

    pub(crate) fn object(&self, node: &str, objection: Objection) {
        self.objections.lock().insert(node.to_owned(), objection);
    }

    pub(crate) fn admit(&self, node: &str) {
        self.unlisted.lock().remove(node);
        self.objections.lock().remove(node);
    }
}

#[async_trait]
impl Source for Register {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        let node = request.node().as_str();
        self.looks.lock().push((Instant::now(), node.to_owned(), context.look));
        if self.unlisted.lock().contains(node) {
            return Ok(Found::Nothing(Gap::new(not_listed().reason(), "")));
        }
        let mut addresses = Addresses::listed(request.sans().iter().filter(|san| san.address().is_none()).cloned());
        addresses.ranges.push("0.0.0.0/0".parse().unwrap());
        Ok(Found::ByName(vec![Host { addresses, ..host(node, &[node, &format!("{node}.alias")]) }]))
    }

    async fn fate(&self, _: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(Fate::Unknown)
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn changes(&self) -> Option<&Changes> {
        self.changes.get()
    }
}

#[async_trait]
impl Check for Register {
    async fn check(&self, request: &Request, _: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        let node = request.node().as_str();
        let (objection, latency) = (self.objections.lock().get(node).cloned(), *self.latency.lock());
        pass(if node.starts_with("slow-") { 10.0 } else { latency }).await;
        Ok(objection)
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
        let approver = Approver::new(self.register.clone())
            .check(self.register.clone())
            .ignore_nodes(["fargate-*".parse().unwrap()]);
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

    /// A Ready Node whose kubelet is of this version.
    pub(crate) fn node_of(&self, name: &str, version: &str) -> Value {
        let metadata = json!({"name": name, "uid": name, "labels": {}, "creationTimestamp": format!("{:.0}", wall_clock(self.start))});
        let status =
            json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": version}});
        self.api.store().put(NODES, json!({"metadata": metadata, "status": status}))
    }

    /// As the chart writes it.
    pub(crate) fn empty_role(&self) {
        self.api.store().put(ROLES, json!({"metadata": {"name": Registration::ROLE}}));
    }

    /// The names that have tickets, with spaces between them.
    pub(crate) fn tickets(&self) -> String {
        tickets_in(&self.api.store().get(ROLES, Registration::ROLE).unwrap()).join(" ")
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

pub(crate) fn tickets_in(role: &Value) -> Vec<&str> {
    let rules = role["rules"].as_array().into_iter().flatten();
    let names =
        rules.flat_map(|rule| rule["resourceNames"].as_array().filter(|it| !it.is_empty()).expect("no wildcard"));
    names.map(|name| name.as_str().unwrap()).collect()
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
