//! `join` on whatever kubeadm takes, and on a host that is not as it should be.

use std::fs;
use std::process::Command;

use axum::http::StatusCode;
use lab::{Ca, Kubelet, Options, Output, Process, Scratch, binary, free_port, repository, tool};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::discovery::{TOKEN, endpoint, pin, publish};
use crate::join::Setting;
use crate::usage::NO_AWS;

const PIN: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

async fn dry_run(arguments: &[&str]) -> Output {
    Process::run(binary(NO_AWS).args(["join", "--cluster-id=lab", "--dry-run"]).args(arguments)).await
}

fn join_configuration(version: &str, rest: &str) -> String {
    format!("apiVersion: kubeadm.k8s.io/{version}\nkind: JoinConfiguration\n{rest}\n")
}

fn by_token() -> String {
    format!(
        "discovery:\n  bootstrapToken: {{apiServerEndpoint: '127.0.0.1:1', token: {TOKEN}, caCertHashes: ['{PIN}']}}"
    )
}

#[tokio::test]
async fn every_flag_that_kubeadm_lists_is_taken_and_a_misspelt_one_is_not() {
    let help = Process::run(tool("kubeadm").args(["join", "--help"])).await.stdout;
    let scratch = Scratch::default();
    let config = scratch.write("join.yaml", join_configuration("v1beta4", &by_token()));
    let line = ["127.0.0.1:1", "--token", TOKEN, "--discovery-token-ca-cert-hash", PIN];
    let mut count = 0;
    for listed in help.split_once("\nFlags:\n").unwrap().1.lines().filter(|it| it.trim_start().starts_with('-')) {
        let usage = listed.trim_start().split("  ").next().unwrap();
        let (names, types): (Vec<&str>, Vec<&str>) = usage.split([' ', ',']).partition(|word| word.starts_with('-'));
        for flag in names {
            let value = match flag {
                _ if types.concat().is_empty() => None,
                "--config" => Some(&*config),
                "--discovery-token-ca-cert-hash" => Some(PIN),
                "--rootfs" if !rustix::process::geteuid().is_root() => Some(""),
                "--rootfs" => Some("/"),
                _ if flag.ends_with("token") => Some(TOKEN),
                _ => Some("5"),
            };
            let cluster: &[&str] = if flag == "--config" { &[] } else { &line };
            let (joined, is_help) = (format!("{flag}={}", value.unwrap_or("true")), ["-h", "--help"].contains(&flag));
            let apart = Vec::from_iter([flag].into_iter().chain(value));
            // kubeadm takes a flag twice, and with or without `=`.
            let twice = [&apart, cluster, &[if is_help { flag } else { &joined }]].concat();
            dry_run(&twice).await.expect(0, if is_help { "--kubeadm-config" } else { "would ask for" });
            count += 1;
        }
    }
    assert!(count > 20, "{help}");
    dry_run(&[&line[..], &["--control-plain"]].concat()).await.expect(2, "--control-plain");
    dry_run(&[&line[..], &["--node-name", " Worker-1"]].concat()).await.expect(0, "of worker-1\n");
    dry_run(&[&line[..3], &["--discovery-token-unsafe-skip-ca-verification"]].concat()).await.expect(2, "never skips");
    dry_run(&["--discovery-file=http://127.0.0.1:1/x"]).await.expect(2, "https://");

    // These variables are other commands'.
    let mut command = binary(NO_AWS);
    command.args(["join", "--cluster-id=lab", "--timeout=1s", "--cert-dir", &scratch.path("pki")]).args(line);
    command.envs([("KUBE_APPROVER_DRY_RUN", "true"), ("KUBE_APPROVER_CONFIG", "/nonexistent")]);
    Process::run(&mut command).await.expect(3, "timed out");

    if rustix::process::geteuid().is_root() {
        dry_run(&["--rootfs", &scratch.path(""), "--config=/join.yaml"]).await.expect(0, "would ask for");
    }
}

#[tokio::test]
async fn whatever_kubeadm_validates_is_read() {
    let (scratch, token) = (Scratch::default(), by_token());
    let file = format!("discovery: {{file: {{kubeConfigPath: 'https://127.0.0.1:1/x'}}, tlsBootstrapToken: {TOKEN}}}");
    let control_plane = "controlPlane: {localAPIEndpoint: {advertiseAddress: 10.0.0.4}}";
    for (version, discovery, registration, name) in [
        ("v1beta3", &token, "name: A, kubeletExtraArgs: {node-labels: , v: '2'}", "a"),
        ("v1beta3", &token, "name: a, kubeletExtraArgs: {hostname-override: , node-ip: ''}", "a"),
        ("v1beta3", &token, "name: a, kubeletExtraArgs: ", "a"),
        ("v1beta3", &file, "name: 'no', taints: []", "no"),
        ("v1beta4", &token, "name: a, kubeletExtraArgs: [{name: v}, {name: node-ip, value: }]", "a"),
        ("v1beta4", &token, "name: &n b, kubeletExtraArgs: [{name: hostname-override, value: *n}]", "b"),
        ("v1beta4", &format!("{token}\n  file:\n  tlsBootstrapToken: ''\n{control_plane}"), "name: a", "a"),
    ] {
        let rest = format!("{discovery}\nnodeRegistration: {{criSocket: 'unix:///run/x', {registration} }}");
        let path = scratch.write("join.yaml", join_configuration(version, &rest));
        let validate = ["config", "validate", "--config", &path];
        Process::run(tool("kubeadm").args(validate)).await.expect(0, "ok");
        dry_run(&["--config", &path]).await.expect(0, &format!("of {name}\n"));
    }
}

#[tokio::test]
async fn the_cluster_api_recipe_finds_the_file_of_cloud_init_or_ignition_and_spares_the_first_machine() {
    let page = fs::read_to_string(repository("docs/join.md")).unwrap();
    let recipe = page.split_once("## Cluster API").unwrap().1.split_once("```yaml\n").unwrap().1;
    let template: Value = serde_saphyr::from_str(recipe.split_once("```").unwrap().0).unwrap();
    let script = template["spec"]["template"]["spec"]["preKubeadmCommands"][0].as_str().unwrap();
    let (joining, first) = (join_configuration("v1beta4", &by_token()), "kind: InitConfiguration\n");
    for (path, content, joins) in [
        ("run/kubeadm/kubeadm-join-config.yaml", &*joining, true),
        ("etc/kubeadm.yml", &joining, true),
        ("run/kubeadm/kubeadm.yaml", first, false),
        ("etc/kubeadm.yml", first, false),
    ] {
        let (host, own) = (Scratch::default(), binary(NO_AWS));
        host.write(path, content);
        let program = format!("{} join --dry-run", own.get_program().display());
        let script = script.replace(" /", &format!(" {}/", host.path(""))).replace("kube-approver join", &program);
        let mut shell = Command::new("sh");
        shell.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?)))).args(["-ec", &script]);
        assert_eq!(Process::run(&mut shell).await.expect(0, "").stdout.contains("would ask"), joins, "{path}");
    }
}

#[tokio::test]
async fn it_asks_with_kubeadms_token_minds_a_full_disk_and_replaces_a_certificate_of_the_former_ca() {
    let mut setting = Setting::new(Options::default()).await;
    let (name, folder) = (setting.node.name.clone(), setting.cluster.scratch.path("pki"));
    let cluster = &setting.cluster;
    publish(cluster, &cluster.ca).await;
    let asking = cluster.bootstrap_token(None).await;
    let (address, pin) = (endpoint(cluster), pin(cluster));
    let by_file = ["--discovery-file", &cluster.admin_kubeconfig, "--tls-bootstrap-token", &asking];
    let by_address = [&address, "--discovery-token", TOKEN, "--token", &asking, "--discovery-token-ca-cert-hash", &pin];
    let control_plane = ["--control-plane", "--certificate-key", "00", "--ignore-preflight-errors=all"];
    for (n, way) in [&by_file[..], &by_address].into_iter().enumerate() {
        let capitals = name.to_uppercase();
        let flags = [way, &control_plane, &["--node-name", &capitals]].concat();
        setting.join_by(&format!("{folder}{n}"), &flags).finish().await.expect(0, "has its certificate");
    }
    let users = Vec::from_iter(cluster.all_csrs().await.into_iter().filter_map(|csr| csr.spec.username));
    assert_eq!(users, vec![format!("system:bootstrap:{}", &asking[..6]); 2]);

    if Kubelet::can_run() {
        let (own, mut full) = (setting.command_to_join(&folder, &by_file), Command::new("unshare"));
        let fill = r#"mkdir "$0"; mount -t tmpfs -o size=4k tmpfs "$0"; echo >"$0/other"; exec "$@""#;
        full.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        full.env("PATH", "/usr/bin:/bin").args(["--mount", "sh", "-ec", fill, &folder]).arg(own.get_program());
        Process::run(full.args(own.get_args()).args(["--node-name", &name])).await.expect(1, "No space left");
        assert_eq!(setting.requests().await, 2);
    }

    setting.join(&folder, &[]).finish().await.expect(0, "has its certificate");
    setting.cluster.kill_apiserver();
    setting.join(&folder, &[]).finish().await.expect(0, "has a valid certificate");
    setting.cluster.replace_ca(&Ca::new("next")).await;
    let replaced = setting.join(&folder, &[]).finish().await;
    replaced.expect(0, "refuses the stored certificate").expect(0, "has its certificate");
    setting.join(&folder, &[]).finish().await.expect(0, "has a valid certificate");
}

#[tokio::test]
async fn a_time_out_says_what_it_was_waiting_for() {
    let scratch = Scratch::default();
    let [silent, busy] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [silent_url, busy_url] = [&silent, &busy].map(|it| format!("http://{}", it.local_addr().unwrap()));
    busy.set_nonblocking(true).unwrap();
    let unavailable = axum::Router::new().fallback(async || (StatusCode::SERVICE_UNAVAILABLE, "out of order"));
    tokio::spawn(axum::serve(TcpListener::from_std(busy).unwrap(), unavailable).into_future());
    let closed = format!("127.0.0.1:{}", free_port());

    let join = async |server: &str, has_credentials: bool, cause: &str| {
        let cluster = json!({"clusters": [{"name": "a", "cluster": {"server": server}}]});
        let file = scratch.write(&format!("{}.conf", fastrand::u64(..)), cluster.to_string());
        let mut command = binary(NO_AWS);
        command.args(["join", "--cluster-id=lab", "--node-name=a", "--timeout=4s", "--token", TOKEN]);
        if !has_credentials {
            command.env_remove("AWS_ACCESS_KEY_ID").env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &silent_url);
        }
        let output = Process::run(command.args(["--discovery-file", &file, "--cert-dir", &scratch.path("pki")])).await;
        assert!(output.expect(3, "timed out after 4s: ").stderr.lines().last().unwrap().contains(cause), "{output:?}");
    };
    let closed_url = format!("http://{closed}");
    tokio::join!(
        join(&busy_url, true, "out of order"),
        join(&silent_url, true, "the API server to take the request"),
        join(&closed_url, true, &closed),
        join(&busy_url, false, "AWS credentials"),
    );
}
