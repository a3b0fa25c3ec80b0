//! A machine that is installed anew under its old id, with the default settings.

use std::time::Duration;

use approver_core::testing::Csr;
use lab::machines::{Machine, Management, Provider};
use lab::{Cluster, NodeKey, Options, Process, Replica, eventually};
use serde_json::json;
use tokio::time::sleep;

use crate::ISSUED;
use crate::setting::{MISMATCH, NOT_PROVEN, Setting};

async fn join(cluster: &Cluster, approver: &Replica, bootstrap: Csr) -> NodeKey {
    // Requests are dated in whole seconds.
    sleep(Duration::from_secs(1)).await;
    let key = cluster.join(bootstrap).await;
    approver.says(&key.fingerprint.to_string()).await;
    key
}

async fn fates(cluster: &Cluster, key: &NodeKey, address: &str) -> [String; 2] {
    let (renewal, serving) = (key.renew().await.name, key.file(Csr::serving(&key.node, [address])).await);
    [cluster.fate(&renewal).await.0, cluster.fate(&serving).await.0]
}

#[tokio::test]
async fn a_listed_host_is_reinstalled_on_its_own_token_or_on_the_shared_one_and_its_old_key_ends() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let machines = json!([{"name": "own", "addresses": ["192.0.2.1"], "tokenId": "aaaaaa"}, {"name": "shared", "addresses": ["192.0.2.2"]}]);
    let config = json!({"cloud": "static", "static": {"machines": machines, "allowSharedToken": true}});
    let (cluster, approver) = (&it.cluster, it.run(&config).await);
    for (node, token, address) in [("own", "aaaaaa", "192.0.2.1"), ("shared", "abcdef", "192.0.2.2")] {
        let bootstrap = || Csr::bootstrap(node).by(&format!("system:bootstrap:{token}"), ["system:bootstrappers"]);
        let old = join(cluster, &approver, bootstrap()).await;
        assert_eq!(fates(cluster, &old, address).await, [ISSUED; 2]);
        cluster.kubectl_ok(&format!("delete node {}", old.node)).await;
        let new = join(cluster, &approver, bootstrap()).await;
        assert_eq!(
            [fates(cluster, &old, address).await, fates(cluster, &new, address).await],
            [[MISMATCH; 2], [ISSUED; 2]]
        );
    }

    // The deletion lets one join through, and not a second before that has its Node.
    cluster.kubectl_ok("delete node shared").await;
    assert_eq!(
        [cluster.ask(Csr::bootstrap("shared")).await, cluster.ask(Csr::bootstrap("shared")).await],
        [ISSUED, NOT_PROVEN]
    );
}

#[tokio::test]
async fn a_machine_that_is_made_again_with_a_new_token_is_another_machine() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let (cluster, olds) = (&it.cluster, [Machine::new(Provider::Vsphere, 0), Machine::new(Provider::Aws, 1)]);
    let management = Management::with(cluster, &[&olds[0], &olds[1]]).await;
    let approver = it.run(&crate::cluster_api::config()).await;
    for (old, n) in olds.iter().zip(10..) {
        let stolen = join(cluster, &approver, old.bootstrap_as(&old.node)).await;
        assert_eq!(fates(cluster, &stolen, &old.addresses[0]).await, [ISSUED; 2]);
        cluster.kubectl_ok(&format!("-n fleet delete machine,kubeadmconfig {}", old.name)).await;
        approver.metric_reaches("cluster_api_machines", 1).await;

        // On AWS its node has another name too.
        let mut new = Machine { name: old.name.clone(), ..Machine::new(old.provider, n) };
        if old.provider == Provider::Vsphere {
            new.node = old.node.clone();
        }
        management.put(&new).await;
        approver.metric_reaches("cluster_api_machines", 2).await;
        let ended = if new.node == old.node { MISMATCH } else { "Pending InstanceNotFound" };
        assert_eq!(fates(cluster, &stolen, &new.addresses[0]).await, [ended; 2], "before it joins");
        let own = join(cluster, &approver, new.bootstrap_as(&new.node)).await;
        assert_eq!(fates(cluster, &own, &new.addresses[0]).await, [ISSUED; 2]);
        assert_eq!(fates(cluster, &stolen, &new.addresses[0]).await, [ended; 2]);
    }
}

#[tokio::test]
async fn approve_takes_nothing_that_an_earlier_machine_has_left_for_a_success() {
    let it = Setting::new(Options::default(), &[]).await;
    let (cluster, approver, first) = (&it.cluster, it.approver().await, it.launch(0));
    let key = it.join(&first).await;
    assert_eq!(it.fates(&key, &first).await, [ISSUED; 2]);
    let approve = |flags: &[&str]| Process::spawn(it.admin().args(["approve", "--node", &first.name]).args(flags));
    approve(&["--serving"]).finish().await.expect(0, "has its serving certificate");
    eventually("the records", async || it.record(&first.id).await.filter(|it| it.awaited.is_empty())).await;
    drop(approver);

    let successor = it.replace(&first);
    for flags in [&["--timeout=3s"][..], &["--timeout=3s", "--record-identities=false"]] {
        approve(flags).finish().await.expect(3, "");
    }
    let (waiting, name) = (approve(&[]), cluster.file(successor.bootstrap()).await);
    waiting.finish().await.expect(0, &name);
}
