//! What an embedder's verifier and Nodes are taken to say.

use std::sync::Arc;

use approver_core::identity::Origin;
use approver_core::source::{Fate, Source};
use approver_core::testing::{Csr, check_fn, verifier_fn};
use approver_core::{Answer, NodeState, Objection, Reason, Verifier};
use k8s_openapi::api::core::v1::Node;
use serde_json::{from_value, json};

use crate::Only;
use crate::common::host;
use crate::{outcome, trusting};

#[tokio::test]
async fn a_shared_source_gives_its_own_word_on_whether_a_machine_has_gone_and_a_bare_verifier_has_none() {
    let shared = Arc::new(Only(|| host("one", &["a"])));
    assert_eq!(shared.source().unwrap().fate("one", &Origin::default()).await, Ok(Fate::Alive));
    assert!(Arc::new(verifier_fn(|_| Ok(Answer::proven("")))).source().is_none());
}

#[tokio::test]
async fn a_shared_check_still_objects() {
    let approver = trusting().check(Arc::new(check_fn(|_| Ok(Some(Objection::hold(Reason::new("Shared"), ""))))));
    assert_eq!(outcome(&approver, &Csr::bootstrap("a").build()).await, "hold Shared");
}

#[test]
fn by_default_a_source_knows_of_no_provider_id_or_label() {
    let source = Only(|| host("one", &["a"]));
    assert_eq!((source.machine_with_provider_id("lab://one"), source.node_label_keys().len()), (None, 0));
}

#[test]
fn a_node_is_ready_only_if_that_very_condition_is_true() {
    for (ready, other) in [("True", "False"), ("False", "True"), ("Unknown", "True")] {
        let conditions = json!([{"type": "DiskPressure", "status": other}, {"type": "Ready", "status": ready}]);
        let node: Node = from_value(json!({"status": {"conditions": conditions}})).unwrap();
        assert_eq!(NodeState::from(&node).ready, ready == "True");
    }
}
