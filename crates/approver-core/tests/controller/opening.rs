//! When a machine is open to a certificate that is on no record, and what closes it.

use std::time::Duration;

use approver_core::Purpose;
use approver_core::identity::{Fingerprint, Records};
use approver_core::testing::Csr;
use approver_core::{Approver, Reason};
use jiff::Timestamp;
use serde_json::json;

use crate::fleet::Machine;
use crate::fleet::{Fleet, bootstrap, renewal, serving};
use crate::identities::{UNKNOWN, edit, joined, stranger};
use crate::scene::{Replica, pass};
use fakes::api_server::{CSRS, Fault, NODES, RECORDS};

/// The machine `old` has had the name `a` since before recording began, and has shown no certificate.
async fn with_an_old_machine() -> (Fleet, Replica) {
    let fleet = Fleet::new();
    fleet.launch("old", "a");
    fleet.scene.node("a", true);
    let replica = fleet.run_with(&fleet.scene.api, fleet.source()).await;
    fleet.launch("first", "c");
    fleet.get(bootstrap("first", "c")).await;
    (fleet, replica)
}

/// Has an automatic approver approve it and the signer issue it, with no time between.
pub(crate) fn let_through(fleet: &Fleet, csr: Csr) -> (String, Fingerprint) {
    let name = fleet.file(csr);
    fleet.scene.approve_as(&name, "AutoApproved");
    (name.clone(), fleet.sign(&name).unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_approval_whose_certificate_was_never_seen_opens_nothing_and_adopt_mends_it() {
    let (fleet, replica, key) = joined().await;
    let (name, _) = fleet.ask(renewal("a", key)).await;
    drop(replica);
    let unseen = fleet.sign(&name).unwrap();
    fleet.scene.api.store().delete(CSRS, &name);

    let _replica = fleet.run().await;
    let (own, fate) = fleet.ask(serving("a", unseen)).await;
    assert_eq!(fate, UNKNOWN);
    pass(65.0).await;
    assert!(fleet.record("one").unwrap().awaited.is_empty() && fleet.standing("one").unseen.is_some());

    assert_eq!(fleet.adopt("a", false).await.unwrap(), "one");
    pass(20.0).await;
    assert_eq!([fleet.fate(&own), fleet.ask(serving("a", stranger())).await.1], ["Approved", UNKNOWN]);
    let standing = fleet.standing("one");
    assert_eq!((standing.open, standing.unseen, standing.adopted_by.as_deref()), (false, None, Some("ana")));
}

#[tokio::test(start_paused = true)]
async fn a_known_certificate_or_a_bootstrap_closes_an_adopted_machine_too() {
    let (fleet, _replica, key) = joined().await;
    fleet.scene.node("a", false);
    for (shown, then) in
        [(serving("a", key), UNKNOWN), (bootstrap("one", "a"), UNKNOWN), (Csr::serving("a", ["a"]), "Approved")]
    {
        fleet.adopt("a", false).await.unwrap();
        fleet.get(shown).await;
        let (name, fate) = fleet.ask(serving("a", stranger())).await;
        assert_eq!(fate, then);
        fleet.scene.api.store().delete(CSRS, &name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_closes_an_old_machine_even_if_its_certificate_is_never_seen() {
    let (fleet, _replica) = with_an_old_machine().await;
    fleet.scene.node("a", false);
    let (name, _) = fleet.ask(bootstrap("old", "a")).await;
    assert_eq!(fleet.ask(serving("a", stranger())).await.1, UNKNOWN);
    fleet.scene.api.store().delete(CSRS, &name);
    pass(5.0).await;
    assert_eq!(fleet.ask(serving("a", stranger())).await.1, UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn only_a_person_can_vouch_for_an_unknown_key() {
    for (reason, is_recorded) in
        [("AutoApproved", false), ("", false), ("kubectlapprove", false), ("KubectlApprove", true)]
    {
        let (fleet, replica) = with_an_old_machine().await;
        fleet.get(renewal("a", Fingerprint::of(b"own"))).await;
        let (name, _) = fleet.ask(renewal("a", stranger())).await;
        fleet.scene.approve_as(&name, reason);
        let next = fleet.sign(&name).unwrap();
        pass(70.0).await;
        assert_eq!([fleet.has("old", stranger()), fleet.has("old", next)], [is_recorded; 2], "{reason}");
        assert_eq!(
            replica.metric(r#"audit_violations_total{reason="CredentialUnknown"}"#),
            (!is_recorded).then_some(1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_violation_closes_the_machine_of_the_name_whoever_asked_and_however_soon_it_is_used() {
    let thieves = [
        bootstrap("thief", "a"),
        bootstrap("first", "a"),
        Csr::renewal("a").by_node("c"),
        bootstrap("old", "a").usages(["any"]),
    ];
    for (thief, wait) in thieves.into_iter().flat_map(|csr| [(csr.clone(), 0.0), (csr, 5.0)]) {
        let (fleet, _replica) = with_an_old_machine().await;
        let (name, key) = let_through(&fleet, thief);
        pass(wait).await;
        let asked = [key, stranger()].map(|encoding| fleet.file(serving("a", encoding)));
        fleet.scene.api.store().delete(CSRS, &name);
        pass(70.0).await;
        assert_eq!(asked.map(|name| fleet.state(&name)), ["Pending"; 2]);
        assert!(fleet.standing("old").is_violated() && !fleet.standing("first").is_violated());
    }
}

#[tokio::test(start_paused = true)]
async fn a_violation_counts_before_the_watch_of_client_requests_has_shown_it() {
    let (fleet, _replica) = with_an_old_machine().await;
    let (name, key) = fleet.scene.api.quietly(|| let_through(&fleet, bootstrap("thief", "a")));
    assert_eq!(fleet.ask(serving("a", key)).await.1, UNKNOWN);
    assert_eq!(fleet.scene.logged(&format!("may be the one of \"{name}\"")), 1);

    fleet.scene.api.fail("list", CSRS, Fault::Status(500));
    assert_eq!(fleet.ask(serving("a", key)).await.1, "Pending Unavailable");
}

#[tokio::test(start_paused = true)]
async fn a_violation_casts_doubt_only_on_requests_that_came_after_it() {
    for (is_earlier, expected) in [(true, "Approved"), (false, UNKNOWN)] {
        let (fleet, _replica) = with_an_old_machine().await;
        let request = || fleet.scene.stored("own", serving("a", stranger()));
        let earlier = request();
        pass(2.0).await;
        fleet.scene.api.quietly(|| let_through(&fleet, bootstrap("thief", "a")));
        pass(2.0).await;
        fleet.scene.api.store().put(CSRS, if is_earlier { earlier } else { request() });
        pass(0.2).await;
        assert_eq!(fleet.fate("own"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_violation_that_is_not_on_record_yet_counts_though_its_request_is_deleted() {
    // An approval fails at the write.
    for (csr, expected) in [
        (bootstrap("thief", "a"), UNKNOWN),
        (bootstrap("thief", "c"), "Pending Unavailable"),
        (Csr::serving("a", ["a"]), "Pending Unavailable"),
    ] {
        let (fleet, _replica) = with_an_old_machine().await;
        fleet.scene.api.fail("put", RECORDS, Fault::Status(500));
        let (name, _) = let_through(&fleet, csr);
        fleet.scene.api.store().delete(CSRS, &name);
        pass(0.2).await;
        assert_eq!(fleet.ask(serving("a", stranger())).await.1, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_violation_waits_out_an_outage_to_close_its_machine_and_needs_none_to_be_reported() {
    let (fleet, _replica) = with_an_old_machine().await;
    *fleet.machines.is_down.lock() = true;
    ["a", "nobody"].into_iter().for_each(|name| _ = let_through(&fleet, bootstrap("thief", name).usages(["any"])));
    pass(100.0).await;
    *fleet.machines.is_down.lock() = false;
    pass(25.0).await;
    assert_eq!((fleet.standing("old").is_violated(), fleet.scene.logged("is on no record")), (true, 2));
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_turns_out_to_be_another_replicas_closes_nothing() {
    for key in ["awaited", "certificates", "other"] {
        let (fleet, replica) = with_an_old_machine().await;
        drop(replica);
        let source = fleet.source();
        *source.latency.lock() = 2.0;
        let _replica = fleet.run_with(&fleet.scene.api, source).await;
        let (name, sha256) = let_through(&fleet, bootstrap("thief", "a").usages(["any"]));
        pass(1.0).await;
        let uid = format!("uid-{name}");
        let noted = json!({"kind": "bootstrap", "sha256": sha256, "csr": name, "uid": uid, "approved": fleet.now()});
        edit(&fleet, "first", key, json!([noted]));
        pass(5.0).await;
        assert_eq!(fleet.standing("old").is_violated(), key == "other", "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn adopt_judges_again_a_record_that_has_changed_and_gives_up_on_one_that_keeps_changing() {
    let (fleet, _replica) = with_an_old_machine().await;
    let (name, source) = ("a".parse().unwrap(), fleet.source());
    let approver = fleet.command(source.clone()).await;
    assert_eq!((approver.would_adopt(&name, false).await.unwrap(), fleet.record("old")), ("old".into(), None));
    fleet.get(serving("a", stranger())).await;
    assert_eq!(approver.adopt(&name, "ana", false).await.unwrap(), "old");

    *source.latency.lock() = 2.0;
    let keep_changing = async {
        for second in 0..60 {
            edit(&fleet, "old", "group", json!(second.to_string()));
            pass(1.0).await;
        }
    };
    let (adopted, ()) = tokio::join!(approver.adopt(&name, "ana", false), keep_changing);
    assert_eq!(adopted.unwrap_err().message(), "its record keeps changing");
}

#[tokio::test(start_paused = true)]
async fn an_approval_from_before_the_records_or_of_a_serving_request_closes_nothing() {
    let fleet = Fleet::new();
    fleet.launch("old", "a");
    let (_, key) = let_through(&fleet, bootstrap("someone", "a"));
    pass(2.0).await;
    let _replica = fleet.run().await;
    let_through(&fleet, Csr::serving("a", ["a"]).by_node("b"));
    pass(70.0).await;
    assert_eq!((fleet.scene.logged("is on no record"), fleet.ask(serving("a", key)).await.1), (2, "Approved".into()));
}

#[tokio::test(start_paused = true)]
async fn no_approval_is_a_violation_before_recording_has_begun_whatever_the_readers_clock_says() {
    for (is_recording, expected) in [(false, Reason::AUTO_APPROVED), (true, Reason::CREDENTIAL_UNKNOWN)] {
        let fleet = if is_recording { with_an_old_machine().await.0 } else { Fleet::new() };
        let mut old = Machine::named("old");
        old.started = Some(Timestamp::UNIX_EPOCH);
        fleet.put(old, "a");
        let (_, key) = let_through(&fleet, bootstrap("someone", "a"));
        let records = Records::of(&fleet.scene.api.client());
        records.load(drop).await.unwrap();
        for behind in [Duration::ZERO, Duration::from_mins(1)] {
            let now = fleet.now() - behind;
            let reader = Approver::new(fleet.source()).clock(move || now).record_identities(records.clone());
            assert_eq!(reader.judge(&serving("a", key).build(), Purpose::Forecast).await.reason, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_takes_force_to_open_a_machine_for_whose_name_a_thief_may_have_a_key() {
    let (fleet, replica) = with_an_old_machine().await;
    let_through(&fleet, bootstrap("thief", "a"));
    fleet.launch("second", "c");
    fleet.get(bootstrap("second", "c")).await;
    for (name, cause) in [("a", "against the rules"), ("c", "first has had this name")] {
        let refusal = fleet.adopt(name, false).await.unwrap_err();
        assert!(refusal.reason() == Reason::CREDENTIAL_UNKNOWN && refusal.message().contains(cause), "{refusal:?}");
        fleet.adopt(name, true).await.unwrap();
    }
    drop(replica);
    let _replica = fleet.run().await;
    assert_eq!(fleet.ask(serving("a", stranger())).await.1, "Approved", "a restart does not judge it again");

    fleet.adopt("a", false).await.unwrap();
    pass(1.0).await;
    let_through(&fleet, bootstrap("thief", "a"));
    assert_eq!(fleet.ask(serving("a", Fingerprint::of(b"next"))).await.1, UNKNOWN, "a later one closes it again");
}

#[tokio::test(start_paused = true)]
async fn not_even_force_opens_a_machine_that_is_revoked_unknown_or_on_record_under_another_name() {
    let (fleet, _replica, _) = joined().await;
    let refusal = async |name| fleet.adopt(name, true).await.unwrap_err().reason().code();
    assert_eq!([refusal("b").await, refusal("a.alias").await], ["NotListed", "NodeExists"]);
    fleet.revoke("a", Some("one")).await;
    assert_eq!((refusal("a").await, fleet.standing("one").open), ("Revoked", false));
}

#[tokio::test(start_paused = true)]
async fn an_open_machine_is_closed_to_the_key_of_one_that_has_had_its_name_meanwhile() {
    for is_adopted in [false, true] {
        let (fleet, _replica) = with_an_old_machine().await;
        if is_adopted {
            fleet.adopt("a", false).await.unwrap();
        }
        pass(1.0).await;
        let old = fleet.machines.by_name.lock()["a"].clone();
        fleet.launch("stand-in", "a");
        fleet.scene.node("a", false);
        fleet.get(bootstrap("stand-in", "a")).await;
        fleet.put(old, "a");
        assert_eq!(fleet.ask(serving("a", stranger())).await.1, UNKNOWN);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_standing_opens_nothing() {
    let (fleet, _replica) = with_an_old_machine().await;
    fleet.adopt("a", false).await.unwrap();
    let mut record = fleet.scene.api.store().get(RECORDS, "old").unwrap();
    record["metadata"]["annotations"]["kube-approver.io/standing"] = json!(r#"{"open":true"#);
    fleet.scene.api.store().put(RECORDS, record);
    assert_eq!(fleet.ask(serving("a", stranger())).await.1, UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn a_nodes_creation_stands_for_the_launch_of_a_machine_that_has_none() {
    let (fleet, _replica, _) = joined().await;
    let unreadable = json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": "9999-12-31T23:59:59Z"}]});
    for (name, created, status, expected) in [
        ("before", "2025-12-31T00:00:00Z", json!({}), "Approved"),
        ("after", "2026-01-01T00:00:01Z", json!({}), UNKNOWN),
        ("unreadable", "2026-01-01T00:00:01Z", unreadable, UNKNOWN),
    ] {
        fleet.put(Machine::named(name), name);
        let node = json!({"metadata": {"name": name, "creationTimestamp": created}, "status": status});
        fleet.scene.api.store().put(NODES, node);
        assert_eq!(fleet.ask(serving(name, Fingerprint::of(name.as_bytes()))).await.1, expected, "{name}");
    }
    fleet.put(Machine::named("absent"), "absent");
    assert_eq!(fleet.ask(serving("absent", stranger())).await.1, UNKNOWN);
}
