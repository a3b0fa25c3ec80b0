//! What a person is told about a request.

use approver_core::Purpose;
use approver_core::testing::{Csr, check_fn, no_nodes, verifier_fn};
use approver_core::{Approver, Nodes, Objection, Reason, csr};
use serde_json::json;

use crate::trusting;

#[tokio::test]
async fn only_an_explanation_asks_the_checks_after_a_denial() {
    let approver = Approver::new(verifier_fn(|_| Ok(Objection::deny(Reason::new("False"), "").into())))
        .check(check_fn(|_| Ok(Some(Objection::hold(Reason::new("Unwelcome"), "")))));
    let csr = Csr::bootstrap("a").build();
    let decisions =
        [approver.judge(&csr, Purpose::Forecast).await, approver.judge(&csr, Purpose::Explanation(None)).await];
    assert_eq!(decisions.map(|it| it.objections.len()), [1, 2]);
}

#[tokio::test]
async fn an_approval_says_so_if_the_node_rule_was_left_out_and_could_have_changed_it() {
    let nodes = no_nodes();
    for (csr, nodes, says_so) in [
        (Csr::bootstrap("a"), None, true),
        (Csr::bootstrap("a"), Some(&nodes as &dyn Nodes), false),
        (Csr::bootstrap("a").usages(["any"]), None, false),
        (Csr::serving("a", ["a"]), None, false),
    ] {
        let message = trusting().judge(&csr.build(), Purpose::Explanation(nodes)).await.message;
        assert_eq!(message.contains("the Node rule was not applied"), says_so, "{message}");
    }
}

#[test]
fn a_refusal_is_the_reason_and_message_of_a_denial_or_a_failure() {
    for (type_, expected) in [("Denied", "Why: because"), ("Failed", "Why: because"), ("Approved", "")] {
        let condition = json!({"type": type_, "status": "True", "reason": "Why", "message": "because"});
        let mut csr = Csr::bootstrap("a").build();
        csr.status = serde_json::from_value(json!({"conditions": [condition]})).unwrap();
        assert_eq!(csr::refusal(&csr), expected);
    }
}
