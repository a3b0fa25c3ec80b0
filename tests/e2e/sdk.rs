//! The SDK inventory over HTTP, against the strict stand-in.

use approver_aws::{Allow, Freshness, Inventory, Policy, Query, SdkInventory};
use approver_core::{Look, San};
use futures::future::join_all;
use lab::aws::{Aws, Fault, Instance};
use lab::{eventually, sdk_config};

static OWN: std::sync::LazyLock<approver_aws::Account> = std::sync::LazyLock::new(Default::default);

async fn inventory(aws: &Aws) -> SdkInventory {
    let mut entry = Allow::asg("workers");
    entry.asg_tags.insert("cluster".into(), "prod".into());
    entry.instance_tags.insert("pool".into(), "default".into());
    SdkInventory::new(&sdk_config(&aws.url).await, &Policy::allowing([entry]))
}

fn by_id(n: u32) -> Query {
    Query::Id(Instance::worker(n).id.parse().unwrap())
}

#[tokio::test]
async fn every_fact_is_read_from_the_wire() {
    let aws = Aws::start(0).await;
    let more_interfaces = "
        <item><attachment><status>attached</status></attachment>
          <privateIpAddressesSet><item><privateIpAddress>10.0.2.9</privateIpAddress>
            <association><publicIp>203.0.113.5</publicIp><carrierIp>198.51.100.5</carrierIp>
              <publicDnsName>EC2-203-0-113-5.example</publicDnsName></association>
          </item></privateIpAddressesSet>
          <ipv6AddressesSet><item><ipv6Address>2001:db8:0:0:0:0:0:5</ipv6Address></item></ipv6AddressesSet>
          <ipv4PrefixSet><item><ipv4Prefix>10.0.3.0/28</ipv4Prefix></item></ipv4PrefixSet></item>
        <item><attachment><status>detaching</status></attachment><privateIpAddress>10.0.4.4</privateIpAddress></item>";
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let tags = vec![pair("pool", "default"), pair("Name", "unneeded")];
    let own = Instance {
        more_interfaces: more_interfaces.into(),
        tags,
        managed: true,
        lifecycle: "Novel:State",
        ..Instance::worker(0)
    };
    aws.put(own.clone());
    aws.cloud().groups.insert("workers".into(), vec![pair("cluster", "prod")]);

    let inventory = inventory(&aws).await;
    let by_tag = Query::Tag { key: "pool".into(), value: "default".parse().unwrap() };
    for query in
        [by_id(0), Query::PrivateIp(own.ip.parse().unwrap()), Query::PrivateDnsName(own.name.parse().unwrap()), by_tag]
    {
        let [found] = &inventory.find_in(&OWN, &query, Freshness::Now, Look::First).await.unwrap()[..] else {
            panic!("{query:?}")
        };
        let mut sans =
            [&own.name, &own.ip, "10.0.2.9", "203.0.113.5", "198.51.100.5", "ec2-203-0-113-5.example", "2001:db8::5"]
                .map(San::parse);
        sans.sort();
        assert_eq!(found.interface_sans, sans);
        assert_eq!(
            (&*found.account, &*found.state, found.vpc_id.as_deref()),
            ("123456789012", "running", Some("vpc-0aaa1111"))
        );
        assert_eq!(found.launch_time.unwrap().as_second(), own.launched.as_second());
        assert_eq!(found.profile.as_deref(), Some("arn:aws:iam::123456789012:instance-profile/nodes"));
        assert_eq!(found.tags, [pair("pool", "default")].into());
        let group = found.group.as_ref().unwrap();
        assert_eq!((&*group.name, &*group.lifecycle, &*group.tags["cluster"]), ("workers", "Novel:State", "prod"));
    }
}

#[tokio::test]
async fn a_burst_with_unknown_ids_stays_within_every_limit() {
    let aws = Aws::start(450).await;
    let (inventory, queries) = (inventory(&aws).await, Vec::from_iter((0..500).map(by_id)));
    let found =
        join_all(queries.iter().map(|query| inventory.find_in(&OWN, query, Freshness::Recent, Look::First))).await;
    for (n, found) in found.into_iter().enumerate() {
        assert_eq!(found.unwrap().iter().filter(|instance| instance.group.is_some()).count(), usize::from(n < 450));
    }
    assert!(aws.calls() <= 500 / 20, "{:?}", aws.cloud().calls);
    assert_eq!(aws.cloud().abuses, [""; 0]);
}

#[tokio::test]
async fn a_backlog_that_has_to_wait_for_its_turn_reads_the_whole_group() {
    let aws = Aws::start(300).await;
    aws.put(Instance { lifecycle: "Warmed:Running", ..Instance::worker(299) });
    let inventory = SdkInventory::new(&sdk_config(&aws.url).await, &Policy::allowing([Allow::asg("workers")]));
    let lifecycle = async |n| {
        inventory.find_in(&OWN, &by_id(n), Freshness::Recent, Look::First).await.unwrap()[0]
            .group
            .clone()
            .unwrap()
            .lifecycle
    };
    let count = |action| aws.cloud().calls.iter().filter(|call| *call == action).count();

    // Throttling makes the next batch wait for seconds, however fast or slow this machine is.
    aws.set_fault(Some(Fault::Throttle));
    for _ in 0..2 {
        inventory.groups().await.unwrap_err();
    }
    aws.set_fault(None);
    join_all((0..50).map(lifecycle)).await;

    let mut workers = 50..299;
    lab::eventually("an answer from the group's listing", async || {
        let before = count("DescribeAutoScalingInstances");
        assert_eq!(lifecycle(workers.next().unwrap()).await, "InService");
        (count("DescribeAutoScalingInstances") == before).then_some(())
    })
    .await;
    assert_eq!(lifecycle(299).await, "Warmed:Running");
}

#[tokio::test]
async fn an_empty_page_does_not_end_a_list() {
    let aws = Aws::start(10).await;
    aws.cloud().odd_pages = true;
    aws.cloud().groups.insert("workers".into(), vec![("cluster".into(), "prod".into())]);
    let (inventory, queries) = (inventory(&aws).await, Vec::from_iter((0..10).map(by_id)));
    for found in join_all(queries.iter().map(|query| inventory.find_in(&OWN, query, Freshness::Now, Look::First))).await
    {
        assert_eq!(found.unwrap()[0].group.as_ref().unwrap().tags["cluster"], "prod");
    }
}

#[tokio::test]
async fn only_settled_facts_are_cached_and_a_fresh_read_replaces_them() {
    let aws = Aws::start(1).await;
    aws.put(Instance { name: String::new(), ..Instance::worker(1) });
    aws.put(Instance { group: None, ..Instance::worker(2) });
    aws.put(Instance { lifecycle: "Warmed:Running", ..Instance::worker(3) });
    let inventory = inventory(&aws).await;
    let calls_aws = async |n, freshness| {
        let before = aws.calls();
        inventory.find_in(&OWN, &by_id(n), freshness, Look::First).await.unwrap();
        aws.calls() > before
    };
    for n in 0..5 {
        assert!(calls_aws(n, Freshness::Recent).await);
        assert_eq!(calls_aws(n, Freshness::Recent).await, n != 0, "{n}");
    }

    aws.put(Instance { state: "terminated", ..Instance::worker(0) });
    assert!(calls_aws(0, Freshness::Now).await);
    assert_eq!(inventory.find_in(&OWN, &by_id(0), Freshness::Recent, Look::First).await, Ok(vec![]));
}

#[tokio::test]
async fn a_node_that_a_round_finds_is_read_by_its_address_too_and_hides_no_namesake() {
    let aws = Aws::start(0).await;
    let (inventory, next) = (inventory(&aws).await, std::cell::Cell::new(0));
    // The instances that its serving request then finds, and whether that took a call.
    let arrive = async |has_a_twin: bool| {
        let n = next.replace(next.get() + 1);
        let node = Instance::worker(n);
        assert_eq!(inventory.find_in(&OWN, &by_id(n), Freshness::Recent, Look::First).await, Ok(vec![]));
        [node.clone()].into_iter().chain(has_a_twin.then(|| node.successor())).for_each(|it| aws.put(it));
        assert_eq!(inventory.find_in(&OWN, &by_id(n), Freshness::Recent, Look::Again).await.unwrap().len(), 1);
        let (by_address, before) = (Query::PrivateIp(node.ip.parse().unwrap()), aws.calls());
        (
            inventory.find_in(&OWN, &by_address, Freshness::Recent, Look::First).await.unwrap().len(),
            aws.calls() > before,
        )
    };
    // The reading ahead is given up if it is slow.
    eventually("a reading ahead", async || (arrive(false).await == (1, false)).then_some(())).await;
    for _ in 0..3 {
        assert_eq!(arrive(true).await, (2, true));
    }
}

#[tokio::test]
async fn every_fault_is_an_error_that_names_its_cause() {
    let failure = async |(fault, expected): (Fault, &str)| {
        let aws = Aws::start(1).await;
        aws.set_fault(Some(fault));
        let error = inventory(&aws)
            .await
            .find_in(&OWN, &by_id(0), Freshness::Recent, Look::First)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{fault:?}: {error}");
    };
    join_all(
        [
            (Fault::Throttle, "throttling ec2:DescribeInstances"),
            (Fault::ServerError, "InternalError"),
            (Fault::Forbid, "lacks the permission ec2:DescribeInstances"),
            (Fault::ForbidAutoScaling, "lacks the permission autoscaling:DescribeAutoScalingInstances"),
            (Fault::Hang, "out of reach"),
            (Fault::Garbage, "not understood"),
        ]
        .map(failure),
    )
    .await;
}

#[tokio::test]
async fn an_answer_that_ends_early_is_an_error_in_every_call() {
    let failure = async |(text, operation): (&'static str, &str)| {
        let aws = Aws::start(0).await;
        aws.put(Instance { ip: "10.77.0.15".into(), ..Instance::worker(0) });
        aws.cloud().groups.insert("workers".into(), vec![("cluster".into(), "production".into())]);
        aws.set_fault(Some(Fault::EndAfter(text)));
        let error = inventory(&aws)
            .await
            .find_in(&OWN, &by_id(0), Freshness::Recent, Look::First)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(operation) && error.contains("ends before its closing tag"), "{error}");
    };
    let cuts = [
        ("<privateIpAddress>10.77.0.1", "ec2:DescribeInstances"),
        ("<reservationSet>", "ec2:DescribeInstances"),
        ("<LifecycleState>InService", "autoscaling:DescribeAutoScalingInstances"),
        ("<Value>prod", "autoscaling:DescribeAutoScalingGroups"),
    ];
    join_all(cuts.map(failure)).await;
}

#[tokio::test]
async fn ids_are_asked_for_by_name_when_the_filter_fails() {
    let aws = Aws::start(5).await;
    aws.set_fault(Some(Fault::FailFilters));
    let (inventory, queries) = (inventory(&aws).await, Vec::from_iter((0..8).map(by_id)));
    let found = join_all(queries.iter().map(|query| inventory.find_in(&OWN, query, Freshness::Now, Look::First))).await;
    assert_eq!(Vec::from_iter(found.into_iter().map(|found| found.unwrap().len())), [1, 1, 1, 1, 1, 0, 0, 0]);

    let by_address = Query::PrivateIp(Instance::worker(0).ip.parse().unwrap());
    assert!(
        inventory
            .find_in(&OWN, &by_address, Freshness::Now, Look::First)
            .await
            .unwrap_err()
            .to_string()
            .contains("InternalError")
    );
    assert_eq!(aws.cloud().abuses, [""; 0]);
}

#[tokio::test]
async fn a_first_look_with_an_id_asks_both_services_at_once_and_a_round_asks_only_what_it_must() {
    let aws = Aws::start(1).await;
    let (inventory, listed, unlisted) = (inventory(&aws).await, by_id(0), by_id(1));
    assert_eq!(inventory.find_in(&OWN, &unlisted, Freshness::Recent, Look::Again).await, Ok(vec![]));
    assert_eq!(aws.cloud().calls, ["DescribeInstances"]);

    aws.set_fault(Some(Fault::Hang));
    let both_asked = async {
        let is_asked = || aws.cloud().calls.contains(&"DescribeAutoScalingInstances".to_owned());
        lab::eventually("Auto Scaling to be asked before EC2 has answered", async || is_asked().then_some(())).await;
        aws.set_fault(None);
    };
    let (found, ()) = tokio::join!(inventory.find_in(&OWN, &listed, Freshness::Recent, Look::First), both_asked);
    assert_eq!(found.unwrap()[0].group.as_ref().unwrap().name, "workers");
}

#[tokio::test]
async fn instances_with_many_addresses_are_asked_for_a_few_at_a_time() {
    let aws = Aws::start(0).await;
    (0..61).for_each(|n| aws.put(Instance::with_pods(n, 15, 50).0));
    let (inventory, queries) = (inventory(&aws).await, Vec::from_iter((1..61).map(by_id)));
    inventory.find_in(&OWN, &by_id(0), Freshness::Now, Look::First).await.unwrap();
    for found in join_all(queries.iter().map(|query| inventory.find_in(&OWN, query, Freshness::Now, Look::First))).await
    {
        assert_eq!(found.unwrap()[0].interface_sans.len(), 2 * 751);
    }
    assert_eq!(aws.cloud().calls.iter().filter(|call| *call == "DescribeInstances").count(), 1 + 3);
}
