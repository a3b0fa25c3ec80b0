//! Which Nodes are tainted, and when. The patch itself is tried on a real API server, in `tests/e2e`.

use approver_core::Controller;
use approver_core::identity::Records;
use fakes::api_server::{Fault, NODES};
use serde_json::json;

use crate::fleet::{Fleet, Machine, bootstrap};
use crate::scene::{Replica, pass};

async fn run(fleet: &Fleet, keeps_records: bool) -> Replica {
    let (client, approver) = (fleet.scene.api.client(), fleet.approver(fleet.source()));
    let approver = if keeps_records { approver.record_identities(Records::of(&client)) } else { approver };
    Replica::start(Controller::new(client, approver).verify_nodes(true), None).await
}

/// With the machine `one`, which has joined as `a`.
async fn joined(keeps_records: bool) -> (Fleet, Replica) {
    let fleet = Fleet::new();
    let replica = run(&fleet, keeps_records).await;
    fleet.launch("one", "a");
    fleet.get(bootstrap("one", "a")).await;
    fleet.scene.node_of("a", "");
    assert!(!is_tainted_after(&fleet, 60.0).await);
    (fleet, replica)
}

async fn is_tainted_after(fleet: &Fleet, seconds: f64) -> bool {
    pass(seconds).await;
    let taints = fleet.scene.api.store().get(NODES, "a").unwrap()["spec"]["taints"].take();
    assert!(taints[1].is_null(), "{taints}");
    taints[0] == json!({"key": "kube-approver.io/machine-gone", "effect": "NoSchedule"})
}

#[tokio::test(start_paused = true)]
async fn it_comes_with_the_machines_end_however_many_nodes_there_are_and_stays_until_an_admitted_one_has_the_name() {
    let (fleet, replica) = joined(true).await;
    for n in 0..10_000 {
        fleet.launch(&format!("m{n}"), &format!("n{n}"));
        fleet.scene.node_of(&format!("n{n}"), "");
    }
    fleet.terminate("a");
    assert!(is_tainted_after(&fleet, 16.0).await);

    // The source has forgotten it, and so has a new leader.
    drop(replica);
    (0..10_000).for_each(|n| _ = fleet.scene.api.store().delete(NODES, &format!("n{n}")));
    fleet.machines.ended.lock().clear();
    let _replica = run(&fleet, true).await;
    fleet.put(Machine { is_refused: true, ..Machine::named("stranger") }, "a");
    assert!(is_tainted_after(&fleet, 600.0).await);
    fleet.launch("two", "a");
    assert!(!is_tainted_after(&fleet, 16.0).await);
}

#[tokio::test(start_paused = true)]
async fn it_comes_after_the_labels_have_gone_and_to_a_node_that_lies_low() {
    for keeps_records in [true, false] {
        let (fleet, _replica) = joined(keeps_records).await;
        fleet.put(Machine { is_refused: true, ..Machine::named("one") }, "a");
        assert!(!is_tainted_after(&fleet, 600.0).await);
        let mut node = fleet.scene.api.store().get(NODES, "a").unwrap();
        assert_eq!(node["metadata"]["labels"], json!({}));
        node["status"]["conditions"] = json!([]);
        fleet.scene.api.store().put(NODES, node);
        fleet.terminate("a");
        assert!(is_tainted_after(&fleet, 16.0).await, "{keeps_records}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_only_not_listed_or_has_a_successor_taints_nothing() {
    let (fleet, _replica) = joined(true).await;
    fleet.machines.ended.lock().insert("another".to_owned());
    let own = fleet.machines.by_name.lock().remove("a").unwrap();
    assert!(!is_tainted_after(&fleet, 3600.0).await);
    fleet.put(own, "a");
    fleet.terminate("a");
    fleet.launch("two", "a");
    pass(3600.0).await;
    assert_eq!(fleet.scene.logged("is tainted"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_patch_that_fails_is_announced_and_tried_again() {
    let (fleet, replica) = joined(true).await;
    fleet.scene.api.fail("patch", NODES, Fault::Status(403));
    fleet.terminate("a");
    assert!(!is_tainted_after(&fleet, 120.0).await);
    assert_eq!(replica.metric("node_checks_failing"), Some(1));
    fleet.scene.api.recover();
    assert!(is_tainted_after(&fleet, 20.0).await);
}
