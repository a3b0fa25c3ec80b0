//! The example programs.

use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Process, binary, eventually, program};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::usage::NO_AWS;

#[tokio::test]
async fn the_operators_replicas_take_turns_and_share_its_registry_and_shutdown() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(3));
    let start = |pod: &str| {
        let variables = [("KUBECONFIG", &*cluster.admin_kubeconfig), ("HOSTNAME", pod)];
        Process::spawn(program("example-operator", &aws.url).envs(variables))
    };
    let leader = async || cluster.kubectl_ok("get lease example-operator -o jsonpath={.spec.holderIdentity}").await;
    let first = start("first");
    assert_eq!(cluster.ask(Instance::worker(0).bootstrap()).await, ISSUED);
    let second = start("second");
    assert_eq!(cluster.ask(Instance::worker(1).bootstrap()).await, ISSUED);
    assert!(leader().await.starts_with("first"));
    let output = first.terminate().await;
    for metric in ["operator_namespaces 4", "reason=\"AutoApproved\"} 2", "kube_approver_aws_requests_total{"] {
        output.expect(0, metric);
    }

    assert_eq!(cluster.ask(Instance::worker(2).bootstrap()).await, ISSUED);
    assert!(leader().await.starts_with("second"));
    second.terminate().await.expect(0, "reason=\"AutoApproved\"} 1");
}

#[tokio::test]
async fn the_asset_register_gives_each_verdict() {
    let output = Process::run(&mut program("example-asset-register", NO_AWS)).await;
    let verdicts: Vec<&str> = output.stdout.lines().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(verdicts, ["approve AutoApproved", "hold RequesterNotProven", "hold NotRegistered", "deny SanNotOwned"]);
}

#[tokio::test]
async fn the_asset_register_gets_records_and_revocation_by_naming_its_machines() {
    let cluster = Cluster::start().await;
    if !cluster.has_fingerprints().await {
        return lab::skip("fingerprints need Kubernetes 1.32");
    }
    let mut command = program("example-asset-register", NO_AWS);
    let _register =
        Process::spawn(command.arg("run").env("KUBECONFIG", cluster.account_kubeconfig("kube-approver").await));
    let bootstrap = || Csr::bootstrap("rack-1").by("system:bootstrap:rack01", ["system:bootstrappers"]);
    let key = cluster.join(bootstrap()).await;
    let key = key.renew().await.collect(&cluster).await;

    // As if the register had had another machine in that place until now.
    let record = eventually("the record", async || {
        Some(cluster.kubectl_ok("get nodeidentity sn-4711 -o json").await)
            .filter(|it| it.contains(&key.fingerprint.to_string()))
    });
    let mut record: Value = record.await.parse().unwrap();
    record["metadata"] = json!({"name": "sn-1"});
    cluster.apply(&record.to_string()).await;
    cluster.kubectl_ok("delete nodeidentity sn-4711").await;
    assert_eq!(cluster.fate(&key.renew().await.name).await.0, "Denied CredentialMismatch");
    assert_eq!(cluster.ask(bootstrap()).await, ISSUED, "the Ready Node is the earlier machine's");

    let mut revoke = binary(NO_AWS);
    revoke.args(["revoke", "sn-1", "--kubeconfig", &cluster.admin_kubeconfig]);
    Process::run(&mut revoke).await.expect(1, "sn-4711 has taken the name rack-1");
    Process::run(revoke.arg("--force")).await.expect(0, "refuses");
    assert_eq!(cluster.ask(bootstrap()).await, "Pending Revoked");
}
