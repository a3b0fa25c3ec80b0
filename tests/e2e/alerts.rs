//! The alerts, on the metrics that a real approver serves, and their runbooks.

use std::process::Command;

use approver_aws::testing::bootstrap_by;
use approver_core::testing::Csr;
use jiff::Timestamp;
use lab::aws::Instance;
use lab::{Process, Replica, Scratch, repository};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{WORKERS, render};
use crate::setting::{MISMATCH, Setting, UNKNOWN};

/// Asserts that these alerts fire, each with its reason if it has one, if the metrics stay as they are for 15 minutes.
pub(crate) async fn assert_firing(approver: &Replica, expected: &[(&str, &str)]) {
    let (metrics, now) = (approver.metrics().await, Timestamp::now().as_second() as f64);
    let series = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, value) = line.rsplit_once(' ').unwrap();
        // promtool's clock starts at zero.
        let value = value.parse::<f64>().unwrap() - if name.contains("_timestamp_") { now } else { 0.0 };
        json!({"series": name, "values": format!("{value}+0x15")})
    });
    let samples = expected.iter().map(|(name, reason)| {
        let reason = if reason.is_empty() { String::new() } else { format!(",reason=\"{reason}\"") };
        json!({"labels": format!("{{alertname=\"KubeApprover{name}\"{reason}}}"), "value": 1})
    });
    let query = json!({
        "expr": "count by (alertname, reason) (ALERTS{alertstate=\"firing\"})",
        "eval_time": "15m",
        "exp_samples": Vec::from_iter(samples),
    });
    let test = json!({
        "rule_files": [repository("deploy/helm/kube-approver/files/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": [query]}],
    });
    let scratch = Scratch::default();
    let file = scratch.write("test.yaml", test.to_string());
    Process::run(Command::new("promtool").args(["test", "rules", &file])).await.expect(0, "SUCCESS");
}

#[tokio::test]
async fn a_clusters_ordinary_life_fires_nothing_and_each_refused_attack_fires() {
    if Command::new("promtool").arg("--version").output().is_err() {
        return lab::skip("promtool is not installed");
    }
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver) = (&it.cluster, it.approver().await);

    // A scale-up that is ahead of EC2, with each serving request made at once; a renewal; a scale-in; a name reused.
    let nodes = Vec::from_iter((0..4).map(|n| Instance::worker(n).successor()));
    let join = async |node: &Instance| {
        let asked = cluster.ask_to_join(node.bootstrap()).await;
        approver.logged(&asked.name, "InstanceNotFound").await;
        it.aws.put(node.clone());
        let key = asked.collect(cluster).await;
        cluster.issued(&key.file(node.serving()).await).await;
        cluster.add_node(&node.name, lab::Cluster::readiness(true)).await;
        key
    };
    let keys = futures::future::join_all(nodes.iter().map(join)).await;
    assert_eq!(it.fates(&keys[0], &nodes[0]).await, [ISSUED; 2]);
    for node in &nodes[2..] {
        it.aws.put(Instance { state: "terminated", ..node.clone() });
        cluster.kubectl_ok(&format!("delete node {}", node.name)).await;
    }
    it.join(&it.replace(&nodes[3])).await;
    approver.metric_reaches("pending_requests", 0).await;
    approver.metric_reaches("gate_open", 0).await;
    assert_firing(&approver, &[]).await;

    let (own, neighbour) = (&nodes[0], &nodes[1]);
    let address = keys[0].file(Csr::serving(&own.name, [&neighbour.ip])).await;
    assert_eq!(cluster.fate(&address).await.0, "Denied SanNotOwned");
    assert_eq!(cluster.ask(bootstrap_by(&own.id, &neighbour.name)).await, "Denied RequesterMismatch");
    assert_eq!(cluster.ask(Csr::bootstrap("*")).await, "Denied BadSubject");
    let forged = lab::NodeKey::of_cluster(cluster, &neighbour.name).renew().await.name;
    assert_eq!(cluster.fate(&forged).await.0, UNKNOWN);
    assert_eq!(cluster.fate(&keys[3].renew().await.name).await.0, MISMATCH);
    let dead = lab::NodeKey::of_cluster(cluster, &Instance::worker(9).name).renew().await.name;
    approver.logged(&dead, "InstanceNotFound").await;
    for name in [forged, dead] {
        cluster.kubectl_ok(&format!("delete csr {name}")).await;
    }
    approver.metric_reaches(r#"refused_renewals{reason="CredentialMismatch"}"#, 1).await;
    approver.metric_reaches("pending_requests", 0).await;
    let reasons = ["SanNotOwned", "RequesterMismatch", "BadSubject", "CredentialUnknown", "InstanceNotFound"];
    let mut expected = Vec::from(reasons.map(|reason| ("AttackRefused", reason)));
    // A thief whose renewals are denied for all that time also looks like a node in trouble.
    expected.extend([("DeadNodeKeyInUse", ""), ("RenewalHeld", "CredentialMismatch")]);
    assert_firing(&approver, &expected).await;
}

#[tokio::test]
async fn each_alert_leads_to_a_section_that_says_what_it_means_what_to_look_at_and_what_to_do() {
    let pki = ["pki.enable={trust}", "pki.config.trust.clientCa=x"];
    let values = [WORKERS, "prometheusRule.enabled=true", "prometheusRule.runbookUrl=https://docs.example/alerts"];
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(&[&values[..], &pki].concat()).await.stdout).unwrap();
    let groups = &objects.iter().find(|it| it["kind"] == "PrometheusRule").unwrap()["spec"]["groups"];
    let rules = Vec::from_iter(groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap()));
    let page = std::fs::read_to_string(repository("docs/alerts.md")).unwrap();
    let sections = Vec::from_iter(
        page.split("\n## ")
            .filter(|it| it.starts_with("KubeApprover"))
            .map(|section| section.split_once('\n').unwrap()),
    );
    assert_eq!(sections.len(), rules.len());
    for rule in rules {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("https://docs.example/alerts#{}", name.to_lowercase()));
        let (_, text) = sections.iter().find(|(heading, _)| *heading == name).unwrap();
        assert!(text.contains("**Look at**") && text.contains("**Do**"), "{name}");
    }
    assert!(!render(&values[..2]).await.expect(0, "GateOpen").stdout.contains("runbook_url"));
}
