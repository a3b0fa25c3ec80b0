//! What a hold tells its reader to do.

use super::*;

#[tokio::test]
async fn each_hold_names_its_cause_or_the_setting_that_mends_it() {
    let mut world = World::new();
    let ends = async |world: &World, csr: Csr, end: &str| {
        let message = world.decide(csr).await.message;
        assert!(message.ends_with(end), "{message}");
    };
    ends(&world, Csr::renewal("ip-10-0-9-9"), "someone has its key, or it is in another account, region or VPC").await;
    ends(&world, Csr::bootstrap("ip-10-0-9-9"), "a new one can take a moment to show").await;

    (world.policy.allow[0].allow_shared_token, world.now) = (true, LAUNCH + SignedDuration::from_hours(24));
    ends(&world, Csr::bootstrap(NAME), "or see aws.launchWindow").await;
    world.cloud.insert(instance(OTHER_ID, "10.0.1.5").in_group("workers"));
    ends(&world, serving([NAME]), "set aws.vpcIds, or name nodes by instance id").await;

    world.cloud.fail("refused");
    assert_eq!(world.decide(bootstrap()).await.message, "refused", "a lone account is not named");
}
