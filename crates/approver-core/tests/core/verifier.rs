//! What an embedder's verifier and Nodes are taken to say.

use std::sync::Arc;

use approver_core::testing::{Csr, check_fn, verifier_fn};
use approver_core::{
    Answer, Approver, Context, NodeState, Objection, Reason, Request, Unavailable, Verifier, async_trait,
};
use k8s_openapi::api::core::v1::Node;
use serde_json::{from_value, json};

use crate::{outcome, trusting};

/// Its machines never go.
struct Immortals;

#[async_trait]
impl Verifier for Immortals {
    async fn verify(&self, _: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
        Err(Unavailable::new("not asked"))
    }

    async fn is_gone(&self, _: &str) -> Result<bool, Unavailable> {
        Ok(false)
    }
}

#[tokio::test]
async fn a_shared_verifier_gives_its_own_word_on_whether_a_machine_has_gone() {
    assert_eq!(Verifier::is_gone(&Arc::new(Immortals), "one").await, Ok(false));
    let by_default = verifier_fn(|_| Ok(Answer::proven("")));
    assert_eq!(Verifier::is_gone(&Arc::new(by_default), "one").await, Ok(true));
}

#[tokio::test]
async fn a_shared_check_still_objects() {
    let approver = trusting().check(Arc::new(check_fn(|_| Ok(Some(Objection::hold(Reason::new("Shared"), ""))))));
    assert_eq!(outcome(&approver, &Csr::bootstrap("a").build()).await, "hold Shared");
}

#[tokio::test]
async fn by_default_a_verifier_knows_of_no_copyable_proof_provider_id_or_label() {
    assert_eq!((Immortals.machine_with_provider_id("lab://one"), Immortals.node_label_keys().len()), (None, 0));
    let approver = Approver::new(verifier_fn(|request| {
        assert_eq!(Immortals.copyable_proof(request), None);
        Ok(Answer::proven(""))
    }));
    assert_eq!(outcome(&approver, &Csr::bootstrap("a").build()).await, "approve AutoApproved");
}

#[test]
fn a_node_is_ready_only_if_that_very_condition_is_true() {
    for (ready, other) in [("True", "False"), ("False", "True"), ("Unknown", "True")] {
        let conditions = json!([{"type": "DiskPressure", "status": other}, {"type": "Ready", "status": ready}]);
        let node: Node = from_value(json!({"status": {"conditions": conditions}})).unwrap();
        assert_eq!(NodeState::from(&node).ready, ready == "True");
    }
}
