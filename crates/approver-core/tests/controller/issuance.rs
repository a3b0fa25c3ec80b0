//! What follows a certificate's issue: its log line, and its place on a record.

use std::time::Duration;

use approver_core::Kind;
use approver_core::testing::Csr;
use serde_json::json;

use crate::fleet::{Fleet, SANS, bootstrap, renewal, serving};
use crate::identities::{edit, joined, stranger};
use crate::opening::let_through;
use crate::scene::pass;
use fakes::api_server::{Fault, RECORDS};

#[tokio::test(start_paused = true)]
async fn with_no_records_each_certificate_is_logged_once_with_its_machine() {
    let fleet = Fleet::new();
    let replica = fleet.run_without_records().await;
    let machines = [("one", "a"), ("two", "b")];
    let names = machines.map(|(id, name)| (fleet.launch(id, name), fleet.file(bootstrap(id, name))).1);
    pass(0.2).await;
    names.iter().for_each(|name| _ = fleet.sign(name));
    pass(0.2).await;
    drop(replica);
    let _replica = fleet.run_without_records().await;
    assert_eq!(fleet.scene.logged("issued csr="), 2);
    for (id, name) in machines {
        assert_eq!(fleet.scene.logged(&format!("node=\"{name}\" instance=\"{id}\" account=")), 1, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_comes_late_to_a_certificate_does_not_log_it_again() {
    let (fleet, _replica, key) = joined().await;
    let (name, _) = fleet.ask(serving("a", key)).await;
    let link = fleet.scene.api.other_link();
    let _late = fleet.run_on(&link, false).await;
    link.fail("get", RECORDS, Fault::Status(500));
    let served = fleet.sign(&name).unwrap();
    pass(0.5).await;
    link.recover();
    pass(25.0).await;
    assert_eq!([fleet.scene.logged("not on record yet"), fleet.scene.logged(&served.to_string())], [1, 1]);
    assert_eq!(fleet.record("one").unwrap().certificates[1].sans, SANS);
}

#[tokio::test(start_paused = true)]
async fn a_start_records_what_was_issued_meanwhile_and_completes_what_was_only_seen_in_use() {
    let (fleet, replica, key) = joined().await;
    drop(replica);
    edit(&fleet, "one", "certificates", json!([{"sha256": key}, {"sha256": stranger(), "kind": "serving"}]));
    let issued = [serving("a", key), renewal("a", key)].map(|csr| let_through(&fleet, csr).1);
    let _replica = fleet.run().await;
    pass(1.0).await;
    assert_eq!(issued.map(|it| fleet.has("one", it)), [true; 2]);
    assert_eq!(fleet.record("one").unwrap().certificates[0].kind, Some(Kind::Bootstrap));
}

#[tokio::test(start_paused = true)]
async fn anothers_approval_waits_out_any_outage_and_a_minute_of_missing_facts() {
    for (is_down, seconds, is_recorded) in [(true, 200.0, true), (false, 30.0, true), (false, 70.0, false)] {
        let fleet = Fleet::new();
        let _replica = fleet.run().await;
        let one = fleet.launch("one", "a");
        fleet.machines.by_name.lock().clear();
        *fleet.machines.is_down.lock() = is_down;
        let (_, served) = let_through(&fleet, Csr::serving("a", ["a"]));
        pass(seconds).await;
        *fleet.machines.is_down.lock() = false;
        fleet.put(one, "a");
        pass(25.0).await;
        assert_eq!(fleet.has("one", served), is_recorded, "{is_down} {seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn recording_gives_way_only_to_a_signer_that_is_working_through_a_backlog() {
    for (pause, expected) in [(0.01, 1..40), (0.1, 100..101)] {
        let fleet = Fleet::new();
        let _replica = fleet.run().await;
        let ids = Vec::from_iter((0..100).map(|n| format!("n{n}")));
        let names = Vec::from_iter(ids.iter().map(|id| (fleet.launch(id, id), fleet.file(bootstrap(id, id))).1));
        pass(1.0).await;
        fleet.scene.api.fail("put", RECORDS, Fault::Slow(Duration::from_millis(50)));
        for name in &names {
            fleet.sign(name);
            pass(pause).await;
        }
        let recorded = || ids.iter().filter(|id| fleet.record(id).unwrap().awaited.is_empty()).count();
        assert!(expected.contains(&recorded()), "{}", recorded());
        pass(3.0).await;
        assert_eq!(recorded(), 100);
    }
}

#[tokio::test(start_paused = true)]
async fn one_machines_certificates_are_recorded_in_turn_and_hold_up_no_others() {
    let (fleet, _replica, key) = joined().await;
    fleet.launch("two", "b");
    let (flood, other) = ([(); 40].map(|()| fleet.file(renewal("a", key))), fleet.file(bootstrap("two", "b")));
    pass(1.0).await;
    fleet.scene.api.fail("put", RECORDS, Fault::Slow(Duration::from_millis(500)));
    fleet.scene.api.take_calls("put", RECORDS);
    flood.iter().for_each(|name| _ = fleet.sign(name));
    pass(0.1).await;
    let other = fleet.sign(&other).unwrap();
    pass(0.7).await;
    assert!(fleet.has("two", other));
    pass(25.0).await;
    assert_eq!((fleet.record("one").unwrap().awaited.len(), fleet.scene.api.take_calls("put", RECORDS)), (0, 41));
}
