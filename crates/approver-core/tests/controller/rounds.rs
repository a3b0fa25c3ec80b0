//! When a held request gets another look.

use std::collections::BTreeSet;

use approver_core::testing::Csr;
use approver_core::{Look, Objection, Reason, Unavailable};

use crate::scene::{Scene, not_listed, pass};
use fakes::api_server::{Fault, NODES};

#[tokio::test(start_paused = true)]
async fn a_young_hold_is_looked_at_twice_a_second_and_an_old_one_only_at_the_resync() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.register.leave_out("a");
    scene.join("a");
    pass(1500.0).await;

    let expected = (0..=15)
        .flat_map(|second| [second; 2])
        .chain((16..=62).step_by(2))
        .chain((80..=320).step_by(20))
        .chain((360..=960).step_by(60));
    assert_eq!(scene.looks_at("a"), Vec::from_iter(expected.chain([1080, 1260, 1440])));
    assert_eq!((scene.logged("NotListed"), scene.events("NotListed")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn holds_that_began_apart_are_looked_at_together_and_the_verifier_is_told() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    for n in 0..30 {
        scene.register.leave_out(&format!("n{n}"));
        scene.join(&format!("n{n}"));
        pass(0.37).await;
    }
    pass(80.0).await;
    let count = |look| scene.register.looks.lock().iter().filter(|(.., own)| *own == look).count();
    assert_eq!(count(Look::First), 30);

    scene.register.looks.lock().clear();
    pass(60.0).await;
    let rounds: BTreeSet<_> = scene.register.looks.lock().iter().map(|(at, ..)| *at).collect();
    assert_eq!((rounds.len(), count(Look::Again)), (3, 3 * 30));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_old_before_the_start_is_not_young_again() {
    let scene = Scene::new();
    scene.register.leave_out("a");
    scene.join("a");
    pass(3600.0).await;
    let _replica = scene.run().await;
    pass(200.0).await;
    assert_eq!(scene.looks_at("a"), [3600, 3780]);
}

#[tokio::test(start_paused = true)]
async fn news_from_the_source_brings_a_look_at_once_for_that_name_alone() {
    let scene = Scene::new();
    let changes = scene.register.changes.get_or_init(Default::default);
    for node in ["a", "b"] {
        scene.register.leave_out(node);
        scene.join(node);
    }
    pass(3600.0).await;
    let _replica = scene.run().await;
    pass(10.0).await;
    changes.of(&"a".parse().unwrap());
    pass(10.0).await;
    changes.of_all();
    pass(10.0).await;
    assert_eq!(["a", "b"].map(|node| scene.looks_at(node)), [vec![3600, 3610, 3620], vec![3600, 3620]]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_no_fact_can_lift_waits_for_the_resync() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.register.object("a", not_listed().lasting());
    scene.join("a");
    pass(400.0).await;
    assert_eq!(scene.looks_at("a"), [0, 180, 360]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_long_outage_is_noticed_within_twenty_seconds() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.register.object("a", Unavailable::new("down").into());
    scene.join("a");
    pass(1081.0).await;
    scene.register.admit("a");
    pass(20.0).await;
    assert_eq!(scene.state("a"), "Approved");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_holds_spends_only_its_own_share() {
    let scene = Scene::new();
    *scene.register.latency.lock() = 1.0;
    scene.register.leave_out("junk");
    let junk = Csr::bootstrap("junk");
    (0..3000).for_each(|n| scene.file(&format!("junk-{n}"), junk.clone()));
    let replica = scene.run().await;
    pass(2.0).await;

    // While the flood's first looks go on, and then while its rounds do.
    for node in ["early", "late"] {
        scene.register.leave_out(node);
        scene.file(node, Csr::bootstrap(node).by("system:bootstrap:honest", ["system:bootstrappers"]));
        pass(1.0).await;
        assert_eq!(scene.looks_at(node).len(), 1);
        scene.register.admit(node);
        pass(4.0).await;
        assert_eq!(scene.state(node), "Approved");
        assert!(replica.metric("queue_depth").unwrap() > 1000);
        pass(5.0).await;
    }
}

/// Each of these holds would otherwise wait for the resync, which `looks_at` shows that it did not reach.
#[tokio::test(start_paused = true)]
async fn a_hold_on_a_node_wakes_when_that_node_changes_whichever_name_it_has() {
    let scene = Scene::new();
    for name in ["unready", "deleted", "other.alias", "heartbeat"] {
        scene.node(name, true);
    }
    let _replica = scene.run().await;
    ["unready", "deleted", "other", "heartbeat"].into_iter().for_each(|node| scene.join(node));
    scene.file("created", Csr::renewal("created"));
    pass(10.0).await;

    scene.node("unready", false);
    scene.api.store().delete(NODES, "deleted");
    scene.api.store().delete(NODES, "other.alias");
    scene.node("created", false);
    scene.node("heartbeat", true);
    pass(0.1).await;
    for node in ["unready", "deleted", "other", "created"] {
        assert_eq!((scene.looks_at(node), &*scene.state(node)), (vec![0, 10], "Approved"), "{node}");
    }
    assert_eq!(scene.looks_at("heartbeat"), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_changes_during_the_look_is_not_missed() {
    let scene = Scene::new();
    *scene.register.latency.lock() = 2.0;
    scene.node("a", true);
    let _replica = scene.run().await;
    scene.join("a");
    pass(1.0).await;
    scene.node("a", false);
    pass(3.5).await;
    assert_eq!((scene.looks_at("a"), &*scene.state("a")), (vec![0, 2], "Approved"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_changes_while_the_watch_is_down_is_not_missed() {
    let scene = Scene::new();
    scene.node("a", true);
    let _replica = scene.run().await;
    scene.join("a");
    scene.api.fail("watch", NODES, Fault::Status(500));
    pass(40.0).await;
    scene.node("a", false);
    scene.api.recover();
    pass(6.0).await;
    assert_eq!(scene.state("a"), "Approved");
}

#[tokio::test(start_paused = true)]
async fn a_node_waits_while_its_newest_request_is_held_and_still_wanted() {
    let scene = Scene::new();
    let replica = scene.run().await;
    for (name, node) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        scene.register.object(node, not_listed().lasting());
        scene.file(name, Csr::bootstrap(node));
    }
    scene.join("fargate-1");
    pass(1.0).await;
    let gauges =
        || ["waiting_nodes", "pending_requests", "ignored_pending_requests"].map(|it| replica.metric(it).unwrap());
    assert_eq!(gauges(), [2, 3, 1]);

    scene.register.admit("b");
    scene.file("b2", Csr::bootstrap("b"));
    scene.approve_by_hand("fargate-1");
    pass(1.0).await;
    assert_eq!(gauges(), [1, 3, 0]);

    scene.register.leave_out("b");
    pass(897.0).await;
    assert_eq!(gauges(), [1, 3, 0]);
    pass(3.0).await;
    assert_eq!(gauges(), [0, 3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_hold_has_its_rounds_however_many_slow_ones_have_piled_up() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    for node in (0..600).map(|n| format!("slow-{n}")) {
        scene.register.leave_out(&node);
        scene.join(&node);
    }
    pass(40.0).await;
    scene.register.leave_out("a");
    scene.join("a");
    pass(5.0).await;
    assert_eq!(scene.looks_at("a"), [40, 40, 41, 41, 42, 42, 43, 43, 44, 44, 45]);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_counts_as_refused_only_while_its_node_is_there_and_still_asking() {
    let scene = Scene::new();
    let replica = scene.run().await;
    let refused = |reason: &str| replica.metric(&format!("refused_renewals{{reason=\"{reason}\"}}"));
    let denial = Objection::deny(Reason::new("False"), "");
    for (node, objection) in
        [("denied", denial), ("held", not_listed()), ("leaving", not_listed()), ("new", not_listed())]
    {
        scene.node(node, true);
        scene.register.object(node, objection);
        pass(1.0).await;
        scene.file(node, if node == "new" { Csr::bootstrap(node) } else { Csr::renewal(node) });
    }
    pass(1.0).await;
    assert_eq!([refused("False"), refused("NotListed")], [Some(1), Some(2)]);

    scene.api.store().delete(NODES, "leaving");
    pass(125.0).await;
    assert_eq!([refused("False"), refused("NotListed")], [Some(0), Some(1)]);
    scene.file("by-hand", Csr::renewal("held"));
    scene.approve_by_hand("by-hand");
    pass(1.0).await;
    assert_eq!((refused("NotListed"), replica.metric("pending_requests")), (Some(0), Some(3)));
}
