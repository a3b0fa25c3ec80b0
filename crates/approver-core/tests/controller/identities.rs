//! Rule 7 and the life of a record, on a paused clock.

use std::collections::HashMap;
use std::time::Duration;

use approver_core::identity::{Fingerprint, Records};
use approver_core::testing::Csr;
use approver_core::{NodeState, Reason};
use serde_json::{Value, json};

use crate::fleet::Machine;
use crate::fleet::{Fleet, attested, bootstrap, renewal, serving};
use crate::scene::{Replica, pass};
use fakes::api_server::{CSRS, Fault, NODES, RECORDS};

pub(crate) const UNKNOWN: &str = "Pending CredentialUnknown";

pub(crate) fn stranger() -> Fingerprint {
    Fingerprint::of(b"stranger")
}

/// The machine `one` has joined as `a`, after recording began.
pub(crate) async fn joined() -> (Fleet, Replica, Fingerprint) {
    let fleet = Fleet::new();
    let replica = fleet.run().await;
    fleet.launch("one", "a");
    let key = fleet.get(bootstrap("one", "a")).await;
    fleet.scene.node("a", true);
    (fleet, replica, key)
}

pub(crate) fn edit(fleet: &Fleet, id: &str, key: &str, value: Value) {
    let mut store = fleet.scene.api.store();
    let mut record = store.get(RECORDS, id).unwrap();
    record["spec"][key] = value;
    store.put(RECORDS, record);
}

#[tokio::test(start_paused = true)]
async fn a_credential_is_the_machines_own_anothers_unknown_or_absent() {
    let (fleet, _replica, key) = joined().await;
    let with = |ids: &[&str]| ids.iter().fold(Csr::renewal("a"), |csr, id| csr.extra(Fingerprint::EXTRA, id));
    for (csr, expected) in [
        (renewal("a", key), "Approved"),
        (renewal("a", stranger()), UNKNOWN),
        (with(&["X509SHA256=00"]), UNKNOWN),
        (with(&[&key.to_extra(), &stranger().to_extra()]), UNKNOWN),
        (with(&["JTI=a-token"]), "Approved"),
        (with(&[]), "Approved"),
    ] {
        assert_eq!(fleet.ask(csr).await.1, expected);
    }
    fleet.launch("two", "a");
    assert_eq!(fleet.ask(serving("a", key)).await.1, "Denied CredentialMismatch");
    assert_eq!(fleet.scene.logged("a certificate of one, and a is now two"), 1);
    let by_certificate = bootstrap("two", "a").extra(Fingerprint::EXTRA, &stranger().to_extra());
    assert_eq!(fleet.ask(by_certificate).await.1, "Approved", "a bootstrap is made with no node's certificate");
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_started_just_as_recording_began_is_not_from_before() {
    let (fleet, _replica, _) = joined().await;
    fleet.launch("two", "b");
    fleet.machines.by_name.lock().get_mut("b").unwrap().started = Some(fleet.record("one").unwrap().recording_since);
    assert_eq!(fleet.ask(serving("b", stranger())).await.1, UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn no_denial_rests_on_a_cached_holder_of_the_name() {
    let (fleet, _replica, _) = joined().await;
    fleet.launch("two", "a");
    let key = fleet.get(bootstrap("two", "a")).await;
    fleet.machines.cached.lock().insert("a".to_owned(), Machine::named("one"));
    assert_eq!(fleet.ask(serving("a", key)).await.1, "Approved");
}

#[tokio::test(start_paused = true)]
async fn a_machine_from_before_the_records_has_one_key_taken_on_trust() {
    let fleet = Fleet::new();
    fleet.launch("old", "a");
    let _replica = fleet.run().await;
    fleet.launch("new", "b");
    assert_eq!(fleet.ask(serving("b", stranger())).await.1, UNKNOWN);

    let (own, other) = (fleet.file(serving("a", Fingerprint::of(b"own"))), fleet.file(serving("a", stranger())));
    pass(3.0).await;
    let mut fates = [own, other].map(|name| fleet.fate(&name));
    fates.sort();
    assert_eq!(fates, ["Approved", UNKNOWN]);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_passes_before_any_watch_has_shown_it_and_no_other_does_meanwhile() {
    let fleet = Fleet::new();
    fleet.launch("one", "a");
    let _replica = fleet.run().await;
    let (name, _) = fleet.ask(bootstrap("one", "a")).await;
    fleet.scene.api.fail("put", RECORDS, Fault::Status(500));
    let key = fleet.sign(&name).unwrap();
    assert_eq!(fleet.ask(serving("a", stranger())).await.1, UNKNOWN);
    let (own, fate) = fleet.ask(serving("a", key)).await;
    assert_eq!(fate, "Pending Unavailable");

    fleet.scene.api.recover();
    pass(2.0).await;
    assert!(fleet.fate(&own) == "Approved" && fleet.has("one", key));
    assert_eq!([fleet.scene.logged("not on record yet"), fleet.scene.logged(&key.to_string())], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn no_node_waits_for_a_pile_of_certificates_to_be_put_on_record() {
    let fleet = Fleet::new();
    let _replica = fleet.run().await;
    let ids = Vec::from_iter((0..=600).map(|n| format!("n{n}")));
    ids.iter().for_each(|id| _ = fleet.launch(id, id));
    let names = Vec::from_iter(ids[..600].iter().map(|id| fleet.file(bootstrap(id, id))));
    pass(1.0).await;

    fleet.scene.api.fail("put", RECORDS, Fault::Slow(Duration::from_millis(50)));
    let keys = Vec::from_iter(names.iter().map(|name| fleet.sign(name).unwrap()));
    pass(0.01).await;
    let key = fleet.get(bootstrap("n600", "n600")).await;
    let (_, fate) = fleet.ask(serving("n600", key)).await;
    assert_eq!(fate, "Approved");

    pass(5.0).await;
    assert!(ids.iter().zip(keys).all(|(id, key)| fleet.has(id, key)) && fleet.has("n600", key));
}

#[tokio::test(start_paused = true)]
async fn a_standby_records_what_the_leader_died_before_recording() {
    let (fleet, first, key) = joined().await;
    drop(first);
    let link = fleet.scene.api.other_link();
    let leader = fleet.run_on(&link, true).await;
    pass(2.0).await;
    let _standby = fleet.run_on(&fleet.scene.api, true).await;
    let (name, _) = fleet.ask(renewal("a", key)).await;
    drop(leader);
    let next = fleet.sign(&name).unwrap();
    pass(5.0).await;
    assert!(!fleet.has("one", next));
    pass(15.0).await;
    assert!(fleet.has("one", next));
}

#[tokio::test(start_paused = true)]
async fn approving_by_hand_mends_an_unknown_credential_and_nothing_else() {
    let (fleet, _replica, _) = joined().await;
    fleet.launch("two", "b");
    let by_hand = async |csr: Csr| {
        let (name, _) = fleet.ask(csr).await;
        fleet.scene.approve_by_hand(&name);
        let certificate = fleet.sign(&name).unwrap();
        pass(0.2).await;
        certificate
    };
    let unproven = by_hand(bootstrap("someone", "b")).await;
    assert_eq!((fleet.record("two").unwrap().certificates.len(), fleet.scene.logged("is on no record")), (0, 1));

    let served = by_hand(serving("b", unproven)).await;
    let record = fleet.record("two").unwrap();
    assert_eq!(Vec::from_iter(record.certificates.iter().map(|it| it.sha256)), [unproven, served]);
    assert!(record.certificates[1].approved_by.as_ref().unwrap().starts_with("someone else"));
}

#[tokio::test(start_paused = true)]
async fn a_ready_node_yields_only_to_a_strong_proof_and_only_once_its_machine_is_gone() {
    let (fleet, _replica, _) = joined().await;
    assert_eq!(fleet.ask(bootstrap("one", "a")).await.1, "Pending NodeExists");
    fleet.launch("one", "elsewhere");
    fleet.launch("two", "a");
    assert_eq!(fleet.ask(bootstrap("two", "a")).await.1, "Pending NodeExists");

    fleet.machines.by_name.lock().remove("elsewhere");
    assert_eq!(fleet.ask(Csr::bootstrap("a")).await.1, "Pending NodeExists");
    assert_eq!(fleet.ask(bootstrap("two", "a")).await.1, "Approved");
    // That one was never issued, so the Node cannot be its own yet.
    fleet.get(bootstrap("two", "a")).await;
    assert_eq!(fleet.ask(bootstrap("two", "a")).await.1, "Pending NodeExists", "the Node is its own now");
    edit(&fleet, "two", "certificates", json!([{"sha256": stranger(), "notAfter": "2020-01-01T00:00:00Z"}]));
    assert_eq!(fleet.ask(bootstrap("two", "a")).await.1, "Pending NodeExists", "even once its certificate has expired");
    fleet.scene.node("a", false);
    assert_eq!(fleet.ask(bootstrap("two", "a")).await.1, "Approved", "it may be rebuilt under its own name");
}

#[tokio::test(start_paused = true)]
async fn a_machine_keeps_its_name_while_that_has_a_node_or_a_certificate() {
    let (fleet, _replica, _) = joined().await;
    fleet.launch("one", "alias");
    let rename = async || fleet.ask(bootstrap("one", "alias")).await;
    fleet.scene.api.store().delete(NODES, "a");
    let (first, fate) = rename().await;
    assert_eq!(fate, "Pending NodeExists");
    fleet.scene.api.store().delete(CSRS, &first);

    fleet.scene.node("a", false);
    edit(&fleet, "one", "certificates", json!([{"sha256": stranger(), "notAfter": "2020-01-01T00:00:00Z"}]));
    let (second, fate) = rename().await;
    assert_eq!(fate, "Pending NodeExists");
    fleet.scene.api.store().delete(NODES, "a");
    pass(2.0).await;
    assert_eq!([fleet.fate(&second), fleet.record("one").unwrap().node], ["Approved", "alias"]);

    fleet.launch("three", "x");
    fleet.launch("three", "y");
    let both = ["x", "y"].map(|name| fleet.file(bootstrap("three", name)));
    pass(3.0).await;
    assert_eq!(both.iter().filter(|name| fleet.fate(name) == "Approved").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_revoked_full_damaged_or_out_of_sight_holds_its_machine() {
    let (fleet, replica, key) = joined().await;
    let held = async |reason: &str| {
        let (name, fate) = fleet.ask(renewal("a", key)).await;
        assert_eq!(fate, format!("Pending {reason}"));
        fleet.scene.api.store().delete(CSRS, &name);
    };
    edit(&fleet, "one", "revoked", json!(fleet.now()));
    held("Revoked").await;
    assert_eq!(replica.metric(r#"unreadable_objects{resource="nodeidentities"}"#), Some(0));
    edit(&fleet, "one", "revoked", json!("9999-12-31T23:59:59Z"));
    held("Unavailable").await;
    pass(0.5).await;
    assert_eq!(replica.metric(r#"unreadable_objects{resource="nodeidentities"}"#), Some(1));
    edit(&fleet, "one", "revoked", Value::Null);

    let many = (0..=253).map(|n| Fingerprint::of(&[n])).chain([key]).map(|sha256| json!({"sha256": sha256}));
    edit(&fleet, "one", "certificates", many.collect());
    assert_eq!(fleet.ask(renewal("a", key)).await.1, "Approved");
    held("TooManyCertificates").await;

    fleet.scene.api.fail("watch", RECORDS, Fault::Status(403));
    pass(31.0).await;
    held("Unavailable").await;
    assert!(!replica.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_not_named_or_not_validly_is_held() {
    let (fleet, _replica, _) = joined().await;
    for machine in [Machine::default(), Machine::named("../Not valid")] {
        fleet.machines.by_name.lock().insert("b".to_owned(), machine);
        assert_eq!(fleet.ask(Csr::bootstrap("b")).await.1, "Pending Unavailable");
    }
}

#[tokio::test(start_paused = true)]
async fn history_is_bounded_and_no_live_certificate_is_dropped() {
    let (fleet, _replica, mut key) = joined().await;
    for _ in 0..12 {
        fleet.get(serving("a", key)).await;
        key = fleet.get(renewal("a", key)).await;
    }
    let record = fleet.record("one").unwrap();
    assert_eq!((record.live(fleet.now()).count(), record.certificates.len(), record.awaited.len()), (13, 21, 0));
    assert_eq!(record.expires, record.certificates.last().unwrap().not_after);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_writes_no_record_and_takes_no_node_for_unknown() {
    let fleet = Fleet::new();
    let api = &fleet.scene.api;
    let _replica = Replica::start(fleet.controller(api, Records::of(&api.client())).dry_run(true), None).await;
    fleet.launch("one", "a");
    pass(1.0).await;
    let (name, _) = fleet.ask(serving("a", stranger())).await;
    fleet.scene.approve_by_hand(&name);
    let certificate = fleet.sign(&name).unwrap();
    pass(1.0).await;
    assert_eq!([fleet.scene.logged("AutoApproved"), fleet.scene.logged(&certificate.to_string())], [1, 1]);
    assert_eq!(fleet.record("one"), None);
}

#[tokio::test(start_paused = true)]
async fn a_dead_machines_node_yields_only_to_the_machine_that_found_it_dead() {
    for (next, expected) in [("two", Reason::AUTO_APPROVED), ("three", Reason::NODE_EXISTS)] {
        let (fleet, _replica, _) = joined().await;
        fleet.launch("two", "a");
        let source = fleet.source();
        *source.latency.lock() = 1.0;
        let (approver, csr) = (fleet.command(source).await, bootstrap("two", "a").build());
        let nodes = HashMap::from([("a".to_owned(), NodeState::new(true, None))]);
        let meanwhile = async { (pass(0.5).await, fleet.launch(next, "a")) };
        assert_eq!(tokio::join!(approver.evaluate(&csr, &nodes), meanwhile).0.reason, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_honest_request_costs_one_look_and_no_read_of_any_other() {
    let (fleet, _replica, key) = joined().await;
    fleet.launch("two", "b");
    fleet.scene.node("a", false);
    let costs = || {
        let [lists, gets] = ["list", "get"].map(|verb| fleet.scene.api.take_calls(verb, CSRS));
        (std::mem::take(&mut *fleet.machines.looks.lock()), lists, gets)
    };
    costs();
    for csr in [attested("two", "b"), renewal("a", key), serving("a", key), bootstrap("one", "a")] {
        assert_eq!((&*fleet.ask(csr).await.1, costs()), ("Approved", (1, 0, 0)));
    }
}
