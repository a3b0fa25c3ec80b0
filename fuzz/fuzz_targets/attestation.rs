//! The attestation parser: no input panics it, and only the expected call ever reaches STS.

#![no_main]

use std::sync::{Arc, LazyLock};

use approver_aws::testing::instance;
use approver_aws::{Account, Instances};
use approver_aws::{Allow, Attestation, AwsVerifier, Caller, Freshness, Inventory, Policy, Query};
use approver_core::Look;
use approver_core::testing::{Csr, no_nodes};
use approver_core::{Approver, Reason, Unavailable, async_trait};
use tokio::runtime::{Builder, Runtime};

const ID: &str = "i-0123456789abcdef0";
/// The input is spliced into this, so that the fuzzer starts near a valid proof.
const GOOD: &str = "Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=a\
    &X-Amz-Date=20270101T000000Z&X-Amz-Expires=900&X-Amz-Signature=a\
    &X-Amz-SignedHeaders=host%3Bx-kube-approver-cluster%3Bx-kube-approver-csr";

struct Refuses;

#[async_trait]
impl Inventory for Refuses {
    async fn find_in(&self, _: &Account, _: &Query, _: Freshness, _: Look) -> Instances {
        Ok(vec![Arc::new(
            instance(ID, "10.0.1.5").in_group("workers").with(|it| it.launch_time = "2027-01-01T00:00Z".parse().ok()),
        )])
    }

    async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        let query = attestation.query();
        assert!(query.bytes().all(|b| b.is_ascii_alphanumeric() || b"%&=-_.".contains(&b)));
        assert!(query.starts_with("Action=GetCallerIdentity&") && matches!(query.split('&').count(), 8 | 9));
        assert!(query.contains("&X-Amz-SignedHeaders=host%3Bx-kube-approver-cluster%3Bx-kube-approver-csr"));
        assert!(query.contains("&X-Amz-Date=20270101T000") || query.contains("&X-Amz-Date=20261231T23"));
        Ok(Caller::Refused("SignatureDoesNotMatch".into()))
    }
}

static SETTING: LazyLock<(Runtime, Approver, Csr)> = LazyLock::new(|| {
    let mut policy = Policy::allowing([Allow::asg("workers")]);
    policy.allow[0].allow_shared_token = true;
    (policy.cluster_id, policy.node_roles) =
        ("prod".parse().ok(), vec!["arn:aws:iam::123456789012:role/nodes".parse().unwrap()]);
    let approver =
        Approver::new(AwsVerifier::new(policy, Refuses).unwrap()).clock(|| "2027-01-01T00:00Z".parse().unwrap());
    (Builder::new_current_thread().enable_time().build().unwrap(), approver, Csr::bootstrap(ID))
});

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &str)| {
    let ((runtime, approver, csr), (from, cut, text)) = (&*SETTING, input);
    let [from, to] = [usize::from(from), usize::from(from) + usize::from(cut)].map(|at| at.min(GOOD.len()));
    let csr = csr.clone().annotation(Attestation::ANNOTATION, &[&GOOD[..from], text, &GOOD[to..]].concat()).build();
    assert_eq!(runtime.block_on(approver.evaluate(&csr, &no_nodes())).reason, Reason::REQUESTER_NOT_PROVEN);
});
