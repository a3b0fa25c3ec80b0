//! The config, chart values and stored objects of each release still load, whole.

use std::fs;

use approver_aws::testing::bootstrap_by;
use lab::aws::{Aws, Instance};
use lab::{Ca, Cluster, NodeKey, Options, Process, Replica, binary, program, repository};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{CHART, pod_command, upgrade};
use crate::pki::{NAMESPACE, install_pki, start_pki};
use crate::setting::{REVOKED, STOPPED, Setting};
use crate::usage::NO_AWS;

const DATA: &str = "tests/released/data";

#[tokio::test]
async fn its_config_and_samples_give_the_same_json() {
    let arguments = "check --config config.yaml --inventory instances.json,groups.json -o json csrs.yaml".split(' ');
    let output = Process::run(binary(NO_AWS).current_dir(repository(DATA)).args(arguments)).await;
    let now: Vec<Value> = serde_json::from_str(&output.expect(1, "").stdout).unwrap();
    let then: Vec<Value> = serde_json::from_slice(&fs::read(repository(DATA).join("check.json")).unwrap()).unwrap();
    assert_eq!((now.len(), then.len()), (4, 4));
    for (now, then) in now.iter().zip(&then) {
        then.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(now[key], *value, "{key}"));
    }
}

/// An upgrade with `--reuse-values` brings that release's defaults alone, so every later key is missing.
#[tokio::test]
async fn its_chart_values_give_an_approver_that_works() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    upgrade(&cluster, "tests/released/chart", &[]).await;
    let defaults = format!("--values={}", repository("tests/released/chart/values.yaml").display());
    for (n, flag) in [(0, "--reuse-values"), (1, &defaults)] {
        upgrade(&cluster, CHART, &[flag]).await;
        let pod = "{.spec.replicas}{..priorityClassName}{..runAsUser}{..readOnlyRootFilesystem}{..containerPort}";
        let kept = cluster.kubectl_ok(&format!("get deployment lab-kube-approver -o jsonpath={pod}")).await;
        assert_eq!(kept, "2system-cluster-critical65532true8080 8081");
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

    upgrade(cluster, CHART, &["--reuse-values"]).await;
    let approver = it.approver().await;
    holds(3).await;
    it.follow("upgrading.md", "1. Revoke again", "").await.expect(0, STOPPED);
    approver.metric_reaches("revoked_nodes", 1).await;
    assert!(!it.may_write(&key).await);
    it.command("doctor").await.expect(0, "1 name revoked");

    let fingerprints = async || cluster.kubectl_ok("get configmap kube-approver-revoked -o jsonpath={.data}").await;
    assert!(fingerprints().await.contains(&revoked.id));
    it.command(&format!("revoke --undo {}", revoked.name)).await.expect(0, "is restored");
    assert_eq!((fingerprints().await, it.record(&revoked.id).await.unwrap().revoked), (String::new(), None));
    it.follow("upgrading.md", "3. Remove the old list", "").await.expect(0, "deleted");

    let mut drill = program("examples/released-18e4011-revoke", NO_AWS);
    Process::run(drill.arg(&honest.id).env("KUBECONFIG", &cluster.admin_kubeconfig)).await.expect(0, "restored: true");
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
