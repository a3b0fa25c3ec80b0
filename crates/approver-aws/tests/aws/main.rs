//! The rules through the public API, against the fake cloud.

mod accounts;
mod attestation;
mod conformance;
mod denials;
mod entries;
mod instance;
mod listing;
mod messages;
mod node;
mod properties;
mod requester;
mod sans;

use std::collections::HashMap;

use approver_aws::testing::{bootstrap_by, instance};
use approver_aws::{Allow, AwsVerifier, Instance, Policy, StaticInventory};
use approver_core::csr::CertificateSigningRequest;
use approver_core::testing::Csr;
use approver_core::{Approver, Decision, NodeState};
use jiff::{SignedDuration, Timestamp};

const ID: &str = "i-0123456789abcdef0";
const NAME: &str = "ip-10-0-1-5.ec2.internal";
const OTHER_ID: &str = "i-0fffffffffffffff0";
const OTHER_NAME: &str = "ip-10-0-1-50.ec2.internal";
const ROLE: &str = "arn:aws:iam::123456789012:role/k8s/nodes";
const LAUNCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

const APPROVED: &str = "approve AutoApproved";
const NOT_PROVEN: &str = "hold RequesterNotProven";
const MISMATCH: &str = "deny RequesterMismatch";
const NOT_FOUND: &str = "hold InstanceNotFound";
const NOT_OWNED: &str = "deny SanNotOwned";

fn worker() -> Instance {
    instance(ID, "10.0.1.5").in_group("workers").with(|it| it.launch_time = Some(LAUNCH))
}

fn bootstrap() -> Csr {
    bootstrap_by(ID, NAME)
}

fn serving<const N: usize>(sans: [&str; N]) -> Csr {
    Csr::serving(NAME, sans)
}

fn session(id: &str) -> String {
    format!("arn:aws:sts::123456789012:assumed-role/nodes/{id}")
}

/// A worker and its neighbour in an allowed group, a minute after their launch.
struct World {
    cloud: StaticInventory,
    policy: Policy,
    nodes: HashMap<String, NodeState>,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        Self::with(worker())
    }

    fn with(worker: Instance) -> Self {
        Self {
            cloud: StaticInventory::from_iter([worker, instance(OTHER_ID, "10.0.1.50").in_group("workers")]),
            policy: Policy::allowing([Allow::asg("workers")]),
            nodes: HashMap::new(),
            now: LAUNCH + SignedDuration::from_mins(1),
        }
    }

    async fn decide(&self, csr: Csr) -> Decision {
        self.decide_on(csr.build()).await
    }

    async fn decide_on(&self, csr: CertificateSigningRequest) -> Decision {
        let (verifier, now) = (AwsVerifier::new(self.policy.clone(), self.cloud.clone()).unwrap(), self.now);
        let decision = Approver::new(verifier).clock(move || now).evaluate(&csr, &self.nodes).await;
        for denial in decision.objections.iter().filter(|it| it.is_denial()) {
            assert_ne!(denial.cause(), denial.message(), "it names no fix");
        }
        decision
    }

    /// The verdict and reason, as in `deny SanNotOwned`.
    async fn judge(&self, csr: Csr) -> String {
        let decision = self.decide(csr).await;
        format!("{} {}", decision.verdict, decision.reason)
    }
}
