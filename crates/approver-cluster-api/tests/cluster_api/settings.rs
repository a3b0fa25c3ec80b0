//! The settings that are refused, because they would admit or name more than they seem to.

use approver_cluster_api::{Mode, Policy};
use serde_json::{Value, json};

use crate::{GUEST, bootstrap, decide, policy_with, read_policy_with, two_machines};

fn refusal(key: &str, value: Value) -> String {
    read_policy_with(json!({key: value})).unwrap_err().to_string()
}

#[test]
fn an_entry_needs_a_condition_and_none_may_be_empty() {
    for entry in [json!({}), json!({"allowSharedToken": true})] {
        assert!(refusal("allow", json!([entry])).contains("an allow entry needs"));
    }
    for entry in [json!({"machineDeployment": ""}), json!({"machinePool": ""}), json!({"machineLabels": {}})] {
        assert!(refusal("allow", json!([entry])).contains("a condition that is empty"));
    }
}

#[tokio::test]
async fn a_group_that_is_no_pattern_loads_as_it_did_in_the_release_and_admits_nothing() {
    let policy = policy_with(json!({"allow": [{"machineDeployment": "md-["}]}));
    assert_eq!(policy.allow()[0].broken_pattern(), Some("md-["));
    assert_eq!(decide(&two_machines(GUEST), policy, bootstrap("a", "a")).await.reason.code(), "InstanceNotAllowed");
}

#[tokio::test]
async fn no_allow_list_admits_every_machine_on_its_own_token_and_an_empty_one_is_refused() {
    let policy: Policy = serde_json::from_value(json!({"namespace": "fleet", "cluster": "prod"})).unwrap();
    let (mut objects, again) = (two_machines(GUEST), serde_json::from_value::<Policy>(json!(policy)).unwrap());
    objects[0]["metadata"]["labels"] = json!({});
    for (token, expected) in [("a", "AutoApproved"), ("z", "RequesterNotProven")] {
        assert_eq!(decide(&objects, again.clone(), bootstrap(token, "a")).await.reason.code(), expected);
    }
    assert!(refusal("allow", json!([])).contains("leave it out"));
    assert!(read_policy_with(json!({"allow": null})).is_err());
}

#[test]
fn a_policy_is_for_one_cluster_or_for_a_fleet() {
    let read = serde_json::from_value::<Policy>;
    for (settings, cause) in [
        (json!({"namespace": "a"}), "needs cluster"),
        (json!({"cluster": "a"}), "needs namespace"),
        (json!({"namespace": "a", "cluster": "a", "defaultMode": "enforce"}), "are for a fleet"),
        (json!({"namespace": "a", "cluster": "a", "namespaces": ["a"]}), "are for a fleet"),
        (json!({"namespaces": []}), "is empty"),
        (json!({"namespaces": ["a.b"]}), "a namespace's name"),
        (json!({"defaultMode": true}), "enforce, dry-run or off"),
    ] {
        assert!(read(settings).unwrap_err().to_string().contains(cause), "{cause}");
    }
    let some = read(json!({"namespaces": ["a", "b", "a"], "defaultMode": false})).unwrap();
    assert_eq!((some.namespaces().len(), some.default_mode()), (2, Mode::Off));
    assert_eq!(
        [some.covers("b", "x"), some.covers("c", "x"), read(json!({})).unwrap().covers("c", "x")],
        [true, false, true]
    );
}

#[test]
fn a_node_name_needs_a_place_for_the_machines() {
    for template in ["one-name-for-all", "no spaces {machine}", "one-for-{cluster}", "*..a", "a b*"] {
        assert!(refusal("nodeNames", json!([template])).contains("with {machine} or * in it"));
    }
}

#[test]
fn an_entry_is_shown_as_its_conditions() {
    let policy = policy_with(json!({"allow": [{"machinePool": "gpu", "controlPlane": false}]}));
    assert_eq!(policy.allow()[0].to_string(), r#"machinePool "gpu", controlPlane false"#);
}
