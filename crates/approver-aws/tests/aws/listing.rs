//! What an instance has, going by EC2's answer.

use std::collections::BTreeMap;

use approver_aws::{CliOutput, Freshness, Inventory, Query, StaticInventory};
use approver_core::Look;
use approver_core::San;
use serde_json::{from_value, json};

use crate::ID;

#[tokio::test]
async fn an_instance_has_its_tags_and_the_addresses_of_the_interfaces_that_it_is_not_losing() {
    let interface = |status: &str, n: u8| {
        let address = json!({"PrivateIpAddress": format!("10.0.0.{n}"), "PrivateDnsName": ""});
        json!({"Attachment": {"Status": status}, "PrivateIpAddresses": [address]})
    };
    let interfaces = ["attached", "attaching", "detaching", "detached"].into_iter().zip(1..);
    let listed = json!({
        "InstanceId": ID,
        "State": {"Name": "running"},
        "PrivateDnsName": "Host.Example.",
        "Tags": [{"Key": "team", "Value": "payments"}],
        "NetworkInterfaces": Vec::from_iter(interfaces.map(|(status, n)| interface(status, n))),
    });
    let output = json!({"Reservations": [{"OwnerId": "123456789012", "Instances": [listed]}]});
    let inventory = StaticInventory::from_iter([from_value::<CliOutput>(output).unwrap()]);

    let instance = &inventory
        .find_in(&Default::default(), &Query::Id(ID.parse().unwrap()), Freshness::Now, Look::First)
        .await
        .unwrap()[0];
    assert_eq!(instance.tags, BTreeMap::from([("team".to_owned(), "payments".to_owned())]));
    assert_eq!(instance.private_dns_name.as_deref(), Some("host.example"));
    assert_eq!(instance.interface_sans, ["10.0.0.1", "10.0.0.2"].map(San::parse));
}
