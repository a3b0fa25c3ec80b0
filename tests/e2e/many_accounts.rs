//! What one account's trouble, and the number of accounts, cost the rest.

use approver_aws::{Account, Allow, Freshness, Inventory, Policy, Query, SdkInventory};
use approver_core::Look;
use futures::future::join_all;
use lab::aws::{Aws, Fault, Instance};
use lab::{Replica, eventually, sdk_config};
use serde_json::json;

use crate::ISSUED;
use crate::accounts::{THEIRS, reader};
use crate::setting::Setting;

#[tokio::test]
async fn an_account_that_hangs_or_throttles_keeps_only_a_few_look_ups_waiting() {
    for fault in [Fault::Hang, Fault::Throttle] {
        let aws = Aws::start(1).await;
        let there = aws.elsewhere(THEIRS, "us-east-1");
        let (theirs, mut policy): (Account, _) =
            (serde_json::from_value(reader()).unwrap(), Policy::allowing([Allow::asg("workers")]));
        policy.accounts.push(theirs.clone());
        let inventory = SdkInventory::new(&sdk_config(&aws.url).await, &policy);
        let find = async |account: &Account, n: u32| {
            let query = Query::Id(Instance::worker(n).id.parse().unwrap());
            inventory.find_in(account, &query, Freshness::Recent, Look::First).await
        };
        // The role's session comes first, as one that is refused keeps nobody waiting.
        find(&theirs, 0).await.unwrap();
        there.set_fault(Some(fault));
        let failures = join_all((1..=1500).map(async |n| find(&theirs, n).await.unwrap_err().to_string())).await;
        let turned_away = failures.iter().filter(|it| it.contains("others wait for it")).count();
        assert!((1000..=1500 - 128).contains(&turned_away), "{fault:?}: {turned_away}");
        assert_eq!(find(&Account::default(), 0).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_recorded_node_and_an_old_record_cost_calls_in_their_own_account_only() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, (others, config)) = (&it.cluster, it.aws.with_other_accounts(19));
    let config = cluster.scratch.write("config.yaml", config.to_string());
    let flags = ["--config", &config, "--identity-retention=2s"];
    let kubeconfig = cluster.account_kubeconfig("lab-kube-approver").await;
    let start = async || Replica::spawn(&mut Replica::command(&kubeconfig, &it.aws.url, &flags)).ready().await;
    let approver = start().await;
    let (home, node) = (&others[0], Instance::worker(0));
    // Each start assumes every role, to list the terminated instances.
    let sessions = |aws: &Aws| aws.cloud().calls.iter().filter(|call| *call == "AssumeRole").count();
    let elsewhere = || others[1..].iter().chain([&it.aws]).map(|aws| aws.look_ups() - sessions(aws)).sum::<usize>();
    let settled = async || {
        eventually("the other accounts to be left alone", async || {
            let before = elsewhere();
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            (elsewhere() == before).then_some(before)
        })
        .await
    };
    home.put(node.clone());
    let key = cluster.join(node.bootstrap()).await;
    it.recorded(&node, &key).await;

    // Its certificate is taken off its record and awaited again, as in the moment after its issue.
    let awaited = json!([{"kind": "bootstrap", "csr": "x", "uid": "x", "approved": jiff::Timestamp::now()}]);
    let stored = it.record(&node.id).await.unwrap().certificates;
    let patch = async |spec| {
        let file = cluster.scratch.write("patch.json", json!({"spec": spec}).to_string());
        cluster.kubectl_ok(&format!("patch nodeidentity {} --type merge --patch-file {file}", node.id)).await;
    };
    let before = settled().await;
    patch(json!({"certificates": null, "awaited": awaited})).await;
    let early = key.file(node.serving()).await;
    eventually("its verdict", async || approver.lines_about(&early).pop()).await;
    patch(json!({"certificates": stored, "awaited": null})).await;
    cluster.issued(&early).await;
    assert_eq!(it.fates(&key, &node).await, [ISSUED; 2]);
    assert_eq!(elsewhere(), before);

    let mut record: serde_json::Value =
        cluster.kubectl_ok(&format!("get nodeidentity {} -o json", node.id)).await.parse().unwrap();
    let old = (100..220).map(|n| {
        record["metadata"] = json!({"name": Instance::worker(n).id});
        record["spec"]["node"] = Instance::worker(n).name.into();
        record["spec"]["retired"] = "2020-01-01T00:00:00Z".into();
        record["spec"]["certificates"] = json!([{"sha256": format!("{n:064x}"), "kind": "bootstrap"}]);
        record.clone()
    });
    let old = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(old)});
    drop(approver);
    // For its ticket, a name whose instance is gone would be sought in every account.
    cluster.open_the_gate().await;
    cluster.apply(&old.to_string()).await;
    home.put(Instance { state: "stopped", ..Instance::worker(100) });
    let (at_home, approver) = (home.calls(), start().await);
    let deleted = async || (approver.stderr().matches("deleted its record").count() == 119).then_some(());
    eventually("the records' end", deleted).await;
    assert!(it.record(&Instance::worker(100).id).await.is_some(), "it is only stopped");
    assert!(home.calls() - at_home < 20, "{} calls", home.calls() - at_home);
    assert_eq!(elsewhere(), before, "{:?}", others[1].cloud().calls);
}

#[tokio::test]
async fn a_role_is_assumed_in_the_region_where_it_is_used_and_an_unknown_parameter_is_dropped() {
    let aws = Aws::start(0).await;
    let there = aws.elsewhere(THEIRS, "eu-west-1");
    there.put(Instance::worker(0));
    there.cloud().predates_managed_resources = true;
    let mut policy = Policy::allowing([Allow::asg("workers")]);
    policy.accounts.push(serde_json::from_value::<Account>(reader()).unwrap().in_region("eu-west-1".parse().unwrap()));
    let inventory = SdkInventory::new(&sdk_config(&aws.url).await, &policy);
    let query = Query::Id(Instance::worker(0).id.parse().unwrap());
    for _ in 0..3 {
        assert_eq!(inventory.find_in(&policy.accounts[0], &query, Freshness::Now, Look::First).await.unwrap().len(), 1);
    }
    assert_eq!(there.cloud().calls.iter().filter(|call| *call == "DescribeInstances").count(), 4);
}
