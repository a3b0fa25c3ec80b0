//! What the controller makes of the revocation list, and of not seeing it.

use std::time::Duration;

use approver_core::identity::RevocationList;
use approver_core::testing::Csr;
use serde_json::json;

use crate::fleet::{Fleet, bootstrap};
use crate::scene::pass;
use fakes::api_server::{Fault, POLICIES};

const REVOKED: &str = "Pending Revoked";

#[tokio::test(start_paused = true)]
async fn a_listed_name_is_held_and_so_is_its_machine_under_any_other() {
    // What the entry names; then the fate of another name of that machine, and of that name's next holder.
    for (machine, expected) in [(Some("one"), [REVOKED, "Approved"]), (None, [REVOKED, REVOKED])] {
        let fleet = Fleet::new();
        let replica = fleet.run_without_records().await;
        fleet.launch("one", "a");
        fleet.launch("other", "b");
        fleet.revoke("a", machine).await;
        for csr in [bootstrap("one", "a"), Csr::renewal("a"), Csr::serving("a", ["a"]), bootstrap("thief", "a")] {
            assert_eq!(fleet.ask(csr).await.1, REVOKED);
        }
        let own = fleet.ask(bootstrap("one", "a.alias")).await.1;
        fleet.launch("two", "a");
        assert_eq!([own, fleet.ask(bootstrap("two", "a.alias")).await.1], expected);
        assert_eq!(
            [fleet.ask(bootstrap("two", "a")).await.1, fleet.ask(bootstrap("other", "b")).await.1],
            [REVOKED, "Approved"]
        );
        assert_eq!(replica.metric("revoked_nodes"), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_or_the_api_it_stands_aside_and_any_other_failure_holds() {
    for (status, fate) in
        [(403, "Approved"), (404, "Approved"), (401, "Pending Unavailable"), (500, "Pending Unavailable")]
    {
        let fleet = Fleet::new();
        fleet.scene.api.fail("list", POLICIES, Fault::Status(status));
        let replica = fleet.run_without_records().await;
        fleet.launch("one", "a");
        pass(100.0).await;
        assert_eq!((&*fleet.ask(bootstrap("one", "a")).await.1, replica.is_ready()), (fate, fate == "Approved"));
        assert_eq!(
            (replica.metric("revoked_nodes"), fleet.scene.logged("held only if it has")),
            (None, usize::from(replica.is_ready()))
        );

        fleet.scene.api.recover();
        fleet.revoke("a", None).await;
        pass(6.0).await;
        assert_eq!((&*fleet.ask(bootstrap("one", "a")).await.1, replica.metric("revoked_nodes")), (REVOKED, Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_was_seen_outlasts_the_right_and_one_that_is_lifted_is_logged() {
    let fleet = Fleet::new();
    let replica = fleet.run_without_records().await;
    fleet.launch("one", "a");
    fleet.revoke("a", None).await;
    ["list", "watch"].into_iter().for_each(|verb| fleet.scene.api.fail(verb, POLICIES, Fault::Status(403)));
    pass(100.0).await;
    let (name, fate) = fleet.ask(bootstrap("one", "a")).await;
    assert_eq!(fate, REVOKED);

    fleet.scene.api.recover();
    fleet.scene.api.store().delete(POLICIES, RevocationList::POLICY);
    pass(8.0).await;
    assert_eq!((&*fleet.fate(&name), replica.metric("revoked_nodes")), ("Approved", Some(0)));
    assert_eq!(
        [fleet.scene.logged("is revoked node=\"a\""), fleet.scene.logged("no longer revoked node=\"a\"")],
        [1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_that_cannot_be_read_holds_everything() {
    let fleet = Fleet::new();
    let _replica = fleet.run_without_records().await;
    fleet.launch("one", "a");
    fleet.scene.api.store().put(POLICIES, json!({"metadata": {"name": RevocationList::POLICY}, "spec": 1}));
    pass(40.0).await;
    assert_eq!(fleet.ask(bootstrap("one", "a")).await.1, "Pending Unavailable");
}

#[tokio::test(start_paused = true)]
async fn no_request_is_held_for_a_list_that_is_only_slow_to_come() {
    let fleet = Fleet::new();
    fleet.scene.api.fail("list", POLICIES, Fault::Slow(Duration::from_secs(2)));
    fleet.launch("one", "a");
    let name = fleet.file(bootstrap("one", "a"));
    let _replica = fleet.run_without_records().await;
    pass(2.5).await;
    assert_eq!((&*fleet.fate(&name), *fleet.machines.looks.lock()), ("Approved", 1));
}

#[tokio::test(start_paused = true)]
async fn a_command_goes_on_without_the_right_or_the_api_and_not_after_any_other_failure() {
    for (status, goes_on) in [(403, true), (404, true), (500, false)] {
        let fleet = Fleet::new();
        fleet.scene.api.fail("get", POLICIES, Fault::Status(status));
        fleet.launch("one", "a");
        let approver = fleet.approver(fleet.source()).in_cluster(&fleet.scene.api.client());
        let decision = approver.judge(&bootstrap("one", "a").build(), approver_core::Purpose::Forecast).await;
        assert_eq!(decision.reason.code(), if goes_on { "AutoApproved" } else { "Unavailable" }, "{status}");
    }
}
