//! The end of a record.

use std::time::Duration;

use approver_core::identity::Records;
use serde_json::json;

use crate::fleet::{Fleet, bootstrap, serving};
use crate::identities::{UNKNOWN, edit, joined};
use crate::scene::{Replica, pass};
use fakes::api_server::{CSRS, Fault, RECORDS};

/// The record of `one` is due to be deleted two minutes from the start.
async fn with_a_terminated_machine() -> (Fleet, Replica) {
    let fleet = Fleet::new();
    let records = Records::of(&fleet.scene.api.client()).retention(Duration::from_mins(1));
    let replica = Replica::start(fleet.controller(&fleet.scene.api, records), None).await;
    fleet.launch("one", "a");
    fleet.get(bootstrap("one", "a")).await;
    fleet.machines.by_name.lock().clear();
    (fleet, replica)
}

#[tokio::test(start_paused = true)]
async fn a_record_is_deleted_a_while_after_its_name_is_lost_unless_its_machine_may_come_back() {
    let fleet = Fleet::new();
    let records = Records::of(&fleet.scene.api.client()).retention(Duration::from_mins(20));
    let _replica = Replica::start(fleet.controller(&fleet.scene.api, records), None).await;
    let ids = ["running", "terminated", "stopped", "replaced", "back", "revoked"];
    for id in ids {
        fleet.launch(id, id);
        fleet.get(bootstrap(id, id)).await;
    }
    ["running", "replaced"].into_iter().for_each(|name| fleet.scene.node(name, true));
    fleet.machines.by_name.lock().retain(|name, _| !["terminated", "revoked"].contains(&&**name));
    edit(&fleet, "revoked", "revoked", json!(fleet.now()));
    fleet.launch("successor", "replaced");
    fleet.get(bootstrap("successor", "replaced")).await;
    let states =
        || ids.map(|id| fleet.record(id).map_or("deleted", |it| if it.retired.is_some() { "retired" } else { "" }));

    pass(4.0 * 60.0).await;
    assert_eq!(states(), [""; 6], "a new machine has time to register");
    pass(20.0 * 60.0).await;
    assert_eq!(states(), ["", "retired", "retired", "retired", "retired", "retired"]);
    fleet.scene.node("back", true);
    pass(10.0 * 60.0).await;
    assert_eq!(states(), ["", "deleted", "retired", "deleted", "", "retired"]);
    assert_eq!(fleet.record("successor").unwrap().retired, None);
}

#[tokio::test(start_paused = true)]
async fn no_record_is_deleted_by_a_replica_that_lost_its_sight_while_it_asked() {
    for is_blinded in [false, true] {
        let (fleet, _replica) = with_a_terminated_machine().await;
        *fleet.machines.fate_latency.lock() = 44.0;
        pass(122.0).await;
        if is_blinded {
            fleet.scene.api.fail("watch", RECORDS, Fault::Status(500));
        }
        pass(45.0).await;
        assert_eq!(fleet.record("one").is_some(), is_blinded);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_has_changed_or_gone_before_its_deletion_is_no_failure() {
    for (status, warnings) in [(404, 0), (409, 0), (500, 1)] {
        let (fleet, _replica) = with_a_terminated_machine().await;
        fleet.scene.api.fail("delete", RECORDS, Fault::Status(status));
        pass(130.0).await;
        assert_eq!((fleet.scene.api.take_calls("delete", RECORDS), fleet.scene.logged("not tidied")), (1, warnings));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_record_takes_its_keys_along_and_recording_begins_again_only_after_the_last() {
    let (fleet, _replica, key) = joined().await;
    fleet.scene.api.store().delete(CSRS, "csr-1");
    fleet.launch("two", "b");
    fleet.get(bootstrap("two", "b")).await;
    for (id, expected) in [("one", UNKNOWN), ("two", "Approved")] {
        fleet.scene.api.store().delete(RECORDS, id);
        pass(0.1).await;
        assert_eq!(fleet.ask(serving("a", key)).await.1, expected);
    }
}
