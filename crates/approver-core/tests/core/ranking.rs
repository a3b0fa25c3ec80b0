//! How answers add up, and the rules that hold whatever the verifier says.

use std::time::Duration;

use approver_core::source::{Binding, Host};
use approver_core::testing::{Csr, check_fn, no_nodes, verifier_fn};
use approver_core::{
    Answer, Approver, Context, NodeState, Objection, Reason, Request, Unavailable, Verifier, async_trait,
};

use crate::Only;
use crate::common::host;
use crate::{outcome, trusting};

/// From the weakest answer to the strongest.
const OUTCOMES: [&str; 4] = ["approve AutoApproved", "hold Wait", "hold Unavailable", "deny No"];

fn say(strength: usize) -> Result<Option<Objection>, Unavailable> {
    match strength {
        0 => Ok(None),
        1 => Ok(Some(Objection::hold(Reason::new("Wait"), ""))),
        2 => Err(Unavailable::new("down")),
        _ => Ok(Some(Objection::deny(Reason::new("No"), ""))),
    }
}

#[tokio::test]
async fn answers_rank_deny_then_error_then_hold_then_approve() {
    let csr = Csr::bootstrap("n").build();
    for [verifier, first, second] in (0..64).map(|n| [n / 16, n / 4 % 4, n % 4]) {
        let approver = Approver::new(verifier_fn(move |_| Ok(say(verifier)?.map_or(Answer::proven(""), Answer::from))))
            .check(check_fn(move |_| say(first)))
            .check(check_fn(move |_| say(second)));
        let expected = OUTCOMES[verifier.max(first).max(second)];
        assert_eq!(outcome(&approver, &csr).await, expected);
        assert_eq!(outcome(&approver.no_deny(true), &csr).await, expected.replace("deny", "hold"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_verifier_that_hangs_is_unavailable() {
    struct Hangs;

    #[async_trait]
    impl Verifier for Hangs {
        async fn verify(&self, _: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
            std::future::pending().await
        }
    }

    assert_eq!(outcome(&Approver::new(Hangs), &Csr::bootstrap("n").build()).await, "hold Unavailable");
}

#[tokio::test]
async fn no_verifier_can_let_a_node_speak_for_another() {
    let never_asked = Approver::new(verifier_fn(|_| panic!("the denial needs no I/O")));
    for csr in [Csr::renewal("a"), Csr::serving("a", ["a"])] {
        assert_eq!(outcome(&never_asked, &csr.clone().by_node("b").build()).await, "deny RequesterMismatch");
        let outside_the_group = csr.by("system:node:a", ["system:authenticated"]).build();
        assert_eq!(outcome(&trusting(), &outside_the_group).await, "hold RequesterNotProven");
    }
}

#[tokio::test]
async fn a_requester_that_is_not_proven_does_not_hide_a_denial() {
    let denying = Approver::new(verifier_fn(|_| Ok(Objection::deny(Reason::new("No"), "").into())));
    let outside_the_group = Csr::renewal("a").by("system:node:a", ["system:authenticated"]).build();
    assert_eq!(outcome(&denying, &outside_the_group).await, "deny No");
}

#[tokio::test]
async fn no_verifier_can_skip_the_node_rule() {
    let (bootstrap, renewal, mut nodes) = (Csr::bootstrap("n").build(), Csr::renewal("n").build(), no_nodes());
    assert_eq!(trusting().evaluate(&renewal, &nodes).await.reason, Reason::NODE_MISSING);

    nodes.insert("n".into(), NodeState::new(true, None));
    assert_eq!(trusting().evaluate(&bootstrap, &nodes).await.reason, Reason::NODE_EXISTS);

    nodes.insert("n".into(), NodeState::new(false, None));
    assert_eq!(trusting().evaluate(&bootstrap, &nodes).await.reason, Reason::AUTO_APPROVED);
    assert_eq!(trusting().evaluate(&renewal, &nodes).await.reason, Reason::AUTO_APPROVED);
}

#[tokio::test]
async fn a_failed_node_lookup_neither_approves_nor_denies() {
    struct Down;

    #[async_trait]
    impl approver_core::Nodes for Down {
        async fn get(&self, _: &approver_core::NodeName) -> Result<Option<NodeState>, Unavailable> {
            Err(Unavailable::new("down"))
        }
    }

    for csr in [Csr::bootstrap("n"), Csr::renewal("n")] {
        assert_eq!(trusting().evaluate(&csr.build(), &Down).await.reason, Reason::UNAVAILABLE);
    }
}

#[tokio::test]
async fn under_a_weak_proof_a_node_that_is_not_ready_blocks_unless_it_fell_silent_before() {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    let binding = || Binding::SharedToken { window: Duration::MAX };
    let weak = Only(move || Host { started: Some(at(100)), binding: binding(), ..host("own", &["n"]) });
    let (approver, mut nodes) = (Approver::new(weak).clock(move || at(100)), no_nodes());
    for (heartbeat, reason) in [(99, Reason::AUTO_APPROVED), (100, Reason::NODE_EXISTS)] {
        nodes.insert("n".into(), NodeState::new(false, Some(at(heartbeat))));
        assert_eq!(approver.evaluate(&Csr::bootstrap("n").build(), &nodes).await.reason, reason);
    }
}

#[tokio::test]
async fn a_node_that_is_not_ready_under_another_name_blocks_unless_it_is_wholly_from_before() {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    let approver = Approver::new(Only(move || Host { started: Some(at(100)), ..host("own", &["n", "alias"]) }));
    for (name, created, heartbeat, reason) in [
        ("alias", 99, 99, Reason::AUTO_APPROVED),
        ("alias", 100, 99, Reason::NODE_EXISTS),
        ("alias", 99, 100, Reason::NODE_EXISTS),
        ("n", 100, 100, Reason::AUTO_APPROVED),
    ] {
        let (mut nodes, mut node) = (no_nodes(), NodeState::new(false, Some(at(heartbeat))));
        node.created = Some(at(created));
        nodes.insert(name.into(), node);
        assert_eq!(approver.evaluate(&Csr::bootstrap("n").build(), &nodes).await.reason, reason);
    }
}
