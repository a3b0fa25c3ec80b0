//! With `cloud: none`, which of two Nodes has an address that both report.

use approver_core::testing::Csr;
use approver_core::{Approver, Controller, NoCloud};
use fakes::api_server::{Fault, NODES};
use serde_json::{Value, json};

use crate::scene::{Replica, Scene, pass, wall_clock};

const ADDRESS: &str = "192.0.2.1";

async fn run(scene: &Scene) -> Replica {
    let (start, approver) =
        (scene.start, Approver::new(NoCloud::new(Vec::new())).share(["100.64.0.0/10".parse().unwrap()]));
    Replica::start(Controller::new(scene.api.client(), approver.clock(move || wall_clock(start))), None).await
}

fn ready(name: &str, addresses: &[&str]) -> Value {
    let addresses = Vec::from_iter(addresses.iter().map(|it| json!({"type": "InternalIP", "address": it})));
    let status = json!({"addresses": addresses, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": name, "uid": name}, "status": status})
}

async fn report(scene: &Scene, name: &str, addresses: &[&str]) {
    scene.api.store().put(NODES, ready(name, addresses));
    pass(0.1).await;
}

/// Those of the two that would get the address now.
async fn holders(scene: &Scene) -> Vec<&'static str> {
    let name = |node: &str| format!("{node}-{}", scene.start.elapsed().as_millis());
    let asked = ["a", "b"].map(|node| (node, name(node)));
    asked.iter().for_each(|(node, name)| scene.file(name, Csr::serving(node, [ADDRESS])));
    pass(0.5).await;
    asked.into_iter().filter(|(_, name)| scene.state(name) == "Approved").map(|(node, _)| node).collect()
}

#[tokio::test(start_paused = true)]
async fn the_first_keeps_it_through_heartbeats_blank_reports_and_new_lists_and_only_the_second_is_announced() {
    let scene = Scene::new();
    let replica = run(&scene).await;
    report(&scene, "b", &[ADDRESS, "100.64.0.1"]).await;
    report(&scene, "a", &[ADDRESS]).await;
    report(&scene, "c", &["100.64.0.1"]).await;
    for addresses in [&[ADDRESS, "192.0.2.2"][..], &[], &[ADDRESS]] {
        report(&scene, "b", addresses).await;
        assert_eq!(holders(&scene).await, ["b"]);
    }
    scene.api.store().expire(NODES);
    pass(60.0).await;
    assert_eq!(holders(&scene).await, ["b"]);
    assert_eq!((replica.metric("disputed_nodes"), scene.events("AddressDisputed")), (Some(1), 1));
    assert_eq!(scene.logged("was not seen to do so before the Node b"), 1);
}

#[tokio::test(start_paused = true)]
async fn what_one_list_brings_is_held_for_both_whatever_its_order() {
    for is_at_the_start in [true, false] {
        let scene = Scene::new();
        let running = if is_at_the_start { None } else { Some(run(&scene).await) };
        scene.api.quietly(|| ["a", "b"].map(|name| scene.api.store().put(NODES, ready(name, &[ADDRESS]))));
        scene.api.store().expire(NODES);
        let replica = if let Some(running) = running { running } else { run(&scene).await };
        pass(6.0).await;
        report(&scene, "a", &[ADDRESS]).await;
        assert_eq!((holders(&scene).await, replica.metric("disputed_nodes")), (vec![], Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_request_passes_at_once_when_its_node_reports_it_or_the_other_lets_go() {
    let settle: [fn(&Scene); 2] = [
        |scene| _ = scene.api.store().delete(NODES, "a"),
        |scene| _ = scene.api.store().put(NODES, ready("a", &["192.0.2.9"])),
    ];
    for settle in settle {
        let scene = Scene::new();
        let _replica = run(&scene).await;
        report(&scene, "a", &[ADDRESS]).await;
        report(&scene, "b", &[ADDRESS]).await;
        scene.file("disputed", Csr::serving("b", [ADDRESS]));
        scene.file("early", Csr::serving("b", ["b.corp.example"]));
        pass(1000.0).await;
        report(&scene, "b", &[ADDRESS, "b.corp.example"]).await;
        assert_eq!([scene.state("disputed"), scene.state("early")], ["Pending", "Approved"]);
        settle(&scene);
        pass(0.1).await;
        assert_eq!(scene.state("disputed"), "Approved");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_has_no_say_once_it_has_not_been_ready_for_an_hour_whatever_its_clock_says() {
    let scene = Scene::new();
    let (_replica, mut dead) = (run(&scene).await, ready("a", &[ADDRESS]));
    dead["metadata"]["creationTimestamp"] = json!(wall_clock(scene.start));
    dead["status"]["conditions"][0] =
        json!({"type": "Ready", "status": "False", "lastTransitionTime": "1970-01-01T00:00:00Z"});
    scene.api.store().put(NODES, dead);
    report(&scene, "b", &[ADDRESS]).await;
    pass(59.0 * 60.0).await;
    assert_eq!(holders(&scene).await, ["a"]);
    pass(60.0).await;
    assert_eq!(holders(&scene).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_passes_while_the_nodes_are_out_of_sight() {
    let scene = Scene::new();
    report(&scene, "a", &[ADDRESS]).await;
    scene.api.fail("watch", NODES, Fault::Status(403));
    let replica = run(&scene).await;
    assert_eq!((holders(&scene).await, replica.is_ready()), (vec![], false));
    scene.api.recover();
    pass(10.0).await;
    assert_eq!((holders(&scene).await, replica.is_ready()), (vec!["a"], true));
}

#[tokio::test(start_paused = true)]
async fn a_request_for_an_address_that_its_node_does_not_report_is_denied_after_a_minute() {
    let scene = Scene::new();
    let _replica = run(&scene).await;
    report(&scene, "a", &["192.0.2.2"]).await;
    scene.file("stale", Csr::serving("a", [ADDRESS]));
    pass(59.0).await;
    assert_eq!(scene.state("stale"), "Pending");
    pass(22.0).await;
    assert_eq!(scene.state("stale"), "Denied");
}
