//! What becomes of an approval that is on record, and whose certificate is not.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fleet::{bootstrap, renewal, serving};
use crate::identities::{UNKNOWN, edit, joined, stranger};
use crate::scene::pass;
use fakes::api_server::{CSRS, Fault, NODES, RECORDS};

#[tokio::test(start_paused = true)]
async fn a_slow_replica_leaves_nothing_awaited_and_lets_no_dead_key_in() {
    for hears_of_it in [true, false] {
        let (fleet, _fast, _) = joined().await;
        let (link, source) = (fleet.scene.api.other_link(), fleet.source());
        *source.latency.lock() = 2.0;
        let _slow = fleet.run_with(&link, source).await;
        fleet.launch("two", "a");
        fleet.scene.node("a", false);
        let (name, _) = fleet.ask(bootstrap("two", "a")).await;
        if !hears_of_it {
            link.silence_open_watches();
        }
        fleet.sign(&name).unwrap();
        pass(4.0).await;
        fleet.scene.api.store().delete(CSRS, &name);

        assert_eq!(fleet.ask(renewal("a", stranger())).await.1, UNKNOWN);
        pass(65.0).await;
        assert_eq!((fleet.record("two").unwrap().awaited.len(), fleet.standing("two").unseen), (0, None));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_stays_awaited_once_it_has_failed_or_is_gone() {
    let (fleet, _replica, key) = joined().await;
    let [failed, gone, served, waiting] =
        [renewal("a", key), renewal("a", key), serving("a", key), renewal("a", key)].map(|csr| fleet.file(csr));
    pass(1.0).await;
    fleet.fail(&failed);
    fleet.scene.api.store().delete(CSRS, &served);
    pass(2.0).await;
    assert_eq!((fleet.record("one").unwrap().awaited.len(), fleet.standing("one").unseen), (2, None));

    fleet.scene.api.store().delete(CSRS, &gone);
    pass(120.0).await;
    assert_eq!(Vec::from_iter(fleet.record("one").unwrap().awaited.into_iter().map(|it| it.csr)), [waiting]);
    assert!(fleet.standing("one").unseen.is_some());
}

#[tokio::test(start_paused = true)]
async fn an_old_approval_is_read_twice_a_minute_and_so_is_recorded_though_no_watch_shows_its_certificate() {
    let (fleet, _replica, key) = joined().await;
    let (name, _) = fleet.ask(renewal("a", key)).await;
    for (seconds, reads) in [(45.0, 0), (60.0, 2)] {
        pass(seconds).await;
        assert_eq!(fleet.scene.api.take_calls("get", CSRS), reads);
    }
    let next = fleet.scene.api.quietly(|| fleet.sign(&name).unwrap());
    pass(30.0).await;
    assert!(fleet.has("one", next));
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_is_noted_after_its_certificate_is_awaited_no_longer() {
    let (fleet, _replica, _) = joined().await;
    let late = json!({"kind": "bootstrap", "csr": "csr-1", "uid": "uid-csr-1", "approved": fleet.now()});
    edit(&fleet, "one", "awaited", json!([late]));
    pass(65.0).await;
    assert_eq!((fleet.record("one").unwrap().awaited.len(), fleet.standing("one").unseen), (0, None));
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_not_given_up_while_its_certificate_waits_to_be_recorded() {
    let (fleet, _replica, key) = joined().await;
    let (api, (name, _)) = (&fleet.scene.api, fleet.ask(renewal("a", key)).await);
    api.fail("get", CSRS, Fault::Slow(Duration::from_secs(4)));
    api.fail("put", RECORDS, Fault::Status(500));
    // The first read of it is under way.
    pass(61.0).await;
    assert_eq!(api.take_calls("get", CSRS), 1);
    let next = fleet.sign(&name).unwrap();
    api.store().delete(CSRS, &name);
    pass(100.0).await;
    assert_eq!((api.take_calls("get", CSRS), fleet.scene.logged("stays awaited")), (0, 0));

    api.recover();
    pass(25.0).await;
    assert_eq!((fleet.has("one", next), fleet.standing("one").unseen), (true, None));
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_lost_once_its_name_is_of_another_request_whether_that_can_be_read_or_not() {
    let (fleet, replica, key) = joined().await;
    let (name, _) = fleet.ask(renewal("a", key)).await;
    drop(replica);
    let (api, awaited) = (&fleet.scene.api, fleet.record("one").unwrap().awaited.remove(0));
    let original = api.store().get(CSRS, &name).unwrap();
    for (uid, is_lost) in [(&*awaited.uid, false), ("another", true)] {
        for spec in [original["spec"].clone(), Value::from(1)] {
            let mut csr = original.clone();
            (csr["metadata"]["uid"], csr["spec"]) = (uid.into(), spec);
            api.store().put(CSRS, csr);
            assert_eq!(awaited.is_lost(&api.client()).await.unwrap(), is_lost);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_settles_no_approval_and_retires_no_record() {
    let (fleet, first, key) = joined().await;
    fleet.ask(renewal("a", key)).await;
    drop(first);
    let (api, link) = (&fleet.scene.api, fleet.scene.api.other_link());
    api.store().delete(NODES, "a");
    api.fail("put", RECORDS, Fault::Status(500));
    let _leader = fleet.run_on(api, true).await;
    pass(2.0).await;
    let _standby = fleet.run_on(&link, true).await;
    [("get", CSRS), ("put", RECORDS)].into_iter().for_each(|(verb, resource)| _ = api.take_calls(verb, resource));
    pass(330.0).await;
    for (verb, resource) in [("get", CSRS), ("put", RECORDS)] {
        assert_eq!([api, &link].map(|it| it.take_calls(verb, resource) > 0), [true, false], "{verb}");
    }
}
