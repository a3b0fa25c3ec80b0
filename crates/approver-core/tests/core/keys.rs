//! Whose key a request was made with, by records that stand still.

use std::collections::HashMap;

use approver_core::identity::{Fingerprint, NodeIdentity};
use approver_core::source::{Host, Place};
use approver_core::testing::{Csr, no_nodes};
use approver_core::{Approver, NodeState};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use crate::Only;
use crate::common::host;

const UNKNOWN: &str = "CredentialUnknown";
const MISMATCH: &str = "CredentialMismatch";

/// Recording began at 0, and the request is filed at 1000.
pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// It has the name `a`, unless `more` gives another.
pub(crate) fn record(id: &str, joined: i64, more: Value) -> NodeIdentity {
    let mut spec = json!({"node": "a", "joined": at(joined), "recordingSince": at(0)});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    NodeIdentity::new(id, serde_json::from_value(spec).unwrap())
}

fn standing(mut record: NodeIdentity, standing: Value) -> NodeIdentity {
    record.metadata.annotations = Some([("kube-approver.io/standing".to_owned(), standing.to_string())].into());
    record
}

fn has(kind: &str, key: &str) -> Value {
    json!({"certificates": [{"sha256": Fingerprint::of(key.as_bytes()), "kind": kind}]})
}

pub(crate) fn awaits(kind: &str, uid: &str) -> Value {
    json!({"awaited": [{"kind": kind, "csr": "c", "uid": uid, "approved": at(1)}]})
}

/// The reason given to a serving request of `a` that was made with the key `shown`.
async fn reason(started: Option<i64>, records: Vec<NodeIdentity>, age: i64, node: Option<NodeState>) -> &'static str {
    reason_in(None, started, records, age, node).await
}

async fn reason_in(
    account: Option<&'static str>,
    started: Option<i64>,
    records: Vec<NodeIdentity>,
    age: i64,
    node: Option<NodeState>,
) -> &'static str {
    let place = move || Place { account: account.map(str::to_owned), ..Place::default() };
    let mut csr = Csr::serving("a", ["a"]).extra(Fingerprint::EXTRA, &Fingerprint::of(b"shown").to_extra()).build();
    csr.metadata.creation_timestamp = Some(Time(at(1000)));
    let approver =
        Approver::new(Only(move || Host { place: place(), started: started.map(at), ..host("own", &["a"]) }));
    let approver = approver.clock(move || at(1000 + age)).record_identities(records.into_iter().collect());
    let nodes = node.map_or_else(no_nodes, |node| HashMap::from([("a".to_owned(), node)]));
    approver.evaluate(&csr, &nodes).await.reason.code()
}

#[tokio::test]
async fn an_old_machine_is_open_until_it_may_have_a_client_certificate_on_record() {
    for (own, expected) in [
        (record("own", 1, has("serving", "other")), "AutoApproved"),
        (record("own", 1, awaits("serving", "other")), "AutoApproved"),
        (record("own", 1, has("renewal", "other")), UNKNOWN),
        (record("own", 1, awaits("renewal", "other")), UNKNOWN),
        (standing(record("own", 1, json!({})), json!({"unseen": at(1)})), UNKNOWN),
    ] {
        assert_eq!(reason(Some(-1), vec![own.clone()], 0, None).await, expected, "{own:?}");
    }
}

#[tokio::test]
async fn a_node_is_old_only_if_it_was_created_before_recording_began() {
    for (created, expected) in [(-1, "AutoApproved"), (0, UNKNOWN)] {
        let (mut node, other) = (NodeState::new(true, None), record("other", 1, json!({"node": "b"})));
        node.created = Some(at(created));
        assert_eq!(reason(None, vec![other], 0, Some(node)).await, expected);
    }
}

#[tokio::test]
async fn an_adopted_machine_is_closed_only_by_a_namesake_that_joined_later() {
    for (joined, expected) in [(5, "AutoApproved"), (6, UNKNOWN)] {
        let own = standing(record("own", 5, json!({})), json!({"open": true}));
        assert_eq!(reason(Some(1), vec![own, record("other", joined, json!({}))], 0, None).await, expected);
    }
}

#[tokio::test]
async fn a_key_on_two_records_is_good_for_the_machine_of_either() {
    for ids in [["own", "other"], ["other", "own"]] {
        let records = ids.map(|id| record(id, 5, has("renewal", "shown"))).into();
        assert_eq!(reason(Some(1), records, 0, None).await, "AutoApproved");
    }
}

#[tokio::test]
async fn anothers_key_is_denied_at_once_unless_the_two_machines_may_both_be_running() {
    let (same, other) = (Some("same"), Some("other"));
    for (account, holders_account, started, age, expected) in [
        (other, same, 200, 59, "Unavailable"),
        (other, same, 200, 60, MISMATCH),
        (None, same, 200, 0, MISMATCH),
        (other, None, 200, 0, MISMATCH),
        (same, same, 90, 0, MISMATCH),
        (same, same, 89, 0, "Unavailable"),
    ] {
        let mut holder = record("holder", 100, has("renewal", "shown"));
        holder.spec.origin.account = holders_account.map(str::to_owned);
        assert_eq!(
            reason_in(account, Some(started), vec![holder], age, None).await,
            expected,
            "{account:?} {started} {age}"
        );
    }
}

#[tokio::test]
async fn a_machine_has_taken_a_name_over_only_by_a_later_approval_under_it() {
    let mut elsewhere = record("own", 101, has("bootstrap", "own"));
    elsewhere.spec.node = "b".to_owned();
    for (own, expected) in [
        (record("own", 101, has("bootstrap", "own")), MISMATCH),
        (record("own", 100, has("bootstrap", "own")), "Unavailable"),
        (record("own", 101, json!({})), "Unavailable"),
        (elsewhere, "Unavailable"),
    ] {
        let records = vec![own.clone(), record("holder", 100, has("renewal", "shown"))];
        assert_eq!(reason(Some(1), records, 0, None).await, expected, "{own:?}");
    }
}

#[test]
fn a_certificate_is_live_in_the_last_second_of_its_validity() {
    let own = record("own", 1, json!({"certificates": [{"sha256": Fingerprint::default(), "notAfter": at(9)}]}));
    assert_eq!([9, 10].map(|now| own.spec.live(at(now)).count()), [1, 0]);
}
