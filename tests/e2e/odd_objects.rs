//! Times that the API server stores and our own types cannot hold, in every command and controller.

use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Process, Replica, binary};
use serde_json::{Value, json};

use crate::ISSUED;

const LAST_SECOND: &str = "9999-12-31T23:59:59Z";

/// Metadata that any requester may write.
pub(crate) fn far_future(labels: Value) -> Value {
    let entry = json!({
        "manager": "odd", "operation": "Apply", "apiVersion": "certificates.k8s.io/v1",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:unset": {}}}}, "time": LAST_SECOND,
    });
    json!({"managedFields": [entry], "labels": labels})
}

#[tokio::test]
async fn every_other_object_is_served_and_an_unreadable_node_is_ready() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(4));
    let [dated, unreadable, by_command, honest] = [0, 1, 2, 3].map(Instance::worker);
    cluster.file_with(dated.bootstrap().named("dated"), far_future(json!({}))).await;
    cluster.add_node(&unreadable.name, json!({})).await;
    let status =
        json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastHeartbeatTime": LAST_SECOND}]}});
    cluster.kubectl_ok(&format!("patch node {} --subresource status -p {status}", unreadable.name)).await;
    let blocked = cluster.file(unreadable.bootstrap()).await;
    let saved = cluster.kubectl_ok("get csr,nodes -o yaml --show-managed-fields").await;
    assert_eq!(saved.matches(LAST_SECOND).count(), 2, "the API server did not keep the times");

    let run = async |arguments: &[&str]| {
        let policy = ["--allowed-asgs=workers", "--kubeconfig", &cluster.admin_kubeconfig];
        Process::run(binary(&aws.url).args(arguments).args(policy)).await
    };
    for check in [&["check"][..], &["check", &cluster.scratch.write("saved.yaml", saved)]] {
        run(check).await.expect(1, "AutoApproved").expect(1, "NodeExists");
    }
    run(&["doctor"]).await.expect(0, "its Ready condition cannot be read");
    run(&["approve", "--node", &unreadable.name, "--timeout=2s"]).await.expect(3, "NodeExists");
    cluster.file_with(by_command.bootstrap(), far_future(json!({}))).await;
    run(&["approve", "--node", &by_command.name]).await.expect(0, "has its certificate");

    let approver = Replica::start(&cluster, &aws.url, &[]).await;
    cluster.file_with(Csr::bootstrap("*").named("watched"), far_future(json!({}))).await;
    assert_eq!(cluster.ask(honest.bootstrap()).await, ISSUED);
    approver.logged("dated", "AutoApproved").await;
    approver.logged("watched", "BadSubject").await;
    assert_eq!(cluster.fate(&blocked).await.0, "Pending NodeExists");
    approver.metric_reaches(r#"unreadable_objects{resource="nodes"}"#, 1).await;
    assert!(!approver.stderr().contains("Unavailable"), "a verdict that was written was taken for a failure");
}
