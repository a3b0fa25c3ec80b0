//! The settings that are refused, because they would admit or name more than they seem to.

use serde_json::{Value, json};

use crate::{policy_with, read_policy_with};

fn refusal(key: &str, value: Value) -> String {
    read_policy_with(json!({key: value})).unwrap_err().to_string()
}

#[test]
fn an_entry_needs_a_condition_and_none_may_be_empty() {
    for entry in [json!({}), json!({"allowSharedToken": true})] {
        assert!(refusal("allow", json!([entry])).contains("an allow entry needs"));
    }
    for entry in [json!({"machineDeployment": ""}), json!({"machinePool": ""}), json!({"machinePool": "md-["})] {
        assert!(refusal("allow", json!([entry])).contains("a pattern"));
    }
    assert!(refusal("allow", json!([{"machineLabels": {}}])).contains("a condition that is empty"));
}

#[test]
fn a_node_name_needs_a_place_for_the_machines() {
    for template in ["one-name-for-all", "no spaces {machine}", "one-for-{cluster}"] {
        assert!(refusal("nodeNames", json!([template])).contains("with {machine} in it"));
    }
}

#[test]
fn an_entry_is_shown_as_its_conditions() {
    let policy = policy_with(json!({"allow": [{"machinePool": "gpu", "controlPlane": false}]}));
    assert_eq!(policy.allow()[0].to_string(), r#"machinePool "gpu", controlPlane false"#);
}
