//! Bad flags, bad config and missing settings. None of this needs a cluster.

use lab::{Output, Process, Scratch, binary};

pub(crate) const NO_AWS: &str = "http://127.0.0.1:1";

async fn run(flags: &str) -> Output {
    Process::run(binary(NO_AWS).arg("run").args(flags.split_whitespace())).await
}

#[tokio::test]
async fn a_wrong_flag_exits_2_and_names_the_value() {
    for flag in [
        "--launch-window=soon",
        "--max-expiration=90",
        "--vpc-ids=subnet-0aaa1111",
        "--domains=*.corp",
        "--node-roles=nodes",
        "--region=eu-west-1a",
        "--ignore-nodes=[a",
        "--log-format=xml",
        "--metrics-bind-address=:99999",
    ] {
        run(&format!("--allowed-asgs=workers {flag}")).await.expect(2, flag.split_once('=').unwrap().1);
    }
    run("").await.expect(2, "no instance is allowed");
    run("--allowed-asgs=a,,b").await.expect(2, "name is empty");
    run("--allow-shared-token").await.expect(2, "--allowed-asgs");
    run("--config=/nonexistent.yaml").await.expect(2, "/nonexistent.yaml: No such file");
}

#[tokio::test]
async fn a_wrong_config_value_exits_2_and_names_the_value_and_its_line() {
    let scratch = Scratch::default();
    for (config, value, line) in [
        ("ignoreNodes: []\nignoreNode: [a]", "ignoreNode", 2),
        ("\n\nmaxExpiration: forever", "forever", 3),
        ("aws:\n  region: eu-west-1\n  launchWindow: 5", "5", 3),
        ("aws:\n  vpcIds:\n    - vpc-0aaa1111\n    - nope", "nope", 4),
        ("aws:\n  allow:\n    - asg: a\n      allowSharedTokens: true", "allowSharedTokens", 4),
        ("aws:\n  allow:\n    - asg: a\n      allowSharedToken: maybe", "maybe", 4),
        ("aws:\n  allow:\n    - asg: a\n    - instanceTags: {a: b}", "never admit alone", 4),
        ("aws:\n  allow:\n    - instanceProfile: nodes", "nodes", 3),
        ("aws:\n  allow:\n    - asgPattern: '*'\n      asg:\n", "needs a value", 4),
        ("aws:\n  allow:\n    - asg: a\n      instanceTags:\n", "needs a value", 4),
        ("aws:\n  region: eu-west-1\n  region: us-east-1", "region", 3),
    ] {
        let path = scratch.write("config.yaml", config);
        run(&format!("--config={path}")).await.expect(2, &path).expect(2, value).expect(2, &format!("line {line}"));
    }
}

#[tokio::test]
async fn a_missing_region_credential_or_cluster_is_named() {
    let without =
        async |variable| Process::run(binary(NO_AWS).args(["run", "--allowed-asgs=a"]).env_remove(variable)).await;
    without("AWS_REGION").await.expect(2, "found no AWS region");
    without("AWS_ACCESS_KEY_ID").await.expect(1, "found no AWS credentials");
    without("KUBECONFIG").await.expect(2, "found no cluster");
}

#[tokio::test]
async fn a_switch_that_overrides_the_file_takes_the_same_words_as_any_other() {
    let with = async |value| {
        let mut command = binary(NO_AWS);
        command.args(["run", "--cloud=none", "--node-name-pattern=.*", "--ip-prefixes=10.0.0.0/8"]);
        Process::run(command.env("KUBE_APPROVER_PRIMARY_ADDRESSES_ONLY", value).env("KUBE_APPROVER_AUDIT", value)).await
    };
    with("1").await.expect(2, "cannot enforce");
    with("off").await.expect(2, "found no cluster");
    with("maybe").await.expect(2, "'maybe'");
}

#[tokio::test]
async fn an_unknown_variable_and_a_wildcard_in_an_exact_name_are_warned_of() {
    let mut command = binary(NO_AWS);
    command.args(["run", "--allowed-asgs=workers-*"]).env("KUBE_APPROVER_DRYRUN", "true");
    let output = Process::run(command.env("KUBE_APPROVER_TIMEOUT", "1m")).await;
    output.expect(2, "did you mean KUBE_APPROVER_DRY_RUN?").expect(2, "for a pattern, use asgPattern");
    assert!(!output.stderr.contains("TIMEOUT"), "another command's variable is known: {output:?}");
}

#[tokio::test]
async fn validate_takes_a_config_or_helm_values_and_contacts_nothing() {
    let (scratch, allow) = (Scratch::default(), "{aws: {allow: [{asg: workers}]}}");
    for (content, code, said) in [
        (allow.to_owned(), 0, "valid config"),
        ("aws: {alow: []}".to_owned(), 2, "alow"),
        ("aws: {region: eu-west-1}".to_owned(), 2, "no instance is allowed"),
        (format!("config: {allow}\nreplicaCount: 1"), 0, "valid Helm values"),
        (format!("config: {allow}\nprofile: gke"), 2, "gke"),
        (format!("config: {allow}\nextraArgs: [--dryrun]"), 2, "--dryrun"),
        (format!("config: {allow}\nextraEnv: [{{name: KUBE_APPROVER_LAUNCH_WINDOW, value: soon}}]"), 2, "soon"),
        (format!("config: {allow}\npki: {{enable: [users]}}"), 2, "users"),
        ("profile: eks\nconfig:\n  maxExpiration: forever".to_owned(), 2, "line 3"),
        ("profile: eks\nextraArgs: [--allowed-asgs=workers]".to_owned(), 0, "valid Helm values"),
    ] {
        let (path, mut command) = (scratch.write("file.yaml", content), binary(NO_AWS));
        command.args(["validate", &path]).env_remove("AWS_REGION").env_remove("AWS_ACCESS_KEY_ID");
        Process::run(&mut command).await.expect(code, said).expect(code, &path);
    }
}

#[tokio::test]
async fn help_version_and_completions_need_nothing() {
    let ask = async |arguments: &str| Process::run(binary(NO_AWS).args(arguments.split(' '))).await;
    ask("--version").await.expect(0, env!("CARGO_PKG_VERSION"));
    ask("--help").await.expect(0, "Gate a cluster:").expect(0, "KUBE_APPROVER_<FLAG>");
    for command in ["run", "check", "approve", "doctor"] {
        let help = ask(&format!("{command} --help")).await;
        help.expect(0, &format!("  kube-approver {command} ")).expect(0, "--allowed-asgs <NAMES>");
    }
    for shell in ["bash", "zsh", "fish"] {
        ask(&format!("completions {shell}")).await.expect(0, "replace-denied");
    }
}
