//! Several accounts and regions.

use std::process::Command;

use approver_aws::Account;
use approver_core::csr::State;
use approver_core::testing::Csr;
use jiff::SignedDuration;
use lab::aws::{ACCOUNT, Aws, Fault, Instance, Sts};
use lab::{Cluster, Moto, Process, Replica, Scratch, binary, eventually, repository, tool};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::doctor::assert_problems;

pub(crate) const THEIRS: &str = "210987654321";
const READER: &str = "arn:aws:iam::210987654321:role/kube-approver-reader";

pub(crate) fn reader() -> Value {
    json!({"roleArn": READER, "externalId": Aws::EXTERNAL_ID})
}

/// Admits their group `batch`. The commands' flags add our own `workers`.
fn two_accounts() -> Value {
    json!({"aws": {"accounts": [reader()], "allow": [{"asg": "batch", "account": THEIRS}]}})
}

fn write(cluster: &Cluster, config: &Value) -> String {
    cluster.scratch.write("config.yaml", config.to_string())
}

/// The real AWS CLI, as the approver's own account, after `script` has had the chance to become another.
fn aws_cli(moto: &Moto, scratch: &Scratch, script: &str) -> Command {
    let mut bash = Command::new("bash");
    let environment = binary(&moto.url);
    bash.env_clear().envs(environment.get_envs().filter_map(|(name, value)| Some((name, value?))));
    bash.env("AWS_DEFAULT_REGION", "us-east-1").env("aws", tool("aws").get_program());
    bash.current_dir(scratch.path("")).args(["-euc", script]);
    bash
}

#[tokio::test]
async fn two_of_motos_accounts_join_one_approver_and_the_aws_clis_output_gives_the_same() {
    let (cluster, moto) = tokio::join!(Cluster::start(), Moto::start());
    let theirs = Account::of(READER.parse().unwrap());
    let ours = moto.launch_group("workers", 1).await.remove(0);
    let batch = moto.launch_group_in(&theirs, "batch", 2).await;
    let namesake = moto.launch_group_in(&theirs, "workers", 1).await.remove(0);
    let config = write(&cluster, &two_accounts());

    let approver = Replica::start(&cluster, &moto.url, &["--config", &config]).await;
    for csr in [ours.bootstrap(), ours.serving(), batch[0].bootstrap(), batch[0].serving()] {
        assert_eq!(cluster.ask(csr).await, ISSUED);
    }
    assert_eq!(cluster.ask(namesake.bootstrap()).await, "Pending InstanceNotAllowed");
    drop(approver);
    cluster.file(batch[1].bootstrap()).await;
    let mut approve = binary(&moto.url);
    approve.args(["approve", "--config", &config, "--kubeconfig", &cluster.admin_kubeconfig, "--node", &batch[1].name]);
    Process::run(&mut approve).await.expect(0, &batch[1].name);

    // Both groups named `workers` are tagged, each with its own value.
    let script = format!(
        r#"save() {{
          $aws autoscaling create-or-update-tags --tags \
            ResourceId=workers,ResourceType=auto-scaling-group,Key=owner,Value=$1,PropagateAtLaunch=false
          $aws ec2 describe-instances --include-managed-resources >$1-instances.json
          $aws autoscaling describe-auto-scaling-groups >$1-groups.json
        }}
        save ours
        read -r AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN < <($aws sts assume-role --role-arn {READER} \
          --role-session-name lab --output text --query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]')
        export AWS_SESSION_TOKEN
        save theirs"#
    );
    Process::run(&mut aws_cli(&moto, &cluster.scratch, &script)).await.expect(0, "");
    let csrs = cluster.scratch.write("csrs.yaml", cluster.kubectl_ok("get csr -o yaml").await);
    let check = async |config: Value, offline: bool| {
        let mut command = binary(if offline { crate::usage::NO_AWS } else { &moto.url });
        command.current_dir(cluster.scratch.path("")).args([
            "check",
            "-ojson",
            "--config",
            &write(&cluster, &config),
            &csrs,
        ]);
        let files = "--inventory=ours-instances.json,ours-groups.json,theirs-instances.json,theirs-groups.json";
        Process::run(command.args(offline.then_some(files))).await
    };
    let by_tags = json!([{"asgTags": {"owner": "ours"}}, {"asg": "batch", "account": THEIRS}]);
    for offline in [false, true] {
        let output = check(json!({"aws": {"accounts": [reader()], "allow": by_tags}}), offline).await;
        let rows: Vec<Value> = serde_json::from_str(&output.expect(1, "").stdout).unwrap();
        let refused =
            rows.iter().filter(|row| row["verdict"] != "approve").map(|row| json!([row["instance"], row["reason"]]));
        assert_eq!((rows.len(), refused.collect()), (6, json!([[namesake.id, "InstanceNotAllowed"]])));
    }
    check(json!({"aws": {"accounts": [{"region": "eu-west-1"}], "allow": by_tags}}), true)
        .await
        .expect(2, "only one can be the approver's own");
}

#[tokio::test]
async fn a_groups_name_and_an_address_belong_to_one_account() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (theirs, ours, namesake) = (aws.elsewhere(THEIRS, "us-east-1"), Instance::worker(0), Instance::worker(1));
    theirs.put(namesake.clone());
    theirs.put(ours.successor().in_group("batch"));
    let approver = Replica::start(&cluster, &aws.url, &["--config", &write(&cluster, &two_accounts())]).await;

    let (fate, message) = cluster.fate(&cluster.file(namesake.bootstrap()).await).await;
    assert!(fate == "Pending InstanceNotAllowed" && message.contains(THEIRS), "{fate}: {message}");
    assert_eq!(cluster.ask(ours.serving()).await, "Pending InstanceAmbiguous");
    for account in ["own", THEIRS] {
        let labels =
            format!(r#"operation="DescribeInstances",outcome="success",account="{account}",region="us-east-1""#);
        assert!(approver.metric(&format!("aws_requests_total{{{labels}}}")).await > 0.0);
    }
    assert_eq!(theirs.cloud().calls.iter().filter(|call| *call == "AssumeRole").count(), 1, "the session is kept");
}

#[tokio::test]
async fn a_failing_role_decides_nothing_in_its_account_and_holds_up_no_other() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(0));
    let theirs = aws.elsewhere(THEIRS, "us-east-1");
    // Too short to be kept, so that the role is asked for at each call.
    theirs.cloud().session_length = Some(SignedDuration::from_secs(1));
    let config = write(&cluster, &two_accounts());
    let _approver = Replica::start(&cluster, &aws.url, &["--config", &config]).await;

    let faults = [
        (Fault::RefuseRole("AccessDenied"), "could not be assumed: AccessDenied"),
        (Fault::RefuseRole("ExpiredToken"), "could not be assumed: ExpiredToken"),
        (Fault::Throttle, "Throttling"),
        (Fault::Hang, ""),
    ];
    for ((fault, cause), n) in faults.into_iter().zip(0..) {
        let (ours, batch) = (Instance::worker(n), Instance::worker(100 + n).in_group("batch"));
        aws.put(ours.clone());
        theirs.put(batch.clone());
        theirs.set_fault(Some(fault));
        let held = cluster.file(batch.bootstrap()).await;
        let key = cluster.join(ours.bootstrap()).await;
        cluster.issued(&key.file(ours.serving()).await).await;

        let (fate, message) = cluster.fate(&held).await;
        assert!(
            fate == "Pending Unavailable" && message.contains(THEIRS) && message.contains(cause),
            "{fate}: {message}"
        );
        theirs.set_fault(None);
        cluster.issued(&held).await;
    }
}

#[tokio::test]
async fn doctor_says_which_account_fails_and_goes_on() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let theirs = aws.elsewhere(THEIRS, "us-east-1");
    theirs.put(Instance::worker(1).in_group("batch"));
    cluster.add_node(&Instance::worker(1).name, json!({})).await;
    let flags = format!("--config {}", write(&cluster, &two_accounts()));
    assert_problems(&cluster, &aws, &flags, &[]).await;

    theirs.set_fault(Some(Fault::RefuseRole("AccessDenied")));
    let refused = format!("account {THEIRS}: ec2:DescribeInstances failed: the role {READER} could not be assumed");
    assert_problems(&cluster, &aws, &flags, &[&refused, "renewal: hold Unavailable"]).await;
    theirs.set_fault(None);

    let mut config = two_accounts();
    config["aws"]["allow"][0]["asg"] = "workers".into();
    write(&cluster, &config);
    assert_problems(&cluster, &aws, &flags, &["matches no Auto Scaling group", "InstanceNotAllowed"]).await;
}

#[tokio::test]
async fn doctor_reports_a_prefix_that_holds_a_nodes_address_unless_that_is_reserved() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let node = Instance::worker(0);
    cluster.add_node(&node.name, json!({"addresses": [{"type": "InternalIP", "address": "100.64.0.7"}]})).await;
    for (prefixes, problems) in [
        (json!([]), &["SanNotOwned"][..]),
        (json!(["100.64.0.0/10"]), &[]),
        (json!(["100.64.0.0/10", "10.0.0.0/24", "10.96.0.0/12"]), &[&node.name]),
    ] {
        let config = write(&cluster, &json!({"aws": {"allow": [{"asg": "workers", "extraIpPrefixes": prefixes}]}}));
        assert_problems(&cluster, &aws, &format!("--config {config}"), problems).await;
    }

    // What EC2 lists stays the node's own. What rests on a prefix alone is held, under any source.
    let reserved = "--reserved-ip-prefixes=10.0.0.0/24";
    let on_aws = format!("--config {} {reserved}", cluster.scratch.path("config.yaml"));
    assert_problems(&cluster, &aws, &on_aws, &[]).await;
    let no_cloud = "--cloud=none --extra-ip-prefixes=10.0.0.0/8,100.64.0.0/10";
    let run = async |arguments: String| {
        Process::run(binary(&aws.url).args(arguments.split(' ')).env("KUBECONFIG", &cluster.admin_kubeconfig)).await
    };
    run(format!("doctor {no_cloud}")).await.expect(0, "0 problems");
    for (policy, address, code) in [
        (on_aws.clone(), &*node.ip, 0),
        (on_aws.clone(), "10.96.1.2", 0),
        (on_aws.clone(), "10.96.0.1", 1),
        (on_aws, "10.0.0.99", 1),
        (no_cloud.to_owned(), "10.0.0.99", 0),
        (format!("{no_cloud} {reserved}"), "10.0.0.99", 1),
    ] {
        let name = cluster.file(Csr::serving(&node.name, ["100.64.0.7", address])).await;
        run(format!("check {policy} {name}")).await.expect(code, ["AutoApproved", "SanReserved"][code as usize]);
    }
}

#[tokio::test]
async fn an_attestation_goes_to_the_sts_of_its_region_if_that_is_listed() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(0));
    let (west, sts) = (aws.elsewhere(THEIRS, "eu-west-1"), aws.sts().await);
    let node =
        Instance { name: "ip-10-0-0-4.eu-west-1.compute.internal".into(), ..Instance::worker(0).in_group("batch") };
    west.put(node.clone());
    let mut config = two_accounts();
    config["aws"]["accounts"][0]["region"] = "eu-west-1".into();
    let flags = ["--config", &write(&cluster, &config), "--node-roles", &Sts::NODE_ROLE.replace(ACCOUNT, THEIRS)];
    let approver = Replica::attesting(&cluster, &aws.url, &sts.url, &flags).await;

    let session = sts.session(&format!("arn:aws:sts::{THEIRS}:assumed-role/nodes/{}", node.id));
    let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);
    let join = |region: &str| {
        let mut command = binary(&sts.url);
        command.args(["join", "--cluster-id=lab", "--bootstrap-kubeconfig", &kubeconfig, "--node-name", &node.name]);
        Process::spawn(
            command.args(["--region", region, "--cert-dir", &cluster.scratch.path("pki")]).envs(session.variables()),
        )
    };
    let unlisted = join("ap-south-1");
    let filed = eventually("its request", async || cluster.all_csrs().await.pop()?.metadata.name).await;
    let (fate, message) = cluster.fate(&filed).await;
    assert!(fate == "Pending RequesterNotProven" && message.contains("\"ap-south-1\""), "{fate}: {message}");
    assert_eq!(sts.state().calls, 0);
    drop(unlisted);

    join("eu-west-1").finish().await.expect(0, "has its certificate");
    let calls =
        r#"aws_requests_total{operation="GetCallerIdentity",outcome="success",account="own",region="eu-west-1""#;
    assert_eq!((approver.metric(calls).await, cluster.state(&filed).await), (1.0, State::Pending));
    assert_eq!(cluster.ask(Csr::serving(&node.name, [&node.name])).await, ISSUED);
}

#[tokio::test]
async fn an_account_that_is_named_and_not_configured_is_warned_of() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(0));
    let profile = format!("arn:aws:iam::{THEIRS}:instance-profile/nodes");
    let config = write(&cluster, &json!({"aws": {"allow": [{"instanceProfile": profile}]}}));
    Replica::start(&cluster, &aws.url, &["--config", &config]).await.says(&format!("names the account {THEIRS}")).await;

    write(&cluster, &json!({"aws": {"nodeRoles": [Sts::NODE_ROLE], "allow": [{"instanceProfile": profile}]}}));
    Process::run(binary(&aws.url).args(["validate", &config])).await.expect(0, "which aws.accounts does not list");
}

#[tokio::test]
async fn iam_takes_the_policies_that_ship() {
    let (moto, scratch) = (Moto::start().await, Scratch::default());
    let script = format!(
        "$aws iam create-role --role-name reader --assume-role-policy-document file://{0}/reader-trust-policy.json
         for name in iam-policy assume-reader-policy; do
           $aws iam create-policy --policy-name $name --policy-document file://{0}/$name.json
         done",
        repository("deploy").display()
    );
    Process::run(&mut aws_cli(&moto, &scratch, &script)).await.expect(0, "policy/assume-reader-policy");
}
