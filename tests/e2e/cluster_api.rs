//! Cluster API, with a management and a workload cluster, the chart's rights in each, and the binary that has no AWS.

use std::fs;
use std::process::Command;
use std::time::Duration;

use approver_core::testing::Csr;
use lab::machines::{ENDPOINT, Machine, Management, NAMESPACE, Provider};
use lab::{Cluster, NodeKey, Output, Process, Proxy, Replica, eventually, repository, tool};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::CHART;
use crate::without_aws::slim_binary;

const NOT_LISTED: &str = "Pending SanNotListed";

pub(crate) fn config() -> Value {
    json!({
        "cloud": "cluster-api",
        "clusterApi": {
            "namespace": NAMESPACE,
            "cluster": "prod",
            "nodeNames": ["bm-{machine}"],
            "allow": [{"machineDeployment": "md-0"}, {"machinePool": "spot", "allowSharedToken": true}],
        },
    })
}

async fn install(cluster: &Cluster, profile: &str, values: &Value) {
    let values = cluster.scratch.write("values.json", values.to_string());
    let mut helm = tool("helm");
    helm.args(["upgrade", "--install", profile, "--kubeconfig", &cluster.admin_kubeconfig, "-f", &values]);
    Process::run(helm.arg(repository(CHART)).arg(format!("--set=profile={profile}"))).await.expect(0, "deployed");
}

struct Setting {
    home: Cluster,
    management: Management,
    workload: Cluster,
    /// Between the approver and its management cluster.
    link: Proxy,
    approver: Option<Replica>,
}

impl Setting {
    async fn start(version: &'static str, records: bool, machines: &[&Machine]) -> Self {
        let mut config = config();
        config["recordIdentities"] = records.into();
        Self::under(config, version, machines).await
    }

    async fn under(config: Value, version: &'static str, machines: &[&Machine]) -> Self {
        let (home, workload) = tokio::join!(Cluster::without_signer(), Cluster::start());
        let management = Management::install(&home, version, &Management::KINDS).await;
        management.put_cluster(false).await;
        for machine in machines {
            management.put(machine).await;
        }
        let values = json!({"config": config});
        tokio::join!(install(&home, "management", &values), install(&workload, "workload", &values));
        let mut it = Self { link: Proxy::to(home.port).await, home, management, workload, approver: None };
        it.point_at(&it.home, it.link.port).await;
        it.rotate("workload-kube-approver").await;
        it.approver =
            Some(Replica::spawn(&mut it.pod_command(&it.workload.scratch.path("management")).await).ready().await);
        it
    }

    /// Replaces the file in one step, as a kubelet does a Secret's.
    fn mount(&self, name: &str, kubeconfig: &str) {
        fs::rename(kubeconfig, self.workload.scratch.path(name)).unwrap();
    }

    async fn point_at(&self, home: &Cluster, port: u16) {
        self.mount("management", &home.kubeconfig(port, &home.account_token("management-kube-approver").await));
    }

    async fn rotate(&self, account: &str) {
        self.mount("value", &self.workload.account_kubeconfig(account).await);
    }

    /// The pod's own arguments and config. A kubeconfig stands for its service account.
    async fn pod_command(&self, management: &str) -> Command {
        let get = async |what: &str| self.home.kubectl_ok(&format!("get {what}")).await;
        let config = get(r"configmap management-kube-approver -o jsonpath={.data.config\.yaml}").await;
        self.workload.scratch.write("config.yaml", config);
        let args = get("deployment management-kube-approver -o jsonpath={..containers[0].args}").await;
        let folder = self.workload.scratch.path("");
        let args = args.replace("/etc/kube-approver/", &folder).replace("/etc/workload/", &folder);
        let mut command = slim_binary();
        command
            .args(serde_json::from_str::<Vec<String>>(&args).unwrap().iter().filter(|it| !it.contains("-address=:")));
        command.args(["--management-kubeconfig", management, "--log-level=debug"]);
        command
    }

    async fn command(&self, line: &str) -> Output {
        let mut command = slim_binary();
        command.args(line.split(' ')).env("KUBECONFIG", &self.workload.admin_kubeconfig).envs([
            ("KUBE_APPROVER_CONFIG", &self.workload.scratch.path("config.yaml")),
            ("KUBE_APPROVER_MANAGEMENT_KUBECONFIG", &self.home.admin_kubeconfig),
        ]);
        let output = Process::run(&mut command).await;
        assert!(!format!("{output:?}").contains("s3cr3t"), "{output:?}");
        output
    }

    fn approver(&self) -> &Replica {
        self.approver.as_ref().unwrap()
    }

    /// Waits until the approver has seen all that was written to Machines so far, as their number shows.
    async fn sync(&self) {
        let count = self.approver().metric("cluster_api_machines").await as u32;
        self.management.put(&Machine::new(Provider::Talos, fastrand::u32(1000..60_000))).await;
        eventually("one more Machine", async || {
            let listed = self.home.kubectl_ok("-n fleet get machines -o jsonpath={..clusterName}").await;
            let seen = self.approver().metric("cluster_api_machines").await;
            (seen == listed.matches("prod").count() as f64 && seen != f64::from(count)).then_some(())
        })
        .await;
    }

    async fn join(&self, machine: &Machine) -> NodeKey {
        self.workload.join(machine.bootstrap_as(&machine.node)).await
    }

    async fn serve(&self, key: &NodeKey, sans: &[&str]) -> String {
        self.workload.fate(&key.file(Csr::serving(&key.node, sans.iter().copied())).await).await.0
    }

    async fn end(mut self) {
        let log = self.approver.take().unwrap().terminate().await;
        assert!(!log.expect(0, "").stderr.contains("s3cr3t"));
    }
}

async fn tokens_join_as_their_machines(version: &'static str) {
    use Provider::{Aws, HetznerBareMetal, KubeVirt, Talos, Vsphere};
    let honest = [(Aws, 0), (Vsphere, 1), (HetznerBareMetal, 2), (KubeVirt, 3)].map(|(kind, n)| Machine::new(kind, n));
    let [aws, vsphere, ..] = &honest;
    let talos = Machine::new(Talos, 4);
    let foreign = Machine { cluster: "test".to_owned(), ..Machine::new(Vsphere, 5) };
    let batch = Machine { labels: json!({"cluster.x-k8s.io/deployment-name": "batch"}), ..Machine::new(Vsphere, 6) };
    let twin = Machine::new(Vsphere, 7);
    let other_twin = Machine { token: twin.token.clone(), ..Machine::new(Vsphere, 8) };
    let pooled = Machine { labels: json!({"cluster.x-k8s.io/pool-name": "spot"}), ..Machine::new(Aws, 9) };
    let all = Vec::from_iter(honest.iter().chain([&talos, &foreign, &batch, &twin, &other_twin, &pooled]));
    let it = Setting::start(version, false, &all).await;
    let cluster = &it.workload;

    for (csr, fate) in [
        (aws.bootstrap_as(&vsphere.node), "Denied RequesterMismatch"),
        (vsphere.bootstrap_as(&aws.node), "Denied RequesterMismatch"),
        (vsphere.bootstrap_as("made-up"), "Pending InstanceNotFound"),
        (foreign.bootstrap_as(&foreign.node), "Pending InstanceNotFound"),
        (foreign.bootstrap_as(&vsphere.node), "Pending RequesterNotProven"),
        (Csr::bootstrap(&vsphere.node), "Pending RequesterNotProven"),
        (Csr::bootstrap(&talos.node), "Pending RequesterNotProven"),
        (twin.bootstrap_as(&twin.node), "Pending RequesterNotProven"),
        (batch.bootstrap_as(&batch.node), "Pending InstanceNotAllowed"),
        (Csr::bootstrap(&pooled.node), ISSUED),
    ] {
        assert_eq!(cluster.ask(csr).await, fate);
    }
    for machine in &honest {
        let key = it.join(machine).await;
        assert_eq!(it.serve(&key, &[&machine.node, &machine.addresses[0]]).await, ISSUED, "{machine:?}");
        assert_eq!(cluster.fate(&key.renew().await.name).await.0, ISSUED);
    }
    assert_eq!(cluster.ask(Csr::serving(&talos.node, [&talos.node, &talos.addresses[0]])).await, ISSUED);

    // A token is spent once its Machine has a Node, whatever that says of itself.
    cluster.patch_node(&aws.node, Cluster::readiness(false)).await;
    cluster.add_node(&pooled.node, Cluster::readiness(false)).await;
    for csr in [aws.bootstrap_as(&aws.node), aws.bootstrap_as(&aws.name), Csr::bootstrap(&pooled.name)] {
        assert_eq!(cluster.ask(csr).await, "Pending NodeExists");
    }
    it.end().await;
}

#[tokio::test]
async fn a_machines_token_joins_as_that_machine_and_nothing_else_does() {
    tokens_join_as_their_machines("v1beta2").await;
}

#[tokio::test]
async fn the_same_holds_where_only_v1beta1_is_served() {
    tokens_join_as_their_machines("v1beta1").await;
}

#[tokio::test]
async fn a_guest_gets_nothing_of_a_neighbours_and_takes_nothing_from_it() {
    let [mut liar, mut settled, newcomer] = [0, 1, 2].map(|n| Machine::new(Provider::Vsphere, n));
    let cloud = Machine::new(Provider::Aws, 3);
    let it = Setting::start("v1beta2", true, &[&liar, &settled, &newcomer, &cloud]).await;
    let [own, recorded, contested, trusted] = [&liar, &settled, &newcomer, &cloud].map(|it| it.addresses[0].clone());
    let (liars_key, key) = (it.join(&liar).await, it.join(&settled).await);
    assert_eq!(it.serve(&key, &[&recorded]).await, ISSUED);
    let is_on_record = async || it.command("identities -o json").await.stdout.contains(&recorded).then_some(());
    eventually("its record", is_on_record).await;

    let claims = [
        (recorded.as_str(), NOT_LISTED),
        (&contested, NOT_LISTED),
        (&trusted, "Denied SanNotOwned"),
        (&newcomer.node, "Denied SanNotOwned"),
        (&cloud.node, "Denied SanNotOwned"),
        (ENDPOINT, "Pending SanReserved"),
    ];
    for spelling in ["{}", "::ffff:{}/32"] {
        liar.addresses = vec![own.clone()];
        liar.addresses.extend(claims.iter().map(|(san, _)| spelling.replace("{}", san)));
        it.management.put(&liar).await;
        it.sync().await;
        for (san, fate) in claims {
            assert_eq!(it.serve(&liars_key, &[&own, san]).await, fate, "{san}");
        }
    }
    assert_eq!(it.serve(&liars_key, &[&own]).await, ISSUED);
    assert_eq!(it.serve(&key, &[&recorded]).await, ISSUED);
    assert_eq!(it.serve(&it.join(&cloud).await, &[&cloud.node, &trusted]).await, ISSUED);
    let newcomers_key = it.join(&newcomer).await;
    assert_eq!(it.workload.fate(&newcomers_key.renew().await.name).await.0, ISSUED);
    assert_eq!(it.serve(&newcomers_key, &[&contested]).await, NOT_LISTED);

    // The record guards an address while its Machine reports none, and until that is gone.
    settled.addresses.clear();
    it.management.put(&settled).await;
    it.sync().await;
    let asked = liars_key.file(Csr::serving(&liar.node, [&recorded])).await;
    assert!(it.workload.fate(&asked).await.1.contains("on the record of fleet.prod-md-0-1"));
    it.home.kubectl_ok(&format!("-n fleet delete machine {}", settled.name)).await;
    it.workload.issued(&asked).await;
    it.end().await;
}

#[tokio::test]
async fn guests_may_swap_their_addresses_and_a_shared_prefix_admits_one_that_no_machine_lists() {
    let [mut one, mut other] = [0, 1].map(|n| Machine::new(Provider::HetznerBareMetal, n));
    let mut config = config();
    config["extraIpPrefixes"] = json!(["10.0.1.0/24"]);
    let it = Setting::under(config, "v1beta2", &[&one, &other]).await;
    let keys = [it.join(&one).await, it.join(&other).await];
    for (key, machine, vlan) in [(&keys[0], &one, "10.0.1.5"), (&keys[1], &other, "10.0.1.6")] {
        let own = &machine.addresses[0];
        assert_eq!(it.serve(key, &[own, "10.0.2.5"]).await, NOT_LISTED);
        assert_eq!(it.serve(key, &[own, vlan]).await, ISSUED);
        eventually("its record", async || it.command("identities -o json").await.stdout.contains(own).then_some(()))
            .await;
    }

    std::mem::swap(&mut one.addresses, &mut other.addresses);
    it.management.put(&one).await;
    it.sync().await;
    let asked = keys[0].file(Csr::serving(&one.node, &one.addresses)).await;
    assert!(it.workload.fate(&asked).await.1.contains("on the record of fleet.prod-md-0-1"));
    it.management.put(&other).await;
    it.sync().await;
    assert_eq!(it.serve(&keys[1], &[&other.addresses[0]]).await, ISSUED);
    it.workload.issued(&asked).await;
    it.end().await;
}

#[tokio::test]
async fn a_label_that_the_machine_has_is_left_and_none_comes_off_for_a_move() {
    const ROLE: &str = "node-role.kubernetes.io/gpu";
    let [mut marked, plain] = [0, 1].map(|n| Machine::new(Provider::Aws, n));
    marked.labels[ROLE] = json!("");
    let mut config = config();
    config["clusterApi"]["allow"][1]["nodeLabels"] = json!({ROLE: ""});
    let it = Setting::under(config, "v1beta2", &[&marked, &plain]).await;
    let cluster = &it.workload;
    let labels =
        async |node: &str| cluster.kubectl_ok(&format!("get node {node} -o jsonpath={{.metadata.labels}}")).await;
    for machine in [&marked, &plain] {
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": machine.node, "labels": {ROLE: ""}}});
        cluster.apply(&node.to_string()).await;
        cluster.patch_node(&machine.node, Cluster::readiness(true)).await;
        let verified =
            eventually("its labels", async || Some(labels(&machine.node).await).filter(|it| it.contains("md-0")));
        assert_eq!(verified.await.contains(ROLE), machine.labels[ROLE].is_string());
    }

    // Each Node's name is among its Machine's addresses. Only the second Machine has another name instead.
    it.management.put(&Machine { addresses: Vec::new(), ..marked.clone() }).await;
    it.sync().await;
    it.management.put(&Machine { node: "other.ec2.internal".to_owned(), ..plain.clone() }).await;
    let mut by_a_file = marked.objects("v1beta2").remove(1);
    by_a_file["spec"]["joinConfiguration"]["discovery"] = json!({"file": {"kubeConfigPath": "/etc/discovery.conf"}});
    it.management.apply(&by_a_file).await;
    it.command("doctor").await.expect(1, "prod-md-0-0 joins by discovery.file");
    tokio::time::sleep(Duration::from_mins(2)).await;
    eventually("the control", async || (!labels(&plain.node).await.contains("md-0")).then_some(())).await;
    assert!(labels(&marked.node).await.contains("fleet.prod-md-0-0"));
    it.end().await;
}

#[tokio::test]
async fn a_move_a_replacement_and_a_rotation_deny_nothing_and_strand_nobody() {
    let [old, neighbour, late] = [0, 1, 2].map(|n| Machine::new(Provider::Aws, n));
    let it = Setting::start("v1beta2", true, &[&old, &neighbour]).await;
    let (cluster, key, neighbours_key) = (&it.workload, it.join(&old).await, it.join(&neighbour).await);

    it.management.put_cluster(true).await;
    it.sync().await;
    assert_eq!(cluster.fate(&key.renew().await.name).await.0, ISSUED);
    let greedy = key.file(Csr::serving(&old.node, &neighbour.addresses)).await;
    assert_eq!(cluster.fate(&greedy).await.0, "Pending SanNotOwned");
    it.home.kubectl_ok("-n fleet delete machines,kubeadmconfigs,clusters --all").await;
    it.approver().metric_reaches("cluster_api_synced", 0).await;
    let (renewal, joining) = (key.renew().await.name, cluster.file(late.bootstrap_as(&late.node)).await);
    let (fate, why) = cluster.fate(&renewal).await;
    assert!(fate == "Pending Unavailable" && why.contains("has no Cluster prod"), "{fate}: {why}");
    // With nobody to take the Lease, it stays where it is.
    let handovers = async || cluster.kubectl_ok("get leases -A -o jsonpath={..leaseTransitions}").await;
    let before = handovers().await;
    let offer = async || cluster.kubectl_ok("get leases -A -o jsonpath={..annotations}").await;
    eventually("the offer", async || offer().await.contains(r#"offer":"open"#).then_some(())).await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!((handovers().await, it.approver().stderr().matches("was deleted or has moved").count()), (before, 1));

    // The objects come back with other uids and times, and at first with no status.
    let next_home = Cluster::without_signer().await;
    let next = Management::install(&next_home, "v1beta2", &Management::KINDS).await;
    install(&next_home, "management", &json!({"config": config()})).await;
    next.put_cluster(true).await;
    next.put(&Machine { addresses: Vec::new(), ..old.clone() }).await;
    let its_own = next_home.account_kubeconfig("management-kube-approver").await;
    let successor = Replica::spawn(&mut it.pod_command(&its_own).await).ready().await;
    successor.metric_reaches("leader", 1).await;
    for machine in [&old, &neighbour, &late] {
        next.put(machine).await;
    }
    next.put_cluster(false).await;
    tokio::join!(cluster.issued(&renewal), cluster.issued(&joining));
    eventually("the denial", async || (cluster.fate(&greedy).await.0 == "Denied SanNotOwned").then_some(())).await;

    // The first approver follows its kubeconfig there.
    it.point_at(&next_home, next_home.port).await;
    it.link.end_connections();
    it.approver().metric_reaches("cluster_api_synced", 1).await;
    successor.terminate().await.expect(0, "");

    // The approver's credential is replaced, and the old one stops working.
    cluster.kubectl_ok("delete serviceaccount workload-kube-approver").await;
    cluster.kubectl_ok("create serviceaccount workload-kube-approver").await;
    it.rotate("workload-kube-approver").await;
    cluster.issued(&neighbours_key.renew().await.name).await;
    it.approver().says("value has changed, and is in use").await;

    // A Machine that is being deleted renews, and its successor takes its address and name once it is gone.
    let finalizers = |list: &str| {
        format!(r#"-n fleet patch machine {} --type merge -p {{"metadata":{{"finalizers":{list}}}}}"#, old.name)
    };
    next_home.kubectl_ok(&finalizers(r#"["machine.cluster.x-k8s.io"]"#)).await;
    next_home.kubectl_ok(&format!("-n fleet delete machine {} --wait=false", old.name)).await;
    cluster.issued(&key.renew().await.name).await;
    let new = Machine { node: old.node.clone(), addresses: old.addresses.clone(), ..Machine::new(Provider::Aws, 3) };
    next.put(&new).await;
    let joining = cluster.file(new.bootstrap_as(&new.node)).await;
    assert!(cluster.fate(&joining).await.0.starts_with("Pending"));
    next_home.kubectl_ok(&finalizers("null")).await;
    cluster.issued(&joining).await;
    if cluster.has_fingerprints().await {
        assert_eq!(cluster.fate(&key.renew().await.name).await.0, "Denied CredentialMismatch");
    }
    it.end().await;
}

#[tokio::test]
async fn a_management_cluster_that_is_silent_or_down_denies_nothing_and_is_announced() {
    let [mut node, neighbour, late] = [0, 1, 2].map(|n| Machine::new(Provider::Aws, n));
    let mut it = Setting::start("v1beta2", false, &[&node, &neighbour]).await;
    let key = it.join(&node).await;

    // The last view still counts as current, and has the address as the neighbour's.
    it.link.cut(true);
    it.home.kubectl_ok(&format!("-n fleet delete machine {}", neighbour.name)).await;
    node.addresses.extend(neighbour.addresses.clone());
    it.management.put(&node).await;
    let serving = key.file(Csr::serving(&node.node, &node.addresses)).await;
    let (fate, why) = it.workload.fate(&serving).await;
    assert!(fate == "Pending Unavailable" && why.contains("the management cluster cannot be read"), "{fate}: {why}");
    it.approver().metric_reaches("cluster_api_synced", 0).await;
    assert_eq!(it.workload.fate(&key.renew().await.name).await.0, "Pending Unavailable");
    it.link.cut(false);
    it.workload.issued(&serving).await;

    it.management.put(&late).await;
    it.home.kill_apiserver();
    it.approver().metric_reaches("cluster_api_synced", 0).await;
    let joining = it.workload.file(late.bootstrap_as(&late.node)).await;
    assert_eq!(it.workload.fate(&joining).await.0, "Pending Unavailable");
    it.approver().metric_reaches("waiting_nodes", 1).await;
    it.command("doctor").await.expect(1, "the management cluster cannot be read");
    it.home.start_apiserver().await;
    it.workload.issued(&joining).await;
    it.end().await;
}

#[tokio::test]
async fn every_command_works_on_machines() {
    let (worker, metal) = (Machine::new(Provider::Aws, 0), Machine::new(Provider::HetznerBareMetal, 1));
    let pooled = Machine { labels: json!({"cluster.x-k8s.io/pool-name": "spot"}), ..Machine::new(Provider::Talos, 2) };
    let batch =
        Machine { labels: json!({"cluster.x-k8s.io/deployment-name": "batch"}), ..Machine::new(Provider::Vsphere, 3) };
    let it = Setting::start("v1beta2", true, &[&worker, &metal, &pooled, &batch]).await;
    let cluster = &it.workload;
    for machine in [&worker, &metal] {
        it.join(machine).await;
        cluster
            .patch_node(&machine.node, json!({"addresses": [{"type": "InternalIP", "address": machine.addresses[0]}]}))
            .await;
    }
    cluster
        .kubectl_ok(&format!(
            r#"patch node {} -p {{"spec":{{"providerID":"aws:///a/i-0123456789abcdef0"}}}}"#,
            worker.node
        ))
        .await;
    cluster
        .kubectl_ok("annotate nodes --all cluster.x-k8s.io/cluster-name=prod cluster.x-k8s.io/cluster-namespace=fleet")
        .await;
    let doctor = "doctor --service-account kube-system:workload-kube-approver";
    it.command(doctor).await.expect(0, "prod in fleet has 4 Machines").expect(0, "2 Nodes checked");

    // With records, a shared token is good once.
    assert_eq!(cluster.ask(Csr::bootstrap(&pooled.node)).await, ISSUED);
    assert_eq!(cluster.ask(Csr::bootstrap(&pooled.node)).await, "Pending RequesterNotProven");

    let held = cluster.file(batch.bootstrap_as(&batch.node)).await;
    it.command("check --pending --node fleet.prod-md-0-3").await.expect(1, "add it to clusterApi.allow");
    let mut init = slim_binary();
    init.args(["init", "--cloud=cluster-api", "--management-kubeconfig", &it.home.admin_kubeconfig]);
    let drafted = Process::run(init.env("KUBECONFIG", &cluster.admin_kubeconfig)).await;
    drafted.expect(0, r#"nodeNames: ["bm-{machine}"]"#).expect(0, r#"- {"machineDeployment":"md-0"}  # 2 Machines"#);
    let wider = cluster.scratch.write("wider.yaml", &drafted.stdout);
    it.command(&format!("approve --node {} --config {wider}", batch.node)).await.expect(0, "has its certificate");
    assert_eq!(cluster.violation(&held).await.type_.as_deref(), Some("Warning"));

    it.command(&format!("adopt {}", metal.node)).await.expect(0, "fleet.prod-md-0-1");
    if cluster.minor().await >= 30 {
        it.command("revoke fleet.prod-md-0-0 --evict").await.expect(0, "is revoked");
        assert_eq!(cluster.ask(worker.bootstrap_as(&worker.name)).await, "Pending Revoked");
    }
    it.end().await;
}

#[tokio::test]
async fn a_cluster_that_manages_itself_needs_no_kubeadm_provider() {
    let (cluster, mut talos) = (Cluster::start().await, Machine::new(Provider::Talos, 0));
    let management = Management::install(&cluster, "v1beta2", &["Cluster", "Machine"]).await;
    let addresses = std::mem::take(&mut talos.addresses);
    tokio::join!(management.put_cluster(false), management.put(&talos));
    install(&cluster, "kubeadm", &json!({"config": config()})).await;

    let asked = cluster.file(Csr::serving(&talos.node, &addresses)).await;
    let approver =
        Replica::spawn(&mut crate::chart::pod_command(&cluster, crate::usage::NO_AWS, "approver").await).ready().await;
    assert_eq!(cluster.fate(&asked).await.0, NOT_LISTED);
    management.put(&Machine { addresses, ..talos }).await;
    cluster.issued(&asked).await;
    approver.terminate().await.expect(0, "");
}
