//! Kubeconfigs that cannot be used, and servers that cannot be believed.

use std::convert::Infallible;
use std::fs;

use axum::Router;
use axum::body::Body;
use futures::{StreamExt, stream};
use lab::aws::{Aws, Instance};
use lab::machines::{Machine, Management, Provider};
use lab::{Cluster, Process, Replica, Scratch, binary};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::usage::NO_AWS;

/// Each with the words that name its flaw.
fn spoilt(sound: &str, scratch: &Scratch) -> Vec<(Vec<u8>, &'static str)> {
    let with = |pointer: &str, value: Value| {
        let mut config: Value = sound.parse().unwrap();
        *config.pointer_mut(pointer).unwrap() = value;
        config.to_string().into_bytes()
    };
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "s3cr3t\n"}});
    let plugin =
        json!({"apiVersion": credential["apiVersion"], "command": "/bin/echo", "args": [credential.to_string()]});
    let utf_16 = [0xff, 0xfe].into_iter().chain(sound.encode_utf16().flat_map(u16::to_le_bytes));
    vec![
        (with("/users/0/user/token", json!("s3cr3t\n")), "line break"),
        (with("/users/0/user", json!({"exec": plugin})), "line break"),
        (with("/users/0/user", json!({"tokenFile": scratch.write("token", "s3cr3t\n")})), "line break"),
        (with("/clusters/0/cluster/server", json!("127.0.0.1:1")), "https://"),
        (
            with("/clusters/0/cluster/server", json!(format!("https://127.0.0.1:1/{}", "a".repeat(65_500)))),
            "bytes long",
        ),
        (with("/contexts/0/context/namespace", json!("a b")), "namespace"),
        (utf_16.chain([b'x']).collect(), "spoilt"),
    ]
}

fn sound(server: &str) -> String {
    json!({
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "users": [{"name": "lab", "user": {"token": "s3cr3t"}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": "default"}}],
    })
    .to_string()
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_be_used_exits_2_with_its_cause_in_every_command() {
    let (scratch, aws) = (Scratch::default(), Aws::start(0).await);
    let (path, sound) = (scratch.path("spoilt"), sound("https://127.0.0.1:1"));
    let machines = scratch.write("machines.yaml", crate::cluster_api::config().to_string());
    let commands = [
        "run --allowed-asgs=workers --metrics-bind-address=0 --health-probe-bind-address=0",
        "check --allowed-asgs=workers",
        "doctor",
        "init",
        "approve --node=a",
        "adopt a",
        "identities",
        "revoke a",
        "user ana",
        "trust show",
        &format!(
            "check --config={machines} --management-kubeconfig={path} --kubeconfig={}",
            scratch.write("sound", &sound)
        ),
        &format!(
            "join --cluster-id=lab --node-name=a --timeout=5s --cert-dir={} --bootstrap-kubeconfig={path}",
            scratch.path("pki")
        ),
    ];
    for (content, cause) in spoilt(&sound, &scratch) {
        fs::write(&path, content).unwrap();
        // `join` has no use for a namespace.
        for line in commands.iter().filter(|line| !(line.starts_with("join") && cause == "namespace")) {
            let output = Process::run(binary(&aws.url).args(line.split(' ')).env("KUBECONFIG", &path)).await;
            let said = &output.stderr;
            assert!(output.code == Some(2) && said.contains(cause), "{line}: {cause}: {output:?}");
            assert!(!said.contains("panicked") && !said.contains("s3cr3t"), "{line}: {said}");
        }
    }
}

#[tokio::test]
async fn an_absent_file_is_skipped_and_a_bad_replacement_leaves_the_last_good_one_in_use() {
    let (cluster, machines) = (Cluster::start().await, [0, 1, 2, 3, 4, 5, 6].map(|n| Machine::new(Provider::Aws, n)));
    let (scratch, sound) = (&cluster.scratch, fs::read_to_string(&cluster.admin_kubeconfig).unwrap());
    let list = format!("{}:{}", scratch.path("absent"), cluster.admin_kubeconfig);
    Process::run(binary(NO_AWS).args(["revoke", "--list"]).env("KUBECONFIG", list)).await.expect(0, "");

    let neighbour = Machine::new(Provider::Aws, 8);
    let management = Management::with(&cluster, &[&neighbour]).await;
    let (path, config) =
        (scratch.write("spoilt", &sound), scratch.write("config.yaml", crate::cluster_api::config().to_string()));
    let mut run = binary(NO_AWS);
    run.args(["run", "--config", &config, "--kubeconfig", &path, "--management-kubeconfig", &path]);
    let approver = Replica::spawn(&mut run).ready().await;
    for ((content, cause), machine) in spoilt(&sound, scratch).into_iter().zip(&machines) {
        fs::rename(scratch.write("next", content), &path).unwrap();
        management.put(machine).await;
        cluster.issued(&cluster.file(machine.bootstrap_as(&machine.node)).await).await;
        approver.says(cause).await;
        // A denial reads the management cluster again.
        assert_eq!(cluster.ask(machine.bootstrap_as(&neighbour.node)).await, "Denied RequesterMismatch");
    }
    fs::rename(scratch.write("next", &sound), &path).unwrap();
    let late = Machine::new(Provider::Aws, 9);
    management.put(&late).await;
    cluster.issued(&cluster.file(late.bootstrap_as(&late.node)).await).await;
    approver.says("has changed, and is in use").await;
    assert!(!approver.terminate().await.expect(0, "").stderr.contains("panicked"));
}

#[tokio::test]
async fn an_answer_that_never_ends_is_an_error_at_a_stated_size() {
    let (cluster, scratch) = (Cluster::without_signer().await, Scratch::default());
    cluster.file(Instance::worker(0).bootstrap()).await;
    for status in [200, 500].map(|code| http::StatusCode::from_u16(code).unwrap()) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endless = async move || {
            let start = stream::iter([r#"{"items": [{"a": ""#.to_owned()]);
            let all = start.chain(stream::repeat("a".repeat(1 << 16)));
            (status, Body::from_stream(all.map(Ok::<_, Infallible>)))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(endless)).into_future());
        let kubeconfig = scratch.write("endless", sound(&url));
        for line in ["identities", "trust show", "revoke --list"] {
            let output = Process::run(binary(NO_AWS).args(line.split(' ')).env("KUBECONFIG", &kubeconfig)).await;
            output.expect(1, "20 MiB");
        }
        let mut check = binary(&url);
        check.args(["check", "--allowed-asgs=workers", "--kubeconfig", &cluster.admin_kubeconfig]);
        Process::run(&mut check).await.expect(1, "64 MiB");
    }
}
