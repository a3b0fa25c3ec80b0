//! The API server cuts its answers short or goes silent.

use std::time::Duration;

use approver_core::cluster::SlimNode;
use approver_core::testing::Csr;
use futures::TryStreamExt;

use crate::scene::{Scene, pass};
use fakes::api_server::{CSRS, Fault, NODES};

#[tokio::test(start_paused = true)]
async fn a_quiet_cluster_is_not_taken_for_a_silent_connection() {
    let scene = Scene::new();
    let replica = scene.run().await;
    for _ in 0..600 {
        pass(0.5).await;
        assert!(replica.is_ready());
    }
    assert_eq!((scene.api.store().lists, replica.metric("synced")), (3, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn silent_watches_are_noticed_and_no_approval_rests_on_an_older_view() {
    let scene = Scene::new();
    let replica = scene.run().await;
    scene.register.leave_out("a");
    scene.join("a");
    pass(1.0).await;
    scene.api.silence_open_watches();
    scene.api.fail("list", NODES, Fault::Status(500));
    scene.node("a", true);

    pass(35.0).await;
    assert!(!replica.is_ready() && scene.logged("went silent") == 5);
    assert_eq!(replica.metric("synced"), Some(0));
    scene.register.admit("a");
    pass(30.0).await;
    assert_eq!(scene.state("a"), "Pending");

    scene.api.recover();
    scene.join("b");
    pass(30.0).await;
    assert!(replica.is_ready());
    assert_eq!((&*scene.state("a"), scene.events("NodeExists"), &*scene.state("b")), ("Pending", 1, "Approved"));
}

#[tokio::test(start_paused = true)]
async fn a_view_that_runs_out_during_a_look_approves_nothing() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    *scene.register.latency.lock() = 10.0;
    pass(25.0).await;
    scene.file("serving", Csr::serving("a", ["a"]));
    scene.join("a");
    pass(1.0).await;
    scene.api.silence_open_watches();
    scene.api.fail("list", NODES, Fault::Status(500));
    pass(60.0).await;
    assert_eq!((scene.looks_at("a"), scene.api.store().writes.len()), (vec![25, 25], 0));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_ends_early_is_not_a_shorter_list() {
    let scene = Scene::new();
    ('a'..='z').for_each(|name| scene.node(&name.to_string(), true));
    scene.join("z");
    scene.api.fail("list", NODES, Fault::EndsEarly);
    let replica = scene.run().await;
    pass(30.0).await;
    assert!(!replica.is_ready() && scene.logged("could not list nodes: the answer ended early") > 0);
    assert_eq!(scene.api.store().writes.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_inside_an_event_loses_nothing() {
    let scene = Scene::new();
    scene.api.fail("watch", CSRS, Fault::EndsEarly);
    let _replica = scene.run().await;
    scene.api.recover();
    pass(5.0).await;
    scene.join("a");
    pass(0.1).await;
    assert_eq!((&*scene.state("a"), scene.api.store().lists), ("Approved", 3));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_see_steps_down_for_a_synced_standby() {
    let scene = Scene::new();
    let link = scene.api.other_link();
    let first = scene.run_for_election(&link).await;
    pass(2.0).await;
    let second = scene.run_for_election(&scene.api).await;
    let leaders = || [&first, &second].map(|replica| replica.metric("leader").unwrap());
    pass(20.0).await;
    assert_eq!(leaders(), [1, 0]);

    // Its watch ends at 30 s, and its Lease goes on working.
    link.fail("watch", CSRS, Fault::Status(403));
    pass(10.0).await;
    scene.join("a");
    pass(10.0).await;
    assert_eq!((leaders(), &*scene.state("a")), ([0, 1], "Approved"));
    assert_eq!(scene.logged("stepping down"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_see_leaves_a_free_lease_alone() {
    let scene = Scene::new();
    scene.api.fail("list", NODES, Fault::Status(403));
    let replica = scene.run_for_election(&scene.api).await;
    for _ in 0..60 {
        pass(1.0).await;
        assert_eq!(replica.metric("leader"), Some(0));
    }
    scene.api.recover();
    pass(7.0).await;
    assert_eq!(replica.metric("leader"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_throttled_waits_as_told_and_catches_up_before_anything_is_decided() {
    let scene = Scene::new();
    let replica = scene.run().await;
    scene.api.fail("watch", NODES, Fault::RetryAfter(20));
    pass(31.0).await;
    scene.api.recover();
    scene.node("a", true);
    ["a", "b"].into_iter().for_each(|node| scene.join(node));
    pass(18.0).await;
    assert!(!replica.is_ready() && scene.logged("throttling") == 1);
    pass(3.0).await;
    assert_eq!((&*scene.state("a"), &*scene.state("b"), scene.api.store().lists), ("Pending", "Approved", 3));
}

#[tokio::test(start_paused = true)]
async fn a_list_goes_on_after_a_page_is_throttled_and_is_read_whole_once_its_token_has_expired() {
    for (code, lists) in [(429, 3), (410, 4)] {
        let scene = Scene::new();
        (0..600).for_each(|n| scene.node(&format!("n{n:03}"), true));
        ["n599", "other"].into_iter().for_each(|node| scene.join(node));
        scene.api.fail("list", NODES, Fault::LaterPages(code));
        let _replica = scene.run().await;
        pass(10.0).await;
        if code == 429 {
            scene.api.recover();
        }
        pass(10.0).await;
        assert_eq!([scene.state("n599"), scene.state("other")], ["Pending", "Approved"]);
        assert_eq!(scene.api.store().lists, lists);
        assert_eq!(SlimNode::all(&scene.api.client()).list().try_collect::<Vec<_>>().await.unwrap().len(), 600);
    }
}

/// The list takes 12 s, and the Nodes `x` and `y.alias` are on its last page.
fn with_a_long_list_of_nodes() -> Scene {
    let scene = Scene::new();
    (0..2_900).for_each(|n| scene.node(&format!("n{n:04}"), true));
    ["x", "y.alias"].into_iter().for_each(|name| scene.node(name, true));
    scene.api.fail("list", NODES, Fault::Slow(Duration::from_secs(1)));
    scene
}

#[tokio::test(start_paused = true)]
async fn a_long_first_list_keeps_no_new_node_waiting_and_hides_no_node_that_it_has_yet_to_show() {
    let scene = with_a_long_list_of_nodes();
    ["new", "x", "y", "n0000"].into_iter().for_each(|node| scene.join(node));
    let replica = scene.run().await;
    let states = || ["new", "x", "y", "n0000"].map(|name| scene.state(name));
    pass(10.0).await;
    assert_eq!(
        (replica.is_ready(), states()),
        (false, ["Approved", "Pending", "Pending", "Pending"].map(String::from))
    );
    pass(5.0).await;
    assert_eq!((replica.is_ready(), scene.events("NodeExists"), scene.api.store().writes.len()), (true, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_approved_once_a_long_first_list_has_failed() {
    for fault in [Fault::Status(500), Fault::Status(404), Fault::EndsEarly] {
        let scene = with_a_long_list_of_nodes();
        *scene.register.latency.lock() = 3.0;
        (0..100).for_each(|n| scene.join(&format!("new-{n}")));
        let _replica = scene.run().await;
        pass(4.0).await;
        scene.api.fail("list", NODES, fault);
        pass(10.0).await;
        scene.api.fail("list", NODES, Fault::Slow(Duration::from_secs(1)));
        pass(10.0).await;
        assert_eq!((scene.register.looks.lock().len(), scene.api.store().writes.len()), (100, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_needs_no_node_waits_for_no_list_and_few_nodes_are_asked_for_at_once() {
    let scene = with_a_long_list_of_nodes();
    scene.file("serving", Csr::serving("a", ["a"]));
    (0..100).for_each(|n| scene.join(&format!("new-{n}")));
    let _replica = scene.run().await;
    pass(0.5).await;
    assert_eq!((&*scene.state("serving"), scene.api.take_calls("list", NODES)), ("Approved", 1 + 16));
    // Each takes three calls, and those that began finish first.
    pass(3.0).await;
    assert_eq!(scene.api.store().writes.len(), 1 + 16);
}

#[tokio::test(start_paused = true)]
async fn a_source_whose_watches_have_died_ends_the_controller() {
    let scene = Scene::new();
    let changes = scene.register.changes.get_or_init(Default::default);
    let controller = tokio::spawn(scene.controller(&scene.api).run(std::future::pending()));
    pass(5.0).await;
    assert!(!controller.is_finished());
    drop(changes.lifeline());
    let error = controller.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("it was the source's"), "{error}");
}
