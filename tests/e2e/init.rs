//! `init`.

use approver_core::testing::Csr;
use lab::aws::{ACCOUNT, Aws, Fault, Instance};
use lab::{Cluster, Output, Process, Replica, binary, repository, tool};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::accounts::{THEIRS, reader};

const KARPENTER: &str = "karpenter/us-east-1/prod/5f1c/prod_123";

async fn run(cluster: &Cluster, aws: &Aws, arguments: &[&str]) -> Output {
    Process::run(binary(&aws.url).args(arguments).args(["--kubeconfig", &cluster.admin_kubeconfig])).await
}

async fn add_node(cluster: &Cluster, name: &str, addresses: &[&str], more: Value) {
    let addresses = Vec::from_iter(addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})));
    cluster.add_node(name, json!({"addresses": addresses})).await;
    cluster.kubectl_ok(&format!("patch node {name} -p {more}")).await;
}

fn parse(output: &Output) -> Value {
    serde_saphyr::from_str(&output.stdout).unwrap()
}

#[tokio::test]
async fn a_mixed_fleet_gets_a_narrow_config_that_doctor_and_helm_take() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    let [plain, renamed, odd, loose, karpenter, far] = [0, 1, 2, 3, 4, 5].map(Instance::worker);
    aws.put(Instance { profile: "control-plane", ..odd.clone().in_group("a: \"b\" #c") });
    aws.put(Instance { group: None, profile: "pets", ..loose.clone() });
    aws.put(Instance { group: None, profile: KARPENTER, ..karpenter.clone() });
    aws.put(Instance::worker(6).in_group("databases"));
    aws.elsewhere(THEIRS, "us-east-1").put(far.clone());
    for it in [&plain, &odd, &loose, &karpenter, &far] {
        add_node(&cluster, &it.name, &[&it.ip], json!({})).await;
    }
    add_node(&cluster, &renamed.name.replace("ec2.internal", "corp.example"), &[&renamed.ip], json!({})).await;
    let on_fargate = json!({"metadata": {"labels": {"eks.amazonaws.com/compute-type": "fargate"}}});
    add_node(&cluster, "fargate-ip-10-0-9-9.ec2.internal", &["10.0.9.9"], on_fargate).await;
    cluster.bootstrap_token(None).await;

    let base = cluster.scratch.write("accounts.yaml", json!({"aws": {"accounts": [reader()]}}).to_string());
    let drafted = run(&cluster, &aws, &["init", "--config", &base, "--cluster-id=prod"]).await;
    drafted.expect(0, "kube-approver join --cluster-id prod").expect(0, "{asg: \"workers\"}  # 2 Nodes");
    let arn = |account: &str, resource: &str| format!("arn:aws:iam::{account}:{resource}");
    let mut roles =
        Vec::from(["control-plane", "nodes", "pets", "prod_123"].map(|it| arn(ACCOUNT, &format!("role/{it}"))));
    roles.push(arn(THEIRS, "role/nodes"));
    let aws_section = json!({
        "region": "us-east-1",
        "accounts": [reader()],
        "vpcIds": ["vpc-0aaa1111"],
        "domains": ["corp.example"],
        "clusterId": "prod",
        "nodeRoles": roles,
        "allow": [
            {"asg": "a: \"b\" #c"},
            {"asg": "workers"},
            {"asg": "workers", "account": THEIRS},
            {"instanceProfile": arn(ACCOUNT, "instance-profile/pets")},
            {"instanceProfilePattern": arn(ACCOUNT, "instance-profile/karpenter/us-east-1/prod/*")},
        ],
    });
    assert_eq!(parse(&drafted), json!({"ignoreNodes": ["fargate-*"], "aws": aws_section}));
    let config = cluster.scratch.write("config.yaml", &drafted.stdout);
    run(&cluster, &aws, &["doctor", "--config", &config]).await.expect(0, "7 Nodes checked");

    let values = run(&cluster, &aws, &["init", "--config", &base, "--cluster-id=prod", "--values"]).await;
    assert_eq!(parse(&values), json!({"profile": "kubeadm", "config": parse(&drafted)}));
    let mut helm = tool("helm");
    helm.args(["template", "-f", &cluster.scratch.write("values.yaml", &values.stdout)]);
    let rendered = Process::run(helm.arg(repository("deploy/helm/kube-approver"))).await;
    rendered.expect(0, &format!("account: \"{THEIRS}\""));
}

#[tokio::test]
async fn it_lists_what_it_cannot_place_and_believes_no_role_unseen() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    run(&cluster, &aws, &["init"]).await.expect(1, "none of the cluster's 0 Nodes");
    let [sound, on_vpn, gone, stale, posing, abroad] = [0, 1, 2, 3, 4, 5].map(Instance::worker);
    let provider = |id: &str| json!({"spec": {"providerID": id}});
    add_node(&cluster, &sound.name, &[&sound.ip], provider(&format!("aws:///us-east-1a/{}", sound.id))).await;
    add_node(&cluster, &on_vpn.name, &["100.64.0.7"], json!({})).await;
    add_node(&cluster, &gone.name, &[], json!({})).await;
    add_node(&cluster, &stale.name, &[], json!({})).await;
    add_node(&cluster, &posing.name, &[], provider("aws:///us-east-1a/i-0fffffffffffffff0")).await;
    add_node(&cluster, &abroad.name, &[], provider(&format!("aws:///eu-west-1a/{}", abroad.id))).await;
    aws.put(stale.successor().in_group("databases"));
    aws.put(posing.clone().in_group("databases"));

    aws.cloud().loosely_trusting.push("nodes".to_owned());
    let drafted = run(&cluster, &aws, &["init"]).await;
    for (node, why) in [
        (&on_vpn, "SanNotOwned"),
        (&gone, "EC2 lists no instance"),
        (&stale, "it is not Ready, and is older"),
        (&posing, "its providerID names"),
        (&abroad, "its providerID is of another region"),
    ] {
        drafted.expect(1, &format!("{}: {why}", node.name));
    }
    drafted.expect(1, "5 Nodes could not be placed").expect(1, "role/nodes trusts more than EC2");
    let narrow = json!({"region": "us-east-1", "vpcIds": ["vpc-0aaa1111"], "allow": [{"asg": "workers"}]});
    assert_eq!(parse(&drafted), json!({"aws": narrow}));

    aws.set_fault(Some(Fault::ForbidAutoScaling));
    assert_eq!(run(&cluster, &aws, &["init"]).await.expect(1, "lacks the permission").stdout, "");
}

#[tokio::test]
async fn the_eks_guides_sample_admits_karpenters_nodes_on_their_own_role() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(0));
    let guide = std::fs::read_to_string(repository("docs/eks.md")).unwrap();
    let values = guide.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let config = serde_saphyr::from_str::<Value>(values).unwrap()["config"].to_string();
    let west = aws.elsewhere(ACCOUNT, "eu-west-1");
    let [managed, karpenter, staging] = [0, 1, 2].map(Instance::worker);
    west.put(managed.clone());
    west.cloud().groups.insert("workers".into(), vec![("kubernetes.io/cluster/prod".into(), "owned".into())]);
    west.put(Instance { group: None, profile: "karpenter/eu-west-1/prod/5f1c/prod_123", ..karpenter.clone() });
    west.put(Instance { group: None, profile: "karpenter/eu-west-1/staging/77aa/staging_4", ..staging.clone() });
    let mut command = binary(&aws.url);
    command.args(["run", "--signers=serving", "--kubeconfig", &cluster.admin_kubeconfig, "--config"]);
    let _approver = Replica::spawn(command.arg(cluster.scratch.write("config.yaml", config))).ready().await;

    let by = |it: &Instance, role: &str| -> Csr {
        it.serving().extra("arn", &format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{}", it.id))
    };
    assert_eq!(cluster.ask(by(&managed, "nodes")).await, ISSUED);
    assert_eq!(cluster.ask(by(&karpenter, "KarpenterNodeRole-prod")).await, ISSUED);
    assert_eq!(cluster.ask(by(&staging, "KarpenterNodeRole-prod")).await, "Pending InstanceNotAllowed");
}
