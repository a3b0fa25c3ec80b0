//! Attestations, against the fake STS. The end-to-end tests have real signatures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use approver_aws::Instances;
use approver_aws::{Account, Attestation, Caller, Freshness, Inventory, Query};
use approver_core::Look;
use approver_core::Purpose;
use approver_core::source::Source;
use approver_core::testing::verifier_fn;
use approver_core::{Answer, Unavailable, async_trait};

use crate::*;

/// Shared tokens pass here, so any fall-back to one would show as an approval.
fn world() -> World {
    let mut world = World { now: Timestamp::now(), ..World::with(instance(ID, "10.0.1.5").in_group("workers")) };
    world.policy.allow[0].allow_shared_token = true;
    world.policy.node_roles = vec![ROLE.parse().unwrap()];
    world.policy.cluster_id = "prod".parse().ok();
    world
}

fn attested(world: &World) -> Csr {
    world.cloud.attest(Csr::bootstrap(NAME), &session(ID), "prod")
}

fn proof_of(csr: &Csr) -> String {
    csr.clone().build().metadata.annotations.unwrap()[Attestation::ANNOTATION].clone()
}

#[tokio::test]
async fn a_shared_token_with_a_proof_passes_outside_any_window() {
    let mut world = world();
    world.policy.allow[0].allow_shared_token = false;
    world.cloud.insert(worker().with(|it| it.launch_time = None));
    assert_eq!(
        world.decide(attested(&world)).await.message,
        format!("{ID}, of the group \"workers\", asked with its attestation")
    );
}

#[tokio::test]
async fn a_proof_is_good_for_one_key_one_cluster_one_role_and_one_instance() {
    let world = world();
    let by = |arn: &str| world.cloud.attest(Csr::bootstrap(NAME), arn, "prod");
    for (csr, expected) in [
        (Csr::bootstrap(NAME).annotation(Attestation::ANNOTATION, &proof_of(&attested(&world))), NOT_PROVEN),
        (world.cloud.attest(Csr::bootstrap(NAME), &session(ID), "staging"), NOT_PROVEN),
        (world.cloud.attest(bootstrap(), &session(ID), "staging"), NOT_PROVEN),
        (by(&session(ID).replace("123456789012", "999999999999")), MISMATCH),
        (by(&session(ID).replace("nodes", "ci")), NOT_PROVEN),
        (by(&session("alice")), NOT_PROVEN),
        (by("arn:aws:iam::123456789012:user/alice"), NOT_PROVEN),
        (attested(&world).by("someone", ["system:bootstrappers"]), NOT_PROVEN),
        (attested(&world).group("system:bootstrappers:instance:junk"), NOT_PROVEN),
        (by(&session("i-0aaaaaaaaaaaaaaa0")), NOT_FOUND),
        (by(&session(OTHER_ID)), MISMATCH),
        (world.cloud.attest(bootstrap(), &session(OTHER_ID), "prod"), MISMATCH),
    ] {
        assert_eq!(world.judge(csr.clone()).await, expected, "{csr:?}");
    }
}

#[tokio::test]
async fn a_listed_role_of_another_account_does_not_own_this_accounts_instance() {
    let mut world = world();
    world.policy.node_roles.push("arn:aws:iam::999999999999:role/nodes".parse().unwrap());
    let csr = world.cloud.attest(Csr::bootstrap(NAME), &session(ID).replace("123456789012", "999999999999"), "prod");
    assert_eq!(world.judge(csr).await, MISMATCH);
}

#[tokio::test]
async fn a_proof_is_good_for_15_minutes_and_5_of_skew() {
    let mut world = world();
    let csr = attested(&world);
    let date = proof_of(&csr).split_once("X-Amz-Date=").unwrap().1[..16].parse::<Timestamp>().unwrap();
    for (seconds, expected) in [(-301, NOT_PROVEN), (-300, APPROVED), (900, APPROVED), (901, NOT_PROVEN)] {
        world.now = date + SignedDuration::from_secs(seconds);
        assert_eq!(world.judge(csr.clone()).await, expected, "{seconds}");
    }
    for (filed_after, cause) in [(300, "is over 15 minutes old"), (301, "check the node's clock")] {
        let mut csr = csr.clone().build();
        csr.metadata.creation_timestamp = Some((date + SignedDuration::from_secs(filed_after)).into());
        let message = world.decide_on(csr).await.message;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn a_proof_that_is_not_exactly_as_expected_never_reaches_sts() {
    let world = world();
    let (csr, good) = {
        let csr = attested(&world);
        (csr.clone(), proof_of(&csr))
    };
    let padded = |size: usize| format!("{good}&X-Amz-Security-Token={}", "A".repeat(size - good.len() - 22));
    for (proof, cause) in [
        (good.replace("%3Bx-kube-approver-csr", ""), "does not have X-Amz-SignedHeaders="),
        (good.replace("%3Bx-kube-approver-cluster", ""), "does not have X-Amz-SignedHeaders="),
        (good.replace("GetCallerIdentity", "AssumeRole"), "does not have Action="),
        (format!("{good}&RoleArn=x"), "unknown parameter"),
        (format!("{good}&action=AssumeRole"), "unknown parameter"),
        (format!("https://evil.example/?{good}"), "unknown parameter"),
        (format!("{good}&%41ction=GetCallerIdentity"), "repeats a parameter"),
        (format!("{good}#@evil.example"), "garbled"),
        (format!("{good}%0d%0aHost:evil.example"), "garbled"),
        (format!("{good}&X-Amz-Security-Token="), "garbled"),
        (good.replace("&X-Amz-Expires=900", ""), "has no X-Amz-Expires"),
        (good.replace("X-Amz-Date=", "X-Amz-Date=%2B"), "no readable X-Amz-Date"),
        (String::new(), "does not have Action="),
        (padded(8193), "over 8 KiB"),
    ] {
        let lookups = world.cloud.lookups();
        let decision = world.decide(csr.clone().annotation(Attestation::ANNOTATION, &proof)).await;
        assert!(
            decision.reason.code() == "RequesterNotProven" && decision.message.contains(cause),
            "{proof}: {decision:?}"
        );
        assert_eq!(world.cloud.lookups() - lookups, 1, "only EC2 may be asked");
    }
    assert!(
        world.decide(csr.annotation(Attestation::ANNOTATION, &padded(8192))).await.message.contains("refused by STS")
    );
}

#[tokio::test]
async fn sts_is_asked_last_and_settles_an_ambiguous_name() {
    let mut world = world();
    world.nodes.insert(ID.into(), NodeState::new(true, None));
    assert_eq!(world.judge(attested(&world)).await, "hold NodeExists");
    let unlisted = world.cloud.attest(Csr::bootstrap("ip-10-0-9-9.ec2.internal"), &session(ID), "prod");
    assert_eq!(world.judge(unlisted).await, NOT_FOUND);
    assert_eq!(world.cloud.lookups(), 2);

    world.nodes.clear();
    world.cloud.insert(instance("i-00000000000000001", "10.0.1.5").in_group("workers"));
    assert_eq!(world.decide(attested(&world)).await.instance.as_deref(), Some(ID));
}

#[tokio::test]
async fn without_a_cluster_id_a_proof_is_held_and_without_roles_the_id_is_refused() {
    let mut world = world();
    world.policy.node_roles.clear();
    assert_eq!(world.policy.validate(), Err(approver_aws::PolicyError::AttestationNeedsRoles));

    world.policy.cluster_id = None;
    let decision = world.decide(attested(&world)).await;
    assert!(decision.reason.code() == "RequesterNotProven" && decision.message.contains("aws.clusterId"));
}

#[tokio::test]
async fn sts_is_given_the_checked_query_and_our_own_headers() {
    struct Witness(StaticInventory);

    #[async_trait]
    impl Inventory for Witness {
        async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
            self.0.find_in(account, query, freshness, look).await
        }

        async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
            Err(Unavailable::new(format!("{} {:?}", attestation.query(), attestation.headers())))
        }
    }

    let world = world();
    let csr = attested(&world).build();
    let approver = Approver::new(AwsVerifier::new(world.policy, Arc::new(Witness(world.cloud))).unwrap());
    let seen = approver.evaluate(&csr, &world.nodes).await.message;
    let hash = hex::encode(approver_core::csr::sha256(&csr).unwrap());
    assert!(seen.starts_with("Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Algorithm="), "{seen}");
    assert!(
        seen.ends_with(&format!(r#"[("x-kube-approver-cluster", "prod"), ("x-kube-approver-csr", "{hash}")]"#)),
        "{seen}"
    );
}

#[tokio::test]
async fn only_a_proof_for_a_configured_region_reaches_sts() {
    let mut world = world();
    world.policy.region = "us-east-1".parse().ok();
    world.policy.accounts.push(Account::default().in_region("eu-west-1".parse().unwrap()));
    for (region, said) in [("us-east-1", "refused by STS"), ("eu-west-1", "refused by STS"), ("eu-west-2", "neither")] {
        let proof = proof_of(&attested(&world)).replace("=fake", &format!("=key/20270101/{region}/sts/aws4_request"));
        let decision = world.decide(Csr::bootstrap(NAME).annotation(Attestation::ANNOTATION, &proof)).await;
        assert!(decision.reason.code() == "RequesterNotProven" && decision.message.contains(said), "{decision:?}");
    }
}

#[tokio::test]
async fn every_spelling_of_a_proof_is_the_same_copyable_proof() {
    let world = world();
    let verifier = AwsVerifier::new(world.policy.clone(), world.cloud.clone()).unwrap();
    let teller =
        Approver::new(verifier_fn(move |it| Ok(Answer::proven(verifier.replayable_proof(it).unwrap_or_default()))));
    let copyable = async |csr: Csr| teller.judge(&csr.build(), Purpose::Forecast).await.message;
    let spelled = async |proof: &str| copyable(Csr::bootstrap(NAME).annotation(Attestation::ANNOTATION, proof)).await;
    let proof = proof_of(&attested(&world));
    let original = spelled(&proof).await;
    for other in [
        Vec::from_iter(proof.rsplit('&')).join("&"),
        proof.replace('&', "&&"),
        proof.replace("X-Amz-Signature", "X-Amz-%53ignature"),
        proof.replace(&original, &original.to_uppercase()),
    ] {
        assert_eq!(spelled(&other).await, original, "{other}");
    }
    assert_ne!(copyable(attested(&world)).await, original);
    assert_eq!(copyable(bootstrap()).await, "");
}

#[tokio::test]
async fn with_several_accounts_what_sts_has_said_is_enough_to_hold_a_request_and_never_to_decide_it() {
    /// Only the first call to STS works.
    struct Once(StaticInventory, AtomicUsize);

    #[async_trait]
    impl Inventory for Once {
        async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
            self.0.find_in(account, query, freshness, look).await
        }

        async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
            match self.1.fetch_add(1, Ordering::Relaxed) {
                0 => self.0.caller(attestation).await,
                _ => Err(Unavailable::new("STS was asked again")),
            }
        }
    }

    // On what STS said at first, the one would be approved and the other denied.
    for name in [NAME, "ip-10-0-1-50.ec2.internal"] {
        let mut world = world();
        world.policy.accounts.push(Account::default().in_region("eu-west-1".parse().unwrap()));
        let csr = world.cloud.attest(Csr::bootstrap(name), &session(ID), "prod").build();
        let inventory = Once(world.cloud.clone(), AtomicUsize::new(0));
        let approver = Approver::new(AwsVerifier::new(world.policy, inventory).unwrap());
        world.cloud.insert(worker().with(|it| it.state = "terminated".into()));
        for _ in 0..3 {
            assert_eq!(approver.evaluate(&csr, &world.nodes).await.reason.code(), "InstanceNotFound");
        }
        world.cloud.insert(worker());
        assert_eq!(approver.evaluate(&csr, &world.nodes).await.message, "STS was asked again");
    }
}

#[tokio::test]
async fn with_several_accounts_neither_a_refusal_nor_anothers_proof_is_remembered() {
    struct RefusesOnce(StaticInventory, AtomicUsize);

    #[async_trait]
    impl Inventory for RefusesOnce {
        async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
            self.0.find_in(account, query, freshness, look).await
        }

        async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
            let is_first = self.1.fetch_add(1, Ordering::Relaxed) == 0;
            if is_first { Ok(Caller::Refused("InvalidClientTokenId".into())) } else { self.0.caller(attestation).await }
        }
    }

    let mut world = world();
    world.policy.accounts.push(Account::default().in_region("eu-west-1".parse().unwrap()));
    let (own, unlisted) = (attested(&world), world.cloud.attest(Csr::bootstrap(NAME), &session(OTHER_ID), "prod"));
    world.cloud.insert(instance(OTHER_ID, "10.0.1.50").with(|it| it.state = "terminated".into()));
    let approver =
        Approver::new(AwsVerifier::new(world.policy, RefusesOnce(world.cloud, AtomicUsize::new(0))).unwrap());
    for (csr, expected) in [(own.clone(), "RequesterNotProven"), (unlisted, "InstanceNotFound"), (own, "AutoApproved")]
    {
        assert_eq!(approver.evaluate(&csr.build(), &world.nodes).await.reason.code(), expected);
    }
}
