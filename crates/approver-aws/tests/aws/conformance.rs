//! AWS as any other source.

use approver_aws::testing::instance;
use approver_aws::{Allow, AwsVerifier, Policy, StaticInventory};
use approver_core::testing::conformance::{self, Specimen};

#[tokio::test]
async fn aws_passes_the_conformance_suite() {
    let specimens = [5, 6].map(|n| Specimen {
        id: format!("i-0123456789abcdef{n}"),
        names: vec![format!("ip-10-0-1-{n}.ec2.internal"), format!("ip-10-0-1-{n}"), format!("10.0.1.{n}")],
        address: [10, 0, 1, n].into(),
        username: "system:bootstrap:abcdef".to_owned(),
        groups: vec!["system:bootstrappers".to_owned(), format!("system:bootstrappers:instance:i-0123456789abcdef{n}")],
    });
    let fake = |listed: Option<&[Specimen]>| {
        let instances = listed.into_iter().flatten().map(|it| instance(&it.id, &it.address.to_string()));
        let cloud = StaticInventory::from_iter(instances.map(|instance| instance.in_group("workers")));
        if listed.is_none() {
            cloud.fail("down");
        }
        AwsVerifier::new(Policy::allowing([Allow::asg("workers")]), cloud).ok()
    };
    assert_eq!(conformance::failures(&specimens, fake).await, [""; 0]);
}
