//! The static list as a source.

use std::collections::HashMap;

use approver_core::testing::conformance::{self, Specimen};
use approver_core::testing::{Csr, no_nodes};
use approver_core::{Approver, NodeState, StaticList};
use serde_json::{Value, json};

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
        (Csr::serving("b", ["b.corp.example"]), no_nodes(), "deny SanNotOwned", None),
    ] {
        for (shares, expected) in [(false, strict), (true, sharing.unwrap_or(strict))] {
            let approver = Approver::new(read(json!({"machines": machines, "allowSharedToken": shares})).unwrap());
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
