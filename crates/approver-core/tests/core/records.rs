//! What can be asked of a stored record.

use approver_core::identity::{Fingerprint, NodeIdentity, Note, Revocation};
use serde_json::{Value, json};

const TIMES: [&str; 3] = ["2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z", "2026-03-01T00:00:00Z"];

fn record(id: &str, node: &str, joined: &str, more: Value) -> NodeIdentity {
    let mut record = crate::keys::record(id, 0, more);
    (record.spec.node, record.spec.joined) = (node.to_owned(), joined.parse().unwrap());
    record
}

#[test]
fn it_answers_to_its_id_its_name_and_its_certificates_however_those_are_written() {
    let key = Fingerprint::of(b"own");
    let record = record("one", "a", TIMES[0], json!({"certificates": [{"sha256": key, "serial": "abc"}]}));
    for text in ["one", "a", "abc", "0A:BC", &key.to_string().to_uppercase(), &key.to_extra()] {
        assert!(record.answers_to(text), "{text}");
    }
    for text in ["two", "b", "abd", "", &Fingerprint::of(b"other").to_string()] {
        assert!(!record.answers_to(text), "{text}");
    }
}

#[test]
fn a_successor_is_another_machine_that_took_the_name_no_earlier() {
    let first = record("one", "a", TIMES[1], json!({}));
    for (id, node, joined, expected) in [
        ("two", "a", 2, true),
        ("two", "a", 1, true),
        ("two", "a", 0, false),
        ("two", "b", 2, false),
        ("one", "a", 2, false),
    ] {
        assert_eq!(
            record(id, node, TIMES[joined], json!({})).is_successor_of(&first),
            expected,
            "{id} {node} {joined}"
        );
    }
}

#[test]
fn a_revoked_names_last_expiry_is_known_only_if_that_of_each_client_certificate_is() {
    let revocation = Revocation::new("a".parse().unwrap(), Note::default());
    let until = |kind: &str, end: Option<&str>| json!({"certificates": [{"sha256": Fingerprint::default(), "kind": kind, "notAfter": end}]});
    let awaits = |kind: &str| json!({"awaited": [{"kind": kind, "csr": "c", "uid": "u", "approved": TIMES[0]}]});
    for (node, more, expected) in [
        ("a", until("renewal", Some(TIMES[2])), Some(TIMES[2])),
        ("a", until("renewal", Some(TIMES[0])), Some(TIMES[1])),
        ("a", until("serving", Some(TIMES[2])), Some(TIMES[1])),
        ("b", until("renewal", Some(TIMES[2])), Some(TIMES[1])),
        ("a", awaits("serving"), Some(TIMES[1])),
        ("a", awaits("renewal"), None),
        ("a", until("renewal", None), None),
    ] {
        let records =
            [record("one", "a", TIMES[0], until("bootstrap", Some(TIMES[1]))), record("two", node, TIMES[0], more)];
        assert_eq!(revocation.last_expiry(&records), expected.map(|it| it.parse().unwrap()), "{:?}", records[1].spec);
    }
}
