//! Rule 6.

use crate::*;

const EXISTS: &str = "hold NodeExists";

#[tokio::test]
async fn a_ready_node_under_any_alias_holds_a_bootstrap_and_only_its_own_name_is_freed_by_not_ready() {
    for alias in [NAME, "ip-10-0-1-5", ID, "i-0123456789abcdef0.ec2.internal", "10.0.1.5"] {
        let mut world = World::new();
        world.nodes.insert(OTHER_NAME.into(), NodeState::new(true, None));
        world.nodes.insert(alias.into(), NodeState::new(true, Some(world.now)));
        assert_eq!(world.judge(bootstrap()).await, EXISTS, "{alias}");
        assert_eq!(world.judge(serving([NAME])).await, APPROVED, "{alias}");

        world.nodes.insert(alias.into(), NodeState::new(false, Some(world.now)));
        assert_eq!(world.judge(bootstrap()).await, if alias == NAME { APPROVED } else { EXISTS }, "{alias}");
    }
}

#[tokio::test]
async fn a_shared_token_replaces_only_a_node_that_fell_silent_before_the_launch() {
    let mut world = World::new();
    world.policy.allow[0].allow_shared_token = true;
    for (heartbeat, expected) in
        [(None, EXISTS), (Some(LAUNCH), EXISTS), (Some(LAUNCH - SignedDuration::from_secs(1)), APPROVED)]
    {
        world.nodes.insert(NAME.into(), NodeState::new(false, heartbeat));
        assert_eq!(world.judge(Csr::bootstrap(NAME)).await, expected, "{heartbeat:?}");
    }
}

#[tokio::test]
async fn a_renewal_needs_its_own_node_ready_or_not() {
    let mut world = World::new();
    world.nodes.insert(ID.into(), NodeState::new(true, None));
    assert_eq!(world.judge(Csr::renewal(NAME)).await, "hold NodeMissing");
    for ready in [true, false] {
        world.nodes.insert(NAME.into(), NodeState::new(ready, None));
        assert_eq!(world.judge(Csr::renewal(NAME)).await, APPROVED);
    }
}

#[tokio::test]
async fn a_node_under_another_name_gives_way_only_if_it_is_wholly_from_before_the_launch() {
    let (mut world, before) = (World::new(), Some(LAUNCH - SignedDuration::from_secs(1)));
    for (ready, created, heard, expected) in [
        (false, before, before, APPROVED),
        (true, before, before, EXISTS),
        (false, Some(LAUNCH), before, EXISTS),
        (false, before, Some(LAUNCH), EXISTS),
        (false, None, before, EXISTS),
        (false, before, None, EXISTS),
    ] {
        let mut node = NodeState::new(ready, heard);
        node.created = created;
        world.nodes.insert(NAME.into(), node);
        let decision = world.decide(bootstrap_by(ID, ID)).await;
        assert_eq!(format!("{} {}", decision.verdict, decision.reason), expected, "{node:?}");
        assert_eq!(decision.objections.len(), usize::from(expected == EXISTS));
    }
}

#[test]
fn it_reads_a_provider_id_as_the_cloud_controller_does_and_owns_the_label_keys_of_every_entry() {
    use approver_core::source::Source;

    let key = "node-restriction.kubernetes.io/pool";
    let policy = serde_json::json!({"allow": [{"asg": "a"}, {"asg": "b", "nodeLabels": {key: "b"}}]});
    let source = AwsVerifier::new(serde_json::from_value(policy).unwrap(), StaticInventory::default()).unwrap();
    assert_eq!(source.node_label_keys(), [key.to_owned()].into());
    for (provider_id, expected) in
        [(format!("aws:///us-east-1a/{ID}"), Some(ID)), (ID.to_owned(), Some(ID)), ("aws:///fargate".to_owned(), None)]
    {
        assert_eq!(source.machine_with_provider_id(&provider_id).as_deref(), expected);
    }
}
