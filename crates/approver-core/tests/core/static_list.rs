//! The static list as a source.

use std::collections::HashMap;

use approver_core::Purpose;
use approver_core::identity::Fingerprint;
use approver_core::source::Source;
use approver_core::testing::conformance::{self, Specimen};
use approver_core::testing::{Csr, no_nodes, verifier_fn};
use approver_core::{Answer, Approver, NodeState, StaticList};
use serde_json::{Value, json};

use crate::keys::{awaits, record};

fn read(list: Value) -> Result<StaticList, String> {
    serde_json::from_value(list).map_err(|error| error.to_string())
}

fn by_token(id: &str, node: &str) -> Csr {
    Csr::bootstrap(node).by(&format!("system:bootstrap:{id}"), ["system:bootstrappers"])
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    let specimens = [1, 2].map(|n| Specimen {
        id: format!("rack-{n}"),
        names: vec![format!("rack-{n}")],
        address: [192, 0, 2, n].into(),
        username: format!("system:bootstrap:rack0{n}"),
        groups: vec!["system:bootstrappers".to_owned()],
    });
    let machine = |it: &Specimen| json!({"name": it.names[0], "addresses": [it.address], "tokenId": it.username[17..]});
    let fake = |listed: Option<&[Specimen]>| {
        Some(read(json!({"machines": Vec::from_iter(listed?.iter().map(machine))})).unwrap())
    };
    assert_eq!(conformance::failures(&specimens, fake).await, [""; 0]);
}

#[tokio::test]
async fn a_machine_gets_what_is_listed_on_its_own_token_or_once_on_a_shared_one() {
    let machines = json!([
        {"name": "a", "addresses": ["192.0.2.1", "2001:DB8::1"], "dnsNames": ["A.Corp.Example."], "tokenId": "aaaaaa"},
        {"name": "b", "addresses": ["::ffff:192.0.2.2"]},
    ]);
    let not_ready = HashMap::from(["a", "b"].map(|name| (name.to_owned(), NodeState::new(false, None))));
    for (csr, nodes, strict, sharing) in [
        (by_token("aaaaaa", "a"), no_nodes(), "approve AutoApproved", None),
        (by_token("aaaaaa", "a"), not_ready.clone(), "approve AutoApproved", None),
        (by_token("aaaaaa", "b"), no_nodes(), "deny RequesterMismatch", None),
        (by_token("aaaaaa", "a.corp.example"), no_nodes(), "deny RequesterMismatch", None),
        (by_token("shared", "b"), no_nodes(), "hold RequesterNotProven", Some("approve AutoApproved")),
        (by_token("shared", "b"), not_ready.clone(), "hold RequesterNotProven", Some("hold NodeExists")),
        (by_token("shared", "a.corp.example"), no_nodes(), "hold InstanceNotFound", None),
        (Csr::bootstrap("a").by("system:bootstrap:aaaaaa", ["others"]), no_nodes(), "hold RequesterNotProven", None),
        (Csr::bootstrap("b").by("someone", ["system:bootstrappers"]), no_nodes(), "hold RequesterNotProven", None),
        (Csr::renewal("b"), not_ready.clone(), "approve AutoApproved", None),
        (Csr::serving("a", ["a", "a.corp.example", "2001:db8::1"]), no_nodes(), "approve AutoApproved", None),
        (Csr::serving("b", ["192.0.2.2"]), no_nodes(), "approve AutoApproved", None),
        (Csr::serving("b", ["192.0.2.1"]), no_nodes(), "deny SanNotOwned", None),
        (Csr::serving("b", ["a.corp.example"]), no_nodes(), "deny SanNotOwned", None),
        (Csr::serving("b", ["192.0.2.9", "a"]), no_nodes(), "deny SanNotOwned", None),
        (Csr::serving("b", ["b.corp.example"]), no_nodes(), "hold SanNotListed", None),
        (Csr::serving("b", ["192.0.2.9"]), no_nodes(), "hold SanNotListed", None),
        (Csr::serving("b", ["100.64.0.9"]), no_nodes(), "approve AutoApproved", None),
    ] {
        for (shares, expected) in [(false, strict), (true, sharing.unwrap_or(strict))] {
            let approver = Approver::new(read(json!({"machines": machines, "allowSharedToken": shares})).unwrap());
            let approver = approver.share(["100.64.0.0/10".parse().unwrap()]);
            let decision = approver.evaluate(&csr.clone().build(), &nodes).await;
            assert_eq!(format!("{} {}", decision.verdict, decision.reason), expected, "{}", decision.message);
        }
    }
}

#[test]
fn what_two_machines_have_is_an_error_however_it_is_written() {
    let first = json!({"name": "a", "addresses": ["192.0.2.1"], "dnsNames": ["a", "x.example"], "tokenId": "aaaaaa"});
    assert!(read(json!({"machines": [first, {"name": "b"}]})).is_ok());
    for second in [
        json!({"name": "a"}),
        json!({"name": "x.example"}),
        json!({"name": "192.0.2.1"}),
        json!({"name": "b", "dnsNames": ["X.Example."]}),
        json!({"name": "b", "dnsNames": ["192.0.2.1"]}),
        json!({"name": "b", "addresses": ["::ffff:192.0.2.1"]}),
        json!({"name": "b", "tokenId": "aaaaaa"}),
    ] {
        let error = read(json!({"machines": [first, second]})).unwrap_err();
        assert!(error.ends_with("as the earlier machine a does"), "{error}");
    }
}

#[tokio::test]
async fn a_shared_token_is_spent_by_any_record_that_does_not_await_this_very_approval() {
    let mut certified = awaits("bootstrap", "own");
    certified["certificates"] = json!([{"sha256": Fingerprint::default()}]);
    for (on_record, expected) in [
        (awaits("bootstrap", "own"), "AutoApproved"),
        (awaits("bootstrap", "other"), "RequesterNotProven"),
        (certified, "AutoApproved"),
        (json!({"certificates": [{"sha256": Fingerprint::default()}]}), "RequesterNotProven"),
        (json!({}), "RequesterNotProven"),
    ] {
        let approver = Approver::new(read(json!({"machines": [{"name": "a"}], "allowSharedToken": true})).unwrap())
            .record_identities([record("a", 0, on_record.clone())].into_iter().collect());
        let mut csr = by_token("shared", "a").build();
        csr.metadata.uid = Some("own".to_owned());
        assert_eq!(approver.evaluate(&csr, &no_nodes()).await.reason.code(), expected, "{on_record}");
    }
}

#[test]
fn a_token_id_is_six_small_letters_and_digits_and_machines_are_a_list() {
    for id in ["abc12", "abc1234", "ABC123", "abc123.0123456789abcdef"] {
        let error = read(json!({"machines": [{"name": "a", "tokenId": id}]})).unwrap_err();
        assert_eq!(error, "a tokenId is the six letters and digits before a token's dot");
    }
    assert!(read(json!({"machines": {"name": "a"}})).unwrap_err().ends_with("expected a list of machines"));
}

#[tokio::test]
async fn it_says_who_can_join_and_which_labels_it_owns_and_has_no_proof_that_a_reader_could_copy() {
    let key = "node-restriction.kubernetes.io/pool";
    let machines = json!([{"name": "a", "tokenId": "aaaaaa"}, {"name": "b", "nodeLabels": {key: "edge"}}]);
    for shares in [false, true] {
        let list = read(json!({"machines": machines, "allowSharedToken": shares})).unwrap();
        assert!(list.machines().map(|(name, can_join)| (name.as_str(), can_join)).eq([("a", true), ("b", shares)]));
        assert_eq!(list.node_label_keys(), [key.to_owned()].into());
        let asks = verifier_fn(move |request| Ok(Answer::proven(format!("{:?}", list.replayable_proof(request)))));
        assert_eq!(
            Approver::new(asks).judge(&by_token("aaaaaa", "a").build(), Purpose::Forecast).await.message,
            "None"
        );
    }
}
