//! Names with `*`, and pools that have no Machines, as Hetzner's bare metal and Azure's scale sets make them.

use lab::machines::Provider::{Aws, HetznerBareMetal, Vsphere};

use super::*;
use crate::ISSUED;
use crate::setting::{MISMATCH, NOT_PROVEN, UNKNOWN};

const EXISTS: &str = "Pending NodeExists";
const NOT_FOUND: &str = "Pending InstanceNotFound";
const NOT_LISTED: &str = "Pending SanNotListed";

async fn start(values: &[&str], machines: &[&Machine]) -> Option<(Home, Workload)> {
    let options = Options { server_names: &["bm-prod-api"], ..Options::default() };
    let (home, workload) = tokio::join!(Home::start(values), Setting::bare(options));
    can_be_gated(&home).await.then_some(())?;
    let (workload, first) = (Workload(workload), Machine::new(Aws, 99).first());
    workload.remove_manifests().await;
    workload.init(&first).await;
    home.add(PROD, Some("enforce"), &workload, &[&[&first], machines].concat()).await;
    Some((home, workload))
}

/// Has Cluster API pair a Machine with the Node that gives its `providerID`.
async fn pair(home: &Home, machine: &Machine, node: &str) {
    let mut object = machine.objects("v1beta2").remove(0);
    object["status"]["nodeRef"] = json!({"name": node});
    home.objects.apply(&object).await;
}

#[tokio::test]
async fn a_machine_picks_one_free_name_on_its_own_token_and_its_record_binds_that() {
    let metal = |n| Machine { node: format!("bm-prod-123456{n}"), ..Machine::new(HetznerBareMetal, n) };
    let [one, other, old, spare] = [0, 1, 2, 3].map(metal);
    let named = Machine { name: "bm-prod-named".into(), ..Machine::new(Vsphere, 4) };
    let forms = ["config.clusterApi.nodeNames[0]=bm-{cluster}-*"];
    let Some((home, it)) = start(&forms, &[&one, &other, &old, &spare, &named]).await else { return };
    let olds_key = NodeKey::of_cluster(&it, &old.node);
    olds_key.register(&it).await.expect(0, "");
    it.add_node("bm-prod-stray", Cluster::readiness(false)).await;
    let _fleet = home.replica().await;
    it.until_gated().await;

    for (csr, fate) in [
        (one.bootstrap_as("bm-test-1"), NOT_FOUND),
        (one.bootstrap_as("bm-prod-1.corp.example"), NOT_FOUND),
        (one.bootstrap_as("bm-prod-named"), "Denied RequesterMismatch"),
        (one.bootstrap_as("bm-prod-api"), "Pending SanReserved"),
        (one.bootstrap_as(&old.node), EXISTS),
        (one.bootstrap_as("bm-prod-stray"), EXISTS),
        (Csr::bootstrap(&one.node), NOT_FOUND),
    ] {
        assert_eq!(it.ask(csr).await, fate);
    }
    // It has no Node yet, so only its record stands in the way of these.
    let key = it.ask_to_join(one.bootstrap_as(&one.node)).await.collect(&it).await;
    assert_eq!(it.ask(one.bootstrap_as("bm-prod-second")).await, EXISTS);
    assert_eq!(it.ask(one.bootstrap_as(&one.name)).await, EXISTS);
    assert_eq!(it.ask(Csr::bootstrap(&one.node)).await, NOT_PROVEN);
    let (fate, why) = it.fate(&it.file(other.bootstrap_as(&one.node)).await).await;
    assert!(fate == EXISTS && why.contains("on record as the name of fleet.prod-md-0-0"), "{fate}: {why}");
    it.kubectl_ok("delete csr --all").await;

    it.0.registers(&key).await;
    assert_eq!(it.serve(&key, &[&one.node, &one.addresses[0]]).await, ISSUED);
    assert_eq!(it.serve(&key, &["bm-prod-second"]).await, NOT_LISTED);
    it.renews(&key).await;
    it.0.delete_node(&one.node).await;
    it.0.registers(&key).await;
    // What a Node says of itself moves no name that is on record.
    pair(&home, &spare, &one.node).await;
    assert_eq!(it.serve(&key, &[&spare.addresses[0]]).await, NOT_LISTED);

    // A node from before recording is found by its Machine's word, once.
    let renewal = olds_key.renew().await;
    assert_eq!(it.fate(&renewal.name).await.0, NOT_FOUND);
    pair(&home, &old, &old.node).await;
    let renewed = renewal.collect(&it).await;
    assert_eq!(it.fate(&NodeKey::of_cluster(&it, &old.node).renew().await.name).await.0, UNKNOWN);
    pair(&home, &old, "bm-prod-stray").await;
    assert_eq!(it.fate(&NodeKey::of_cluster(&it, "bm-prod-stray").renew().await.name).await.0, NOT_FOUND);
    it.renews(&renewed).await;

    // Its server passes to another Machine, and the old key is dead.
    home.cluster.kubectl_ok(&format!("-n fleet delete machine {}", one.name)).await;
    eventually("its taint", async || it.is_tainted(&one.node).await.then_some(())).await;
    home.cluster.kubectl_ok(&format!("-n fleet delete machine {}", spare.name)).await;
    it.0.delete_node(&one.node).await;
    it.0.is_kept_out(&key).await;
    it.joins(&Machine { node: one.node.clone(), ..other.clone() }).await;
    assert_eq!(it.fate(&key.renew().await.name).await.0, MISMATCH);
    home.command("doctor --cluster fleet/prod").await.expect(1, "bm-prod-stray");
}

#[tokio::test]
async fn a_pools_own_token_takes_a_free_name_and_its_node_ends_with_its_node() {
    let pool = |name: &str, n| Machine { name: name.into(), ..Machine::new(Vsphere, n) };
    let (mut spot, batch, guest) = (pool("spot", 0), pool("batch", 1), Machine::new(Vsphere, 2));
    let member = Machine {
        name: "spot-1".into(),
        labels: json!({"cluster.x-k8s.io/pool-name": "spot"}),
        addresses: Vec::new(),
        ..Machine::new(Vsphere, 3)
    };
    let allow = r#"config.clusterApi.allow[0].machinePool=spot,config.clusterApi.allow[0].allowSharedToken=true,config.clusterApi.allow[1].controlPlane=true,config.clusterApi.allow[2].machineDeployment=*"#;
    let Some((home, it)) = start(&["config.clusterApi.nodeNames[0]=spot*", allow], &[&guest, &member]).await else {
        return;
    };
    let put = async |pool: &Machine, nodes: &[&str]| {
        for object in pool.as_pool(nodes) {
            home.objects.apply(&object).await;
        }
    };
    let olds_key = NodeKey::of_cluster(&it, "spot-old");
    it.add_node("spot-old", Cluster::reporting(&["10.7.0.9"])).await;
    tokio::join!(put(&spot, &["spot-old"]), put(&batch, &[]));
    let _fleet = home.replica().await;
    it.until_gated().await;

    assert_eq!(it.ask(Csr::bootstrap("spot000001")).await, NOT_FOUND);
    assert_eq!(it.ask(batch.bootstrap_as("spot000001")).await, NOT_PROVEN);
    assert_eq!(it.ask(spot.bootstrap_as("other000001")).await, NOT_FOUND);
    assert_eq!(it.ask(spot.bootstrap_as(&guest.node)).await, NOT_PROVEN);
    assert_eq!(it.ask(spot.bootstrap_as("spot-old")).await, EXISTS);
    let first = it.ask_to_join(spot.bootstrap_as("spot000001")).await.collect(&it).await;
    assert_eq!(it.ask(spot.bootstrap_as("spot000001")).await, NOT_PROVEN);
    it.kubectl_ok("delete csr --all").await;
    it.0.registers(&first).await;

    // A machine that was launched before Cluster API replaced the token still joins.
    let launched = Machine { node: "spot000002".into(), ..spot.clone() };
    spot.token = Machine::new(Vsphere, 50).token;
    put(&spot, &["spot-old"]).await;
    it.joins(&Machine { node: "spot000003".into(), ..spot.clone() }).await;
    let second = it.joins(&launched).await;

    assert_eq!(it.serve(&first, &["spot000001", "10.7.0.1"]).await, ISSUED);
    let is_on_record = async || {
        home.command("identities --cluster fleet/prod -o json").await.stdout.contains("10.7.0.1").then_some(())
    };
    eventually("its record", is_on_record).await;
    for (san, fate) in [
        ("10.7.0.1", NOT_LISTED),
        ("10.7.0.9", NOT_LISTED),
        (&guest.addresses[0], NOT_LISTED),
        ("spot000001", NOT_LISTED),
        (machines::ENDPOINT, "Pending SanReserved"),
        (&Machine::new(Aws, 99).addresses[0], "Denied SanNotOwned"),
    ] {
        assert_eq!(it.serve(&second, &[san]).await, fate, "{san}");
    }
    assert_eq!(it.serve(&olds_key, &["spot-old", "10.7.0.9"]).await, ISSUED);
    it.renews(&first).await;
    let labelled = "get nodes -l kube-approver.node-restriction.kubernetes.io/machine=fleet.spot.spot000001";
    eventually("its label", async || it.kubectl_ok(labelled).await.contains("spot000001").then_some(())).await;
    it.kubectl_ok("delete csr --all").await;

    // A scale-in deletes the Node. Its key is then dead, and its name and address are free.
    it.0.delete_node("spot000001").await;
    it.0.is_kept_out(&first).await;
    assert_eq!(it.serve(&first, &["10.7.0.1"]).await, NOT_FOUND);
    assert_eq!(it.serve(&second, &["10.7.0.1"]).await, ISSUED);
    it.joins(&Machine { node: "spot000001".into(), ..spot.clone() }).await;
    assert_eq!(it.fate(&first.renew().await.name).await.0, MISMATCH);

    // One whose Node was deleted by mistake comes back on an admin's word.
    it.0.delete_node("spot000002").await;
    it.0.is_kept_out(&second).await;
    home.command("adopt --cluster fleet/prod spot000002").await.expect(0, "fleet.spot.spot000002");
    it.0.registers(&second).await;
    it.renews(&second).await;
}
