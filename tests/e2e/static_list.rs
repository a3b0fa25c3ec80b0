//! A static list, in the binary that has no AWS.

use approver_core::testing::Csr;
use lab::{Cluster, Process, Replica, Scratch};
use serde_json::json;

use crate::ISSUED;
use crate::chart::pod_command;
use crate::usage::NO_AWS;
use crate::without_aws::slim_binary;

#[tokio::test]
async fn the_draft_of_a_list_is_served_by_the_chart_and_every_command() {
    let cluster = Cluster::start().await;
    let run = async |line: &str| {
        Process::run(slim_binary().args(line.split(' ')).env("KUBECONFIG", &cluster.admin_kubeconfig)).await
    };
    let reports = |addresses: &[&str]| json!({"addresses": Vec::from_iter(addresses.iter().map(|it| json!({"type": "InternalIP", "address": it})))});
    cluster.add_node("a", reports(&["192.0.2.1", "A.Corp.Example"])).await;
    cluster.add_node("b", reports(&["192.0.2.2", "192.0.2.1"])).await;
    run("init --cloud static").await.expect(1, "2 Nodes could not be placed").expect(1, "addresses: [],");
    cluster.patch_node("b", reports(&["192.0.2.2"])).await;
    let drafted = run("init --cloud static --values").await;
    drafted.expect(0, "own word").expect(0, r#"{name: "a", addresses: ["192.0.2.1"], dnsNames: ["a.corp.example"]}"#);

    let values = format!("{}      - {{name: c, addresses: [192.0.2.3], tokenId: '012345'}}\n", drafted.stdout);
    let values = cluster.scratch.write("values.yaml", values);
    run(&format!("validate {values}")).await.expect(0, "valid Helm values");
    let mut helm = lab::tool("helm");
    helm.args(["install", "lab", "--kubeconfig", &cluster.admin_kubeconfig, "-f", &values]);
    Process::run(helm.arg(lab::repository(crate::chart::CHART))).await.expect(0, "deployed");
    let pod = pod_command(&cluster, NO_AWS, "approver").await;
    let mut slim = slim_binary();
    slim.args(pod.get_args()).envs(pod.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _approver = Replica::spawn(&mut slim).ready().await;

    let by_its_token = |node: &str| Csr::bootstrap(node).by("system:bootstrap:012345", ["system:bootstrappers"]);
    assert_eq!(cluster.ask(Csr::bootstrap("c")).await, "Pending RequesterNotProven");
    assert_eq!(cluster.ask(by_its_token("b")).await, "Denied RequesterMismatch");
    let key = cluster.join(by_its_token("c")).await;
    assert_eq!(cluster.fate(&key.file(Csr::serving("c", ["c", "192.0.2.3"])).await).await.0, ISSUED);
    assert_eq!(cluster.fate(&key.file(Csr::serving("c", ["192.0.2.2"])).await).await.0, "Denied SanNotOwned");

    let (fate, message) = cluster.fate(&key.file(Csr::serving("c", ["192.0.2.9"])).await).await;
    assert!(fate == "Pending SanNotListed" && message.contains("extraIpPrefixes"), "{fate}: {message}");
    run("check --pending --extra-ip-prefixes 192.0.2.9/32").await.expect(1, "AutoApproved");
    run("check --pending").await.expect(1, "only the token 012345");
    run("doctor").await.expect(0, "2 machines can renew, and could not join: a, b").expect(0, "3 Nodes checked");
    run("adopt a").await.expect(0, "adopted");
    if cluster.minor().await >= 30 {
        run("revoke c").await.expect(0, "is revoked");
    }
}

#[tokio::test]
async fn a_bad_list_exits_2_with_its_line_and_cause() {
    let sound = "cloud: static\nstatic:\n  machines:\n    - {name: a, addresses: [192.0.2.1], tokenId: 123456}\n    \
                 - {name: b, addresses: [192.0.2.2], tokenId: bbbbbb}\n    - {name: c}\n";
    let scratch = Scratch::default();
    let validate =
        async |text: &str| Process::run(slim_binary().args(["validate", &scratch.write("it.yaml", text)])).await;
    validate(sound).await.expect(0, "valid config");
    for (from, to, cause) in [
        ("name: b", "name: a", "as the earlier machine a does"),
        ("192.0.2.2", "192.0.2.1", "b has 192.0.2.1, as the earlier machine a does"),
        ("bbbbbb", "'123456'", "b has the tokenId 123456"),
        ("name: b", "name: B", "is not a Node name"),
        ("192.0.2.2", "192.0.2.0/24", "no prefix length"),
        ("192.0.2.2", "192.0.2.02", "one IP address"),
        ("bbbbbb", "bbbbbb.s3cr3t0123456789", "before a token's dot"),
        ("tokenId: bbbbbb", "token: bbbbbb.s3cr3t0123456789", "unknown field"),
        ("name: b, ", "", "missing field `name`"),
    ] {
        let output = validate(&sound.replace(from, to)).await;
        assert!(!output.expect(2, "line 5").expect(2, cause).stderr.contains("s3cr3t"), "{output:?}");
    }
    validate("{cloud: static, static: {machines: []}}").await.expect(2, "the list has no machine");
    validate(&format!("{sound}aws: {{vpcIds: [vpc-0aaa1111]}}")).await.expect(2, "aws");
    validate("cloud: static").await.expect(2, "needs static.machines");
}

#[tokio::test]
async fn the_draft_shares_the_clusters_endpoint_and_gives_a_worker_nothing_of_the_api_servers() {
    let (cluster, [own, endpoint]) = (crate::no_cloud::with_kube_vip().await.cluster, crate::no_cloud::OF_THE_HEAD);
    cluster.add_node("a", Cluster::reporting(&["192.0.2.21", "10.96.0.1"])).await;
    let run = async |line: &str| {
        Process::run(slim_binary().args(line.split(' ')).env("KUBECONFIG", &cluster.admin_kubeconfig)).await
    };
    let drafted = run("init --cloud static").await;
    for text in [
        &format!("extraIpPrefixes: [\"{endpoint}/32\"]"),
        "as with kube-vip, so it is shared",
        &format!(r#"{{name: "head", addresses: ["{own}"], "#),
        r#"{name: "a", addresses: ["192.0.2.21"], "#,
        "1 Node could not be placed",
    ] {
        drafted.expect(1, text);
    }

    let config = cluster.scratch.write("config.yaml", drafted.stdout);
    for (node, reason) in [("head", "AutoApproved"), ("a", "SanReserved")] {
        let name = cluster.file(Csr::serving(node, [endpoint])).await;
        assert!(run(&format!("check --config {config} {name}")).await.stdout.contains(reason), "{node}");
    }
}
