//! A bootstrap ends the keys that its machine had before.

use approver_core::identity::Fingerprint;
use rcgen::KeyPair;
use serde_json::json;

use crate::fleet::{Fleet, bootstrap, renewal, serving};
use crate::identities::joined;
use crate::scene::pass;
use fakes::api_server::{Fault, RECORDS};

const PASSES: [&str; 2] = ["Approved"; 2];
const ENDED: [&str; 2] = ["Denied CredentialMismatch"; 2];

/// Has a bootstrap approved a few seconds from now, and returns its name.
async fn ask_anew(fleet: &Fleet) -> String {
    fleet.scene.node("a", false);
    pass(5.0).await;
    fleet.ask(bootstrap("one", "a")).await.0
}

async fn issue(fleet: &Fleet, name: &str) -> Fingerprint {
    let certificate = fleet.sign_for(name, &KeyPair::generate().unwrap()).unwrap();
    pass(0.2).await;
    certificate
}

async fn fates(fleet: &Fleet, key: Fingerprint) -> [String; 2] {
    [fleet.ask(renewal("a", key)).await.1, fleet.ask(serving("a", key)).await.1]
}

#[tokio::test(start_paused = true)]
async fn an_old_key_ends_at_the_issue_with_all_that_it_has_renewed_to_and_stays_ended() {
    let (fleet, replica, first) = joined().await;
    let renewed = fleet.get(renewal("a", first)).await;
    let anew = ask_anew(&fleet).await;
    pass(5.0).await;
    let meanwhile = fleet.get(renewal("a", renewed)).await;
    let approved_in_time = fleet.ask(renewal("a", renewed)).await.0;

    let own = issue(&fleet, &anew).await;
    let issued_later = issue(&fleet, &approved_in_time).await;
    let next = fleet.get(renewal("a", own)).await;
    drop(replica);
    let _replica = fleet.run().await;
    for key in [first, renewed, meanwhile, issued_later] {
        assert_eq!(fates(&fleet, key).await, ENDED);
    }
    assert_eq!([fates(&fleet, own).await, fates(&fleet, next).await], [PASSES; 2]);
}

#[tokio::test(start_paused = true)]
async fn of_two_bootstraps_the_one_filed_later_counts_whichever_is_issued_first() {
    for order in [[0, 1], [1, 0]] {
        let (fleet, _replica, _) = joined().await;
        let (names, mut keys) = ([ask_anew(&fleet).await, ask_anew(&fleet).await], [Fingerprint::of(b""); 2]);
        for n in order {
            keys[n] = issue(&fleet, &names[n]).await;
        }
        assert_eq!([fates(&fleet, keys[0]).await, fates(&fleet, keys[1]).await], [ENDED, PASSES], "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_certificate_for_the_same_key_ends_nothing() {
    let (fleet, _replica, first) = joined().await;
    let again = fleet.sign(&ask_anew(&fleet).await).unwrap();
    pass(0.2).await;
    assert_eq!([fates(&fleet, first).await, fates(&fleet, again).await], [PASSES; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_old_key_ends_before_the_new_certificate_is_on_record() {
    let (fleet, _replica, first) = joined().await;
    let anew = ask_anew(&fleet).await;
    fleet.scene.api.fail("put", RECORDS, Fault::Status(500));
    issue(&fleet, &anew).await;
    assert_eq!(fates(&fleet, first).await, ENDED);
}

#[tokio::test(start_paused = true)]
async fn a_key_on_a_record_that_tells_of_no_life_passes_until_the_next_bootstrap() {
    let (fleet, _replica, first) = joined().await;
    let mut record = fleet.scene.api.store().get(RECORDS, "one").unwrap();
    record["metadata"]["annotations"] = json!({});
    fleet.scene.api.store().put(RECORDS, record);
    pass(0.1).await;
    assert_eq!(fates(&fleet, first).await, PASSES);
    let own = issue(&fleet, &ask_anew(&fleet).await).await;
    assert_eq!([fates(&fleet, first).await, fates(&fleet, own).await], [ENDED, PASSES]);
}
