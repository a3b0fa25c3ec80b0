//! The config, chart values and custom resources of a release still load, whole.

use std::fs;
use std::path::Path;

use lab::aws::{Aws, Instance};
use lab::{Cluster, Process, Replica, binary, repository, tool};
use serde_json::Value;

use crate::ISSUED;
use crate::chart::{WORKERS, pod_command};
use crate::pki::{NAMESPACE, install_pki, start_pki};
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
    let (old, new) = (repository("tests/released/chart"), repository("deploy/helm/kube-approver"));
    let helm = async |chart: &Path, flags: &[&str]| {
        let mut helm = tool("helm");
        helm.args(["upgrade", "--install", "--kubeconfig", &cluster.admin_kubeconfig, "--set", WORKERS, "lab"]);
        Process::run(helm.arg(chart).args(flags)).await.expect(0, "deployed");
    };
    helm(&old, &[]).await;
    let defaults = format!("--values={}", old.join("values.yaml").display());
    for (n, flag) in [(0, "--reuse-values"), (1, &defaults)] {
        helm(&new, &[flag]).await;
        let pod = "{.spec.replicas}{..priorityClassName}{..runAsUser}{..readOnlyRootFilesystem}{..containerPort}";
        let kept = cluster.kubectl_ok(&format!("get deployment lab-kube-approver -o jsonpath={pod}")).await;
        assert_eq!(kept, "2system-cluster-critical65532true8080 8081");
        let approver = Replica::spawn(&mut pod_command(&cluster, &aws.url, "approver").await).ready().await;
        assert_eq!(cluster.ask(Instance::worker(n).bootstrap()).await, ISSUED);
        approver.terminate().await.expect(0, "");
    }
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
        written["metadata"] = serde_json::json!({"name": file, "namespace": NAMESPACE});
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
