//! `instanceProfilePattern` and `extraIpPrefixes`.

use approver_core::checks::PrimaryAddressesOnly;
use approver_core::testing::no_nodes;
use serde_json::{Value, json};

use super::*;

const PROFILES: &str = "arn:aws:iam::123456789012:instance-profile";
const NOT_ALLOWED: &str = "hold InstanceNotAllowed";

fn allowing(instance: Instance, entries: Value) -> World {
    World { policy: serde_json::from_value(json!({"allow": entries})).unwrap(), ..World::with(instance) }
}

#[tokio::test]
async fn a_pattern_admits_the_profiles_under_its_path() {
    for (profile, expected) in [
        (Some(format!("{PROFILES}/karpenter/us-east-1/prod/5f1c/prod_123")), APPROVED),
        (Some(format!("{PROFILES}/karpenter/us-east-1/prod-2/prod_123")), NOT_ALLOWED),
        (Some(format!("{PROFILES}/x/karpenter/us-east-1/prod/prod_123")), NOT_ALLOWED),
        (None, NOT_ALLOWED),
    ] {
        let instance = worker().with(|it| (it.group, it.profile) = (None, profile));
        let world =
            allowing(instance, json!([{"instanceProfilePattern": format!("{PROFILES}/karpenter/us-east-1/prod/*")}]));
        assert_eq!(world.judge(bootstrap()).await, expected);
    }
}

#[test]
fn no_pattern_reaches_across_a_partition_or_an_account() {
    let error = |entry: Value| serde_json::from_value::<Policy>(json!({"allow": [entry]})).unwrap_err().to_string();
    for pattern in [
        "*",
        "arn:*:iam::123456789012:instance-profile/a",
        "arn:aws*:iam::123456789012:instance-profile/a",
        "arn:aws{,-cn}:iam::123456789012:instance-profile/a",
        "arn:aws:iam::*:instance-profile/a",
        "arn:aws:iam::12345678901?:instance-profile/a",
        "arn:aws:iam::123456789012:*",
        "arn:aws:iam::123456789012:role/*",
        "arn:aws:iam::123456789012:instance-profile/",
    ] {
        assert!(error(json!({"instanceProfilePattern": pattern})).contains("no wildcard before the path"), "{pattern}");
    }
    let both = json!({"instanceProfilePattern": format!("{PROFILES}/*"), "account": "210987654321"});
    assert!(error(both).contains("names two accounts"));
    assert!(error(json!({"account": "210987654321"})).contains("an allow entry needs"));
}

#[tokio::test]
async fn extra_addresses_are_only_for_the_instances_that_their_entry_admits() {
    let vpn = |mut entry: Value| {
        entry["extraIpPrefixes"] = json!(["100.64.0.0/10", "fd7a::/48"]);
        entry
    };
    let world = allowing(worker(), json!([vpn(json!({"asg": "workers"}))]));
    assert_eq!(world.judge(serving([NAME, "10.0.1.5", "100.64.0.7", "fd7a::7"])).await, APPROVED);
    for foreign in ["100.128.0.1", "10.0.1.50", "vpn.example"] {
        assert_eq!(world.judge(serving(["100.64.0.7", foreign])).await, NOT_OWNED);
    }

    let profile = format!("{PROFILES}/nodes");
    let with_profile = || worker().with(|it| it.profile = Some(profile.clone()));
    let in_no_group = || with_profile().with(|it| it.group = None);
    let tagged = || with_profile().with(|it| it.tags = [("vpn".to_owned(), "no".to_owned())].into());
    let (by_group, by_profile) = (json!({"asg": "workers"}), json!({"instanceProfile": profile}));
    let by_tag = json!({"asg": "workers", "instanceTags": {"vpn": "yes"}});
    let other_pattern = json!({"instanceProfilePattern": format!("{PROFILES}/vpn/*")});
    // It is denied only if no fact that is still to be listed could make the address its own.
    for (instance, admitting, extra, expected) in [
        (with_profile(), &by_group, json!({"asg": "vpn"}), NOT_OWNED),
        (with_profile().in_group("new"), &by_group, by_group.clone(), NOT_ALLOWED),
        (in_no_group(), &by_profile, json!({"asg": "vpn"}), NOT_ALLOWED),
        (in_no_group(), &by_profile, other_pattern.clone(), NOT_OWNED),
        (worker(), &by_group, json!({"asg": "vpn"}), NOT_OWNED),
        (worker(), &by_group, by_profile.clone(), NOT_ALLOWED),
        (worker(), &by_group, other_pattern, NOT_ALLOWED),
        (worker(), &by_group, by_tag.clone(), NOT_ALLOWED),
        (tagged(), &by_group, by_tag, NOT_OWNED),
    ] {
        let world = allowing(instance, json!([admitting, vpn(extra.clone())]));
        assert_eq!(world.judge(serving(["100.64.0.7"])).await, expected, "{extra}");
    }
}

#[tokio::test]
async fn an_extra_address_is_primary_and_a_pods_in_the_same_prefix_is_not() {
    let entry = json!([{"asg": "workers", "extraIpPrefixes": ["100.64.0.0/10"]}]);
    let World { policy, cloud, .. } = allowing(worker().with_sans(["100.64.9.9"]), entry);
    let approver = Approver::new(AwsVerifier::new(policy, cloud).unwrap()).check(PrimaryAddressesOnly);
    for (address, reason) in [("100.64.0.7", "AutoApproved"), ("100.64.9.9", "AddressNotPrimary")] {
        assert_eq!(approver.evaluate(&serving([address]).build(), &no_nodes()).await.reason.code(), reason);
    }
}
