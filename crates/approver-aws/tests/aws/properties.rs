//! What holds for every mix of requester, name, SANs and cloud, checked against a plain model.

use std::sync::atomic::{AtomicUsize, Ordering};

use approver_aws::{Account, Instances};
use approver_aws::{Attestation, Caller, Freshness, Inventory, Query};
use approver_core::Look;
use approver_core::{Unavailable, Verdict, async_trait};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::*;

/// The first and the last share an address, and so a name.
const IDS: [&str; 3] = [ID, OTHER_ID, "i-00000000000000001"];
const IPS: [&str; 3] = ["10.0.1.5", "10.0.1.50", "10.0.1.5"];
const NAMES: [&str; 5] = [NAME, OTHER_NAME, ID, "ip-10-0-1-5", "ip-10-0-1-5.corp.example"];
const SANS: [&str; 6] = [NAME, "10.0.1.5", ID, OTHER_NAME, "10.0.1.50", "kubernetes.default.svc"];

#[derive(Clone, Copy, Debug)]
enum Who {
    Node(&'static str),
    Username(&'static str),
    Token(&'static str),
    Session(&'static str, &'static str),
    Attested(&'static str, &'static str),
    SharedToken,
    Admin,
}

#[derive(Clone, Debug)]
struct Case {
    /// Each instance's group, state and lifecycle.
    cloud: [(&'static str, &'static str, &'static str); 3],
    who: Who,
    name: &'static str,
    /// None, for a client certificate.
    sans: Vec<&'static str>,
    node_is_ready: Option<bool>,
}

fn cases() -> impl Strategy<Value = Case> {
    let facts = || {
        (
            select(&["workers", "workers", "legacy", "batch"]),
            select(&["running", "running", "running", "stopped", "terminated"]),
            select(&["InService", "InService", "InService", "Warmed:Running"]),
        )
    };
    let (id, role) = (|| select(&IDS), || select(&["nodes", "nodes", "ci"]));
    let who = prop_oneof![
        4 => select(&NAMES[..3]).prop_map(Who::Node),
        1 => id().prop_map(Who::Username),
        1 => id().prop_map(Who::Token),
        1 => (id(), role()).prop_map(|(id, role)| Who::Session(id, role)),
        1 => (id(), role()).prop_map(|(id, role)| Who::Attested(id, role)),
        1 => select(&[Who::SharedToken, Who::SharedToken, Who::Admin]),
    ];
    let sans = prop_oneof![Just(vec![]), prop::collection::vec(select(&SANS), 1..3)];
    ([facts(), facts(), facts()], who, select(&NAMES), sans, any::<Option<bool>>())
        .prop_map(|(cloud, who, name, sans, node_is_ready)| Case { cloud, who, name, sans, node_is_ready })
}

/// Fails from its `n`th look-up on.
struct FailsAfter(StaticInventory, AtomicUsize);

impl FailsAfter {
    fn spend(&self) -> Result<(), Unavailable> {
        self.1
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .map(drop)
            .map_err(|_| Unavailable::new("down"))
    }
}

#[async_trait]
impl Inventory for FailsAfter {
    async fn find_in(&self, account: &Account, query: &Query, freshness: Freshness, look: Look) -> Instances {
        self.spend()?;
        self.0.find_in(account, query, freshness, look).await
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        self.spend()?;
        self.0.caller(attestation).await
    }
}

impl Case {
    /// The decision, and how many look-ups it took.
    async fn decide(&self, lookups_that_work: usize) -> (Decision, usize) {
        let cloud = StaticInventory::from_iter(self.cloud.iter().zip(IDS).zip(IPS).map(
            |(((group, state, lifecycle), id), ip)| {
                instance(id, ip).in_group(group).with_lifecycle(lifecycle).with(|it| it.state = state.to_string())
            },
        ));
        let mut policy = Policy::allowing([Allow::asg("workers"), Allow::asg("legacy")]);
        (policy.allow[1].allow_shared_token, policy.node_roles, policy.cluster_id) =
            (true, vec![ROLE.parse().unwrap()], "prod".parse().ok());

        let csr =
            if self.sans.is_empty() { Csr::bootstrap(self.name) } else { Csr::serving(self.name, self.sans.clone()) };
        let (token, arn) = (csr.clone().by("system:bootstrap:abcdef", ["system:bootstrappers"]), |id, role| {
            session(id).replace("nodes", role)
        });
        let csr = match self.who {
            Who::Node(name) => csr.by_node(name),
            Who::Username(id) => csr.by(&format!("system:bootstrappers:{id}"), ["system:bootstrappers"]),
            Who::Token(id) => token.group(&format!("system:bootstrappers:instance:{id}")),
            Who::Session(id, role) => csr.by("role", ["system:bootstrappers"]).extra("arn", &arn(id, role)),
            Who::Attested(id, role) => cloud.attest(token, &arn(id, role), "prod"),
            Who::SharedToken => token,
            Who::Admin => csr.by("admin", ["system:masters"]),
        };
        let nodes = HashMap::from_iter(
            self.node_is_ready.map(|ready| (self.name.to_owned(), NodeState::new(ready, Some(Timestamp::UNIX_EPOCH)))),
        );
        let verifier = AwsVerifier::new(policy, FailsAfter(cloud.clone(), lookups_that_work.into())).unwrap();
        (Approver::new(verifier).evaluate(&csr.build(), &nodes).await, cloud.lookups())
    }

    fn assert_deserves_approval(&self, id: &str) {
        let n = IDS.iter().position(|known| *known == id).unwrap();
        let ((group, state, lifecycle), host) = (self.cloud[n], format!("ip-{}", IPS[n].replace('.', "-")));
        let is_own = |name: &&str| [id, IPS[n], &host, &format!("{host}.ec2.internal")].contains(name);
        assert!(group != "batch" && state == "running" && lifecycle == "InService", "the instance is not admitted");
        assert!(is_own(&self.name) && self.sans.iter().all(is_own), "a name is not its own");
        let may_bootstrap = self.sans.is_empty() && self.node_is_ready != Some(true);
        let is_bound = match self.who {
            Who::Node(name) => name == self.name && (!self.sans.is_empty() || self.node_is_ready.is_some()),
            Who::Username(own) | Who::Token(own) | Who::Session(own, "nodes") | Who::Attested(own, "nodes") => {
                own == id && may_bootstrap
            }
            Who::SharedToken => group == "legacy" && may_bootstrap,
            Who::Session(..) | Who::Attested(..) | Who::Admin => false,
        };
        assert!(is_bound, "the requester is not bound to it");
    }
}

#[test]
fn approvals_are_deserved_and_neither_a_foreign_san_nor_an_error_ever_helps() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() };
    let approvals = AtomicUsize::new(0);
    let check = async |case: Case| {
        let (decision, lookups) = case.decide(usize::MAX).await;
        if decision.verdict == Verdict::Approve {
            case.assert_deserves_approval(&decision.instance.unwrap());
            approvals.fetch_add(1, Ordering::Relaxed);
        }
        for working in 0..lookups {
            assert_eq!(case.decide(working).await.0.reason.code(), "Unavailable");
        }
        let greedy = Case { sans: [&case.sans[..], &["192.0.2.1"]].concat(), ..case };
        assert_ne!(greedy.decide(usize::MAX).await.0.verdict, Verdict::Approve);
    };
    let passes = |case| {
        runtime.block_on(check(case));
        Ok(())
    };
    TestRunner::new(config).run(&cases(), passes).unwrap();
    assert!(approvals.into_inner() > 50, "too few cases were approved to show anything");
}
