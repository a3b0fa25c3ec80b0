//! The metrics, and the alerts and dashboard that read them.

use std::collections::BTreeSet;

use approver_core::testing::Csr;
use lab::aws::Instance;
use lab::machines::Management;
use lab::{Replica, repository};

use crate::faults::Scene;
use crate::without_aws::slim_binary;

pub(crate) fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("kube_approver_")).collect()
}

#[tokio::test]
async fn every_metric_that_is_read_is_served_and_none_names_a_node() {
    let mut scene = Scene::new(&[]).await;
    let approver = scene.approver(&["--audit"]).await;
    scene.wave(2).await;
    scene.settles().await;
    let rogue = scene.cluster.file(Csr::bootstrap(&Instance::worker(1).name).named("rogue")).await;
    approver.logged(&rogue, "RequesterNotProven").await;
    scene.cluster.kubectl_ok(&format!("certificate approve {rogue}")).await;

    for (metric, value) in [
        (r#"decisions_total{kind="bootstrap",verdict="approve",reason="AutoApproved"}"#, 2),
        (r#"decisions_total{kind="bootstrap",verdict="hold",reason="InstanceNotAllowed"}"#, 1),
        (r#"audit_violations_total{reason="RequesterNotProven"}"#, 1),
        (r#"cache_lookups_total{result="bypass"}"#, 1),
        ("approved_by_others_total", 1),
        ("pending_requests", 2),
        ("gate_open", 0),
        ("leader", 1),
        ("synced", 1),
        ("log_lines_dropped_total", 0),
    ] {
        approver.metric_reaches(metric, value).await;
    }
    scene.cluster.ask(Csr::renewal(&Instance::worker(0).name)).await;
    approver.metric_reaches(r#"refused_renewals{reason="NodeMissing"}"#, 1).await;
    let served = approver.metrics().await;
    assert!(!served.contains("rogue") && !served.contains("ec2.internal"));

    // Some are served only with another source.
    Management::with(&scene.cluster, &[]).await;
    let config = scene.cluster.scratch.write("machines.yaml", crate::cluster_api::config().to_string());
    let mut other = slim_binary();
    other.args(["run", "--dry-run", "--config", &config]);
    let other = Replica::spawn(other.args(["--kubeconfig", &scene.cluster.admin_kubeconfig])).ready().await;
    other.metric_reaches(r#"unverified_nodes{reason="NoMachine"}"#, 0).await;
    let mut third = slim_binary();
    third.args(["run", "--dry-run", "--cloud=none", "--kubeconfig", &scene.cluster.admin_kubeconfig]);
    let third = Replica::spawn(&mut third).ready().await;
    third.metric_reaches("disputed_nodes", 0).await;
    let fleets = crate::fleet::METRICS.join(" ");
    let served = served + &other.metrics().await + &third.metrics().await + &fleets;
    for file in ["deploy/helm/kube-approver/files/alerts.yaml", "deploy/helm/kube-approver/files/dashboard.json"] {
        let text = std::fs::read_to_string(repository(file)).unwrap();
        let unknown: Vec<&str> = names_in(&text).difference(&names_in(&served)).copied().collect();
        assert!(unknown.is_empty() && !names_in(&text).is_empty(), "{file} reads {unknown:?}");
    }
}
