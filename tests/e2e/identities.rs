//! The records and rule 7, with real certificates and under the chart's own RBAC.

use approver_aws::testing::bootstrap_by;
use approver_core::csr::{CLIENT_SIGNER, State};
use approver_core::identity::NodeIdentitySpec;
use jiff::{SignedDuration, Timestamp};
use lab::aws::{ACCOUNT, Aws, Instance};
use lab::{Cluster, Kubelet, Options, Process, Replica, eventually, repository};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::setting::{MISMATCH, Setting, UNKNOWN, UNPROTECTED};

#[tokio::test]
async fn a_dead_nodes_key_gets_nothing_and_its_successor_joins_at_once() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver, dead) = (&it.cluster, it.approver().await, it.launch(0));
    let stolen = cluster.join(dead.bootstrap()).await;
    it.recorded(&dead, &stolen).await;
    let successor = dead.successor();
    it.aws.put(Instance { state: "terminated", ..dead.clone() });
    it.aws.put(successor.clone());
    drop(approver);

    let approver = it.approver().await;
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);
    let asked = cluster.ask_to_join(successor.bootstrap()).await;
    let name = asked.name.clone();
    let own = asked.collect(cluster).await;
    approver.logged(&name, "AutoApproved").await;
    assert_eq!(approver.lines_about(&name)[0]["verdict"], "approve", "it was never held");
    assert_eq!(it.fates(&own, &successor).await, [ISSUED; 2]);
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);
    approver.metric_reaches(r#"decisions_total{kind="renewal",verdict="deny",reason="CredentialMismatch"}"#, 2).await;

    it.recorded(&successor, &own).await;
    drop(approver);
    cluster.kubectl_ok("delete csr --all").await;
    let pending = stolen.renew().await.name;
    let both = format!("a certificate of {}, and {} is now {}", dead.id, dead.name, successor.id);
    it.command("check").await.expect(1, &both);
    for (objects, code) in [("csr,nodes,nodeidentities", 1), ("csr,nodes", 0)] {
        let saved = cluster.scratch.write("saved.yaml", cluster.kubectl_ok(&format!("get {objects} -o yaml")).await);
        it.command(&format!("check {saved}")).await.expect(code, ["rule is not applied", &*both][code as usize]);
    }
    let _approver = it.approver().await;
    assert_eq!(cluster.fate(&pending).await.0, MISMATCH);
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);
    it.command(&format!("revoke {}", dead.name)).await.expect(2, &dead.id).expect(2, &successor.id);
}

#[tokio::test]
async fn each_certificate_has_a_record_a_log_line_and_can_be_searched_for() {
    let it = Setting::new(Options::default(), &["config.identityRetention=2s"]).await;
    let (cluster, approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    let key = cluster.join(node.bootstrap()).await;
    let name = key.file(node.serving()).await;
    let line =
        eventually("its line", async || approver.lines_about(&name).into_iter().find(|it| it["message"] == "issued"))
            .await;

    let found: Value =
        it.command(&format!("identities {} -o json", line["serial"].as_str().unwrap())).await.stdout.parse().unwrap();
    let (record, served) = (&found[0], &found[0]["certificates"][1]);
    let expected = json!({
        "instance": node.id,
        "node": node.name,
        "account": ACCOUNT,
        "region": "us-east-1",
        "group": "workers",
        "proof": "InstanceToken",
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!([&record[key], &line[key]], [value; 2]));
    assert_eq!([&record["requester"], &record["allowedBy"]], ["system:bootstrap:abcdef", "asg \"workers\""]);
    assert_eq!([&served["kind"], &served["csr"], &served["approvedBy"]], ["serving", &name, "kube-approver"]);
    assert_eq!((&served["sans"], &served["sha256"]), (&json!([node.name, node.ip]), &line["sha256"]));
    assert!(
        served["notAfter"] == line["not_after"] && served["notBefore"].is_string() && record["expires"].is_string()
    );

    let table = cluster.kubectl_ok("get nodeidentities").await;
    assert!(table.split_whitespace().take(6).eq(["NAME", "NODE", "GROUP", "PROOF", "AGE", "EXPIRES"]), "{table}");
    for sought in [&node.id, &node.name, &key.fingerprint.to_string().to_uppercase()] {
        it.command(&format!("identities {sought}")).await.expect(0, &key.fingerprint.to_string());
    }
    it.command("identities 0").await.expect(1, "no record has");

    it.aws.put(Instance { state: "terminated", ..node.clone() });
    cluster.kubectl_ok("delete nodes --all").await;
    eventually("the end of its retention", async || it.record(&node.id).await.is_none().then_some(())).await;
}

#[tokio::test]
async fn with_recording_off_a_certificate_still_gets_its_log_line() {
    let (cluster, aws, node) = (Cluster::start().await, Aws::start(1).await, Instance::worker(0));
    let approver = Replica::start(&cluster, &aws.url, &UNPROTECTED).await;
    let fingerprint = cluster.join(node.bootstrap()).await.fingerprint.to_string();
    approver.says(&fingerprint).await;
    let log = approver.terminate().await.stderr;
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains(&fingerprint)))[..] else { panic!("{log}") };
    let line: Value = line.parse().unwrap();
    assert_eq!([&line["instance"], &line["proof"], &line["approved_by"]], [&node.id, "InstanceToken", "kube-approver"]);
}

/// A record as the first release of the resource writes it.
#[tokio::test]
async fn a_stored_record_opens_whole() {
    let it = Setting::new(Options { no_signer: true, ..Default::default() }, &[]).await;
    let text = std::fs::read_to_string(repository("examples/node-identity.yaml")).unwrap();
    it.cluster.kubectl_ok("wait --for condition=established crd --all").await;
    it.cluster.apply(&text).await;
    let written: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(json!(it.record("i-0123456789abcdef0").await.unwrap()), written["spec"]);
}

#[tokio::test]
async fn a_node_from_before_the_records_goes_on_also_after_a_stop_and_start() {
    let it = Setting::new(Options::default(), &[]).await;
    let (cluster, long_ago) = (&it.cluster, Timestamp::now() - SignedDuration::from_hours(1));
    let nodes = [0, 1].map(|n| Instance { launched: long_ago, ..Instance::worker(n) });
    nodes.iter().for_each(|node| it.aws.put(node.clone()));
    let earlier = Replica::start(cluster, &it.aws.url, &UNPROTECTED).await;
    let keys = [cluster.join(nodes[0].bootstrap()).await, cluster.join(nodes[1].bootstrap()).await];
    drop(earlier);
    cluster.kubectl_ok("delete csr --all").await;

    let _approver = it.approver().await;
    cluster.join(it.launch(2).bootstrap()).await;
    let restarted = Instance { id: nodes[1].id.clone(), first_launched: Some(long_ago), ..nodes[1].successor() };
    it.aws.put(restarted);
    let expected = if cluster.has_fingerprints().await { "on record" } else { "the identity rule stands aside" };
    it.command("doctor").await.expect(0, expected);
    for (node, key) in nodes.iter().zip(&keys) {
        let next = key.renew().await.collect(cluster).await;
        assert_eq!(it.fates(&next, node).await, [ISSUED; 2]);
        it.recorded(node, &next).await;
    }
}

#[tokio::test]
async fn a_real_kubelet_rotates_through_two_replicas_and_a_failover_and_is_rebuilt() {
    if !Kubelet::can_run() {
        return;
    }
    // The signer dates certificates 5 minutes back, and a kubelet renews at 70 to 90% of the whole.
    let options = Options { signer_flags: vec!["--cluster-signing-duration=38s".into()], ..Default::default() };
    let it = Setting::new(options, &[]).await;
    let (cluster, leader, node) = (&it.cluster, it.approver().await, it.launch(0));
    leader.metric_reaches("leader", 1).await;
    let standby = it.replica().await;
    let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(Some(&node.id)).await);
    let has = async |kind: &str, least: usize| {
        let count = |record: NodeIdentitySpec| record.certificates.iter().filter(|it| json!(it.kind) == kind).count();
        eventually(kind, async || it.record(&node.id).await.map(count).filter(|n| *n >= least)).await
    };

    let kubelet = Kubelet::start(&node.name, &kubeconfig, &cluster.scratch.path("pki"));
    let rotations = has("renewal", 2).await;
    let mut log = leader.terminate().await.stderr;
    has("renewal", rotations + 2).await;
    drop(kubelet);
    let _rebuilt = Kubelet::start(&node.name, &kubeconfig, &cluster.scratch.path("rebuilt"));
    has("bootstrap", 2).await;
    log += &standby.stderr();
    assert!(!log.contains("CredentialUnknown") && !log.contains("CredentialMismatch"), "{log}");
}

#[tokio::test]
async fn a_kill_between_a_request_and_its_record_strands_no_node_unless_doctor_names_it() {
    let it = Setting::new(Options { no_signer: true, ..Default::default() }, &[]).await;
    let (cluster, approver) = (&it.cluster, it.approver().await);
    let nodes = [0, 1, 2].map(|n| it.launch(n));
    let mut asked = Vec::new();
    for node in &nodes[..2] {
        asked.push(cluster.ask_to_join(node.bootstrap()).await);
        approver.logged(&asked.last().unwrap().name, "AutoApproved").await;
    }
    // The third gets its record, and no approval.
    let may_sign = |verb: &str| json!([{"op": "replace", "path": "/rules/6/verbs", "value": [verb]}]);
    cluster.kubectl_ok(&format!("patch clusterrole lab-kube-approver --type json -p {}", may_sign("get"))).await;
    let third = cluster.ask_to_join(nodes[2].bootstrap()).await;
    approver.logged(&third.name, "Unavailable").await;
    assert_eq!(
        (it.record(&nodes[2].id).await.unwrap().awaited.len(), cluster.state(&third.name).await),
        (1, State::Pending)
    );
    drop(approver);
    cluster.kubectl_ok(&format!("patch clusterrole lab-kube-approver --type json -p {}", may_sign("approve"))).await;

    // The first two are issued while it is down, and one of those CSRs is then deleted.
    let _signer = Process::spawn(&mut cluster.controller_manager("csrsigning"));
    let (deleted, mut keys) = (asked[0].name.clone(), Vec::new());
    for asked in asked {
        keys.push(asked.collect(cluster).await);
    }
    cluster.kubectl_ok(&format!("delete csr {deleted}")).await;
    let approver = it.approver().await;
    keys.push(third.collect(cluster).await);
    for node in &nodes {
        cluster.add_node(&node.name, Cluster::readiness(true)).await;
    }
    if cluster.has_fingerprints().await {
        it.command("doctor").await.expect(1, &format!("{}: a certificate was never seen", nodes[0].name));
        it.command(&format!("adopt {}", nodes[0].name)).await.expect(0, "adopted");
    }
    for (node, key) in nodes.iter().zip(&keys) {
        assert_eq!(it.fates(key, node).await, [ISSUED; 2]);
    }
    assert!(!approver.stderr().contains("CredentialUnknown"));
}

#[tokio::test]
async fn a_node_that_is_approved_by_hand_is_recorded_or_else_foretold_and_mended() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver) = (&it.cluster, it.approver().await);
    cluster.join(it.launch(0).bootstrap()).await;
    let [sound, wider, unproven] = [1, 2, 3].map(|n| it.launch(n));
    let shared = |node: &Instance| approver_core::testing::Csr::bootstrap(&node.name);

    let asked = cluster.ask_to_join(shared(&wider)).await;
    let flags = "--allowed-asgs workers --allow-shared-token";
    it.command(&format!("approve --node {} {flags}", wider.name)).await.expect(0, "has its certificate");
    let record = it.recorded(&wider, &asked.collect(cluster).await).await;
    assert_eq!(record.certificates[0].approved_by.as_deref(), Some("a command run as \"admin\""));

    drop(approver);
    let asked = [cluster.ask_to_join(sound.bootstrap()).await, cluster.ask_to_join(shared(&unproven)).await];
    let mut keys = Vec::new();
    for (asked, node) in asked.into_iter().zip([&sound, &unproven]) {
        it.approve_by_hand(&asked.name).await;
        keys.push(asked.collect(cluster).await);
        cluster.add_node(&node.name, Cluster::readiness(true)).await;
    }
    let _approver = it.approver().await;
    let record = it.recorded(&sound, &keys[0]).await;
    assert_eq!(record.certificates[0].approved_by.as_deref(), Some("someone else, as \"KubectlApprove\""));
    assert_eq!(it.fates(&keys[0], &sound).await, [ISSUED; 2]);

    let foretold = format!("{}: renewal: hold CredentialUnknown", unproven.name);
    it.command("doctor").await.expect(1, &foretold).expect(1, "1 problem");
    let renewal = keys[1].renew().await;
    assert_eq!(cluster.fate(&renewal.name).await.0, UNKNOWN);
    it.approve_by_hand(&renewal.name).await;
    let mended = renewal.collect(cluster).await;
    it.recorded(&unproven, &mended).await;
    assert_eq!(it.fates(&mended, &unproven).await, [ISSUED; 2]);
    it.command("doctor").await.expect(0, "0 problems");
}

#[tokio::test]
async fn a_worker_that_is_taken_over_gets_no_second_name_with_or_without_a_node() {
    let it = Setting::new(Options::default(), &[]).await;
    let (cluster, _approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    cluster.join(node.bootstrap()).await;
    assert_eq!(cluster.ask(bootstrap_by(&node.id, &node.id)).await, "Pending NodeExists");
    cluster.kubectl_ok(&format!("delete csr --field-selector spec.signerName={CLIENT_SIGNER}")).await;
    cluster.kubectl_ok("delete nodes --all").await;

    let second = cluster.file(bootstrap_by(&node.id, &node.id)).await;
    let (fate, message) = cluster.fate(&second).await;
    assert!(fate == "Pending NodeExists" && message.contains("to rename it"), "{fate}: {message}");
    cluster.kubectl_ok(&format!("delete nodeidentity {}", node.id)).await;
    cluster.issued(&second).await;
}
