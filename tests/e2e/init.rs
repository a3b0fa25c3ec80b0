//! `init`.

use approver_core::testing::Csr;
use lab::aws::{ACCOUNT, Aws, Fault, Instance, Sts};
use lab::{Cluster, Front, Output, Process, Replica, binary, repository, tool};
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

/// The YAML documents on a page of the manual.
pub(crate) fn samples(page: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(repository("docs").join(page)).unwrap();
    let blocks = text.split("```yaml\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    blocks.flat_map(|block| serde_saphyr::from_multiple(block).unwrap()).collect()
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
    add_node(&cluster, "hyperpod-i-0123456789abcdef0", &["10.0.9.8"], json!({})).await;
    let earlier = Instance { group: None, profile: "prod_15263850527191422361", ..Instance::worker(7) };
    aws.put(earlier.clone());
    add_node(&cluster, &earlier.name, &[&earlier.ip], json!({})).await;
    cluster.bootstrap_token(None).await;

    let base = cluster.scratch.write("accounts.yaml", json!({"aws": {"accounts": [reader()]}}).to_string());
    let drafted = run(&cluster, &aws, &["init", "--config", &base, "--cluster-id=prod"]).await;
    drafted.expect(0, "kube-approver join --cluster-id prod").expect(0, "{asg: \"workers\"}  # 2 Nodes");
    let arn = |account: &str, resource: &str| format!("arn:aws:iam::{account}:{resource}");
    let mut roles = Vec::from(
        ["control-plane", "nodes", "pets", "prod_123", earlier.profile].map(|it| arn(ACCOUNT, &format!("role/{it}"))),
    );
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
            {"instanceProfilePattern": arn(ACCOUNT, "instance-profile/prod_[0-9]*")},
        ],
    });
    assert_eq!(parse(&drafted), json!({"ignoreNodes": ["fargate-*", "hyperpod-*"], "aws": aws_section}));
    let config = cluster.scratch.write("config.yaml", &drafted.stdout);
    run(&cluster, &aws, &["doctor", "--config", &config]).await.expect(0, "9 Nodes checked");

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
    let config = samples("eks.md")[0]["config"].to_string();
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

#[tokio::test]
async fn the_karpenter_example_admits_the_nodes_of_its_node_class_alone() {
    let (cluster, aws, sts) = tokio::join!(Cluster::start(), Aws::start(0), Sts::start());
    let [.., class, values] = &samples("join.md")[..] else { panic!("the page has changed") };
    let config = cluster.scratch.write("config.yaml", values["config"].to_string());
    let mut run = binary(&aws.url);
    run.args(["run", "--config", &config, "--kubeconfig", &cluster.admin_kubeconfig])
        .env("AWS_ENDPOINT_URL_STS", &sts.url);
    let _approver = Replica::spawn(&mut run).ready().await;
    let user_data = class["spec"]["userData"].as_str().unwrap();
    let line = user_data.lines().find_map(|line| line.strip_prefix("kube-approver ")).unwrap();
    let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);

    for (n, profile) in [(0, KARPENTER), (1, "karpenter/us-east-1/staging/77aa/staging_4")] {
        let node = Instance { group: None, profile, ..Instance::worker(n) };
        aws.put(node.clone());
        let role = class["spec"]["role"].as_str().unwrap();
        let session = sts.session(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{}", node.id));
        let mut join = binary(&sts.url);
        join.args(line.split(' ').take(2)).args(["--bootstrap-kubeconfig", &kubeconfig, "--node-name", &node.name]);
        let join = Process::spawn(join.args(["--cert-dir", &cluster.scratch.path(&node.id)]).envs(session.variables()));
        join.says("filed").await;
        let name = join.stderr().split_once("filed ").unwrap().1.lines().next().unwrap().to_owned();
        assert_eq!(cluster.fate(&name).await.0, [ISSUED, "Pending InstanceNotAllowed"][n as usize]);
    }
}

#[tokio::test]
async fn eks_distro_has_ekss_version_and_gets_the_kubeadm_profile() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(1));
    let (front, node) = (Front::with(&cluster, &cluster.admin_kubeconfig).await, Instance::worker(0));
    front.claim_version("v1.34.3-eks-cedffd4");
    add_node(&cluster, &node.name, &[&node.ip], json!({})).await;
    for (change, profile) in [
        ("get nodes", "eks"),
        ("create configmap kubeadm-config", "kubeadm"),
        ("delete configmap kubeadm-config", "eks"),
        ("label nodes --all node-role.kubernetes.io/control-plane=", "kubeadm"),
    ] {
        cluster.kubectl_ok(change).await;
        let values = Process::run(binary(&aws.url).args(["init", "--values", "--kubeconfig", &front.kubeconfig])).await;
        assert_eq!(parse(values.expect(0, ""))["profile"], profile, "{change}");
    }
}
