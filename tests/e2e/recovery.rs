//! The steps of docs/operating.md, after a real restore of etcd and after a change of CA.

use jiff::{SignedDuration, Timestamp};
use lab::{Ca, NodeKey};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::setting::{MISMATCH, NO_TICKET, REVOKED, STOPPED, Setting, UNKNOWN};

#[tokio::test]
async fn after_a_restore_the_lost_revocation_shows_and_adopt_brings_every_honest_node_back() {
    let Some(mut it) = Setting::with_fingerprints().await else { return };
    let (approver, [steady, renewed, taken, dead, late]) = (it.approver().await, [0, 1, 2, 3, 4].map(|n| it.launch(n)));
    let mut keys = Vec::new();
    for node in [&steady, &renewed, &taken, &dead] {
        keys.push(it.join(node).await);
    }
    let successor = it.replace(&dead);
    drop(approver);
    let approver = it.approver().await;
    it.cluster.back_up().await;

    let later = [keys[1].renew().await.collect(&it.cluster).await, it.join(&late).await, it.join(&successor).await];
    it.command(&format!("revoke {} --evict", taken.name)).await.expect(0, STOPPED);
    approver.metric_reaches("revoked_nodes", 1).await;
    it.cluster.restore().await;

    // The drop that KubeApproverRevocationLifted fires on, and the line that its steps lead to.
    approver.metric_reaches("revoked_nodes", 0).await;
    approver.says(&format!(r#""message":"is no longer revoked","node":"{}""#, taken.name)).await;
    assert!(it.may_write(&keys[2]).await);
    // It saw the late one's Node go. As if it had not been running, take away the ticket that it gave for that.
    it.cluster.ticket_is(&late.name, true).await;
    drop(approver);
    it.cluster.kubectl_ok(r#"patch role kube-approver-tickets -p {"rules":[]}"#).await;
    let _approver = it.approver().await;
    let held = later[0].renew().await.name;
    assert_eq!(it.cluster.fate(&held).await.0, UNKNOWN);

    it.follow("operating.md", "1. Revoke again", &format!("node={}", taken.name)).await.expect(0, STOPPED);
    later[1].register(&it.cluster).await.expect(1, NO_TICKET);
    it.follow("operating.md", "2. ", &format!("node={}", late.name)).await.expect(0, "adopted");
    it.registers(&later[1]).await;
    let trial = it.command("adopt --all --dry-run -o json").await;
    let rows: Vec<Value> = serde_json::from_str(&trial.expect(1, "").stdout).unwrap();
    let results = Vec::from_iter(rows.iter().map(|row| &row["result"]));
    assert_eq!(results, ["would adopt", "would adopt", "refused", "would adopt"]);
    assert!(!it.command(&format!("identities {} -o json", steady.id)).await.expect(0, "").stdout.contains("adoptedBy"));
    it.follow("operating.md", "3. Adopt", "").await.expect(1, &format!("{} has had this name", dead.id));
    it.follow("operating.md", "4. ", &format!("node={}", successor.name)).await.expect(0, "\n0 problems");
    it.command(&format!("identities {} -o json", late.id)).await.expect(0, r#""adoptedBy": "admin""#);

    it.cluster.issued(&held).await;
    assert_eq!(it.fates(&keys[3], &dead).await, [MISMATCH; 2]);
    for (key, node) in [(&keys[0], &steady), (&later[0], &renewed), (&later[1], &late), (&later[2], &successor)] {
        assert_eq!(it.fates(key, node).await, [ISSUED; 2], "{}", node.name);
    }
    assert_eq!(it.cluster.ask(taken.bootstrap()).await, REVOKED);
}

#[tokio::test]
async fn after_a_new_ca_adopt_takes_one_certificate_of_each_node_that_is_not_revoked() {
    let Some(mut it) = Setting::with_fingerprints().await else { return };
    let (approver, [node, taken]) = (it.approver().await, [0, 1].map(|n| it.launch(n)));
    let old = it.join(&node).await;
    it.join(&taken).await;
    it.command(&format!("revoke {}", taken.name)).await.expect(0, STOPPED);
    let ca = Ca::rsa("next");
    drop(approver);
    it.cluster.replace_ca(&ca).await;
    let (cluster, _approver) = (&it.cluster, it.approver().await);
    let [own, second, revoked] = [&node, &node, &taken].map(|it| NodeKey::signed_by_hand(cluster, &ca, &it.name));
    old.kubectl(cluster, "get csr").await.expect(1, "");

    // As if most of its life had passed.
    let ago = |days: i64| Timestamp::now() - SignedDuration::from_hours(24 * days);
    let aged = json!([
        {"op": "replace", "path": "/spec/certificates/0/notBefore", "value": ago(340)},
        {"op": "replace", "path": "/spec/certificates/0/notAfter", "value": ago(-25)},
    ]);
    it.command("doctor").await.expect(0, "\n0 problems");
    cluster.kubectl_ok(&format!("patch nodeidentity {} --type json -p {aged}", node.id)).await;
    it.command("doctor").await.expect(1, "past renewal").expect(1, &node.name);

    let held = own.renew().await.name;
    assert_eq!(cluster.fate(&held).await.0, UNKNOWN);
    it.follow("operating.md", "Recover from a change of CA", "").await.expect(1, "adopted").expect(1, "Revoked");
    cluster.issued(&held).await;
    assert_eq!([it.fates(&own, &node).await, it.fates(&second, &node).await], [[ISSUED; 2], [UNKNOWN; 2]]);
    assert!(!it.may_write(&revoked).await);
    it.command(&format!("adopt {} --force", taken.name)).await.expect(1, "Revoked");
}
