//! Several accounts and regions.

use std::time::Duration;

use approver_aws::Instances;
use approver_aws::{Account, Freshness, Inventory, PolicyError, Query};
use approver_core::identity::{Fingerprint, NodeIdentity, Origin};
use approver_core::source::{Fate, Source};
use approver_core::testing::no_nodes;
use approver_core::{Look, Unavailable, async_trait};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::*;

const THEIRS: &str = "210987654321";
const THEIR_ID: &str = "i-0bbbbbbbbbbbbbbb0";
const THEIR_NAME: &str = "ip-10-9-0-5.ec2.internal";
const NOT_ALLOWED: &str = "hold InstanceNotAllowed";
const UNAVAILABLE: &str = "hold Unavailable";

fn theirs() -> Account {
    Account::of(format!("arn:aws:iam::{THEIRS}:role/reader").parse().unwrap())
}

fn their_worker(ip: &str) -> Instance {
    instance(THEIR_ID, ip).in_group("workers").in_account(THEIRS)
}

fn policy(value: serde_json::Value) -> Policy {
    serde_json::from_value(value).unwrap()
}

/// Both accounts' groups named `workers` are allowed.
fn two_accounts() -> World {
    let mut world = World::new();
    world.policy =
        policy(json!({"region": "us-east-1", "allow": [{"asg": "workers"}, {"asg": "workers", "account": THEIRS}]}));
    world.policy.accounts.push(theirs());
    world.cloud.insert(their_worker("10.9.0.5"));
    world
}

#[tokio::test]
async fn an_entry_admits_from_one_account() {
    for (allow, expected) in [
        (json!({"asg": "workers"}), [APPROVED, NOT_ALLOWED]),
        (json!({"asgPattern": "*"}), [APPROVED, NOT_ALLOWED]),
        (json!({"asg": "workers", "account": THEIRS}), [NOT_ALLOWED, APPROVED]),
        (json!({"asg": "workers", "account": "123456789012"}), [APPROVED, NOT_ALLOWED]),
    ] {
        let mut world = two_accounts();
        world.policy.allow = vec![serde_json::from_value(allow).unwrap()];
        assert_eq!([world.judge(bootstrap()).await, world.judge(bootstrap_by(THEIR_ID, THEIR_NAME)).await], expected);
    }
}

#[tokio::test]
async fn one_address_in_two_accounts_is_ambiguous_until_the_requester_says_which() {
    let world = two_accounts();
    world.cloud.insert(their_worker("10.0.1.5"));
    assert_eq!(world.judge(serving([NAME])).await, "hold InstanceAmbiguous");
    let arn = format!("arn:aws:sts::{THEIRS}:assumed-role/nodes/{THEIR_ID}");
    assert_eq!(world.decide(serving([NAME]).extra("arn", &arn)).await.instance.unwrap(), THEIR_ID);
}

#[tokio::test]
async fn a_failing_account_holds_only_what_could_be_its_own() {
    let mut world = two_accounts();
    world.policy.node_roles = vec![ROLE.parse().unwrap()];
    world.policy.cluster_id = "prod".parse().ok();
    world.now = Timestamp::now();
    world.cloud.fail_in(&theirs(), "refused");

    let attested = world.cloud.attest(Csr::bootstrap(NAME), &session(ID), "prod");
    for ours in [bootstrap(), attested, serving([NAME]).extra("arn", &session(ID))] {
        assert_eq!(world.judge(ours).await, APPROVED);
    }
    assert_eq!(world.judge(serving([NAME])).await, UNAVAILABLE, "a twin may have its name");
    let held = world.decide(bootstrap_by(THEIR_ID, THEIR_NAME)).await;
    assert_eq!(format!("{}: {}", held.reason, held.message), format!("Unavailable: account {THEIRS}: refused"));

    let verifier = AwsVerifier::new(world.policy.clone(), world.cloud.clone()).unwrap();
    assert!(verifier.fate("i-0ccccccccccccccc0", &Origin::default()).await.is_err());
    assert_eq!(verifier.fate(ID, &Origin::default()).await, Ok(Fate::Alive));
    world.cloud.recover();
    assert_eq!(verifier.fate("i-0ccccccccccccccc0", &Origin::default()).await, Ok(Fate::Gone));
    world.cloud.insert(worker().with(|it| it.state = "terminated".into()));
    assert_eq!(verifier.fate(ID, &Origin::default()).await, Ok(Fate::Gone));
    assert_eq!(world.judge(bootstrap_by(THEIR_ID, THEIR_NAME)).await, APPROVED);
}

#[tokio::test]
async fn only_a_terminated_instance_has_ended_and_a_failing_account_hides_no_others() {
    let world = two_accounts();
    let verifier = AwsVerifier::new(world.policy.clone(), world.cloud.clone()).unwrap();
    for state in ["running", "stopped", "shutting-down", "a-state-to-come", "terminated"] {
        world.cloud.insert(worker().with(|it| it.state = state.into()));
        assert_eq!(verifier.ended().await.unwrap().contains(ID), state == "terminated");
    }
    world.cloud.fail_in(&theirs(), "refused");
    assert_eq!(verifier.ended().await, Ok([ID.to_owned()].into()));
    world.cloud.fail("down");
    assert!(verifier.ended().await.is_err());
}

#[tokio::test]
async fn a_request_that_carries_its_account_asks_no_other() {
    let world = two_accounts();
    world.cloud.fail_in(&Account::default(), "refused");
    let by = |account: &str| {
        Csr::bootstrap(THEIR_NAME).by(&format!("aws:{account}:instance:i-0ccccccccccccccc0"), ["system:bootstrappers"])
    };
    let held = world.decide(by(THEIRS)).await;
    assert_eq!((held.reason.code(), world.cloud.lookups()), ("InstanceNotFound", 1));
    assert!(!held.message.contains("aws.accounts"), "{held:?}");

    world.cloud.recover();
    assert!(world.decide(by("999999999999")).await.message.contains("shows only to that account (aws.accounts)"));
}

#[tokio::test]
async fn a_record_says_which_account_to_ask() {
    let (world, own) = (two_accounts(), Fingerprint::of(b"own"));
    let record = |id: &str, certificate: Fingerprint| -> NodeIdentity {
        let spec = json!({
            "node": NAME,
            "account": "123456789012",
            "region": "us-east-1",
            "joined": LAUNCH,
            "recordingSince": LAUNCH,
            "certificates": [{"sha256": certificate}],
        });
        serde_json::from_value(json!({"metadata": {"name": id}, "spec": spec})).unwrap()
    };
    let judge = async |records: Vec<NodeIdentity>, csr: Csr| {
        let approver = Approver::new(AwsVerifier::new(world.policy.clone(), world.cloud.clone()).unwrap());
        let decision =
            approver.record_identities(records.into_iter().collect()).evaluate(&csr.build(), &no_nodes()).await;
        format!("{} {}", decision.verdict, decision.reason)
    };
    let with = |certificate: Fingerprint| serving([NAME]).extra(Fingerprint::EXTRA, &certificate.to_extra());
    let dead = || record("i-0ddddddddddddddd0", Fingerprint::of(b"dead"));
    assert_eq!(judge(vec![dead()], with(Fingerprint::of(b"dead"))).await, "deny CredentialMismatch");

    world.cloud.fail_in(&theirs(), "refused");
    assert_eq!(judge(vec![record(ID, own), dead()], with(own)).await, APPROVED);
    assert_eq!(judge(vec![record(ID, own)], serving([NAME])).await, APPROVED);
    assert_eq!(judge(vec![record(ID, own), dead()], serving([NAME])).await, UNAVAILABLE);
    assert_eq!(judge(vec![dead()], serving([NAME])).await, UNAVAILABLE);

    // An unknown key may be that of an awaited approval. On an open record it may be a twin's, too.
    for (kind, is_open, expected) in
        [("renewal", false, "hold CredentialUnknown"), ("renewal", true, UNAVAILABLE), ("serving", false, UNAVAILABLE)]
    {
        let (mut awaiting, awaited) =
            (record(ID, own), json!([{"kind": kind, "csr": "c", "uid": "u", "approved": LAUNCH}]));
        awaiting.spec.awaited = serde_json::from_value(awaited).unwrap();
        let standing = ("kube-approver.io/standing".to_owned(), json!({"open": is_open}).to_string());
        awaiting.metadata.annotations = Some([standing].into());
        assert_eq!(judge(vec![awaiting], with(Fingerprint::of(b"next"))).await, expected, "{kind} {is_open}");
    }
}

#[tokio::test]
async fn a_machines_fate_is_asked_of_its_own_account_or_of_all_if_that_is_read_no_more() {
    let world = two_accounts();
    world.cloud.fail_in(&Account::default(), "refused");
    let verifier = AwsVerifier::new(world.policy, world.cloud).unwrap();
    for (id, region, fate) in [("i-0ccccccccccccccc0", "us-east-1", Fate::Gone), (THEIR_ID, "eu-west-1", Fate::Alive)] {
        let mut origin = Origin::default();
        (origin.account, origin.region) = (Some(THEIRS.to_owned()), Some(region.to_owned()));
        assert_eq!(verifier.fate(id, &origin).await, Ok(fate));
    }
}

#[tokio::test]
async fn a_name_under_one_regions_domain_is_of_that_region() {
    let (mut world, west) = (World::with(worker().in_region("us-east-1")), "ip-10-0-1-5.eu-west-1.compute.internal");
    world.policy =
        policy(json!({"region": "us-east-1", "accounts": [{"region": "eu-west-1"}], "allow": [{"asg": "workers"}]}));
    world.cloud.insert(instance(THEIR_ID, "10.0.1.5").in_group("workers").in_region("eu-west-1"));
    assert_eq!(world.decide(Csr::serving(west, [west])).await.instance.unwrap(), THEIR_ID);
    assert_eq!(world.judge(bootstrap_by(THEIR_ID, NAME)).await, "hold UnknownDomain");

    world.cloud.fail_in(&world.policy.accounts[0], "down");
    assert_eq!(world.judge(serving([NAME])).await, APPROVED);
    assert_eq!(world.judge(Csr::serving("ip-10-0-1-5", ["10.0.1.5"])).await, UNAVAILABLE);
    world.policy.domains = vec!["ec2.internal".parse().unwrap()];
    assert_eq!(world.judge(serving([NAME])).await, UNAVAILABLE, "now either region may take that name");
}

/// The other account takes 10 s to fail.
struct Stalled(StaticInventory);

#[async_trait]
impl Inventory for Stalled {
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
        if account.id().is_some() {
            sleep(Duration::from_secs(10)).await;
            return Err(Unavailable::new("throttled"));
        }
        self.0.find_in(account, query, freshness, look).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_account_does_not_delay_an_instance_that_another_lists_late() {
    let (cloud, start) = (StaticInventory::default(), Instant::now());
    let approver = Approver::new(AwsVerifier::new(two_accounts().policy, Stalled(cloud.clone())).unwrap());
    let list = async {
        sleep(Duration::from_millis(2500)).await;
        cloud.insert(worker());
    };
    let (csr, nodes) = (bootstrap().build(), no_nodes());
    let (decision, ()) = tokio::join!(approver.evaluate(&csr, &nodes), list);
    assert_eq!((decision.reason.code(), start.elapsed()), ("AutoApproved", Duration::from_secs(3)));
}

#[test]
fn accounts_that_cannot_work_are_refused_or_warned_of() {
    let validate = |accounts| policy(json!({"accounts": accounts, "allow": [{"asg": "a"}]})).validate();
    let reader = format!("arn:aws:iam::{THEIRS}:role/reader");
    assert_eq!(validate(json!([{}])), Err(PolicyError::AccountNeedsRole));
    assert_eq!(validate(json!([{"region": "eu-west-1", "externalId": "x"}])), Err(PolicyError::AccountNeedsRole));
    let twice = validate(json!([{"roleArn": reader}, {"roleArn": format!("{reader}2")}]));
    assert_eq!(twice, Err(PolicyError::AccountTwice));
    assert_eq!(validate(json!([{"roleArn": reader}, {"roleArn": reader, "region": "eu-west-1"}])), Ok(()));
    assert!(serde_json::from_value::<Account>(json!({"roleArn": null, "region": "eu-west-1"})).is_err());

    let mut policy = policy(json!({"nodeRoles": [ROLE], "allow": [{"asg": "a", "account": THEIRS}]}));
    assert!(policy.warnings()[0].contains(&format!("123456789012, {THEIRS}")));
    assert!(matches!(&policy.unread_account_warnings("123456789012")[..], [only] if only.contains(THEIRS)));
    policy.accounts.push(theirs());
    assert!(policy.warnings().is_empty() && policy.unread_account_warnings("123456789012").is_empty());
}
