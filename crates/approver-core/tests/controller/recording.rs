//! What goes on a record, and what comes off it, when replicas race, requesters flood and writes hang.

use std::time::Duration;

use approver_core::identity::Fingerprint;
use jiff::Timestamp;

use crate::fleet::Machine;
use crate::fleet::{Fleet, bootstrap, renewal, serving};
use crate::identities::joined;
use crate::scene::pass;
use fakes::api_server::{CSRS, Fault, RECORDS};

#[tokio::test(start_paused = true)]
async fn a_machine_that_its_source_omits_for_a_moment_is_not_taken_for_a_dead_one() {
    let (fleet, _replica, key) = joined().await;
    let own = fleet.machines.by_name.lock()["a"].clone();
    let twin = |change: fn(&mut Machine)| {
        let mut twin = fleet.launch("twin", "a");
        change(&mut twin);
        fleet.put(twin, "a");
    };
    let changes: [fn(&mut Machine); 2] =
        [|it| it.account = Some("other".into()), |it| it.started = Some(Timestamp::UNIX_EPOCH)];
    for change in changes {
        twin(change);
        let (name, fate) = fleet.ask(renewal("a", key)).await;
        pass(3.0).await;
        fleet.put(own.clone(), "a");
        pass(2.0).await;
        assert_eq!([fate, fleet.fate(&name)], ["Pending Unavailable", "Approved"]);
    }
    twin(|it| it.account = Some("other".into()));
    let (name, _) = fleet.ask(renewal("a", key)).await;
    pass(80.0).await;
    assert_eq!(fleet.state(&name), "Denied", "one that stays away is gone");

    fleet.get(bootstrap("twin", "a")).await;
    assert_eq!(fleet.ask(renewal("a", key)).await.1, "Denied CredentialMismatch", "as is one that was replaced");
}

#[tokio::test(start_paused = true)]
async fn the_node_rule_applies_to_a_machine_that_has_taken_its_name_back() {
    let (fleet, _replica, key) = joined().await;
    let first = fleet.machines.by_name.lock()["a"].clone();
    fleet.launch("two", "a");
    fleet.get(bootstrap("two", "a")).await;
    fleet.put(first, "a");
    assert_eq!(fleet.ask(bootstrap("one", "a")).await.1, "Pending NodeExists");

    fleet.get(serving("a", key)).await;
    assert!(fleet.record("one").unwrap().joined > fleet.record("two").unwrap().joined);
}

#[tokio::test(start_paused = true)]
async fn a_cached_holder_does_not_give_a_name_back_to_a_dead_machine() {
    let (fleet, _replica, key) = joined().await;
    let dead = fleet.machines.by_name.lock()["a"].clone();
    fleet.launch("two", "a");
    fleet.get(bootstrap("two", "a")).await;
    fleet.machines.cached.lock().insert("a".to_owned(), dead);
    assert_eq!(fleet.ask(renewal("a", key)).await.1, "Denied CredentialMismatch");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_gets_no_answer_is_an_announced_hold() {
    let faults = [
        ("put", RECORDS, Fault::Slow(Duration::from_secs(10))),
        ("put", RECORDS, Fault::Status(409)),
        ("patch", CSRS, Fault::Slow(Duration::from_secs(10))),
    ];
    for (verb, resource, fault) in faults {
        let fleet = Fleet::new();
        let replica = fleet.run().await;
        fleet.scene.api.fail(verb, resource, fault);
        let ids = Vec::from_iter((0..100).map(|n| format!("n{n}")));
        ids.iter().for_each(|id| _ = fleet.launch(id, id));
        let names = Vec::from_iter(ids.iter().map(|id| fleet.file(bootstrap(id, id))));
        pass(11.0).await;
        assert_eq!((replica.metric("waiting_nodes"), fleet.scene.logged("reason=\"Unavailable\"")), (Some(100), 100));
        pass(10.0).await;
        assert_eq!(fleet.scene.events("Unavailable"), 100);

        fleet.scene.api.recover();
        pass(20.0).await;
        assert!(names.iter().all(|name| fleet.fate(name) == "Approved"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_eight_serving_certificates_stay_and_a_restart_logs_none_again() {
    for pause in [1.0, 0.0] {
        let (fleet, replica, key) = joined().await;
        let mut served = Vec::new();
        for _ in 0..30 {
            served.push(fleet.get(serving("a", key)).await);
            pass(pause).await;
        }
        drop(replica);
        let _replica = fleet.run().await;
        pass(5.0).await;
        let kept: Vec<Fingerprint> =
            fleet.record("one").unwrap().certificates[1..].iter().map(|it| it.sha256).collect();
        assert_eq!(kept, served[22..]);
        assert!(served.iter().all(|it| fleet.scene.logged(&it.to_string()) == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_floods_spends_only_its_own_share() {
    let (fleet, replica, key) = joined().await;
    for verb in ["get", "put"] {
        fleet.scene.api.fail(verb, RECORDS, Fault::Slow(Duration::from_millis(5)));
    }
    let flood = Vec::from_iter((0..900).map(|_| fleet.file(renewal("a", key))));
    pass(0.2).await;
    flood.iter().for_each(|name| _ = fleet.sign(name));
    fleet.launch("two", "b");
    let own = fleet.get(bootstrap("two", "b")).await;
    assert!(fleet.has("two", own));

    pass(50.0).await;
    let retries = replica.metric("queue_retries_total").unwrap();
    assert!(retries < 2 * 900, "{retries}");
    assert_eq!(
        replica.metric(r#"decisions_total{kind="renewal",verdict="hold",reason="TooManyCertificates"}"#),
        Some(900 - 255)
    );
}

#[tokio::test(start_paused = true)]
async fn no_record_holds_a_long_or_odd_name_as_it_came() {
    let (fleet, _replica, key) = joined().await;
    for name in ["x".repeat(70_000), "x".repeat(300)] {
        fleet.scene.file(&name, renewal("a", key));
    }
    pass(70.0).await;
    let certificate = fleet.sign(&"x".repeat(300)).unwrap();
    pass(1.0).await;
    let record = fleet.record("one").unwrap();
    assert!(fleet.has("one", certificate) && record.awaited.iter().all(|it| it.csr.len() <= 256));
}
