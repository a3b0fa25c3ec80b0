//! A team's policy and its unit tests, which need no cluster and do not compile the AWS SDK:
//! `cargo test --package example-policy-tests`.

use approver_aws::{Allow, Policy};

/// Workers must prove themselves. The legacy group may still use the shared token.
pub fn policy() -> Policy {
    let mut legacy = Allow::asg("legacy");
    legacy.allow_shared_token = true;
    Policy::allowing([Allow::asg("workers"), legacy])
}

#[cfg(test)]
mod tests {
    use approver_aws::testing::{bootstrap_by, instance};
    use approver_aws::{AwsVerifier, StaticInventory, reason};
    use approver_core::testing::{Csr, no_nodes};
    use approver_core::{Approver, Reason};

    const ID: &str = "i-0123456789abcdef0";
    const NAME: &str = "ip-10-0-1-5.ec2.internal";

    fn cloud_with_one_in(group: &str) -> StaticInventory {
        StaticInventory::from_iter([instance(ID, "10.0.1.5").in_group(group)])
    }

    async fn judge(cloud: &StaticInventory, csr: Csr) -> Reason {
        let approver = Approver::new(AwsVerifier::new(super::policy(), cloud.clone()).unwrap());
        approver.evaluate(&csr.build(), &no_nodes()).await.reason
    }

    #[tokio::test]
    async fn only_the_legacy_group_joins_on_the_shared_token() {
        assert_eq!(judge(&cloud_with_one_in("legacy"), Csr::bootstrap(NAME)).await, Reason::AUTO_APPROVED);
        assert_eq!(judge(&cloud_with_one_in("workers"), Csr::bootstrap(NAME)).await, Reason::REQUESTER_NOT_PROVEN);
    }

    #[tokio::test]
    async fn the_build_fleet_never_joins() {
        assert_eq!(judge(&cloud_with_one_in("ci"), bootstrap_by(ID, NAME)).await, reason::INSTANCE_NOT_ALLOWED);
    }

    #[tokio::test]
    async fn a_worker_waits_out_an_outage() {
        let cloud = cloud_with_one_in("workers");
        cloud.fail("throttled");
        assert_eq!(judge(&cloud, bootstrap_by(ID, NAME)).await, Reason::UNAVAILABLE);
        cloud.recover();
        assert_eq!(judge(&cloud, bootstrap_by(ID, NAME)).await, Reason::AUTO_APPROVED);
    }
}
