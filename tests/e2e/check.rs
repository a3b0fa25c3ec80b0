//! `check`, offline and live.

use std::fs;
use std::process::Command;

use approver_core::csr::State;
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Output, Process, Scratch, binary, repository};
use serde_json::{Value, json};

use crate::usage::NO_AWS;

const INVENTORY: &str = "--inventory examples/instances.json --inventory examples/groups.json";
const SAMPLE_REASONS: [&str; 4] = ["AutoApproved", "AutoApproved", "SanNotOwned", "RequesterNotProven"];

async fn check(arguments: &str) -> Output {
    Process::run(
        binary(NO_AWS)
            .env_remove("AWS_REGION")
            .current_dir(repository(""))
            .arg("check")
            .args(arguments.split_whitespace()),
    )
    .await
}

async fn check_bytes(content: impl AsRef<[u8]>) -> Output {
    let scratch = Scratch::default();
    check(&format!("--allowed-asgs workers -o json {INVENTORY} {}", scratch.write("input", content))).await
}

fn column(output: &Output, key: &str) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    rows.iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

fn sample() -> (String, Vec<Value>) {
    let text = fs::read_to_string(repository("examples/csrs.yaml")).unwrap();
    let items = serde_saphyr::from_str::<Value>(&text).unwrap()["items"].as_array().unwrap().clone();
    (text, items)
}

#[tokio::test]
async fn the_samples_give_a_table_with_no_cluster_and_no_aws() {
    let output = check(&format!("--config examples/config.yaml {INVENTORY} examples/csrs.yaml")).await;
    let table = output.expect(1, "").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [
        "NAME STATE VERDICT REASON KIND NODE INSTANCE AGE MESSAGE",
        "csr-greedy Pending deny SanNotOwned serving ip-10-0-1-5.ec2.internal i-0123456789abcdef0 - 10.0.1.6 is not an",
        "csr-new-node Pending approve AutoApproved bootstrap ip-10-0-1-6.ec2.internal i-0fedcba9876543210 - i-0fed",
    ] {
        assert!(table.contains(row), "{row} is not in\n{}", output.stdout);
    }

    let output = check(&format!("--allowed-asgs others {INVENTORY} examples/csrs.yaml")).await;
    let weaker = output.stdout.lines().skip_while(|line| !line.starts_with("csr-greedy")).nth(1).unwrap();
    assert!(weaker.split_whitespace().take(2).eq(["hold", "InstanceNotAllowed"]), "{}", output.stdout);
}

#[tokio::test]
async fn files_are_read_however_they_were_saved() {
    let (yaml, mut items) = sample();
    items[0]["spec"]["fieldFromTheFuture"] = json!({"a": 1});
    items.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "no"}}));
    let list = json!({"kind": "List", "items": items}).to_string();
    let each = |separator: &str| items.iter().map(Value::to_string).collect::<Vec<_>>().join(separator);
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let kindless = list
        .replace(r#""kind":"CertificateSigningRequest","#, "")
        .replace(r#""kind":"List""#, r#""kind":"CertificateSigningRequestList""#);
    for content in [
        yaml.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{list}").into(),
        utf16(&format!("\u{feff}{}", yaml.replace('\n', "\r\n")), u16::to_le_bytes),
        utf16(&format!("\u{feff}{list}"), u16::to_be_bytes),
        format!("---\n# nothing\n---\n{}\n---\n", each("\n---\n")).into(),
        each("\n---\n").into(),
        each("\n").into(),
        format!("[{}]", each(",")).into(),
        kindless.into(),
    ] {
        assert_eq!(column(&check_bytes(content).await, "reason"), SAMPLE_REASONS);
    }

    check_bytes(utf16(&list, u16::to_le_bytes)).await.expect(2, "line 1 is not UTF-8 text; save the file as UTF-8");

    let mut shell = Command::new("sh");
    let line = format!(r#""$0" check --allowed-asgs workers -o json {INVENTORY} - < examples/csrs.yaml"#);
    let command = binary(NO_AWS);
    shell.envs(command.get_envs().map(|(name, value)| (name, value.unwrap()))).current_dir(repository(""));
    assert_eq!(
        column(&Process::run(shell.args(["-c", &line]).arg(command.get_program())).await, "reason"),
        SAMPLE_REASONS
    );
    check_bytes(r#"{"kind": "List", "items": []}"#).await.expect(0, "[]");
}

#[tokio::test]
async fn anything_else_exits_2_with_the_file_the_place_and_the_cause() {
    let (yaml, items) = sample();
    for (content, expected) in [
        (Vec::new(), "input: it is empty"),
        ("{\n\"kind\": \"List\",\n\"items\": [".into(), "line 3"),
        ("kind: List\nitems:\n  - a\n - b".into(), "line 4"),
        (b"kind: List\nname: caf\xe9".to_vec(), "line 2 is not UTF-8"),
        ("NAME AGE SIGNERNAME\ncsr-1 1m x".into(), "document 1: it is not a Kubernetes object"),
        ("kind: ConfigMap".into(), "there is no CertificateSigningRequest"),
        (
            yaml.replacen("request: ", "request: '!' #", 1).into(),
            r#"document 1, item 1 ("csr-new-node"): spec.request"#,
        ),
        (yaml[..yaml.find("    request:").unwrap()].into(), "spec.request is missing"),
        (items[0].to_string().replace("k8s.io/v1", "k8s.io/v1beta1").into(), "v1beta1"),
    ] {
        check_bytes(content).await.expect(2, expected).expect(2, "/input");
    }
    check(&format!("--allowed-asgs a {INVENTORY} /dev/zero")).await.expect(2, "over the limit of 256 MiB");
    check("--allowed-asgs a --inventory examples/groups.json examples/csrs.yaml")
        .await
        .expect(2, "aws ec2 describe-instances");
    check("--allowed-asgs a --inventory examples/instances.json examples/csrs.yaml")
        .await
        .expect(2, "aws autoscaling describe");
    check("--allowed-asgs a --inventory examples/csrs.yaml examples/csrs.yaml")
        .await
        .expect(2, "it has no Reservations");
    check("--cloud none --node-name-pattern .* --ip-prefixes 2001:db8:1:3/64").await.expect(2, "\"2001:db8:1:3/64\"");
    let (scratch, instances) = (Scratch::default(), fs::read_to_string(repository("examples/instances.json")).unwrap());
    let garbled = scratch.write("garbled.json", instances.replace("2001:db8::5", "2001:db8::5."));
    check(&format!("--allowed-asgs a --inventory {garbled} examples/csrs.yaml")).await.expect(2, "Ipv6Addresses[0]");
}

#[tokio::test]
async fn it_says_when_the_node_rule_had_no_nodes_and_keeps_names_as_text() {
    let mut csr = sample().1[0].clone();
    check_bytes(csr.to_string()).await.expect(0, "the Node rule was not applied: the input has no Nodes");
    let node = json!({"kind": "Node", "metadata": {"name": "ip-10-0-1-6"}, "status": Cluster::readiness(true)});
    check_bytes(format!("{csr}{node}")).await.expect(1, "NodeExists");

    csr["metadata"]["name"] = "a\n\x1b[2J".into();
    let scratch = Scratch::default();
    check(&format!("--allowed-asgs workers {INVENTORY} {}", scratch.write("csr", csr.to_string())))
        .await
        .expect(0, r"a\n\u{1b}[2J  Pending");
}

#[tokio::test]
async fn each_policy_setting_reaches_the_rules() {
    let scratch = Scratch::default();
    let serving = scratch.write("csr", sample().1[1].to_string());
    let by_tags = scratch
        .write("tags.yaml", "aws: {allow: [asgTags: {kubernetes.io/cluster/prod: owned}]}\nprimaryAddressesOnly: true");
    let member = json!({
        "InstanceId": "i-0123456789abcdef0",
        "AutoScalingGroupName": "workers",
        "LifecycleState": "Warmed:Running",
    });
    let members = scratch.write("members.json", json!({"AutoScalingInstances": [member]}).to_string());
    let mut node = json!({"kind": "Node", "metadata": {"name": "ip-10-0-1-5.ec2.internal"}});
    node["status"] = Cluster::reporting(&["10.0.1.5", "10.0.1.77", "203.0.113.5", "2001:db8::5"]);
    let no_cloud = format!("{} --cloud none", scratch.write("node", node.to_string()));
    for (flags, reason) in [
        (format!("{INVENTORY} --config {by_tags}"), "AddressNotPrimary"),
        (format!("{INVENTORY} --config {by_tags} --primary-addresses-only=false"), "AutoApproved"),
        (format!("{INVENTORY} --allowed-asgs workers --node-name-pattern ip-10"), "NodeNameNotAllowed"),
        (
            format!("--inventory examples/instances.json --inventory {members} --allowed-asgs workers"),
            "InstanceNotActive",
        ),
        ("--cloud none".to_owned(), "SanNotListed"),
        (format!("{no_cloud} --ip-prefixes 10.0.0.0/8,203.0.113.0/24"), "IpNotAllowed"),
        (no_cloud, "AutoApproved"),
    ] {
        assert_eq!(column(&check(&format!("{flags} -o json {serving}")).await, "reason"), [reason], "{flags}");
    }
    let local = scratch
        .write("local", serde_json::to_vec(&Csr::serving("localhost", ["localhost", "10.0.1.5"]).build()).unwrap());
    check(&format!("--cloud none --node-name-pattern .* --ip-prefixes 10.0.0.0/8 --resolve-dns {local}"))
        .await
        .expect(1, "DnsMismatch");
}

#[tokio::test]
async fn live_it_explains_pending_and_decided_requests_and_writes_nothing() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(2));
    let [node, joined] = [0, 1].map(Instance::worker);
    cluster.add_node(&joined.name, Cluster::readiness(true)).await;
    let mismapped = node.serving().by("arn:aws:iam::123456789012:role/nodes", ["system:bootstrappers"]);
    for (name, csr) in [("a", node.bootstrap()), ("b", joined.bootstrap()), ("c", joined.bootstrap()), ("d", mismapped)]
    {
        cluster.file(csr.named(name)).await;
    }
    cluster.kubectl_ok("certificate approve b").await;
    cluster.issued("b").await;

    let live = async |arguments: &[&str]| {
        let policy = ["check", "--allowed-asgs=workers", "-ojson", "--kubeconfig", &cluster.admin_kubeconfig];
        Process::run(binary(&aws.url).args(policy).args(arguments)).await
    };
    let output = live(&[]).await;
    output.expect(1, "mapped to the wrong username");
    assert_eq!(column(&output, "reason"), ["AutoApproved", "AutoApproved", "NodeExists", "NotANode"]);
    assert_eq!(column(&output, "state"), ["Pending", "Issued", "Pending", "Pending"]);
    assert_eq!(cluster.state("a").await, State::Pending);

    assert_eq!(column(&live(&["--pending"]).await, "name"), ["a", "c", "d"]);
    assert_eq!(column(&live(&["--node", &joined.name]).await, "name"), ["b", "c"]);
    assert_eq!(column(live(&["d", "a"]).await.expect(0, ""), "name"), ["d", "a"]);
    live(&["e"]).await.expect(2, "e: there is no such file, and no such CSR");
    live(&["e.yaml"]).await.expect(2, "e.yaml: No such file");
    check("--allowed-asgs a --region us-east-1 e").await.expect(2, "e: there is no such file, and found no cluster");

    let output = live(&["c", "--node-name-pattern=rack-.*"]).await;
    let row = &serde_json::from_str::<Value>(&output.stdout).unwrap()[0];
    assert_eq!([&row["kind"], &row["node"], &row["instance"]], ["bootstrap", &joined.name, &joined.id]);
    let reasons = row["objections"].as_array().unwrap().iter().map(|objection| &objection["reason"]);
    assert_eq!(Vec::from_iter(reasons), ["NodeExists", "NodeNameNotAllowed"]);
    assert!(row["ageSeconds"].is_u64());
}

#[tokio::test]
async fn a_name_that_does_not_exist_is_a_mismatch_and_a_resolver_that_fails_is_not() {
    let (scratch, unshare) = (Scratch::default(), ["--map-root-user", "--mount", "--net"]);
    if Process::run(Command::new("env").arg("unshare").args(unshare).arg("true")).await.code != Some(0) {
        return lab::skip("it needs user namespaces");
    }
    let csr = scratch.write("csr", json!(Csr::serving("absent", ["absent"]).build()).to_string());
    // The namespace has no network, so DNS can only fail.
    for (hosts, reason) in [("files", "DnsMismatch"), ("dns", "Unavailable")] {
        let (ours, switch) = (binary(NO_AWS), scratch.write("nsswitch.conf", format!("hosts: {hosts}\n")));
        let script = format!(
            r#"mount --bind {switch} /etc/nsswitch.conf &&
               exec "$0" check --cloud none --node-name-pattern '.*' --ip-prefixes 10.0.0.0/8 --resolve-dns -o json {csr}"#
        );
        let mut command = Command::new("unshare");
        command.envs(ours.get_envs().map(|(name, value)| (name, value.unwrap())));
        let output = Process::run(command.args(unshare).args(["sh", "-c", &script]).arg(ours.get_program())).await;
        assert_eq!(column(&output, "reason"), [reason]);
    }
}

#[tokio::test]
async fn an_inventory_is_read_in_each_form_that_keeps_the_facts_and_any_other_says_how_to_save_it() {
    let scratch = Scratch::default();
    let saved = |name: &str| serde_json::from_str::<Value>(&fs::read_to_string(repository(name)).unwrap()).unwrap();
    let (instances, groups) = (saved("examples/instances.json"), saved("examples/groups.json"));
    let with = async |instances: String, groups: String| {
        let [instances, groups] =
            [("instances", instances), ("groups", groups)].map(|(name, it)| scratch.write(name, it));
        check(&format!("--allowed-asgs workers -o json --inventory {instances},{groups} examples/csrs.yaml")).await
    };
    let stream = |page: &Value| serde_saphyr::to_string(&json!([{"Reservations": []}, page])).unwrap();
    let only_list = |answer: &Value| answer.as_object().unwrap().values().next().unwrap().to_string();
    for (instances, groups) in [(stream(&instances), stream(&groups)), (only_list(&instances), only_list(&groups))] {
        assert_eq!(column(&with(instances, groups).await, "reason"), SAMPLE_REASONS);
    }

    let ownerless = &instances["Reservations"][0]["Instances"];
    for lossy in [
        "RESERVATIONS\t123456789012\tr-1\nINSTANCES\t0\ti-0123456789abcdef0\t2026-01-01T00:00:00+00:00\n".to_owned(),
        "-----------------------\n|  DescribeInstances  |\n+---------------------+\n||  OwnerId  |  1  ||\n".to_owned(),
        ownerless.to_string(),
        json!([ownerless]).to_string(),
        json!({"Reservations": [{"Instances": ownerless}]}).to_string(),
        "[]".to_owned(),
    ] {
        let output = with(lossy, groups.to_string()).await;
        output
            .expect(2, "/instances")
            .expect(2, "`--output json` and no `--query`")
            .expect(2, "--include-managed-resources");
    }
}

#[tokio::test]
async fn aliases_cannot_make_a_file_much_larger_than_it_is() {
    let list = format!("[{}]", vec!["{}"; 1000].join(", "));
    let document = format!("---\nkind: ConfigMap\nfirst: &a {list}\nrest: [{}]\n", vec!["*a"; 90].join(", "));
    check_bytes(document.repeat(30)).await.expect(2, "/input").expect(2, "too large or too complex");

    let (yaml, _) = sample();
    let modest = format!("kind: ConfigMap\nfirst: &a {{a: b}}\nrest: [*a, *a]\n---\n{yaml}");
    assert_eq!(column(&check_bytes(modest).await, "reason"), SAMPLE_REASONS);
}

#[tokio::test]
async fn node_takes_an_instance_too_and_says_when_there_is_no_request() {
    let of = async |node: &str| {
        check(&format!("--allowed-asgs workers -o json {INVENTORY} examples/csrs.yaml --node {node}")).await
    };
    for (name, id) in
        [("ip-10-0-1-5.ec2.internal", "i-0123456789abcdef0"), ("ip-10-0-1-6.ec2.internal", "i-0fedcba9876543210")]
    {
        let (by_name, by_id) = (column(&of(name).await, "name"), column(&of(id).await, "name"));
        assert!(by_name == by_id && !by_id.is_empty(), "{by_name:?}, {by_id:?}");
    }
    for nobody in ["rack-1", "i-0aaaaaaaaaaaaaaa0"] {
        assert_eq!(of(nobody).await.expect(0, &format!("there is no request for {nobody}")).stdout, "[]\n");
    }
    let unlisted = serde_json::to_string(&Instance::worker(7).bootstrap().named("early").build()).unwrap();
    let (scratch, id) = (Scratch::default(), Instance::worker(7).id);
    check(&format!("--allowed-asgs workers {INVENTORY} {} --node {id}", scratch.write("csr.json", unlisted)))
        .await
        .expect(1, "early");
}

#[tokio::test]
async fn a_file_of_tiny_objects_is_read_within_a_small_address_space() {
    let (scratch, tiny) = (Scratch::default(), r#"{"kind":"A"},"#.repeat(800_000));
    let (csr, own) = (sample().1.remove(0), binary(NO_AWS));
    let reservations = r#"{"OwnerId":"123456789012","Instances":[]},"#.repeat(250_000);
    let inventory = format!(r#"{{"Reservations":[{}]}}"#, reservations.trim_end_matches(','));
    let inventory = scratch.write("inventory.json", inventory);
    for content in [
        format!(r#"{{"items":[{tiny}{csr}],"kind":"List"}}"#),
        format!(r#"{{"kind":"Node","metadata":{{"name":"a","labels":{{"b":true}}}},"spec":[{tiny}{{}}]}} {csr}"#),
        format!("{}{csr}", "{\"kind\":\"A\"}\n".repeat(800_000)),
        format!("kind: List\nitems:\n{}- {csr}", "- kind: A\n".repeat(300_000)),
    ] {
        let mut capped = Command::new("sh");
        capped.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        capped.args(["-ec", r#"ulimit -d 150000; exec "$0" "$@""#]).arg(own.get_program()).current_dir(repository(""));
        capped.args(["check", "--allowed-asgs=workers", "--inventory", &inventory]).args(INVENTORY.split(' '));
        Process::run(capped.arg(scratch.write("input", content))).await.expect(0, "AutoApproved");
    }
    check_bytes(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))).await.expect(2, "nested");
}
