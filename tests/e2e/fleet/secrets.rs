//! What a tenant can write into a Cluster and its Secret.

use lab::Proxy;
use lab::machines::Provider::Aws;
use serde_json::Value;

use super::*;

#[tokio::test]
async fn a_secret_that_is_refused_gets_an_event_harms_no_other_and_is_never_quoted() {
    const MARK: &str = "marked0secret";
    let (home, workload) = tokio::join!(Home::start(&["config.clusterApi.defaultMode=enforce"]), Workload::start());
    if !can_be_gated(&home).await {
        return;
    }
    let (first, worker, ran) = (Machine::new(Aws, 9).first(), Machine::new(Aws, 0), workload.scratch.path("ran"));
    workload.init(&first).await;
    home.add(PROD, None, &workload, &[&first, &worker]).await;
    let fleet = home.replica().await;
    workload.until_gated().await;

    let sound: Value = fs::read_to_string(&workload.admin_kubeconfig).unwrap().parse().unwrap();
    let token = sound["users"][0]["user"]["token"].as_str().unwrap();
    let with = |pointer: &str, key: &str, value: Value| {
        let mut changed = sound.clone();
        changed.pointer_mut(pointer).unwrap()[key] = value;
        changed.to_string().into_bytes()
    };
    let (user, server, file) = ("/users/0/user", "/clusters/0/cluster", json!(workload.scratch.path("ca.crt")));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran, workload.scratch.path(MARK)]});
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": ran}});
    let unused = json!([sound["users"][0], {"name": "spare", "user": {"exec": exec}}]);
    let bomb =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let cases = [
        (with(user, "exec", exec.clone()), "it runs a program"),
        (with("/users/0", "user", json!({"exec": exec})), "it runs a program"),
        (with("", "users", unused), "it runs a program"),
        (with("/users/0", "user", json!({"auth-provider": provider})), "it has an auth provider"),
        (with("/users/0", "user", json!({"tokenFile": file})), "it names a file"),
        (with(user, "client-certificate", file.clone()), "it names a file"),
        (with(user, "client-key", file.clone()), "it names a file"),
        (with(server, "certificate-authority", file.clone()), "it names a file"),
        (
            with(server, "server", json!(format!("http://127.0.0.1:{}/{MARK}", home.cluster.port))),
            "does not start with https",
        ),
        (with(server, "certificate-authority-data", json!(format!("{MARK}!"))), "no valid server and authority"),
        (with(server, "proxy-url", json!(format!("ftp://a:{MARK}@127.0.0.1:1"))), "cannot be used"),
        (with("", "current-context", json!(MARK)), "no valid server and authority"),
        (with(user, "token", json!(format!("{MARK}\n{MARK}"))), "cannot be used"),
        (with("", "users", json!(MARK)), "it is not a kubeconfig"),
        (format!("token: [{MARK}").into_bytes(), "it is not a kubeconfig"),
        (bomb.into_bytes(), "it is not a kubeconfig"),
        (vec![0xff, 0], "it is not a kubeconfig"),
        (Vec::new(), "it is not a kubeconfig"),
        (with("", "padding", json!("x".repeat(70_000))), "over 64 KiB"),
        (sound.to_string().into_bytes(), "the API server of the Cluster fleet/prod"),
    ];
    for (n, (kubeconfig, _)) in cases.iter().enumerate() {
        home.objects.put_kubeconfig(&format!("other/bad-{n}"), kubeconfig).await;
        home.objects.apply(&machines::member(&format!("other/bad-{n}"), None)).await;
    }
    // Its label must not lift the gate that its Secret leads to. Another's server hangs.
    let silent = Proxy::to(workload.port).await;
    silent.cut(true);
    home.add("other/prod", Some("off"), &workload, &[]).await;
    home.add("other/silent", None, &workload, &[]).await;
    home.objects.put_kubeconfig("other/silent", fs::read(workload.kubeconfig(silent.port, MARK)).unwrap()).await;
    for kind in ["AWSManagedControlPlane", "KThreesControlPlane", "RKE2ControlPlane"] {
        let name = format!("other/{}", kind.to_lowercase());
        let mut member = machines::member(&name, Some("enforce"));
        member["spec"]["controlPlaneRef"]["kind"] = json!(kind);
        home.objects.apply(&member).await;
        home.tells(&name, "EnforceRefused", kind).await;
    }
    for (n, (_, cause)) in cases.iter().enumerate() {
        home.tells(&format!("other/bad-{n}"), "KubeconfigRefused", cause).await;
    }
    home.tells("other/prod", "KubeconfigRefused", "the API server of the Cluster fleet/prod").await;
    workload.joins(&worker).await;

    // The last sound kubeconfig stays in use.
    home.objects.put_kubeconfig(PROD, &cases[0].0).await;
    home.tells(PROD, "KubeconfigRefused", "its last kubeconfig stays in use").await;
    let late = Machine::new(Aws, 1);
    home.objects.put(&late).await;
    workload.joins(&late).await;
    home.tells("other/silent", "Unreachable", "").await;
    assert!(workload.is_gated().await);
    assert_eq!(fleet.metric(r#"cluster_state{cluster="other/bad-0",state="KubeconfigRefused""#).await, 1.0);

    home.command("identities --cluster other/bad-0").await.expect(2, "it runs a program");
    let doctor = home.command("doctor").await;
    let events = home.cluster.kubectl_ok("get events -A -o json").await;
    let said = format!("{:?}{events}{:?}", doctor.expect(1, "it names a file"), fleet.terminate().await.expect(0, ""));
    assert!(![MARK, token, "s3cr3t", "BEGIN"].iter().any(|secret| said.contains(secret)));
    assert!(!fs::exists(&ran).unwrap());
}
