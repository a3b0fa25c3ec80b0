//! `revoke`, and what `doctor` says of its list. The rehearsal tries it on a real kubelet.

use approver_core::identity::RevocationList;
use lab::{NodeKey, Output, eventually};

use crate::ISSUED;
use crate::identities::Setting;

const LIST: &str = "configmap kube-approver-revoked";

async fn as_node(it: &Setting, key: &NodeKey, arguments: &str) -> Output {
    it.cluster.kubectl(&format!("{arguments} --kubeconfig {}", key.kubeconfig)).await
}

async fn may_write(it: &Setting, key: &NodeKey, node: &str) -> bool {
    let output = as_node(it, key, &format!("annotate node {node} tried={} --overwrite", fastrand::u64(..))).await;
    assert!(output.code == Some(0) || output.stderr.contains("certificate is revoked"), "{output:?}");
    output.code == Some(0)
}

#[tokio::test]
async fn it_stops_one_instances_writes_and_requests_until_it_is_undone() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, _approver, [node, other]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
    let (first, others) = (cluster.join(node.bootstrap()).await, cluster.join(other.bootstrap()).await);
    let second = first.renew().await.collect(cluster).await;
    it.recorded(&node, &second).await;
    let mut old = lab::tool("kubectl");
    old.args(["--kubeconfig", &cluster.admin_kubeconfig, "patch", "configmap", RevocationList::NAME, "-p"]);
    old.arg(serde_json::json!({"data": {"0".repeat(64): "i-0 2020-01-01T00:00:00Z"}}).to_string());
    lab::Process::run(&mut old).await.expect(0, "patched");

    it.command(&format!("revoke {} --dry-run", node.name)).await.expect(0, "with 2 certificates; nothing was written");
    assert!(may_write(&it, &first, &node.name).await);
    it.command(&format!("revoke {}", first.fingerprint)).await.expect(0, "refuses their writes");
    assert!(!may_write(&it, &first, &node.name).await && !may_write(&it, &second, &node.name).await);
    assert!(may_write(&it, &others, &other.name).await);
    as_node(&it, &first, &format!("get node {}", node.name)).await.expect(0, "Ready");
    assert_eq!(RevocationList::of(&cluster.admin).read().await.unwrap().unwrap().len(), 2, "the expired one is gone");
    it.command("doctor").await.expect(0, "1 instance revoked, and 2 certificates listed");

    for change in [format!("delete nodeidentity {}", node.id), format!("delete {LIST}"), format!("label {LIST} a=b")] {
        as_node(&it, &others, &change).await.expect(1, "orbidden");
    }
    let account = cluster.account_kubeconfig("lab-kube-approver").await;
    cluster.kubectl(&format!("delete {LIST} --kubeconfig {account}")).await.expect(1, "orbidden");

    cluster.patch_node(&node.name, lab::Cluster::readiness(false)).await;
    let again = cluster.file(node.bootstrap()).await;
    assert_eq!(cluster.fate(&again).await.0, "Pending Revoked");
    it.command(&format!("revoke {} --undo", node.id)).await.expect(0, "is restored");
    assert!(may_write(&it, &second, &node.name).await);
    cluster.issued(&again).await;
    assert_eq!(cluster.fate(&second.renew().await.name).await.0, ISSUED);
}

#[tokio::test]
async fn a_missing_or_damaged_list_locks_nobody_out_and_doctor_says_so() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, _approver, [node, other]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
    let (key, others) = (cluster.join(node.bootstrap()).await, cluster.join(other.bootstrap()).await);
    let revoke = format!("revoke {}", node.id);
    it.command(&revoke).await.expect(0, "refuses their writes");

    cluster.kubectl_ok(&format!("delete {LIST}")).await;
    eventually("the deletion to tell", async || may_write(&it, &key, &node.name).await.then_some(())).await;
    it.command("doctor")
        .await
        .expect(1, "kube-approver-revoked is missing")
        .expect(1, &format!("kube-approver {revoke}"));
    cluster.kubectl_ok(&format!("create {LIST} --from-literal=not-one={{")).await;
    it.command("doctor").await.expect(1, "keys that are no fingerprints");
    assert!(may_write(&it, &others, &other.name).await);

    cluster.kubectl_ok(&format!("delete {LIST}")).await;
    it.command(&revoke).await.expect(0, "refuses their writes");
    it.command("doctor").await.expect(0, "0 problems");

    cluster.kubectl_ok("delete validatingadmissionpolicybinding kube-approver-revoked").await;
    eventually("the deletion to tell", async || may_write(&it, &key, &node.name).await.then_some(())).await;
    it.command(&revoke).await.expect(1, "the API server does not follow it");
    it.command("doctor").await.expect(1, "or its binding is missing");
}
