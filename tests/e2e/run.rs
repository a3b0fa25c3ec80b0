//! `run`: its verdicts, logs, Events, flags and failures.

use approver_aws::testing::bootstrap_by;
use approver_core::csr::State;
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Process, Replica, eventually};
use serde_json::json;

use crate::ISSUED;

#[tokio::test]
async fn verdicts_are_written_logged_and_explained_once() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    let ([node, neighbour], control_plane) =
        ([0, 1].map(Instance::worker), Instance::worker(9).in_group("control-plane"));
    aws.put(control_plane.clone());
    let waiting = cluster.file(node.bootstrap().annotation("theirs", "kept")).await;
    let approver = Replica::start(&cluster, &aws.url, &["--ignore-nodes=fargate-*"]).await;
    assert_eq!(approver.probe("/healthz").await, Some(200));

    let message = format!("kube-approver: {}, of the group \"workers\", asked with its per-instance token", node.id);
    assert_eq!(cluster.fate(&waiting).await, (ISSUED.into(), message));
    assert_eq!(cluster.issued(&waiting).await.metadata.annotations.unwrap()["theirs"], "kept");
    let line = approver.logged(&waiting, "AutoApproved").await;
    let fields = ["node", "instance", "group", "kind", "verdict"].map(|field| line[field].as_str().unwrap());
    assert_eq!(fields, [&node.name, &node.id, "workers", "bootstrap", "approve"]);

    let session = format!("arn:aws:sts::123456789012:assumed-role/nodes/{}", neighbour.id);
    for (csr, expected) in [
        (node.serving(), ISSUED),
        (Csr::serving(&node.name, [&neighbour.ip]), "Denied SanNotOwned"),
        (neighbour.serving().by_node(&node.name), "Denied RequesterMismatch"),
        (node.serving().extra("arn", &session), "Denied RequesterMismatch"),
        (Csr::bootstrap("*"), "Denied BadSubject"),
        (Csr::renewal(&node.name), "Pending NodeMissing"),
    ] {
        assert_eq!(cluster.ask(csr).await, expected);
    }

    let ignored = cluster.file(Csr::bootstrap("fargate-1")).await;
    let held = cluster.file(control_plane.bootstrap()).await;
    let retries = approver.metric("queue_retries_total").await;
    eventually("several retries", async || {
        (approver.metric("queue_retries_total").await > retries + 7.0).then_some(())
    })
    .await;
    assert_eq!(cluster.fate(&held).await.0, "Pending InstanceNotAllowed");
    approver.logged(&held, "InstanceNotAllowed").await;
    assert_eq!((cluster.events(&held).await.len(), approver.lines_about(&held).len()), (1, 1));
    for name in [&held, &ignored] {
        assert_eq!(cluster.csrs().get(name).await.unwrap().status.unwrap_or_default().conditions, None);
    }
    approver.logged(&ignored, "Excluded").await;
    approver.terminate().await.expect(0, "shutting down");
}

#[tokio::test]
async fn a_hold_ends_without_a_restart_once_its_cause_does() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let [diskless, late, warm] = [0, 1, 2].map(Instance::worker);
    aws.put(Instance { lifecycle: "Warmed:Pending", ..warm.clone() });
    cluster.add_node(&diskless.name, Cluster::readiness(true)).await;
    let _approver = Replica::start(&cluster, &aws.url, &[]).await;

    let names = cluster.file_all([&diskless, &late, &warm].map(Instance::bootstrap)).await;
    for (name, reason) in names.iter().zip(["NodeExists", "InstanceNotFound", "InstanceNotActive"]) {
        assert_eq!(cluster.fate(name).await.0, format!("Pending {reason}"));
    }

    cluster.patch_node(&diskless.name, Cluster::readiness(false)).await;
    aws.put(late);
    aws.put(warm);
    for name in &names {
        cluster.issued(name).await;
    }
}

#[tokio::test]
async fn dry_run_writes_nothing_and_no_deny_holds() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let node = Instance::worker(0);
    let [honest, greedy] = &cluster.file_all([node.serving(), Csr::serving(&node.name, ["10.9.9.9"])]).await[..] else {
        panic!()
    };

    let shadow = Replica::start(&cluster, &aws.url, &["--dry-run", "--leader-election"]).await;
    assert_eq!(shadow.logged(honest, "AutoApproved").await["dry_run"], true);
    assert_eq!(shadow.logged(greedy, "SanNotOwned").await["verdict"], "deny");
    shadow.terminate().await.expect(0, "");
    for name in [honest, greedy] {
        assert_eq!((cluster.state(name).await, cluster.events(name).await.len()), (State::Pending, 0));
    }
    cluster.kubectl("get lease kube-approver").await.expect(1, "NotFound");

    let _gentle = Replica::start(&cluster, &aws.url, &["--no-deny"]).await;
    assert_eq!(cluster.fate(honest).await.0, ISSUED);
    assert_eq!(cluster.fate(greedy).await.0, "Pending SanNotOwned");
}

#[tokio::test]
async fn a_flag_beats_its_variable_which_beats_the_file() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (node, legacy) = (Instance::worker(0), Instance::worker(1).in_group("legacy"));
    aws.put(legacy.clone());
    let config = "
maxExpiration: 1h
aws:
  domains: [file.example]
  vpcIds: [vpc-0bbb2222]
  allow:
    - {asg: legacy, allowSharedToken: true}";
    let mut command = Replica::command(&cluster.admin_kubeconfig, &aws.url, &["--domains=flag.example"]);
    command.envs([
        ("KUBE_APPROVER_CONFIG", cluster.scratch.write("config.yaml", config).as_str()),
        ("KUBE_APPROVER_DOMAINS", "variable.example"),
        ("KUBE_APPROVER_VPC_IDS", "vpc-0aaa1111,vpc-0ccc3333"),
    ]);
    let _approver = Replica::spawn(&mut command).ready().await;

    let under = |domain| Csr::serving(&node.name, [node.name.replace("ec2.internal", domain)]);
    assert_eq!(cluster.ask(under("flag.example")).await, ISSUED);
    assert_eq!(cluster.ask(under("variable.example")).await, "Pending UnknownDomain");
    assert_eq!(cluster.ask(under("file.example")).await, "Pending UnknownDomain");
    assert_eq!(cluster.ask(node.serving().expiration_seconds(3601)).await, "Denied ExpirationTooLong");
    assert_eq!(cluster.ask(Csr::bootstrap(&legacy.name)).await, ISSUED);
    assert_eq!(cluster.ask(Csr::bootstrap(&node.name)).await, "Pending RequesterNotProven");
}

#[tokio::test]
async fn a_missing_right_is_named_and_nothing_is_decided_without_it() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let name = cluster.file(Instance::worker(0).bootstrap()).await;
    cluster.kubectl_ok("create serviceaccount bare").await;
    let grant = async |role: &str, rule: &str| {
        cluster.kubectl_ok(&format!("create clusterrole {role} {rule}")).await;
        cluster
            .kubectl_ok(&format!(
                "create clusterrolebinding {role} --clusterrole {role} --serviceaccount kube-system:bare"
            ))
            .await;
    };
    grant("csrs", "--verb list,watch --resource csr").await;
    let approver = Replica::spawn(&mut Replica::command(&cluster.account_kubeconfig("bare").await, &aws.url, &[]));

    approver.says(r#"cannot list resource \"nodes\""#).await;
    assert_eq!((approver.probe("/healthz").await, approver.probe("/readyz").await), (Some(200), Some(503)));

    grant("nodes", "--verb list,watch --resource nodes").await;
    approver.says(r#"cannot list resource \"nodeidentities\""#).await;
    assert_eq!(approver.probe("/readyz").await, Some(503));
    grant("records", "--verb * --resource nodeidentities.kube-approver.io").await;
    approver.says(r#"cannot patch resource \"certificatesigningrequests/approval\""#).await;
    approver.says(r#"cannot create resource \"events\""#).await;
    assert_eq!(cluster.state(&name).await, State::Pending);

    cluster
        .kubectl_ok("create clusterrolebinding rest --clusterrole kube-approver --serviceaccount kube-system:bare")
        .await;
    cluster.issued(&name).await;
}

#[tokio::test]
async fn the_demo_prints_its_table() {
    let output = Process::run(&mut std::process::Command::new(env!("CARGO_BIN_EXE_demo"))).await;
    for reason in
        ["AutoApproved", "SanNotOwned", "RequesterMismatch", "NodeExists", "InstanceNotAllowed", "RequesterNotProven"]
    {
        output.expect(0, reason);
    }
}

#[tokio::test]
async fn the_holes_that_need_a_real_cluster_or_a_real_filter_are_closed() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    let [renamed, mapped, awaited, tagged, lookalike] = [0, 1, 2, 3, 4].map(Instance::worker);
    let name_tag = |value: &str| vec![("Name".to_owned(), value.to_owned())];
    aws.put(Instance { tags: name_tag("Web-A1"), ..tagged });
    aws.put(Instance { tags: name_tag("api-b1"), ..lookalike });
    aws.put(Instance { launched: awaited.launched + jiff::SignedDuration::from_mins(4), ..awaited.clone() });
    let _approver = Replica::start(&cluster, &aws.url, &["--allow-shared-token", "--node-name-tag=Name"]).await;

    assert_eq!(cluster.ask(Csr::bootstrap(&awaited.name)).await, "Pending RequestPredatesInstance");
    assert_eq!(cluster.ask(Csr::serving("web-a1", ["web-a1"])).await, ISSUED);

    let long_silent =
        json!({"conditions": [{"type": "Ready", "status": "False", "lastHeartbeatTime": "2000-01-01T00:00:00Z"}]});
    cluster.add_node(&renamed.name, long_silent).await;
    assert_eq!(cluster.ask(bootstrap_by(&renamed.id, &renamed.id)).await, "Pending NodeExists");

    let by_username =
        || Csr::bootstrap(&mapped.name).by(&format!("system:bootstrappers:{}", mapped.id), ["system:bootstrappers"]);
    let arn = format!("arn:aws:sts::123456789012:assumed-role/any/{}", mapped.id);
    assert_eq!(cluster.ask(by_username().extra("arn", &arn)).await, "Pending RequesterNotProven");
    assert_eq!(cluster.ask(by_username()).await, ISSUED);
    assert_eq!(aws.cloud().abuses, [""; 0]);
}
