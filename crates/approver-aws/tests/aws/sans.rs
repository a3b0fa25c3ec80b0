//! Rule 5.

use approver_aws::CliOutput;
use approver_core::San;
use serde_json::json;

use crate::*;

const PUBLIC_NAME: &str = "ec2-203-0-113-5.compute-1.amazonaws.com";

fn well_connected() -> World {
    let instance = worker().with_sans(["10.0.2.9", "ip-10-0-2-9.ec2.internal", "2001:db8:0:0:0:0:0:5"]);
    World::with(instance.with(|it| it.primary_sans = ["203.0.113.5", PUBLIC_NAME].map(San::parse).into()))
}

#[tokio::test]
async fn any_subset_of_its_own_names_and_addresses_passes() {
    let own = [
        NAME,
        "IP-10-0-1-5.EC2.Internal.",
        "ip-10-0-1-5",
        PUBLIC_NAME,
        "10.0.1.5",
        "203.0.113.5",
        "10.0.2.9",
        "2001:db8::5",
    ];
    assert_eq!(well_connected().judge(serving(own)).await, APPROVED);
    for san in own {
        assert_eq!(well_connected().judge(serving([san])).await, APPROVED, "{san}");
    }
}

#[tokio::test]
async fn one_foreign_san_is_denied_alone_or_among_its_own() {
    for foreign in [
        "10.0.1.50",
        "10.96.0.1",
        "127.0.0.1",
        "2001:db8::6",
        OTHER_NAME,
        OTHER_ID,
        "kubernetes.default.svc",
        "x.ip-10-0-1-5.ec2.internal",
        "ec2-203-0-113-6.compute-1.amazonaws.com",
        "ec2-203-0-113-5.evil.example",
        "",
    ] {
        assert_eq!(well_connected().judge(serving([foreign])).await, NOT_OWNED, "{foreign}");
        assert_eq!(well_connected().judge(serving([NAME, "10.0.1.5", foreign])).await, NOT_OWNED, "{foreign}");
    }
}

#[tokio::test]
async fn the_denial_gives_what_was_asked_and_what_was_expected() {
    let decision = World::with(worker().with_sans(["10.0.1.77"])).decide(serving(["10.0.9.9"])).await;
    let start = "10.0.9.9 is not an address of i-0123456789abcdef0 (it has 10.0.1.5, 10.0.1.77); correct its --node-ip";
    assert!(decision.message.starts_with(start), "{}", decision.message);
}

#[tokio::test]
async fn a_public_name_that_ec2_has_yet_to_list_is_held() {
    assert_eq!(World::with(worker().with_sans(["203.0.113.5"])).judge(serving([PUBLIC_NAME])).await, NOT_FOUND);
}

#[tokio::test]
async fn a_denial_outranks_a_hold() {
    let world = World::with(worker().in_group("control-plane"));
    assert_eq!(world.judge(serving([NAME])).await, "hold InstanceNotAllowed");
    assert_eq!(world.judge(serving(["ip-10-0-1-5.corp.example", "10.0.9.9"])).await, NOT_OWNED);
}

#[tokio::test]
async fn of_the_aws_clis_output_only_attached_interfaces_and_filled_names_count() {
    let interface = |n: u8, status| {
        json!({
            "Attachment": {"Status": status},
            "PrivateIpAddress": format!("10.0.2.{n}"),
            "PrivateDnsName": format!("eni-{n}"),
            "Association": {"CarrierIp": format!("198.51.100.{n}")},
        })
    };
    let interfaces = [interface(1, "attached"), interface(2, "attaching"), interface(3, "detaching")];
    let listed = json!({
        "InstanceId": ID,
        "State": {"Name": "running"},
        "PrivateIpAddress": "10.0.1.5",
        "PrivateDnsName": NAME,
        "PublicDnsName": "",
        "NetworkInterfaces": interfaces,
    });
    let member = json!({"InstanceId": ID, "AutoScalingGroupName": "workers", "LifecycleState": "InService"});
    let outputs = [
        json!({"Reservations": [{"OwnerId": "123456789012", "Instances": [listed]}]}),
        json!({"AutoScalingInstances": [member]}),
    ];
    let cloud = outputs.into_iter().map(|output| serde_json::from_value::<CliOutput>(output).unwrap()).collect();
    let world = World { cloud, ..World::new() };

    assert_eq!(world.judge(serving(["10.0.2.1", "eni-1", "10.0.2.2", "198.51.100.1"])).await, APPROVED);
    for foreign in ["10.0.2.3", "eni-3", "198.51.100.3", ""] {
        assert_eq!(world.judge(serving([foreign])).await, NOT_OWNED, "{foreign}");
    }
}

#[tokio::test]
async fn an_ipv6_only_instance_is_not_waiting_for_an_ipv4_address() {
    let unlisted =
        worker().with(|it| (it.private_ip, it.private_dns_name) = (None, Some(format!("{ID}.ec2.internal"))));
    let ipv6_only = unlisted.clone().with_sans(["2001:db8::5"]);
    assert_eq!(World::with(ipv6_only.clone()).judge(Csr::serving(ID, ["2001:db8::5"])).await, APPROVED);
    for foreign in ["2001:db8::6", "10.0.9.9"] {
        let judge = async |instance: Instance| World::with(instance).judge(Csr::serving(ID, [foreign])).await;
        assert_eq!(judge(ipv6_only.clone()).await, NOT_OWNED);
        assert_eq!(judge(unlisted.clone()).await, NOT_FOUND);
        assert_eq!(judge(ipv6_only.clone().with_sans(["10.0.1.5"])).await, NOT_FOUND);
        assert_eq!(judge(ipv6_only.clone().with(|it| it.private_dns_name = Some(NAME.into()))).await, NOT_FOUND);
    }
}
