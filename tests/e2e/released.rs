//! The config, chart values and stored objects of each release still load, whole.
//!
//! `tests/released` has the files of release afc4b9a, byte for byte, and in folders those of later ones. Never edit them.

use std::collections::BTreeSet;
use std::fs;

use approver_aws::testing::bootstrap_by;
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Ca, Cluster, NodeKey, Options, Process, Replica, binary, repository, tool};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{CHART, WORKERS, pod_command, upgrade};
use crate::defaults::{is_labelled, join_unchecked};
use crate::gate::is_refused;
use crate::pki::{NAMESPACE, install_pki, start_pki};
use crate::setting::{REVOKED, STOPPED, Setting, UNPROTECTED};
use crate::usage::NO_AWS;

const CHANGELOG: &str = "../CHANGELOG.md";
const DATA: &str = "tests/released/data";

#[tokio::test]
async fn its_config_and_samples_give_the_same_json() {
    let arguments = "check --config config.yaml --inventory instances.json,groups.json -o json csrs.yaml".split(' ');
    let output = Process::run(binary(NO_AWS).current_dir(repository(DATA)).args(arguments)).await;
    let now: Vec<Value> = serde_json::from_str(&output.expect(1, "").stdout).unwrap();
    let then: Vec<Value> = serde_json::from_slice(&fs::read(repository(DATA).join("check.json")).unwrap()).unwrap();
    assert_eq!((now.len(), then.len()), (4, 4));
    for (now, then) in now.iter().zip(&then) {
        for (key, value) in then.as_object().unwrap().iter().filter(|(key, _)| *key != "message") {
            assert_eq!(now[key], *value, "{key}");
        }
        // A message is for people. An approval's keeps only its opening id, and any other may go on to its fix.
        let [message, before] = [now, then].map(|it| it["message"].as_str().unwrap());
        let kept = if then["verdict"] == "approve" { before.split(' ').next().unwrap() } else { before };
        assert!(message.starts_with(kept), "{message}");
    }
}

#[tokio::test]
async fn its_chart_values_give_an_approver_that_works() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    upgrade(&cluster, "tests/released/chart", &[]).await;
    let defaults = format!("--values={}", repository("tests/released/chart/values.yaml").display());
    // That would bring the old defaults alone, and so a pod with no security context.
    let mut helm = tool("helm");
    helm.args(["upgrade", "lab", "--reuse-values", "--kubeconfig", &cluster.admin_kubeconfig]).arg(repository(CHART));
    Process::run(&mut helm).await.expect(1, "upgrade with --reset-then-reuse-values");
    for (n, flag, ports) in [(0, "--set=replicaCount=2", "24780 24781"), (1, &defaults, "8080 8081")] {
        upgrade(&cluster, CHART, &["--reset-then-reuse-values", flag]).await;
        let pod = "{.spec.replicas}{..priorityClassName}{..runAsUser}{..readOnlyRootFilesystem}{..containerPort}";
        let kept = cluster.kubectl_ok(&format!("get deployment lab-kube-approver -o jsonpath={pod}")).await;
        assert_eq!(kept, format!("2system-cluster-critical65532true{ports}"));
        let approver = Replica::spawn(&mut pod_command(&cluster, &aws.url, "approver").await).ready().await;
        assert_eq!(cluster.ask(Instance::worker(n).bootstrap()).await, ISSUED);
        approver.terminate().await.expect(0, "");
    }
}

/// `stored.yaml` is what that release left when workers 0 and 1 had joined and renewed, and it had revoked worker 0.
#[tokio::test]
async fn its_records_open_whole_and_its_revocations_hold_through_each_upgrade_step() {
    let Some(mut it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let ca = Ca::new("next");
    it.cluster.replace_ca(&ca).await;
    let (cluster, [revoked, honest]) = (&it.cluster, [0, 1].map(Instance::worker));
    [&revoked, &honest].into_iter().for_each(|node| it.aws.put(node.clone()));
    cluster.remove_records().await;
    upgrade(cluster, "tests/released/18e4011/chart", &["--set=config.recordIdentities=true"]).await;
    cluster.kubectl_ok("wait --for condition=established crd --all").await;
    let stored = ["stored.yaml", "node-identity.yaml"].map(|file| repository("tests/released/18e4011").join(file));
    let stored = stored.map(|path| fs::read_to_string(path).unwrap()).join("---\n");
    cluster.apply(&stored).await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&stored).unwrap();
    let records = Vec::from_iter(objects.iter().filter(|it| it["kind"] == "NodeIdentity"));
    assert_eq!(records.len(), 3);
    for written in records {
        assert_eq!(json!(it.record(written["metadata"]["name"].as_str().unwrap()).await.unwrap()), written["spec"]);
    }
    cluster.kubectl_ok("delete nodeidentity i-0123456789abcdef0").await;
    let (key, holds) = (NodeKey::signed_by_hand(cluster, &ca, &revoked.name), async |n| {
        for name in [&revoked.name, &revoked.id] {
            assert_eq!(cluster.ask(bootstrap_by(&revoked.id, name)).await, REVOKED);
        }
        it.join(&it.launch(n)).await;
    });

    // The image alone, under that release's CRD and rights.
    let approver = it.approver().await;
    holds(2).await;
    assert!(approver.samples("revoked_nodes").await.is_none() && it.may_write(&key).await);
    it.command("doctor")
        .await
        .expect(1, &format!("kube-approver revoke {}", revoked.id))
        .expect(1, "upgrade the chart");
    cluster.add_node(&honest.name, Cluster::readiness(true)).await;
    it.command(&format!("adopt {}", honest.name)).await.expect(0, "adopted");
    assert_eq!(it.fates(&NodeKey::signed_by_hand(cluster, &ca, &honest.name), &honest).await, [ISSUED; 2]);
    drop(approver);

    upgrade(cluster, CHART, &["--reset-then-reuse-values"]).await;
    let approver = it.approver().await;
    holds(3).await;
    it.follow(CHANGELOG, "Revoke again", "").await.expect(0, STOPPED);
    approver.metric_reaches("revoked_nodes", 1).await;
    assert!(!it.may_write(&key).await);
    it.command("doctor").await.expect(0, "1 name revoked");

    let fingerprints = async || cluster.kubectl_ok("get configmap kube-approver-revoked -o jsonpath={.data}").await;
    assert!(fingerprints().await.contains(&revoked.id));
    it.command(&format!("revoke --undo {}", revoked.name)).await.expect(0, "is restored");
    assert_eq!((fingerprints().await, it.record(&revoked.id).await.unwrap().revoked), (String::new(), None));
    it.follow(CHANGELOG, "Remove the old list", "").await.expect(0, "deleted");
}

/// The last release's defaults are this binary with two protections off, as long as nothing is reserved.
#[tokio::test]
async fn the_last_releases_default_installation_upgrades_by_the_changelog() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let (cluster, built_in) = (&it.cluster, it.built_in().await);
    install_last_release(&it, &[]).await;
    let earlier = Replica::spawn(pod_command(cluster, &it.aws.url, "approver").await.args(UNPROTECTED)).ready().await;
    let running = [join_unchecked(&it, 0).await, join_unchecked(&it, 1).await];
    earlier.terminate().await.expect(0, "");

    // The image alone holds, says why, and is not ready.
    let early = Replica::spawn(&mut pod_command(cluster, &it.aws.url, "approver").await);
    early.says("upgrade the chart").await;
    early.says("nodeidentities").await;
    early.metric_reaches("synced", 0).await;
    drop(early);

    it.follow(CHANGELOG, "1. ", "").await.expect(1, "upgrade the chart");
    let rows: Vec<Value> = serde_json::from_str(&it.command("doctor -o json").await.stdout).unwrap();
    let problems = rows.iter().filter(|row| row["status"] == "problem" && row["check"] != "approver");
    assert_eq!(
        BTreeSet::from_iter(problems.map(|row| row["check"].as_str().unwrap())),
        ["bypass", "identity", "rbac"].into()
    );
    let _approver = upgrade_by_the_changelog(&it).await;
    for (node, key) in &running {
        assert_eq!(it.fates(key, node).await, [ISSUED; 2]);
        is_labelled(cluster, node).await;
    }
    is_refused(cluster, &built_in, &cluster.file(Csr::bootstrap(&running[0].0.name)).await).await;
}

/// `stored.yaml` is what that release left when workers 0 to 2 had joined and renewed, and it had revoked worker 0 and
/// adopted worker 2.
#[tokio::test]
async fn the_last_releases_records_and_revocations_open_whole() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let (cluster, nodes) = (&it.cluster, [0, 1, 2].map(Instance::worker));
    install_last_release(&it, &["--set=config.recordIdentities=true"]).await;
    cluster.kubectl_ok("wait --for condition=established crd --all").await;
    let stored = fs::read_to_string(repository("tests/released/6ff09e2/stored.yaml")).unwrap();
    cluster.apply(&stored).await;
    for node in &nodes {
        it.aws.put(node.clone());
        cluster.add_node(&node.name, Cluster::readiness(true)).await;
    }
    let _approver = upgrade_by_the_changelog(&it).await;

    let objects: Vec<Value> = serde_saphyr::from_multiple(&stored).unwrap();
    let records = Vec::from_iter(objects.iter().filter(|it| it["kind"] == "NodeIdentity"));
    for (written, (node, renews)) in records.iter().zip(nodes.iter().zip([false, true, true])) {
        assert_eq!(json!(it.record(&node.id).await.unwrap()), written["spec"]);
        if node.id == nodes[2].id {
            it.command(&format!("identities {} -o json", node.id)).await.expect(0, r#""adoptedBy": "admin""#);
            assert_eq!(it.fates(&NodeKey::of_cluster(cluster, &node.name), node).await, [ISSUED; 2], "it is open");
        }
        for certificate in written["spec"]["certificates"].as_array().unwrap().iter().filter(|_| renews) {
            let id = format!("X509SHA256={}", certificate["sha256"].as_str().unwrap());
            assert_eq!(cluster.ask(Csr::renewal(&node.name).extra(Fingerprint::EXTRA, &id)).await, ISSUED);
        }
    }
    assert_eq!((records.len(), it.may_write(&NodeKey::of_cluster(cluster, &nodes[0].name)).await), (3, false));
    assert_eq!(cluster.ask(bootstrap_by(&nodes[0].id, &nodes[0].id)).await, REVOKED);
    it.command("revoke --list").await.expect(0, &nodes[0].id).expect(0, "drill");
}

/// Under the manual's name, which the manifests of every test cluster have too.
async fn install_last_release(it: &Setting, flags: &[&str]) {
    it.cluster.remove_manifests().await;
    let mut helm = tool("helm");
    helm.args(["install", "kube-approver", "--kubeconfig", &it.cluster.admin_kubeconfig, "--set", WORKERS]);
    Process::run(helm.arg(repository("tests/released/6ff09e2/chart")).args(flags)).await.expect(0, "deployed");
}

/// No pod runs here, so this starts the approver where the steps wait for the pods.
async fn upgrade_by_the_changelog(it: &Setting) -> Replica {
    let package = format!("helm package {:?} --destination dist", repository(CHART));
    let up_to_the_wait = format!("{package}\nkubectl() {{ exit; }}");
    it.follow(CHANGELOG, "2. ", &up_to_the_wait).await.expect(0, "has been upgraded");
    let approver = it.replica().await;
    it.command("doctor").await.expect(0, "\n0 problems");
    approver
}

/// With no token in the cluster, an enrollment calls nobody.
#[tokio::test]
async fn its_custom_resources_are_stored_whole_and_read_by_their_controllers() {
    let cluster = Cluster::start().await;
    let users = ["namespace=access", "server=https://127.0.0.1", "allowedUsers={*}", "allowedGroups={*}", "maxTtl=24h"];
    let values = users.map(|limit| format!("pki.config.users.{limit}"));
    let switches = ["pki.enable={users,enrollment}", "pki.config.enrollment.namespace=access"];
    install_pki(&cluster, &Vec::from_iter(values.iter().map(String::as_str).chain(switches))).await;
    cluster.kubectl_ok("wait --for condition=established crd --all").await;
    let _pki = start_pki(&cluster).await;

    for (file, reason) in
        [("user-credential", "Issued"), ("enrollment-est", "NoToken"), ("enrollment-connector", "NoToken")]
    {
        let mut written: Value =
            serde_saphyr::from_str(&fs::read_to_string(repository(DATA).join(file).with_extension("yaml")).unwrap())
                .unwrap();
        written["metadata"] = json!({"name": file, "namespace": NAMESPACE});
        cluster.apply(&written.to_string()).await;
        let get = format!("-n {NAMESPACE} get {} {file} -o json", written["kind"].as_str().unwrap());
        let stored = lab::eventually("its status", async || {
            let stored: Value = serde_json::from_str(&cluster.kubectl_ok(&get).await).unwrap();
            stored["status"].is_object().then_some(stored)
        })
        .await;
        assert_eq!(stored["status"]["conditions"][0]["reason"], reason);
        written["spec"].as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(stored["spec"][key], *value));
    }
}
