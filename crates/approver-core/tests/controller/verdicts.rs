//! The write of a verdict.

use std::time::Duration;

use approver_core::csr::{self, CertificateSigningRequest};
use approver_core::testing::Csr;
use approver_core::{Objection, Reason};
use serde_json::json;

use crate::scene::{Replica, Scene, not_listed, pass};
use fakes::api_server::{CSRS, EVENTS, Fault};

fn read(scene: &Scene, name: &str) -> CertificateSigningRequest {
    serde_json::from_value(scene.api.store().get(CSRS, name).unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_approval_and_a_denial_are_signed_and_announced_and_a_hold_is_not_written() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.register.object("false", Objection::deny(Reason::SAN_NOT_OWNED, "not its own"));
    scene.register.leave_out("late");
    ["sound", "false", "late"].into_iter().for_each(|node| scene.join(node));
    pass(0.5).await;

    for (name, type_, reason, message, event) in [
        ("sound", "Approved", "AutoApproved", "kube-approver: sound asked with its token", "Normal"),
        ("false", "Denied", "SanNotOwned", "kube-approver: not its own", "Warning"),
    ] {
        let written = csr::condition(&read(&scene, name), type_).unwrap().clone();
        assert!(csr::claims_to_be_ours(&written));
        assert_eq!([written.status, written.reason.unwrap(), written.message.unwrap()], ["True", reason, message]);
        assert_eq!(scene.api.store().all(EVENTS).find(|it| it["reason"] == reason).unwrap()["type"], event);
    }
    assert_eq!(scene.api.store().writes.len(), 2);
    assert_eq!(scene.state("late"), "Pending");
    scene.approve_by_hand("late");
    assert!(!csr::claims_to_be_ours(csr::condition(&read(&scene, "late"), "Approved").unwrap()));
}

#[tokio::test(start_paused = true)]
async fn only_the_version_that_was_judged_is_approved() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.join("slow-a");
    pass(1.0).await;
    scene.join("slow-a");
    pass(9.5).await;
    assert_eq!(scene.state("slow-a"), "Pending");
    pass(10.0).await;
    assert_eq!(scene.state("slow-a"), "Approved");
}

#[tokio::test(start_paused = true)]
async fn a_condition_of_someone_elses_is_kept() {
    let scene = Scene::new();
    let mut stored = scene.stored("a", Csr::bootstrap("a"));
    stored["status"] = json!({"conditions": [{"type": "Seen", "status": "True"}]});
    scene.api.store().put(CSRS, stored);
    let _replica = scene.run().await;
    assert!(["Seen", "Approved"].iter().all(|type_| csr::condition(&read(&scene, "a"), type_).is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_verdict_that_waits_five_seconds_for_its_write_is_judged_again() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("patch", CSRS, Fault::Slow(Duration::from_secs(4)));
    (0..100).for_each(|n| scene.join(&format!("n{n}")));
    pass(20.0).await;

    let (writes, looks) = (scene.api.store().writes.clone(), scene.register.looks.lock().clone());
    assert!(writes.len() == 100 && looks.len() > 100, "{} writes after {} looks", writes.len(), looks.len());
    for (written, name) in writes {
        let (judged, ..) = looks.iter().rfind(|(_, node, _)| *node == name).unwrap();
        assert!(written - *judged <= Duration::from_secs(5));
        assert_eq!(scene.state(&name), "Approved");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_verdict_is_judged_again_when_the_server_says() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("patch", CSRS, Fault::RetryAfter(8));
    ["stays", "leaves"].into_iter().for_each(|node| scene.join(node));
    pass(1.0).await;
    scene.api.recover();
    scene.register.object("leaves", not_listed().lasting());
    pass(10.0).await;

    assert_eq!((scene.looks_at("stays"), &*scene.state("stays")), (vec![0, 8], "Approved"));
    assert_eq!((scene.looks_at("leaves"), &*scene.state("leaves")), (vec![0, 8], "Pending"));
    assert_eq!(scene.logged("the API server is throttling us"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_changed_or_gone_before_the_write_is_no_failure() {
    for (status, events) in [(404, 0), (409, 0), (500, 1)] {
        let scene = Scene::new();
        let _replica = scene.run().await;
        scene.api.fail("patch", CSRS, Fault::Status(status));
        scene.join("a");
        pass(0.5).await;
        assert_eq!((scene.api.take_calls("patch", CSRS), scene.events("Unavailable")), (1, events), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_not_logged_for_a_request_that_was_deleted_during_its_look() {
    for is_deleted in [false, true] {
        let scene = Scene::new();
        let _replica = scene.run().await;
        scene.register.leave_out("slow-a");
        scene.join("slow-a");
        pass(1.0).await;
        if is_deleted {
            scene.api.store().delete(CSRS, "slow-a");
        }
        pass(10.0).await;
        assert_eq!(scene.logged("NotListed"), usize::from(!is_deleted));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_logs_each_verdict_and_writes_neither_it_nor_an_event() {
    let scene = Scene::new();
    let _replica = Replica::start(scene.controller(&scene.api).dry_run(true), None).await;
    scene.register.object("false", Objection::deny(Reason::SAN_NOT_OWNED, "not its own"));
    scene.register.leave_out("late");
    ["sound", "false", "late"].into_iter().for_each(|node| scene.join(node));
    pass(5.0).await;
    assert_eq!(["AutoApproved", "SanNotOwned", "NotListed"].map(|reason| scene.logged(reason)), [1; 3]);
    assert_eq!((scene.api.take_calls("patch", CSRS), scene.api.take_calls("put", EVENTS)), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_renewal_counts_as_refused_only_if_it_was_filed_after_the_approved_request_within_one_second_too() {
    for (order, refused) in [(["join", "renewal"], Some(1)), (["renewal", "join"], None)] {
        let scene = Scene::new();
        let replica = scene.run().await;
        for name in order {
            scene.file(name, if name == "join" { Csr::bootstrap("a") } else { Csr::renewal("a") });
            pass(0.2).await;
        }
        pass(2.0).await;
        let counted = replica.metric(r#"refused_renewals{reason="NodeMissing"}"#).filter(|it| *it > 0);
        assert_eq!((&*scene.state("join"), counted), ("Approved", refused), "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn writes_that_fail_are_retried_within_the_rate_limit_and_all_at_once_when_one_gets_through() {
    let scene = Scene::new();
    let _replica = scene.run().await;
    scene.api.fail("patch", CSRS, Fault::Status(500));
    (0..400).for_each(|n| scene.join(&format!("n{n}")));
    pass(0.5).await;
    assert_eq!(scene.api.take_calls("patch", CSRS), 400, "no first attempt waits for a token");
    pass(10.0).await;
    let retries = scene.api.take_calls("patch", CSRS);
    assert!((150..=200).contains(&retries), "{retries} retries");

    scene.api.recover();
    pass(2.0).await;
    assert!((0..400).all(|n| scene.state(&format!("n{n}")) == "Approved"));
}
