//! Denials are deserved: an honest node gets none for a fact that is missing, late or in another case.

use std::cell::Cell;

use approver_aws::{Account, Instances};
use approver_aws::{Attestation, Caller, CliOutput, Freshness, Inventory, Query};
use approver_core::Look;
use approver_core::{Unavailable, Verdict, async_trait};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::*;

const BY_ID: &str = "i-0123456789abcdef0.ec2.internal";
const PUBLIC: &str = "ec2-203-0-113-5.compute-1.amazonaws.com";
const POD: &str = "ip-10-0-1-77.ec2.internal";
const NODE_NAMES: [&str; 7] = [NAME, "ip-10-0-1-5", "ip-10-0-1-5.corp.example", ID, BY_ID, "10.0.1.5", "web-a1"];
const SANS: [&str; 8] = [NAME, BY_ID, "10.0.1.5", "203.0.113.5", PUBLIC, "10.0.1.77", POD, "2001:db8::5"];

/// Each is something that EC2 may not have filled in, by the keys that hold it.
const FACTS: [&[&str]; 9] = [
    &["PrivateDnsName"],
    &["PublicDnsName"],
    &["PrivateIpAddress", "PublicIpAddress", "NetworkInterfaces"],
    &["Tags"],
    &["LaunchTime"],
    &["VpcId"],
    &["IamInstanceProfile"],
    &["AutoScalingInstances"],
    &["Reservations"],
];
/// A fresh read that has the primary address and lacks these cannot be told from a foreign request. So
/// they may only be late.
const ADDED_LATER: [&[&str]; 3] = [&["PublicIpAddress"], &["PrivateIpAddresses"], &["Ipv6Addresses"]];

#[derive(Clone, Debug)]
struct Case {
    has_resource_name: bool,
    node: &'static str,
    proof: &'static str,
    /// None, for a client certificate.
    sans: Vec<&'static str>,
    missing: Vec<&'static [&'static str]>,
    /// Missing from what is cached, and there when EC2 is asked again.
    late: Vec<&'static [&'static str]>,
    /// Whether EC2 leaves a missing name empty, or out.
    leaves_empty: bool,
    /// Whether EC2, and whether the request, spells its names in upper case.
    shouts: (bool, bool),
}

fn cases() -> impl Strategy<Value = Case> {
    let proofs = ["node", "session", "token", "username", "shared", "attested"];
    let sans = prop_oneof![Just(vec![]), subsequence(&SANS, 1..5)];
    let (missing, late) = (subsequence(&FACTS, 0..4), subsequence([&FACTS[..], &ADDED_LATER].concat(), 0..3));
    (any::<[bool; 4]>(), select(&NODE_NAMES), select(proofs.to_vec()), sans, missing, late).prop_map(
        |([has_resource_name, leaves_empty, ec2, request], node, proof, sans, missing, late)| Case {
            has_resource_name,
            node,
            proof,
            sans,
            missing,
            late,
            leaves_empty,
            shouts: (ec2, request),
        },
    )
}

struct Lagging {
    cached: StaticInventory,
    fresh: StaticInventory,
}

#[async_trait]
impl Inventory for Lagging {
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
        if freshness == Freshness::Now { &self.fresh } else { &self.cached }
            .find_in(account, query, freshness, look)
            .await
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        self.fresh.caller(attestation).await
    }
}

fn spell(text: &str, shouts: bool) -> String {
    if shouts { text.to_uppercase() } else { text.to_owned() }
}

impl Case {
    /// What AWS says, less these facts. The last holder of the address is still listed too.
    fn cloud(&self, without: &[&[&str]]) -> StaticInventory {
        let name = |text| spell(text, self.shouts.0);
        let own_name = name(if self.has_resource_name { BY_ID } else { NAME });
        let pod = json!({"PrivateIpAddress": "10.0.1.77", "PrivateDnsName": name(POD)});
        let interface = json!({
            "PrivateIpAddress": "10.0.1.5", "PrivateDnsName": own_name,
            "PrivateIpAddresses": [pod], "Ipv6Addresses": [{"Ipv6Address": "2001:db8::5"}],
        });
        let own = json!({
            "InstanceId": ID, "State": {"Name": "running"}, "VpcId": "vpc-0aaa1111", "LaunchTime": Timestamp::now(),
            "IamInstanceProfile": {"Arn": "arn:aws:iam::123456789012:instance-profile/nodes"},
            "Tags": [{"Key": "Name", "Value": name("web-a1")}], "NetworkInterfaces": [interface],
            "PrivateIpAddress": "10.0.1.5", "PrivateDnsName": own_name,
            "PublicIpAddress": "203.0.113.5", "PublicDnsName": name(PUBLIC),
        });
        let member = json!({"InstanceId": ID, "AutoScalingGroupName": "workers", "LifecycleState": "InService"});
        let reservation = json!({"OwnerId": "123456789012", "Instances": [own]});
        let mut said = json!({"Reservations": [reservation], "AutoScalingInstances": [member]});
        self.take_out(&mut said, &without.concat());
        let cloud = StaticInventory::from_iter([serde_json::from_value::<CliOutput>(said).unwrap()]);
        cloud.insert(instance(OTHER_ID, "10.0.1.5").in_group("workers").with(|it| it.state = "terminated".into()));
        cloud
    }

    fn take_out(&self, value: &mut Value, keys: &[&str]) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.take_out(item, keys)),
            Value::Object(fields) => fields.retain(|key, value| {
                self.take_out(value, keys);
                let (is_missing, stays_empty) =
                    (keys.contains(&key.as_str()), self.leaves_empty && key.ends_with("Name"));
                if is_missing {
                    *value = "".into();
                }
                !is_missing || stays_empty
            }),
            _ => {}
        }
    }

    async fn verdict(&self) -> Decision {
        let (fresh, cached) = (self.cloud(&self.missing), self.cloud(&[&self.missing[..], &self.late].concat()));
        let mut policy = Policy::allowing([Allow::asg("workers")]);
        (policy.allow[0].allow_shared_token, policy.node_name_tag) = (true, Some("Name".into()));
        (policy.node_roles, policy.cluster_id) = (vec![ROLE.parse().unwrap()], "prod".parse().ok());
        policy.domains = vec!["corp.example".parse().unwrap()];

        let sans = self.sans.iter().chain([&self.node]).map(|san| spell(san, self.shouts.1));
        let csr = match (self.sans.is_empty(), self.proof) {
            (false, "session" | "token") => Csr::serving(self.node, sans).extra("arn", &session(ID)),
            (false, _) => Csr::serving(self.node, sans),
            (true, "node") => Csr::renewal(self.node),
            (true, "session") => Csr::renewal(self.node).extra("arn", &session(ID)),
            (true, "token") => bootstrap_by(ID, self.node),
            (true, "username") => {
                Csr::bootstrap(self.node).by(&format!("system:bootstrappers:{ID}"), ["system:bootstrappers"])
            }
            (true, "attested") => fresh.attest(Csr::bootstrap(self.node), &session(ID), "prod"),
            (true, _) => Csr::bootstrap(self.node),
        };
        let nodes = HashMap::from([(self.node.to_owned(), NodeState::new(false, Some(Timestamp::UNIX_EPOCH)))]);
        Approver::new(AwsVerifier::new(policy, Lagging { cached, fresh }).unwrap()).evaluate(&csr.build(), &nodes).await
    }
}

#[test]
fn properties_an_honest_node_is_never_denied_and_is_approved_once_the_facts_are_in() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 3000, ..Default::default() };
    let holds = Cell::new(0);
    let passes = |case: Case| {
        let decision = runtime.block_on(case.verdict());
        prop_assert!(matches!(decision.verdict, Verdict::Approve | Verdict::Hold), "{decision:?}");
        holds.set(holds.get() + usize::from(decision.verdict == Verdict::Hold));
        let complete = runtime.block_on(Case { missing: Vec::new(), late: Vec::new(), ..case }.verdict());
        prop_assert!(complete.verdict == Verdict::Approve, "{complete:?}");
        Ok(())
    };
    TestRunner::new(config).run(&cases(), passes).unwrap();
    assert!(holds.get() > 1000, "too few cases lacked a fact that mattered");
}
