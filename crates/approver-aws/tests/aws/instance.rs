//! Rule 4, and what happens when AWS fails or changes its answer.

use std::sync::Arc;

use approver_aws::{Account, Instances};
use approver_aws::{Freshness, Inventory, PolicyError, Query};
use approver_core::Look;
use approver_core::async_trait;
use serde_json::json;

use crate::*;

const NOT_ALLOWED: &str = "hold InstanceNotAllowed";
const NOT_ACTIVE: &str = "hold InstanceNotActive";
const PROFILE: &str = "arn:aws:iam::123456789012:instance-profile/karpenter";

#[tokio::test]
async fn an_instance_may_take_each_of_its_names_and_is_found_by_each() {
    let mut world = World::new();
    world.policy.domains = vec!["Corp.Example.".parse().unwrap()];
    world.policy.region = "eu-west-1".parse().ok();
    let names = ["ip-10-0-1-5", ID].into_iter().flat_map(|host| {
        ["", ".ec2.internal", ".eu-west-1.compute.internal", ".corp.example"].map(|domain| format!("{host}{domain}"))
    });
    for name in names.chain(["10.0.1.5".into()]) {
        assert_eq!(world.judge(bootstrap_by(ID, &name)).await, APPROVED, "{name}");
        assert_eq!(world.judge(Csr::serving(&name, [&name])).await, APPROVED, "{name}");
    }

    world.cloud.insert(worker().with(|it| it.private_dns_name = Some("odd.example".into())));
    assert_eq!(world.judge(Csr::serving("odd.example", ["10.0.1.5"])).await, APPROVED);
    assert_eq!(world.judge(serving([NAME])).await, NOT_FOUND, "its address alone does not give it the name");
}

#[tokio::test]
async fn an_unknown_domain_is_held_and_the_setting_is_named() {
    let (world, name) = (World::new(), "ip-10-0-1-5.corp.example");
    for csr in [bootstrap_by(ID, name), Csr::serving(name, ["10.0.1.5"]), serving([name])] {
        assert_eq!(world.judge(csr.clone()).await, "hold UnknownDomain");
        assert!(world.decide(csr).await.message.contains("\"corp.example\" is yours, add it to aws.domains"));
    }
}

#[tokio::test]
async fn a_request_that_beats_ec2_is_held_until_the_instance_and_its_name_show() {
    let world = World { cloud: StaticInventory::default(), ..World::new() };
    for csr in [bootstrap(), serving([NAME])] {
        world.cloud.insert(worker().with(|it| it.state = "terminated".into()));
        assert_eq!(world.judge(csr.clone()).await, NOT_FOUND);
        world.cloud.insert(worker().with(|it| it.private_dns_name = None));
        assert_eq!(world.judge(csr.clone()).await, NOT_FOUND);
        world.cloud.insert(worker());
        assert_eq!(world.judge(csr).await, APPROVED);
    }
}

#[tokio::test]
async fn an_empty_dns_name_holds_only_what_depends_on_it() {
    let world = World::with(worker().with(|it| it.private_dns_name = None));
    assert_eq!(world.judge(bootstrap_by(ID, ID)).await, APPROVED);
    assert_eq!(world.judge(Csr::serving(ID, ["10.0.1.5"])).await, APPROVED);
    assert_eq!(world.judge(Csr::serving(ID, [NAME])).await, NOT_FOUND);
    assert_eq!(world.judge(Csr::serving(ID, [NAME, "10.0.9.9"])).await, NOT_OWNED);

    world.cloud.insert(worker().with(|it| it.private_ip = None));
    assert_eq!(world.judge(Csr::serving(ID, ["10.0.1.5"])).await, NOT_FOUND);
}

#[tokio::test]
async fn of_several_instances_with_one_name_only_live_admitted_ones_count() {
    let (mut world, twin) = (World::new(), || instance("i-00000000000000001", "10.0.1.5").in_group("workers"));
    for state in ["terminated", "shutting-down"] {
        world.cloud.insert(twin().with(|it| it.state = state.into()));
        assert_eq!(world.decide(serving([NAME])).await.instance.as_deref(), Some(ID));
    }
    world.cloud.insert(twin().in_group("other"));
    assert_eq!(world.decide(serving([NAME])).await.instance.as_deref(), Some(ID));

    world.cloud.insert(twin().with(|it| it.vpc_id = Some("vpc-0bbb2222".into())));
    assert_eq!(world.judge(serving([NAME])).await, "hold InstanceAmbiguous");
    assert_eq!(world.judge(bootstrap()).await, APPROVED, "an id is never ambiguous");

    world.policy.allow = vec![Allow::asg("neither")];
    assert_eq!(world.judge(serving([NAME])).await, NOT_ALLOWED);

    world.policy.allow = vec![Allow::asg("workers")];
    world.policy.vpc_ids = vec!["vpc-0aaa1111".parse().unwrap()];
    assert_eq!(world.judge(serving([NAME])).await, APPROVED);
    assert_eq!(world.judge(bootstrap_by("i-00000000000000001", NAME)).await, NOT_FOUND);
}

#[tokio::test]
async fn every_field_of_an_allow_entry_must_hold() {
    let tagged = worker().with(|it| {
        it.profile = Some(PROFILE.into());
        it.tags.insert("pool".into(), "default".into());
        it.group.as_mut().unwrap().tags.insert("cluster".into(), "owned".into());
    });
    let groupless = tagged.clone().with(|it| it.group = None);
    for (entry, admits_member, admits_groupless) in [
        (json!({"asg": "workers"}), true, false),
        (json!({"asg": "work*"}), false, false),
        (json!({"asg": "Workers"}), false, false),
        (json!({"asgPattern": "w?rk*"}), true, false),
        (json!({"asgPattern": "*"}), true, false),
        (json!({"asgPattern": "work"}), false, false),
        (json!({"asgTags": {"cluster": "owned"}}), true, false),
        (json!({"asgTags": {"cluster": "shared"}}), false, false),
        (json!({"asgTags": {"cluster": "owned", "pool": "default"}}), false, false),
        (json!({"instanceProfile": PROFILE}), true, true),
        (json!({"instanceProfile": format!("{PROFILE}2")}), false, false),
        (json!({"instanceProfile": PROFILE, "instanceTags": {"pool": "default"}}), true, true),
        (json!({"instanceProfile": PROFILE, "instanceTags": {"pool": "gpu"}}), false, false),
        (json!({"instanceProfile": PROFILE, "asg": "other"}), false, false),
    ] {
        for (instance, admits) in [(&tagged, admits_member), (&groupless, admits_groupless)] {
            let policy = serde_json::from_value(json!({"allow": [{"asg": "unrelated"}, entry]})).unwrap();
            let world = World { policy, ..World::with(instance.clone()) };
            assert_eq!(world.judge(bootstrap()).await, if admits { APPROVED } else { NOT_ALLOWED }, "{entry}");
        }
    }
}

#[test]
fn a_policy_that_admits_nobody_or_anybody_is_refused() {
    let refusal = |entries: Vec<Allow>| AwsVerifier::new(Policy::allowing(entries), StaticInventory::default()).err();
    let mut tags_alone = Allow::default();
    tags_alone.instance_tags.insert("pool".into(), "default".into());
    assert_eq!(refusal(vec![]), Some(PolicyError::NothingAllowed));
    assert_eq!(refusal(vec![Allow::default()]), Some(PolicyError::EntryTooWide));
    assert_eq!(refusal(vec![Allow::asg("a"), tags_alone]), Some(PolicyError::EntryTooWide));
    assert_eq!(refusal(vec![Allow::asg("")]), Some(PolicyError::EmptyGroupName));
    assert!(serde_json::from_value::<Allow>(json!({"asg": null, "instanceProfile": PROFILE})).is_err());
}

#[tokio::test]
async fn only_active_states_pass_and_a_draining_node_may_still_renew() {
    let active = [
        "Pending",
        "Pending:Wait",
        "InService",
        "EnteringStandby",
        "Standby",
        "ReplacingRootVolume:Wait",
        "RootVolumeReplaced",
    ];
    let inactive =
        ["Warmed:Pending", "Warmed:Running", "Detaching", "Quarantined", "Terminated", "InService:New", "Novel", ""];
    let cases = (active.map(|state| (state, APPROVED, APPROVED)).into_iter())
        .chain(inactive.map(|state| (state, NOT_ACTIVE, NOT_ACTIVE)))
        .chain(["Terminating", "Terminating:Wait"].map(|state| (state, NOT_ACTIVE, APPROVED)));
    let mut world = World::new();
    world.nodes.insert(NAME.into(), NodeState::new(false, None));
    for (state, to_join, to_stay) in cases {
        world.cloud.insert(worker().with_lifecycle(state));
        assert_eq!(world.judge(bootstrap()).await, to_join, "{state}");
        assert_eq!(world.judge(Csr::renewal(NAME)).await, to_stay, "{state}");
        assert_eq!(world.judge(serving([NAME])).await, to_stay, "{state}");
    }
    for (state, expected) in
        [("pending", APPROVED), ("stopping", NOT_ACTIVE), ("stopped", NOT_ACTIVE), ("novel", NOT_ACTIVE)]
    {
        world.cloud.insert(worker().with(|it| it.state = state.into()));
        assert_eq!(world.judge(bootstrap()).await, expected, "{state}");
    }
}

#[tokio::test]
async fn a_wildcard_name_is_denied_with_no_call_to_aws() {
    let world = World::new();
    assert_eq!(world.judge(Csr::bootstrap("*")).await, "deny BadSubject");
    assert_eq!(world.cloud.lookups(), 0);
}

#[tokio::test]
async fn a_failure_of_aws_neither_approves_nor_denies() {
    let world = World::new();
    world.cloud.fail("timed out");
    for csr in [bootstrap(), bootstrap_by(ID, OTHER_NAME), serving(["10.0.9.9"])] {
        assert_eq!(world.judge(csr).await, "hold Unavailable");
    }
    world.cloud.recover();
    assert_eq!(world.judge(bootstrap()).await, APPROVED);
}

#[tokio::test]
async fn a_denial_never_rests_on_cached_facts() {
    struct Stale(StaticInventory);

    #[async_trait]
    impl Inventory for Stale {
        async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
            match freshness {
                Freshness::Recent => Ok(vec![Arc::new(worker())]),
                Freshness::Now => self.0.find_in(account, query, freshness, look).await,
            }
        }
    }

    let world = World::with(worker().with_sans(["10.0.1.77"]));
    let approver = Approver::new(AwsVerifier::new(world.policy, Stale(world.cloud.clone())).unwrap());
    let csr = serving(["10.0.1.77"]).build();
    assert_eq!(approver.evaluate(&csr, &world.nodes).await.reason.code(), "AutoApproved");
    world.cloud.fail("down");
    assert_eq!(approver.evaluate(&csr, &world.nodes).await.reason.code(), "Unavailable");
}

fn named(instance: Instance, name: &str) -> Instance {
    instance.with(|it| drop(it.tags.insert("Name".into(), name.into())))
}

#[tokio::test]
async fn a_tag_gives_a_name_only_when_asked_for_and_only_to_one_instance() {
    let mut world = World::with(named(worker(), "db-1"));
    assert_eq!(world.judge(bootstrap_by(ID, "db-1")).await, MISMATCH);

    world.policy.node_name_tag = Some("Name".into());
    assert_eq!(world.judge(bootstrap_by(ID, "db-1")).await, APPROVED);
    assert_eq!(world.judge(Csr::serving("db-1", ["db-1", NAME])).await, APPROVED);
    assert_eq!(world.judge(serving(["db-1"])).await, NOT_OWNED, "it is a SAN only as the node's own name");

    world.cloud.insert(named(instance(OTHER_ID, "10.0.1.50").in_group("workers"), "db-1"));
    assert_eq!(world.judge(bootstrap_by(ID, "db-1")).await, "hold InstanceAmbiguous");
    assert_eq!(world.judge(bootstrap()).await, APPROVED);

    world.cloud.insert(named(worker().in_group("other"), "db-1"));
    assert_eq!(world.judge(bootstrap_by(ID, "db-1")).await, NOT_ALLOWED);
}

#[tokio::test]
async fn a_tag_cannot_give_a_name_that_ec2_assigns() {
    for stolen in [OTHER_NAME, OTHER_ID, "ip-10-0-1-50", "10.0.1.50"] {
        let mut world = World::with(named(worker(), stolen));
        world.policy.node_name_tag = Some("Name".into());
        assert_eq!(world.judge(bootstrap_by(ID, stolen)).await, MISMATCH, "{stolen}");
    }
}

#[test]
fn a_query_matches_its_own_instance_and_no_other() {
    let (own, other) = (named(worker(), "db-1"), named(instance(OTHER_ID, "10.0.1.50"), "db-10"));
    for query in [
        Query::Id(ID.parse().unwrap()),
        Query::PrivateIp([10, 0, 1, 5].into()),
        Query::PrivateDnsName(NAME.parse().unwrap()),
        Query::Tag { key: "Name".into(), value: "db-1".parse().unwrap() },
    ] {
        assert!(query.matches(&own) && !query.matches(&other), "{query:?}");
    }
}

#[tokio::test]
async fn an_inventory_works_through_an_arc() {
    let shared: Arc<dyn Inventory> = Arc::new(World::new().cloud);
    assert_eq!(
        Inventory::find_in(&shared, &Account::default(), &Query::Id(ID.parse().unwrap()), Freshness::Now, Look::First)
            .await,
        Ok(vec![Arc::new(worker())])
    );
}

#[tokio::test]
async fn a_name_tag_is_compared_ignoring_case_and_waited_for() {
    let mut world = World::new();
    world.policy.node_name_tag = Some("Name".into());
    let by_session = Csr::serving("web-a1", ["web-a1"]).extra("arn", &session(ID));
    for csr in [bootstrap_by(ID, "web-a1"), Csr::serving("web-a1", ["web-a1"]), by_session] {
        for not_yet in [worker(), named(worker(), "unnamed")] {
            world.cloud.insert(not_yet);
            assert_eq!(world.judge(csr.clone()).await, NOT_FOUND);
            assert!(world.decide(csr.clone()).await.message.contains("tag \"Name\""));
        }
        world.cloud.insert(named(worker(), "Web-A1"));
        assert_eq!(world.judge(csr).await, APPROVED);
    }

    world.cloud.insert(named(instance(OTHER_ID, "10.0.1.50").in_group("workers"), "WEB-a1"));
    assert_eq!(world.judge(bootstrap_by(ID, "web-a1")).await, "hold InstanceAmbiguous");
}

#[tokio::test]
async fn an_instance_with_a_resource_based_name_may_take_the_names_of_its_primary_address() {
    let by_id = worker().with_sans(["10.0.1.77"]).with(|it| it.private_dns_name = Some(format!("{ID}.ec2.internal")));
    let mut world = World::with(by_id);
    for csr in [bootstrap(), bootstrap_by(ID, "ip-10-0-1-5"), serving([NAME, ID])] {
        assert_eq!(world.judge(csr).await, APPROVED);
    }
    assert_eq!(world.judge(bootstrap_by(ID, "ip-10-0-1-77.ec2.internal")).await, MISMATCH);

    world.nodes.insert(NAME.into(), NodeState::new(true, None));
    assert_eq!(world.judge(bootstrap_by(ID, ID)).await, "hold NodeExists");
}

#[tokio::test]
async fn a_name_is_waited_for_while_ec2_lists_none_unless_it_is_the_tags() {
    let mut world = World::with(named(worker(), "db-1").with(|it| it.private_dns_name = None));
    world.policy.node_name_tag = Some("Name".into());
    for (san, expected) in [("db-2", NOT_FOUND), ("db-1", NOT_OWNED)] {
        assert_eq!(world.judge(Csr::serving(ID, [san])).await, expected, "{san}");
    }
}
