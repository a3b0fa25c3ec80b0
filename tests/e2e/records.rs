//! The ways in which a thief's key could get onto a record, or a record could keep a node out.

use approver_aws::Attestation;

use approver_core::testing::Csr;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use lab::aws::{ACCOUNT, Aws, Instance, Sts};
use lab::{Ca, Cluster, NodeKey, Options, Process, Replica, eventually};
use serde_json::json;
use tokio::net::TcpListener;

use crate::ISSUED;
use crate::accounts::{THEIRS, reader};
use crate::setting::{Setting, UNKNOWN};

#[tokio::test]
async fn no_automatic_approval_gets_a_thiefs_key_onto_a_record() {
    let Some(mut it) = Setting::new(Options::default(), &["exclusive=false"]).await.since(32).await else { return };
    let ca = Ca::new("next");
    it.cluster.replace_ca(&ca).await;
    let (cluster, launched) = (&it.cluster, Timestamp::now() - SignedDuration::from_hours(1));
    let [old, spared] = [0, 1].map(|n| Instance { launched, ..Instance::worker(n) });
    for node in [&old, &spared] {
        it.aws.put(node.clone());
        cluster.add_node(&node.name, Cluster::readiness(true)).await;
    }
    let (approver, new) = (it.approver().await, it.launch(2));
    it.join(&new).await;

    cluster.let_built_in_approve("bootstraps").await;
    let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    cluster.kubectl_ok(&format!("create clusterrolebinding renewals --clusterrole {role} --group system:nodes")).await;
    let built_in = Process::spawn(&mut cluster.controller_manager("csrapproving"));
    let unknown = NodeKey::signed_by_hand(cluster, &ca, &new.name);
    let mut thieves = Vec::new();
    for asked in [unknown.renew().await, cluster.ask_to_join(Csr::bootstrap(&old.name)).await] {
        cluster.violation(&asked.name).await;
        thieves.push(asked.collect(cluster).await);
    }
    drop(built_in);
    cluster.kubectl_ok("delete clusterrolebinding bootstraps renewals").await;
    approver.metric_reaches(r#"audit_violations_total{reason="CredentialUnknown"}"#, 1).await;

    for (key, node) in [(&unknown, &new), (&thieves[0], &new), (&thieves[1], &old)] {
        assert_eq!(it.fates(key, node).await, [UNKNOWN; 2]);
    }
    for key in thieves[1].encoded_anew(cluster) {
        let name = key.fingerprint.to_string();
        let path = cluster.scratch.write("csr.json", json!(old.serving().named(&name).build()).to_string());
        key.kubectl(cluster, &format!("create --validate=false -f {path}")).await.expect(0, "created");
        assert_eq!(cluster.fate(&name).await.0, UNKNOWN);
    }
    assert_eq!(it.record(&new.id).await.unwrap().certificates.len(), 1);
    assert!(it.record(&old.id).await.is_none_or(|record| record.certificates.is_empty()));
    let control = NodeKey::signed_by_hand(cluster, &ca, &spared.name);
    assert_eq!(it.fates(&control, &spared).await, [ISSUED; 2], "a machine that no violation closed is open");

    eventually("it to be closed", async || it.record(&old.id).await).await;
    it.command(&format!("adopt {}", old.name)).await.expect(1, "against the rules");
    it.command("adopt --all --force").await.expect(2, "cannot be used with");
}

#[tokio::test]
async fn adopt_mends_a_record_that_was_deleted_while_its_join_request_is_still_there() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (_approver, node) = (it.approver().await, Instance::worker(0));
    it.join(&it.launch(1)).await;
    it.aws.put(node.clone());
    let key = it.join(&node).await;
    it.cluster.kubectl_ok(&format!("delete nodeidentity {}", node.id)).await;
    let held = key.renew().await.name;
    assert_eq!(it.cluster.fate(&held).await.0, UNKNOWN);

    it.command(&format!("adopt {}", node.name)).await.expect(0, "adopted");
    it.cluster.issued(&held).await;
    assert_eq!(it.fates(&NodeKey::of_cluster(&it.cluster, &node.name), &node).await, [UNKNOWN; 2]);
}

#[tokio::test]
async fn copies_of_an_attested_request_take_no_room_on_its_record() {
    let (it, sts) = (Setting::new(Options::default(), &[]).await, Sts::start().await);
    let (cluster, node) = (&it.cluster, it.launch(0));
    let approver = Replica::attesting(cluster, &it.aws.url, &sts.url, &[]).await;
    let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);
    let join = async |folder: &str| {
        let mut command = lab::binary(&sts.url);
        command.args(["join", "--cluster-id=lab", "--bootstrap-kubeconfig", &kubeconfig, "--node-name", &node.name]);
        command.args(["--cert-dir", &cluster.scratch.path(folder)]).envs(sts.instance_session(&node.id).variables());
        Process::run(&mut command).await.expect(0, "has its certificate");
    };
    join("first").await;

    let original = cluster.all_csrs().await.remove(0);
    let (proof, request) = (&original.annotations()[Attestation::ANNOTATION], &original.spec.request.0);
    let reordered = Vec::from_iter(proof.rsplit('&')).join("&");
    let copy = |n: usize| {
        let csr = Csr::bootstrap(&node.name).request(String::from_utf8(request.clone()).unwrap() + &"\n".repeat(n % 3));
        csr.annotation(Attestation::ANNOTATION, [proof, &reordered][n % 2])
    };
    let copies = cluster.file_all((0..30).map(copy)).await;
    let mut fates = Vec::new();
    for name in &copies {
        fates.push(cluster.fate(name).await);
    }
    let passed = fates.iter().filter(|(fate, _)| fate == ISSUED).count();
    assert!(passed <= 1 && fates.iter().any(|(_, message)| message.contains("it is a copy of")), "{fates:?}");
    let record = it.record(&node.id).await.unwrap();
    assert!(record.certificates.len() + record.awaited.len() <= 2, "{record:?}");
    join("second").await;
    assert!(!approver.stderr().contains("TooManyCertificates"));
}

#[tokio::test]
async fn an_instance_that_ec2_omits_for_a_moment_is_not_denied_for_its_twin_in_another_account() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, theirs, node) = (&it.cluster, it.aws.elsewhere(THEIRS, "us-east-1"), it.launch(0));
    let config = json!({"aws": {"accounts": [reader()], "allow": [{"asg": "workers", "account": THEIRS}]}});
    let flags = ["--config", &cluster.scratch.write("config.yaml", config.to_string())];
    let approver = Replica::start(cluster, &it.aws.url, &flags).await;
    let key = it.join(&node).await;
    theirs.put(node.successor());
    drop(approver);

    it.aws.cloud().instances.remove(&node.id);
    let _approver = Replica::start(cluster, &it.aws.url, &flags).await;
    let renewal = key.renew().await;
    let (fate, message) = cluster.fate(&renewal.name).await;
    assert!(fate == "Pending Unavailable" && !message.contains("revoke"), "{fate}: {message}");
    it.aws.put(node.clone());
    it.recorded(&node, &renewal.collect(cluster).await).await;
}

#[tokio::test]
async fn a_role_in_the_approvers_own_account_leaves_its_own_region_read() {
    let it = Setting::new(Options::default(), &[]).await;
    let (cluster, west, home) = (&it.cluster, it.aws.elsewhere(ACCOUNT, "eu-west-1"), it.launch(0));
    let far = Instance { name: "ip-10-0-0-5.eu-west-1.compute.internal".into(), ..Instance::worker(1) };
    west.put(far.clone());
    let role = format!("arn:aws:iam::{ACCOUNT}:role/kube-approver-reader");
    let account = json!({"roleArn": role, "externalId": Aws::EXTERNAL_ID, "region": "eu-west-1"});
    let config = json!({"aws": {"accounts": [account], "allow": [{"asg": "workers", "account": ACCOUNT}]}});
    let flags = ["--config", &cluster.scratch.write("config.yaml", config.to_string())];
    let _approver = Replica::start(cluster, &it.aws.url, &flags).await;
    for node in [&home, &far] {
        assert_eq!(it.fates(&it.join(node).await, node).await, [ISSUED; 2]);
    }

    let twin = home.successor();
    it.aws.put(twin.clone());
    assert_eq!(cluster.ask(twin.bootstrap()).await, "Pending NodeExists", "a live instance is not gone");
}

#[tokio::test]
async fn admission_that_refuses_or_stalls_a_write_is_announced_and_found_by_doctor() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, approver, silent) =
        (&it.cluster, it.approver().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    it.join(&it.launch(0)).await;
    let rule =
        |resource| json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": [resource]}]);
    let object = |kind: &str, key: &str, body| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "in-the-way"}, key: body});
    let webhook = |resource| {
        let hook = json!({
            "name": "silent.example.com",
            "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
            "rules": rule(resource),
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        vec![object("ValidatingWebhookConfiguration", "webhooks", json!([hook]))]
    };
    let only_admins = json!({
        "matchConstraints": {"resourceRules": rule("nodeidentities")},
        "validations": [{"expression": "request.userInfo.username == 'admin'", "message": "admins only"}],
    });
    let policy = vec![
        object("ValidatingAdmissionPolicy", "spec", only_admins),
        object(
            "ValidatingAdmissionPolicyBinding",
            "spec",
            json!({"policyName": "in-the-way", "validationActions": ["Deny"]}),
        ),
    ];
    let cases = [
        (policy, Some("admins only")),
        (webhook("nodeidentities"), Some("got no answer")),
        (webhook("certificatesigningrequests/approval"), None),
    ];
    for ((objects, finding), n) in cases.into_iter().zip(1..) {
        let path = cluster
            .scratch
            .write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        cluster.kubectl_ok(&format!("create -f {path}")).await;
        if let Some(finding) = finding {
            let doctor =
                eventually("doctor", async || Some(it.command("doctor").await).filter(|it| it.code == Some(1))).await;
            doctor.expect(1, "no node can join or renew").expect(1, finding);
        }
        let name = cluster.file(it.launch(n).bootstrap()).await;
        assert_eq!(cluster.fate(&name).await.0, "Pending Unavailable");
        approver.logged(&name, "Unavailable").await;
        approver.metric_reaches("waiting_nodes", 1).await;
        cluster.kubectl_ok(&format!("delete -f {path}")).await;
        cluster.issued(&name).await;
    }
    it.command("doctor").await.expect(0, "4 instances on record");
}
