//! Helm values, as `validate`, Helm and the other commands read them.

use approver_core::csr::State;
use approver_core::testing::Csr;
use lab::{Cluster, Output, Process, Replica, Scratch, repository, tool};

use crate::chart::{CHART, helm};
use crate::without_aws::slim_binary;

async fn validate(file: &str) -> Output {
    Process::run(slim_binary().args(["validate", file])).await
}

fn listing(machines: impl IntoIterator<Item = String>) -> String {
    machines
        .into_iter()
        .fold("config:\n  cloud: static\n  static:\n    machines:\n".to_owned(), |all, it| all + "    - " + &it + "\n")
}

#[tokio::test]
async fn validate_and_helm_agree_on_what_must_be_quoted() {
    let scratch = Scratch::default();
    let tokens =
        ["123456", "012345", "089123", "12e034", "0x12ab", "0b1010", "0o1234"].map(|it| ("tokenId", it, false));
    let groups = ["no", "y", "On", "1.10", "1_000"].map(|it| ("group", it, false));
    let text =
        [("tokenId", "12e345", true), ("group", "2024-01-01", true), ("group", "1:30", true), ("group", "inf", true)];
    for (key, value, is_text) in tokens.into_iter().chain(groups).chain(text) {
        for (value, is_valid) in [(value.to_owned(), is_text), (format!("'{value}'"), true)] {
            let file = scratch.write("values.yaml", listing([format!("{{name: a, {key}: {value}}}")]));
            let (ours, helms) = (validate(&file).await, helm(&["template", "-f", &file], &[]).await);
            assert_eq!([ours.code == Some(0), helms.code == Some(0)], [is_valid; 2], "{key}: {value}: {ours:?}");
            assert!(
                is_valid || ours.stderr.contains(&format!("[0].{key}: ")) && ours.stderr.contains("quote it"),
                "{ours:?}"
            );
        }
    }
}

#[tokio::test]
async fn many_machines_may_share_an_anchor_and_a_bomb_of_aliases_is_refused() {
    let scratch = Scratch::default();
    let first = "{name: a, nodeLabels: &edge {node-restriction.kubernetes.io/pool: edge}}".to_owned();
    let values = listing([first].into_iter().chain((0..1000).map(|n| format!("{{name: n{n}, nodeLabels: *edge}}"))));
    let config = Vec::from_iter(values.lines().skip(1).map(|line| &line[2..])).join("\n");
    for text in [values, config] {
        validate(&scratch.write("it.yaml", text)).await.expect(0, "valid");
    }
    let levels = (1..10).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10)));
    validate(&scratch.write("it.yaml", "k0: &a0 x\n".to_owned() + &String::from_iter(levels)))
        .await
        .expect(2, "it.yaml");
}

#[tokio::test]
async fn a_list_that_validate_takes_is_one_that_helm_can_install() {
    let cluster = Cluster::without_signer().await;
    let machine = |n: u32| {
        let (address, token) = (std::net::Ipv4Addr::from((10 << 24) + n), n.wrapping_mul(648_391) % (1 << 20));
        format!(
            "{{name: node-{n:05}, addresses: [{address}], dnsNames: [node-{n:05}.corp.example], tokenId: t{token:05x}}}"
        )
    };
    for (count, ours, helms, said) in [(8_500, 0, 0, ""), (10_000, 2, 1, "the chart's ConfigMap holds 1024 KiB")] {
        let file = cluster.scratch.write("values.yaml", listing((0..count).map(machine)));
        validate(&file).await.expect(ours, said);
        let mut install = tool("helm");
        install.args(["upgrade", "--install", "lab", "--kubeconfig", &cluster.admin_kubeconfig, "-f", &file]);
        Process::run(install.arg(repository(CHART))).await.expect(helms, said);
    }
}

#[tokio::test]
async fn every_command_takes_values_as_its_config_and_run_keeps_to_their_dry_run() {
    let cluster = Cluster::start().await;
    cluster.add_node("a", Cluster::reporting(&["192.0.2.1"])).await;
    let name = cluster.file(Csr::serving("a", ["192.0.2.1", "198.51.100.1"])).await;
    let values = "{dryRun: true, config: {cloud: none}, extraArgs: [--extra-ip-prefixes=198.51.100.0/24]}";
    for text in [values.to_owned(), format!("kind: HelmRelease\nspec: {{values: {values}}}")] {
        let file = cluster.scratch.write("values.yaml", text);
        let command = |line: &str| {
            let mut command = slim_binary();
            command.args(line.split(' ')).args(["--config", &file]).env("KUBECONFIG", &cluster.admin_kubeconfig);
            command
        };
        for (line, code, said) in [
            ("check", 0, "AutoApproved"),
            ("doctor", 0, "0 problems"),
            ("init", 0, "cloud: none"),
            ("adopt a", 2, "adopt is for client certificates"),
            ("pki --enable trust", 2, "trust needs trust.clientCa"),
        ] {
            Process::run(&mut command(line)).await.expect(code, said);
        }
        Replica::spawn(&mut command("run")).ready().await.logged(&name, "AutoApproved").await;
        assert_eq!(cluster.state(&name).await, State::Pending);
    }
}
