//! Rule 3.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::*;

fn by_session(node: &str, arn: &str) -> Csr {
    Csr::bootstrap(node).by("nodes", ["system:bootstrappers"]).extra("arn", arn)
}

fn trusting_the_role() -> World {
    let mut world = World::new();
    world.policy.node_roles = vec!["arn:aws:iam::123456789012:role/other".parse().unwrap(), ROLE.parse().unwrap()];
    world
}

fn every_bootstrap_proof(id: &str, node: &str) -> [(Csr, &'static str); 4] {
    let by = |username: String| Csr::bootstrap(node).by(&username, ["system:bootstrappers"]);
    [
        (by(format!("system:bootstrappers:{id}")), "its instance username"),
        (by(format!("aws:123456789012:instance:{id}")), "its instance username"),
        (bootstrap_by(id, node), "its per-instance token"),
        (by_session(node, &session(id)), "its IAM session"),
    ]
}

#[tokio::test]
async fn an_approval_names_the_instance_its_group_and_the_proof() {
    for (csr, proof) in every_bootstrap_proof(ID, NAME) {
        let decision = trusting_the_role().decide(csr).await;
        assert_eq!(decision.reason.code(), "AutoApproved");
        assert_eq!(decision.message, format!("{ID}, of the group \"workers\", asked with {proof}"));
        assert_eq!((decision.instance.as_deref(), decision.group.as_deref()), (Some(ID), Some("workers")));
    }
}

#[tokio::test]
async fn no_proof_gets_a_neighbours_name() {
    for (csr, _) in every_bootstrap_proof(ID, OTHER_NAME) {
        assert_eq!(trusting_the_role().judge(csr).await, MISMATCH);
    }
}

#[tokio::test]
async fn a_new_instance_is_held_while_only_the_old_holder_of_its_name_is_listed() {
    for (csr, _) in every_bootstrap_proof("i-0aaaaaaaaaaaaaaa0", NAME) {
        assert_eq!(trusting_the_role().judge(csr).await, NOT_FOUND);
    }
}

#[tokio::test]
async fn a_shared_token_that_names_a_real_instance_is_held_and_told_the_fix() {
    assert_eq!(World::new().judge(Csr::bootstrap(NAME)).await, NOT_PROVEN);
    let message = World::new().decide(Csr::bootstrap(NAME)).await.message;
    assert!(message.contains("kube-approver join") && message.contains("allowSharedToken"), "{message}");
}

#[tokio::test]
async fn a_shared_token_passes_only_for_its_own_entry_and_within_the_launch_window() {
    let mut world = World::new();
    world.policy.allow.push(Allow::asg("legacy"));
    world.policy.allow[1].allow_shared_token = true;
    assert_eq!(world.judge(Csr::bootstrap(NAME)).await, NOT_PROVEN);

    world.cloud.insert(worker().in_group("legacy"));
    for (seconds, expected) in
        [(-301, "hold LaunchWindowPassed"), (-300, APPROVED), (3600, APPROVED), (3601, "hold LaunchWindowPassed")]
    {
        world.now = LAUNCH + SignedDuration::from_secs(seconds);
        assert_eq!(world.judge(Csr::bootstrap(NAME)).await, expected);
    }
    assert_eq!(world.judge(bootstrap()).await, APPROVED, "a real proof has no window");

    world.now = LAUNCH;
    world.cloud.insert(worker().in_group("legacy").with(|it| it.launch_time = None));
    assert_eq!(world.judge(Csr::bootstrap(NAME)).await, "hold LaunchWindowPassed");
}

#[tokio::test]
async fn other_requesters_are_held_even_where_shared_tokens_pass() {
    let mut world = World::new();
    world.policy.allow[0].allow_shared_token = true;
    let own_group = format!("system:bootstrappers:instance:{ID}");
    for csr in [
        Csr::bootstrap(NAME).by("admin", ["system:masters", "system:bootstrappers"]),
        Csr::bootstrap(NAME).by("admin", ["system:bootstrappers", &own_group]),
        Csr::bootstrap(NAME).by("system:bootstrap:abcdef", ["elsewhere"]),
        Csr::bootstrap(NAME).by(&format!("system:bootstrappers:{ID}"), ["elsewhere"]),
        Csr::bootstrap(NAME).by(&format!("aws:x:instance:{ID}"), ["system:bootstrappers"]),
        Csr::bootstrap(NAME).group("system:bootstrappers:instance:junk"),
        bootstrap().group(&own_group),
        by_session(NAME, &session(ID)),
    ] {
        assert_eq!(world.judge(csr.clone()).await, NOT_PROVEN, "{csr:?}");
    }
}

#[tokio::test]
async fn every_id_and_account_that_the_requester_carries_must_agree() {
    let mut world = World::new();
    world.nodes.insert(NAME.into(), NodeState::new(false, None));
    let other_group = format!("system:bootstrappers:instance:{OTHER_ID}");
    for csr in [
        bootstrap().group(&other_group),
        bootstrap().extra("arn", &session(OTHER_ID)),
        Csr::bootstrap(NAME).by(&format!("aws:999999999999:instance:{ID}"), ["system:bootstrappers"]),
        Csr::renewal(NAME).group(&other_group),
        serving([NAME]).extra("arn", &session(OTHER_ID)),
        serving([NAME]).extra("arn", &session(ID).replace("123456789012", "999999999999")),
    ] {
        assert_eq!(world.judge(csr.clone()).await, MISMATCH, "{csr:?}");
    }
}

#[tokio::test]
async fn an_arn_must_be_an_instances_session_of_a_listed_role() {
    assert_eq!(World::new().judge(serving([NAME]).extra("arn", &session(ID))).await, APPROVED);
    for csr in [
        serving([NAME]).extra("arn", &session("alice")),
        serving([NAME]).extra("arn", ROLE),
        serving([NAME]).extra("arn", &session(ID).replace("nodes", "ci")),
        serving([NAME]).extra("arn", &session(ID)).extra("arn", &session(ID)),
    ] {
        assert_eq!(trusting_the_role().judge(csr.clone()).await, NOT_PROVEN, "{csr:?}");
    }
}

#[tokio::test]
async fn a_node_username_with_an_arn_bootstraps_and_does_not_renew() {
    let csr = || Csr::renewal(NAME).group("system:bootstrappers").extra("arn", &session(ID));
    let mut world = trusting_the_role();
    assert_eq!(world.judge(csr()).await, APPROVED);
    assert_eq!(World::new().judge(csr()).await, NOT_PROVEN);

    world.nodes.insert(NAME.into(), NodeState::new(true, None));
    assert_eq!(world.judge(csr()).await, "hold NodeExists");
}

#[tokio::test]
async fn a_request_with_no_instance_id_must_not_be_older_than_the_instance() {
    let mut world = trusting_the_role();
    (world.policy.allow[0].allow_shared_token, world.policy.cluster_id) = (true, "prod".parse().ok());
    world.nodes.insert(NAME.into(), NodeState::new(false, Some(Timestamp::UNIX_EPOCH)));
    let filed = async |world: &World, csr: Csr, seconds_before: i64| {
        let mut csr = csr.build();
        csr.metadata.creation_timestamp = Some(Time(LAUNCH - SignedDuration::from_secs(seconds_before)));
        world.decide_on(csr).await.reason.code()
    };
    for csr in [Csr::bootstrap(NAME), Csr::renewal(NAME), serving([NAME])] {
        for (seconds_before, expected) in
            [(3600, "RequestPredatesInstance"), (11, "RequestPredatesInstance"), (10, "AutoApproved")]
        {
            assert_eq!(filed(&world, csr.clone(), seconds_before).await, expected);
        }
        assert_eq!(world.judge(csr).await, APPROVED, "a file with no creation time");
    }

    world.now = Timestamp::now();
    for carries_its_id in [bootstrap(), world.cloud.attest(Csr::bootstrap(NAME), &session(ID), "prod")] {
        assert_eq!(filed(&world, carries_its_id, 3600).await, "AutoApproved");
    }
}

#[tokio::test]
async fn every_objection_is_kept_with_the_strongest_first() {
    let mut world = World::with(worker().in_group("batch").with_lifecycle("Warmed:Running"));
    world.nodes.insert(NAME.into(), NodeState::new(true, None));
    let decision = world.decide(Csr::bootstrap(NAME)).await;
    let reasons = Vec::from_iter(decision.objections.iter().map(|objection| objection.reason().code()));
    assert_eq!(reasons, ["RequesterNotProven", "InstanceNotAllowed", "InstanceNotActive", "NodeExists"]);
}

#[tokio::test]
async fn a_username_or_a_token_that_comes_with_an_arn_needs_its_role_listed() {
    for (csr, _) in &every_bootstrap_proof(ID, NAME)[..3] {
        let with_arn = || csr.clone().extra("arn", &session(ID));
        assert_eq!(
            [World::new().judge(csr.clone()).await, World::new().judge(with_arn()).await],
            [APPROVED, NOT_PROVEN]
        );
        assert_eq!(trusting_the_role().judge(with_arn()).await, APPROVED);
    }
}
