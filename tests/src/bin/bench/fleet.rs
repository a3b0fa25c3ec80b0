//! A fleet in a real management cluster. One workload cluster is real, and the others are stand-ins in this process.

use std::ops::Range;
use std::time::Duration;

use approver_core::gate::{Gate, Registration};
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use fakes::api_server::{CSRS, NODES, RECORDS, ROLES};
use futures::future::join_all;
use futures::{StreamExt, stream};
use lab::machines::{self, Machine, Management, Provider};
use lab::{Ca, Cluster, Process, Replica, StandIn, eventually, repository, tool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::Bench;
use crate::arrivals::KUBELET_VERSION;
use crate::report::{ALONE, percentile};

const CLUSTERS: u32 = 200;
const MACHINES: u32 = 50;
/// The Machines of each cluster that have a Node and a record. Half of the others join in each of the two runs.
const JOINED: u32 = 42;
const HANGING: u32 = CLUSTERS / 4;
/// The junk requests that are there at once, and those that follow in each second.
const FLOOD: (u32, u32) = (5000, 300);
/// The longest period of a cluster's recurring work.
const AT_REST: Duration = Duration::from_secs(30);

fn name(cluster: u32) -> String {
    format!("team-{}/c{cluster}", cluster / 10)
}

fn machine(cluster: u32, n: u32) -> Machine {
    Machine::new(Provider::Aws, cluster * MACHINES + n).of(&name(cluster))
}

fn stored(name: &str, csr: Csr) -> Value {
    let mut csr = json!(csr.named(name).build());
    csr["metadata"] = json!({"name": name, "uid": name, "creationTimestamp": jiff::Timestamp::now()});
    csr
}

/// One that a fleet has served for a while.
async fn stand_in(ca: &Ca, cluster: u32) -> StandIn {
    let it = StandIn::start(ca).await;
    let (mut store, then) = (it.api.store(), "2026-01-01T00:00:00Z");
    let role = json!({"name": Registration::ROLE, "annotations": {"kube-approver.io/cluster": name(cluster)}});
    store.put(ROLES, json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": role}));
    for Machine { name, namespace, node, addresses, .. } in (0..JOINED).map(|n| machine(cluster, n)) {
        let mut status = Cluster::reporting(&[&addresses[0], &node]);
        status["nodeInfo"] = json!({"kubeletVersion": KUBELET_VERSION});
        store.put(NODES, json!({"metadata": {"name": node, "uid": node, "labels": {}}, "status": status}));
        let certificate = |kind: &str| {
            let sha256 = Fingerprint::of(format!("{kind} {name}").as_bytes());
            json!({"kind": kind, "sha256": sha256, "notBefore": then, "notAfter": "2099-01-01T00:00:00Z", "sans": addresses})
        };
        let certificates = ["bootstrap", "serving"].map(certificate);
        let spec = json!({"node": node, "joined": then, "recordingSince": then, "certificates": certificates});
        let metadata = json!({"name": format!("{namespace}.{name}")});
        store.put(RECORDS, json!({"apiVersion": "kube-approver.io/v1alpha1", "kind": "NodeIdentity", "metadata": metadata, "spec": spec}));
    }
    drop(store);
    it
}

/// Twenty joins a second, in turn in each cluster that is sound. Returns the milliseconds from each filing to its approval.
async fn joins(stand_ins: &[StandIn], machines: Range<u32>) -> Vec<f64> {
    let join = async |(turn, (cluster, n)): (u32, (u32, u32))| {
        let (api, machine) = (&stand_ins[cluster as usize].api, machine(cluster, n));
        sleep(Duration::from_millis(50) * turn).await;
        let (csr, filed) = (stored(&machine.name, machine.bootstrap_as(&machine.node)), Instant::now());
        api.store().put(CSRS, csr);
        let written = async || api.store().writes.iter().find(|(_, csr)| *csr == machine.name).map(|(at, _)| *at);
        let at = eventually("its verdict", written).await;
        let verdict = async || api.store().get(CSRS, &machine.name)?["status"]["conditions"].get(0).cloned();
        assert_eq!(eventually("its condition", verdict).await["type"], "Approved");
        1000.0 * (at - filed).as_secs_f64()
    };
    let each = machines.flat_map(|n| (HANGING + 1..CLUSTERS).map(move |cluster| (cluster, n)));
    join_all((0..).zip(each).map(join)).await
}

async fn watches(home: &Cluster) -> f64 {
    let metrics = home.kubectl_ok("get --raw /metrics").await;
    let is_ours = |line: &&str| line.starts_with("apiserver_longrunning_requests") && line.contains("cluster.x-k8s.io");
    metrics.lines().filter(is_ours).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

impl Bench<'_> {
    pub(crate) async fn fleet(&mut self) {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
        let (home, ca) = (Cluster::without_signer().await, Ca::new("stand-ins"));
        home.remove_manifests().await;
        let objects = Management::install(&home, "v1beta2", &Management::KINDS).await;
        let mut helm = tool("helm");
        helm.args(["install", "kube-approver", "--set=profile=fleet", "--kubeconfig", &home.admin_kubeconfig]);
        Process::run(helm.arg(repository("deploy/helm/kube-approver"))).await.expect(0, "deployed");
        let stand_ins = join_all((0..CLUSTERS).map(|cluster| stand_in(&ca, cluster))).await;

        let (mut fleet, mut peaks) = (None, Vec::new());
        for added in [0..1, 1..CLUSTERS] {
            let work = format!("A fleet of {} with {MACHINES} Machines each", added.end);
            eprintln!("{work}...");
            if let Some(earlier) = fleet.take() {
                Replica::terminate(earlier).await;
            }
            for cluster in added.clone() {
                if cluster % 10 == 0 {
                    home.kubectl_ok(&format!("create namespace team-{}", cluster / 10)).await;
                }
                let put = async |n| objects.put(&machine(cluster, n)).await;
                stream::iter(0..MACHINES).for_each_concurrent(16, put).await;
                objects.put_kubeconfig(&name(cluster), &stand_ins[cluster as usize].kubeconfig).await;
                objects.apply(&machines::member(&name(cluster), Some("enforce"))).await;
            }
            let mut command = home.pod_command("kube-system", "fleet", lab::binary(&self.aws.url)).await;
            let (start, replica) = (Instant::now(), Replica::spawn(&mut command).ready().await);
            replica.metric_reaches("leader", added.end).await;
            self.report.add(
                &format!("{work}: start-up, until all are served, s"),
                start.elapsed().as_secs_f64(),
                ALONE,
                None,
            );
            sleep(AT_REST).await;
            let before = replica.cpu_seconds();
            sleep(AT_REST).await;
            assert_eq!(
                [replica.metric("synced").await, replica.metric("unreadable_objects").await],
                [added.end.into(), 0.0]
            );
            let cores = (replica.cpu_seconds() - before) / AT_REST.as_secs_f64();
            self.report.add(&format!("{work}: cores at rest"), cores, ALONE, None);
            self.report.add(&format!("{work}: watches on the management cluster"), watches(&home).await, ALONE, None);
            self.report.add(&format!("{work}: peak MiB"), replica.peak_mib(), ALONE, None);
            peaks.push(replica.peak_mib());
            fleet = Some(replica);
        }
        let (fleet, work) = (fleet.unwrap(), format!("A fleet of {CLUSTERS}"));
        let each = |peak: f64| (peak - peaks[0]) / f64::from(CLUSTERS - 1);
        self.report.add(&format!("{work}: MiB for each Cluster above one's"), each(peaks[1]), ALONE, 1.0);
        let times = self.gate_a_real_cluster(&objects).await;
        self.report.add_rounds(&format!("{work}: from a label to a real cluster's gate, s"), &times, ALONE, Some(10.0));

        let halfway = JOINED.midpoint(MACHINES);
        let calm = joins(&stand_ins, JOINED..halfway).await;
        self.report.add(&format!("{work}: 20 joins a second, p99, ms"), percentile(calm, 0.99), ALONE, None);

        eprintln!("{HANGING} clusters hang, and one is flooded...");
        let junk = |n: u32| stored(&format!("junk-{n}"), Csr::bootstrap(&format!("junk-{n}")));
        let mut junk = Vec::from_iter((0..FLOOD.0 + 40 * FLOOD.1).map(junk)).into_iter();
        stand_ins[..HANGING as usize].iter().for_each(StandIn::hang);
        let flood = async {
            for count in std::iter::once(FLOOD.0).chain(std::iter::repeat_n(FLOOD.1 / 10, 400)) {
                junk.by_ref()
                    .take(count as usize)
                    .for_each(|csr| _ = stand_ins[HANGING as usize].api.store().put(CSRS, csr));
                sleep(Duration::from_millis(100)).await;
            }
        };
        let honest = async {
            sleep(Duration::from_secs(8)).await;
            joins(&stand_ins, halfway..MACHINES).await
        };
        let ((), times) = tokio::join!(flood, honest);
        assert!(fleet.metric("pending_requests").await > FLOOD.0.into());
        let what = format!("{work}, of which {HANGING} hang and one is flooded");
        self.report.add(&format!("{what}: 20 joins a second, p99, ms"), percentile(times, 0.99), ALONE, 100.0);
        self.report.add(&format!("{what}: MiB for each Cluster above one's"), each(fleet.peak_mib()), ALONE, 1.0);
    }

    /// The seconds from the label until the policies are there and a new Machine has its approval, for each round.
    async fn gate_a_real_cluster(&self, objects: &Management) -> Vec<f64> {
        const NAME: &str = "fleet/prod";
        let (cluster, first, mut times) = (&self.cluster, Machine::new(Provider::Aws, 20_000).first(), Vec::new());
        cluster.remove_manifests().await;
        cluster.add_node(&first.node, Cluster::readiness(true)).await;
        cluster.kubectl_ok(&format!("label node {} node-role.kubernetes.io/control-plane=", first.node)).await;
        objects.put(&first).await;
        objects.put_kubeconfig(NAME, std::fs::read(&cluster.admin_kubeconfig).unwrap()).await;
        let is_gated = async || {
            matches!(Gate::read(&cluster.admin).await, Ok(Gate::Exclusive { .. }))
                && matches!(Registration::read(&cluster.admin).await, Ok(Registration::Ticketed { .. }))
        };
        for round in 1..=self.rounds as u32 {
            let worker = Machine::new(Provider::Aws, 20_000 + round);
            objects.put(&worker).await;
            let (csr, start) = (cluster.file(worker.bootstrap_as(&worker.node)).await, Instant::now());
            objects.apply(&machines::member(NAME, Some("enforce"))).await;
            let is_through = async || cluster.state(&csr).await == approver_core::csr::State::Approved;
            eventually("the gate", async || (is_gated().await && is_through().await).then_some(())).await;
            cluster.ticket_is(&worker.node, true).await;
            times.push(start.elapsed().as_secs_f64());
            objects.apply(&machines::member(NAME, Some("off"))).await;
            let roles = async || cluster.kubectl_ok("get roles -o name").await;
            eventually("its lifting", async || (!roles().await.contains(Registration::ROLE)).then_some(())).await;
        }
        times
    }
}
