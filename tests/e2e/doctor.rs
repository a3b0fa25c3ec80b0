//! `doctor`.

use approver_core::testing::Csr;
use approver_ops::doctor::{Options, examine};
use approver_ops::{Policy, kubeconfig};
use jiff::{SignedDuration, Timestamp};
use lab::aws::{ACCOUNT, Aws, Fault, Instance, Sts};
use lab::{Cluster, Output, Process, binary};
use serde_json::{Value, json};

use crate::gate::run_on_control_plane;

pub(crate) async fn doctor(cluster: &Cluster, aws: &Aws, flags: &str) -> Output {
    let mut command = binary(&aws.url);
    command.args(["doctor", "--allowed-asgs=workers", "--kubeconfig", &cluster.admin_kubeconfig]);
    Process::run(command.args(flags.split_whitespace())).await
}

/// Asserts that the problems are exactly these, each with a fix.
pub(crate) async fn assert_problems(cluster: &Cluster, aws: &Aws, flags: &str, expected: &[&str]) {
    let output = doctor(cluster, aws, &format!("-o json {flags}")).await;
    let findings: Vec<Value> =
        serde_json::from_str(&output.expect(i32::from(!expected.is_empty()), "").stdout).unwrap();
    let problems: Vec<&Value> = findings.iter().filter(|finding| finding["status"] == "problem").collect();
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, expected) in problems.iter().zip(expected) {
        let [message, fix] = ["message", "fix"].map(|key| problem[key].as_str().unwrap());
        assert!(format!("{message} | {fix}").contains(expected), "{problem}");
    }
}

async fn add_node(cluster: &Cluster, name: &str, ip: &str) {
    cluster
        .add_node(
            name,
            json!({"addresses": [{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}]}),
        )
        .await;
}

#[tokio::test]
async fn it_finds_missing_rights_groups_and_nodes_that_would_be_refused() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    let ([sound, greedy], control_plane) =
        ([0, 1].map(Instance::worker), Instance::worker(2).in_group("control-plane"));
    add_node(&cluster, &sound.name, &sound.ip).await;
    assert_problems(&cluster, &aws, "--service-account kube-system:kube-approver", &[]).await;
    let table = doctor(&cluster, &aws, "").await;
    for fact in [&format!("{}: serving: approve", sound.name), &cluster.port.to_string(), ACCOUNT, "us-east-1"] {
        table.expect(0, fact);
    }

    assert_problems(
        &cluster,
        &aws,
        "--allowed-asgs wrokers",
        &["\"wrokers\" matches no Auto Scaling group in us-east-1"],
    )
    .await;
    aws.set_fault(Some(Fault::ForbidAutoScaling));
    assert_problems(
        &cluster,
        &aws,
        "",
        &["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeAutoScalingGroups"],
    )
    .await;
    aws.set_fault(None);
    for (variable, expected) in
        [("AWS_REGION", "found no AWS region"), ("AWS_ACCESS_KEY_ID", "found no AWS credentials")]
    {
        let mut command = binary(&aws.url);
        command
            .args(["doctor", "--allowed-asgs=workers"])
            .env("KUBECONFIG", &cluster.admin_kubeconfig)
            .env_remove(variable);
        Process::run(&mut command).await.expect(1, expected);
    }

    cluster.kubectl_ok("-n default delete rolebinding kube-approver-events").await;
    assert_problems(
        &cluster,
        &aws,
        "--service-account kube-system:kube-approver",
        &["may not create events in the namespace default"],
    )
    .await;

    aws.put(control_plane.clone());
    add_node(&cluster, &greedy.name, "10.9.9.9").await;
    add_node(&cluster, &control_plane.name, &control_plane.ip).await;
    let expected =
        ["serving: deny SanNotOwned", "renewal: hold InstanceNotAllowed", "serving: hold InstanceNotAllowed"];
    assert_problems(&cluster, &aws, "", &expected).await;
    assert!(cluster.all_csrs().await.is_empty());
}

#[tokio::test]
async fn it_names_every_binding_that_lets_the_built_in_approver_bypass_us() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let rule = json!({"apiGroups": ["*"], "resources": ["*/selfnodeclient"], "verbs": ["*"]});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "odd"},
        "rules": [rule],
    });
    cluster.apply(&role.to_string()).await;
    cluster.let_built_in_approve("a-harmless-name").await;
    cluster.kubectl_ok("create clusterrolebinding b-own-role --clusterrole odd --group our-nodes").await;
    cluster.kubectl_ok("create clusterrolebinding c-wildcard --clusterrole cluster-admin --group system:nodes").await;

    let expected = [
        "\"a-harmless-name\" grants nodeclient",
        "\"b-own-role\" grants selfnodeclient",
        "\"c-wildcard\" grants nodeclient, selfnodeclient",
    ];
    assert_problems(&cluster, &aws, "", &expected).await;

    let own = Instance::worker(0).name;
    run_on_control_plane(&cluster, &own, "kube-controller-manager", &["--controllers=*,-csrapproving"]).await;
    assert_problems(&cluster, &aws, "", &[]).await;
}

#[tokio::test]
async fn it_names_the_cause_of_a_refusal_by_aws_and_of_a_missing_account_or_group() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(1));
    for (fault, cause) in
        [(Fault::Expired, "credentials have expired"), (Fault::ClockAhead, "clock is 20 minutes slow")]
    {
        aws.set_fault(Some(fault));
        assert_problems(&cluster, &aws, "", &[cause; 3]).await;
    }
    aws.set_fault(None);
    assert_problems(&cluster, &aws, "--allowed-asgs workers-*", &["for a pattern, use asgPattern"]).await;
    assert_problems(&cluster, &aws, "--service-account kube-system:kube-aprover", &["there is no service account"])
        .await;
}

#[tokio::test]
async fn it_knows_when_no_token_can_join_and_when_the_api_server_lets_nodes_roam() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(1));
    cluster.bootstrap_token(None).await;
    assert_problems(&cluster, &aws, "", &["no node can join on any token"]).await;
    assert_problems(&cluster, &aws, "--allow-shared-token", &[]).await;
    assert_problems(&cluster, &aws, &format!("--cluster-id lab --node-roles {}", Sts::NODE_ROLE), &[]).await;
    cluster.bootstrap_token(Some(&Instance::worker(0).id)).await;

    let ([first, second], flag) = ([0, 1].map(Instance::worker), "--enable-admission-plugins");
    aws.put(second.clone());
    run_on_control_plane(&cluster, &first.name, "kube-apiserver", &[flag, "AlwaysPullImages,NodeRestriction"]).await;
    assert_problems(&cluster, &aws, "", &[]).await;
    run_on_control_plane(&cluster, &second.name, "kube-apiserver", &[&format!("{flag}=AlwaysPullImages")]).await;
    assert_problems(&cluster, &aws, "", &["NodeRestriction off"]).await;
}

#[tokio::test]
async fn it_finds_nodes_that_nothing_will_renew_or_that_are_not_what_they_say() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(2));
    let [own, other, stranger] = [0, 1, 9].map(Instance::worker);
    let provide = async |node: &Instance, id: &str| {
        let patch = json!({"spec": {"providerID": format!("aws:///us-east-1a/{id}")}});
        cluster.kubectl_ok(&format!("patch node {} -p {patch}", node.name)).await;
    };
    add_node(&cluster, "rack-1", "10.9.9.9").await;
    assert_problems(&cluster, &aws, "--ignore-nodes rack-*", &["the built-in approver will not renew it"]).await;
    cluster.kubectl_ok("label node rack-1 type=virtual-kubelet").await;
    assert_problems(&cluster, &aws, "--ignore-nodes rack-*", &[]).await;
    cluster.kubectl_ok("delete node rack-1").await;

    add_node(&cluster, &own.name, &own.ip).await;
    provide(&own, &other.id).await;
    assert_problems(&cluster, &aws, "", &["providerID"]).await;
    add_node(&cluster, &own.id, &own.ip).await;
    assert_problems(&cluster, &aws, "", &["several Nodes on one", "providerID", "several Nodes on one"]).await;
    cluster.kubectl_ok("delete nodes --all").await;

    cluster.add_node(&stranger.name, Cluster::readiness(true)).await;
    provide(&stranger, &stranger.id).await;
    assert_problems(
        &cluster,
        &aws,
        "",
        &["| if its machine is gone, someone has its stolen key: run `kube-approver revoke"],
    )
    .await;
    assert_problems(&cluster, &aws, "", &["of another account"]).await;
    cluster.patch_node(&stranger.name, Cluster::readiness(false)).await;
    assert_problems(&cluster, &aws, "", &["delete the Node if its instance is gone"]).await;
}

#[tokio::test]
async fn its_table_groups_nodes_by_cause_and_its_json_has_a_row_for_each() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(1));
    let nodes = Vec::from_iter((1..=30).map(|n| Instance::worker(n).in_group("batch")));
    for node in &nodes {
        aws.put(node.clone());
        add_node(&cluster, &node.name, &node.ip).await;
    }
    let table = doctor(&cluster, &aws, "--signers client").await;
    assert_eq!(table.expect(1, "30 Nodes (").stdout.matches("InstanceNotAllowed").count(), 1);
    assert!(table.stdout.ends_with("\n1 problem and 3 warnings; 30 Nodes checked.\n"), "{}", table.stdout);

    let rows: Vec<Value> =
        serde_json::from_str(&doctor(&cluster, &aws, "--signers client -o json").await.stdout).unwrap();
    assert!(nodes.iter().all(|node| rows.iter().any(|row| row["node"] == node.name && row["status"] == "problem")));
}

#[tokio::test]
async fn it_finds_a_role_that_is_not_listed() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(2));
    let [node, other] = [0, 1].map(Instance::worker);
    let session = format!("arn:aws:sts::{ACCOUNT}:assumed-role/karpenter/{}", other.id);
    let names =
        cluster.file_all([node.bootstrap(), Csr::bootstrap(&node.name), other.serving().extra("arn", &session)]).await;
    cluster.kubectl_ok(&format!("certificate approve {}", names[2])).await;
    assert_problems(&cluster, &aws, "", &[]).await;
    assert_problems(&cluster, &aws, &format!("--node-roles {}", Sts::NODE_ROLE), &["assumed-role/karpenter"]).await;
}

#[tokio::test]
async fn it_finds_a_request_that_has_waited_a_minute() {
    let cluster = Cluster::without_signer().await;
    let names = cluster
        .file_all([
            Csr::bootstrap("sound"),
            Csr::bootstrap("other").by("system:bootstrap:shared", ["system:bootstrappers"]),
        ])
        .await;
    let machines = json!([{"name": "sound", "tokenId": "abcdef"}, {"name": "other", "tokenId": "ghijkl"}]);
    let config = serde_json::from_value(json!({"cloud": "static", "static": {"machines": machines}})).unwrap();
    let (policy, mut options) = (Policy::new(config).unwrap(), Options::default());
    let admin = kubeconfig::at(cluster.admin_kubeconfig.as_ref(), None).await.unwrap();
    let sound = format!("1 sound request pending for over a minute: \"{}\"", names[0]);
    for (seconds, is_found) in [(0, false), (61, true)] {
        options.now = Some(Timestamp::now() + SignedDuration::from_secs(seconds));
        let findings = examine(admin.clone(), &policy, &options).await.unwrap();
        let problems = Vec::from_iter(findings.iter().filter(|it| it.is_problem()).map(|it| &it.message));
        assert_eq!(problems, Vec::from_iter(is_found.then_some(&sound)));
        assert_eq!(findings.iter().any(|it| it.message.contains("RequesterNotProven: 1 request pending")), is_found);
    }
}
