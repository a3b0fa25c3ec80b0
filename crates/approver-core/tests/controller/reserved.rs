//! When the reserved names are read, and when they lapse. What is reserved is tested on real clusters.

use approver_core::testing::Csr;
use serde_json::json;

use crate::scene::{Scene, pass};
use fakes::api_server::{ENDPOINTS, Fault};

fn serve_at(scene: &Scene, address: &str) {
    let endpoints = json!([{"addresses": [address]}]);
    let slice = json!({"metadata": {"name": "kubernetes"}, "addressType": "IPv4", "endpoints": endpoints});
    scene.api.store().put(ENDPOINTS, slice);
}

async fn ask(scene: &Scene, name: &str, address: &str) -> String {
    scene.file(name, Csr::serving("a", [address]));
    pass(0.5).await;
    scene.state(name)
}

#[tokio::test(start_paused = true)]
async fn an_address_is_reserved_at_once_and_until_an_hour_after_it_was_last_seen() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    assert_eq!(ask(&scene, "before", "192.0.2.1").await, "Approved");
    serve_at(&scene, "192.0.2.1");
    assert_eq!((&*ask(&scene, "held", "192.0.2.1").await, scene.events("SanReserved")), ("Pending", 1));

    serve_at(&scene, "192.0.2.2");
    pass(59.0 * 60.0).await;
    assert_eq!(ask(&scene, "soon", "192.0.2.1").await, "Pending");
    pass(2.0 * 60.0).await;
    assert_eq!(
        [ask(&scene, "late", "192.0.2.1").await, ask(&scene, "new", "192.0.2.2").await],
        ["Approved", "Pending"]
    );
}

#[tokio::test(start_paused = true)]
async fn losing_sight_holds_what_rests_on_them_and_is_announced_once() {
    for fault in [Fault::Status(403), Fault::Status(500), Fault::EndsEarly] {
        let scene = Scene::new();
        let replica = scene.run().await;
        assert_eq!(replica.metric("reserved_synced"), Some(1));
        scene.api.fail("list", ENDPOINTS, fault);
        pass(0.3).await;
        scene.join("b");
        assert_eq!([ask(&scene, "held", "192.0.2.1").await, scene.state("b")], ["Pending", "Approved"]);
        pass(60.0).await;
        assert_eq!((replica.metric("reserved_synced"), scene.logged("own word is held")), (Some(0), 1));

        scene.api.recover();
        pass(35.0).await;
        assert_eq!((replica.metric("reserved_synced"), &*scene.state("held")), (Some(1), "Approved"));
    }
}
