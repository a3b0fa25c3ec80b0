//! Audits, and the Events that must not be lost.

use std::time::Duration;

use approver_core::testing::Csr;
use approver_core::{Objection, Reason};

use crate::scene::{Scene, not_listed, pass};
use fakes::api_server::{CSRS, EVENTS, Fault};

const VIOLATIONS: &str = r#"audit_violations_total{reason="NotListed"}"#;

#[tokio::test(start_paused = true)]
async fn an_audit_waits_for_late_facts_as_a_young_hold_does() {
    let scene = Scene::new();
    let replica = scene.run().await;
    for node in ["late", "never"] {
        scene.register.leave_out(node);
        scene.join(node);
    }
    pass(300.0).await;
    ["late", "never"].into_iter().for_each(|name| scene.approve_by_hand(name));
    scene.api.store().delete(CSRS, "never");
    pass(5.0).await;
    scene.register.admit("late");
    pass(1.0).await;
    assert_eq!(scene.logged("approved by someone else, and sound"), 1);

    pass(53.0).await;
    assert_eq!(replica.metric(VIOLATIONS), None);
    pass(4.0).await;
    assert_eq!((replica.metric(VIOLATIONS), scene.events("AuditViolation")), (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn what_no_fact_can_mend_is_a_violation_at_once() {
    let scene = Scene::new();
    let replica = scene.run().await;
    scene.register.object("a", not_listed().lasting());
    scene.join("a");
    pass(1.0).await;
    scene.approve_by_hand("a");
    pass(0.1).await;
    assert_eq!((replica.metric(VIOLATIONS), replica.metric("approved_by_others_total")), (Some(1), Some(1)));
}

#[tokio::test(start_paused = true)]
async fn denials_and_violations_outlast_failing_creates_and_a_full_outbox() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("put", EVENTS, Fault::Status(500));
    scene.register.object("denied", Objection::deny(Reason::SAN_NOT_OWNED, ""));
    scene.register.object("rogue", not_listed().lasting());
    let (denied, rogue) = (Csr::bootstrap("denied"), Csr::bootstrap("rogue"));
    for n in 0..300 {
        scene.file(&format!("denied-{n}"), denied.clone());
        scene.file(&format!("rogue-{n}"), rogue.clone());
        scene.approve_by_hand(&format!("rogue-{n}"));
    }
    pass(100.0).await;
    (0..300).for_each(|n| drop(scene.api.store().delete(CSRS, &format!("denied-{n}"))));
    assert_eq!((scene.events("SanNotOwned"), scene.logged("could not record an Event")), (0, 1));

    scene.api.recover();
    pass(150.0).await;
    assert_eq!((scene.events("SanNotOwned"), scene.events("AuditViolation")), (300, 300));
    scene.api.take_calls("put", EVENTS);
    pass(30.0).await;
    assert_eq!(scene.api.take_calls("put", EVENTS), 0, "an Event was sent twice");
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_finds_the_outbox_full_is_announced_at_a_later_look() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.register.leave_out("a");
    let held = Csr::bootstrap("a");
    (0..300).for_each(|n| scene.file(&format!("held-{n}"), held.clone()));
    pass(1.0).await;
    assert!(scene.events("NotListed") <= 25 + 10, "the budget was overdrawn");
    pass(30.0).await;
    assert_eq!(scene.events("NotListed"), 300);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_server_calls_invalid_holds_up_no_other() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("put", EVENTS, Fault::Status(422));
    scene.join("a");
    pass(1.0).await;
    scene.api.recover();
    scene.join("b");
    pass(60.0).await;
    assert_eq!(scene.events("AutoApproved"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_approval_gets_no_event_while_other_verdicts_wait_to_be_written() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("patch", CSRS, Fault::Slow(Duration::from_secs(1)));
    (0..100).for_each(|n| scene.join(&format!("n{n}")));
    pass(1.5).await;
    assert_eq!((scene.logged("AutoApproved") > 0, scene.events("AutoApproved")), (true, 0));
}
