//! Verified Nodes, with NodeRestriction, the chart's rights and nodes' real certificates.

use std::time::Duration;

use approver_aws::{AwsVerifier, Policy, SdkInventory};
use approver_core::cluster::deciding_client;
use approver_core::{Approver, Controller};
use approver_ops::kubeconfig;
use lab::aws::Instance;
use lab::machines::{Machine, Management, Provider};
use lab::{Cluster, NodeKey, Options, Process, Replica, eventually, sdk_config};
use serde_json::{Value, json};

use crate::chart::{WORKERS, install};
use crate::setting::{NO_TICKET, Setting};
use crate::without_aws::slim_binary;

const MACHINE: &str = "kube-approver.node-restriction.kubernetes.io/machine";
const GROUP: &str = "kube-approver.node-restriction.kubernetes.io/group";
const POOL: &str = "node-restriction.kubernetes.io/pool";

fn pool(value: &str) -> String {
    format!(r"config.aws.allow[0].nodeLabels.node-restriction\.kubernetes\.io/pool={value}")
}

async fn labels(cluster: &Cluster, node: &str) -> Value {
    let node: Value = cluster.kubectl_ok(&format!("get node {node} -o json")).await.parse().unwrap();
    node["metadata"]["labels"].clone()
}

async fn has_labels(cluster: &Cluster, node: &str, expected: Value) {
    eventually(&format!("{node} to have {expected}"), async || (labels(cluster, node).await == expected).then_some(()))
        .await;
}

async fn is_reported(cluster: &Cluster, node: &str, reason: &str) {
    let is_it = |event: &k8s_openapi::api::core::v1::Event| {
        event.reason.as_deref() == Some(reason) && event.type_.as_deref() == Some("Warning")
    };
    eventually(reason, async || cluster.events(node).await.iter().any(is_it).then_some(())).await;
}

/// Registers a Ready Node with the node's own key.
async fn register(cluster: &Cluster, key: &NodeKey, labels: Value, instance: &Instance, address: &str) -> lab::Output {
    cluster.kubectl_ok(&format!("delete node {} --ignore-not-found", key.node)).await;
    let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": key.node, "labels": labels}});
    node["spec"] = json!({"providerID": format!("aws:///us-east-1a/{}", instance.id)});
    node["status"] = Cluster::readiness(true);
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
    let path = cluster.scratch.write("node.json", node.to_string());
    let attempt = async || key.kubectl(cluster, &format!("create --raw /api/v1/nodes -f {path}")).await;
    eventually("its ticket", async || Some(attempt().await).filter(|it| !it.stderr.contains(NO_TICKET))).await
}

/// Starts a second controller in this process, and moves its clock on by the time that a Node is given. Returns a way
/// to read how many Nodes it counts as unverified.
async fn two_minutes_ahead(it: &Setting) -> impl Fn() -> u32 + use<> {
    let allow = json!([{"asg": "workers", "nodeLabels": {POOL: "payments"}}]);
    let policy: Policy = serde_json::from_value(json!({"region": "us-east-1", "allow": allow})).unwrap();
    let inventory = SdkInventory::new(&sdk_config(&it.aws.url).await, &policy);
    let admin = kubeconfig::at(it.cluster.admin_kubeconfig.as_ref(), None).await.unwrap();
    let (approver, mut registry) = (Approver::new(AwsVerifier::new(policy, inventory).unwrap()), Default::default());
    let controller = Controller::new(deciding_client(admin).unwrap(), approver).verify_nodes(true);
    tokio::spawn(controller.metrics(&mut registry).run(std::future::pending()));
    let unverified = move || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let samples = text.lines().filter(|line| line.starts_with("kube_approver_unverified_nodes{"));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    };
    eventually("its first looks", async || (unverified() == 1).then_some(())).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_mins(2)).await;
    tokio::time::resume();
    unverified
}

#[tokio::test]
async fn nodes_that_lie_get_no_label_and_are_reported_and_honest_ones_are_not() {
    let values = [&*pool("payments")];
    let Some(it) = Setting::with_policies(Options::default(), &values).await else { return };
    let (cluster, approver) = (&it.cluster, it.approver().await);
    let all = [0, 1, 2, 3, 4, 5, 6].map(|n| it.launch(n));
    let [honest, dead, poser, greedy, leaving, stopped, warm] = &all;
    let own = json!({"pool": "payments"});
    let verified = |it: &Instance| json!({"pool": "payments", POOL: "payments", MACHINE: it.id, GROUP: "workers"});
    let mut keys = Vec::new();
    for instance in &all {
        let key = cluster.join(instance.bootstrap()).await;
        register(cluster, &key, own.clone(), instance, &instance.ip).await.expect(0, "");
        keys.push(key);
    }
    for instance in &all {
        has_labels(cluster, &instance.name, verified(instance)).await;
    }

    for key in [POOL, MACHINE, "node-role.kubernetes.io/payments"] {
        keys[2]
            .kubectl(cluster, &format!("label --overwrite node {} {key}=x", poser.name))
            .await
            .expect(1, "forbidden");
        register(cluster, &keys[1], json!({key: "payments"}), honest, &dead.ip).await.expect(1, "forbidden");
    }
    register(cluster, &keys[1], own.clone(), dead, &dead.ip).await.expect(0, "");
    it.aws.put(Instance { state: "terminated", ..dead.clone() });
    register(cluster, &keys[2], own.clone(), honest, &poser.ip).await.expect(0, "");
    register(cluster, &keys[3], own.clone(), greedy, &honest.ip).await.expect(0, "");
    it.aws.put(Instance { state: "shutting-down", ..leaving.clone() });
    it.aws.put(Instance { state: "stopped", ..stopped.clone() });
    it.aws.put(Instance { state: "stopped", lifecycle: "Warmed:Stopped", ..warm.clone() });
    is_reported(cluster, &poser.name, "FalseProviderId").await;
    for instance in [leaving, stopped, warm] {
        cluster.patch_node(&instance.name, Cluster::readiness(false)).await;
    }

    let doctor = it.command("doctor --verify-nodes=false").await;
    for text in
        ["the Node counts as NoMachine", "FalseProviderId: its providerID names", "the Node counts as FalseAddress"]
    {
        doctor.expect(1, text);
    }
    let unverified = two_minutes_ahead(&it).await;
    tokio::join!(is_reported(cluster, &dead.name, "NoMachine"), is_reported(cluster, &greedy.name, "FalseAddress"));
    approver.metric_reaches("unverified_nodes{reason=\"FalseProviderId\"", 1).await;
    eventually("three to count", async || (unverified() == 3).then_some(())).await;
    for instance in [dead, poser, leaving] {
        has_labels(cluster, &instance.name, own.clone()).await;
    }
    for instance in [honest, greedy, stopped, warm] {
        assert_eq!(labels(cluster, &instance.name).await, verified(instance));
    }
    for instance in [honest, leaving, stopped, warm] {
        assert_eq!(cluster.events(&instance.name).await, []);
    }

    it.follow("alerts.md", "KubeApproverUnverifiedNode", &format!("node={}", dead.name)).await.expect(0, "is revoked");
    assert!(!it.may_write(&keys[1]).await);
    it.command(&format!("revoke {}", greedy.name)).await.expect(0, "is revoked");
    has_labels(cluster, &greedy.name, own).await;
}

#[tokio::test]
async fn a_new_value_reaches_the_nodes_and_no_other_label_is_touched() {
    let it = Setting::new(Options::default(), &["config.verifyNodes=false", "exclusive=false"]).await;
    let may_patch = "auth can-i patch nodes --as system:serviceaccount:kube-system:lab-kube-approver";
    it.cluster.kubectl(may_patch).await.expect(1, "no");
    install(&it.cluster, &[WORKERS, "dryRun=true"]).await;
    it.cluster.kubectl(may_patch).await.expect(1, "no");

    let (cluster, node) = (&it.cluster, it.launch(0));
    cluster.add_node(&node.name, Cluster::readiness(true)).await;
    let others = "node-restriction.kubernetes.io/team=a node-role.kubernetes.io/worker= kube-approver.node-restriction.kubernetes.io/old=x";
    cluster.kubectl_ok(&format!("label node {} {others}", node.name)).await;
    let mut expected = json!({"node-restriction.kubernetes.io/team": "a", "node-role.kubernetes.io/worker": "", MACHINE: node.id, GROUP: "workers"});
    for value in ["payments", "search"] {
        install(cluster, &[WORKERS, "config.signers=serving", &pool(value)]).await;
        let _approver = it.approver().await;
        expected[POOL] = value.into();
        has_labels(cluster, &node.name, expected.clone()).await;
    }

    install(cluster, &[WORKERS, &pool("search"), "config.aws.allow[0].instanceTags.team=a"]).await;
    it.command("doctor").await.expect(1, "whoever can tag an instance can give it the nodeLabels");
    it.follow("reference/nodes.md", "Remove the labels", &format!("key={POOL}")).await.expect(0, "");
    assert_eq!(labels(cluster, &node.name).await[POOL], Value::Null);
}

#[tokio::test]
async fn doctor_counts_the_names_for_which_an_earlier_certificate_is_valid() {
    let it = Setting::new(Options::default(), &[]).await;
    let (_approver, first) = (it.approver().await, it.launch(0));
    it.join(&first).await;
    assert!(!it.command("doctor").await.stdout.contains("still valid for the name"));
    let successor = it.replace(&first);
    it.cluster.kubectl_ok(&format!("delete node {}", first.name)).await;
    it.join(&successor).await;
    it.command("doctor").await.expect(0, "still valid for the name of 1 Node").expect(0, "--cluster-signing-duration");
}

#[tokio::test]
async fn the_other_sources_label_their_nodes_too() {
    let cluster = Cluster::start().await;
    let [one, other] = [0, 1].map(|n| Machine::new(Provider::Vsphere, n));
    let management = Management::with(&cluster, &[&one, &other]).await;
    let mut with_id = one.objects("v1beta2").remove(0);
    with_id["spec"]["providerID"] = json!("vsphere://4200-AB");
    management.apply(&with_id).await;
    for name in [&one.node, &other.node] {
        cluster.add_node(name, Cluster::readiness(true)).await;
    }
    let run = async |config: Value| {
        let (mut command, config) = (slim_binary(), cluster.scratch.write("config.yaml", config.to_string()));
        Process::run(slim_binary().args(["validate", &config])).await.expect(0, "valid config");
        Replica::spawn(command.args(["run", "--config", &config, "--kubeconfig", &cluster.admin_kubeconfig]))
            .ready()
            .await
    };

    let mut config = crate::cluster_api::config();
    config["clusterApi"]["allow"][0]["nodeLabels"] = json!({POOL: "payments"});
    let approver = run(config).await;
    has_labels(&cluster, &other.node, json!({MACHINE: "fleet.prod-md-0-1", GROUP: "md-0", POOL: "payments"})).await;
    cluster
        .kubectl_ok(&format!(r#"patch node {} -p {{"spec":{{"providerID":"vsphere://4200-ab"}}}}"#, other.node))
        .await;
    is_reported(&cluster, &other.node, "FalseProviderId").await;
    cluster.kubectl_ok(&format!("-n fleet delete machine {}", one.name)).await;
    has_labels(&cluster, &one.node, Value::Null).await;
    drop(approver);

    let machines = json!([{"name": one.node, "group": "rack1", "nodeLabels": {POOL: "edge"}}]);
    let approver = run(json!({"cloud": "static", "static": {"machines": machines}})).await;
    has_labels(&cluster, &one.node, json!({MACHINE: one.node, GROUP: "rack1", POOL: "edge"})).await;
    has_labels(&cluster, &other.node, Value::Null).await;
    drop(approver);

    // The last machine with that key leaves the list.
    let _approver = run(json!({"cloud": "static", "static": {"machines": [{"name": other.node}]}})).await;
    has_labels(&cluster, &one.node, Value::Null).await;
}
