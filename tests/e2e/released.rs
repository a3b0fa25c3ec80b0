//! The config, chart values and custom resources of a release still load, whole.

use std::fs;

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

#[tokio::test]
async fn its_chart_values_install_an_approver_that_works() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let mut helm = tool("helm");
    helm.args([
        "install",
        "lab",
        "--namespace=kube-system",
        "--kubeconfig",
        &cluster.admin_kubeconfig,
        "--set",
        WORKERS,
    ]);
    helm.arg("--values").args([repository(DATA).join("values.yaml"), repository("deploy/helm/kube-approver")]);
    Process::run(&mut helm).await.expect(0, "deployed");

    let _approver = Replica::spawn(&mut pod_command(&cluster, &aws.url, "lab-kube-approver").await).ready().await;
    assert_eq!(cluster.ask(Instance::worker(0).bootstrap()).await, ISSUED);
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
