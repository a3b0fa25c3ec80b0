//! `user`, and the `UserCredential` controller.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use approver_core::csr::{self, State};
use approver_core::testing::Csr;
use lab::{Cluster, Options, Output, Process, binary, eventually, repository};
use serde_json::{Value, json};

use crate::odd_objects::far_future;
use crate::pki::{Objects, install_pki, put_secret, secret, start_pki};
use crate::usage::NO_AWS;

async fn install_users(cluster: &Cluster) -> Objects<'_> {
    let limits = format!(
        "namespace=access server=https://127.0.0.1:{} \
         allowedUsers={{*@example.com}} allowedGroups={{developers,on-*}} maxTtl=24h",
        cluster.port
    );
    let values: Vec<String> = limits
        .split(' ')
        .map(|limit| format!("pki.config.users.{limit}"))
        .chain(["pki.enable={users}".into()])
        .collect();
    install_pki(cluster, &Vec::from_iter(values.iter().map(String::as_str))).await;
    cluster.kubectl_ok("wait --for condition=established crd --all").await;
    Objects(cluster, "UserCredential")
}

async fn whoami(cluster: &Cluster, kubeconfig: &str) -> Value {
    let path = cluster.scratch.write("whoami.kubeconfig", kubeconfig);
    let answer: Value =
        serde_json::from_str(&cluster.kubectl_ok(&format!("auth whoami -o json --kubeconfig {path}")).await).unwrap();
    let mut groups: Vec<String> = serde_json::from_value(answer["status"]["userInfo"]["groups"].clone()).unwrap();
    groups.sort();
    json!([answer["status"]["userInfo"]["username"], groups])
}

fn ana() -> Value {
    json!(["ana@example.com", ["developers", "on-call", "system:authenticated"]])
}

async fn apply_ana(cluster: &Cluster) {
    cluster.apply(&fs::read_to_string(repository("examples/user-credential.yaml")).unwrap()).await;
}

async fn csr_names(cluster: &Cluster) -> Vec<String> {
    cluster.all_csrs().await.into_iter().filter_map(|csr| csr.metadata.name).collect()
}

#[tokio::test]
async fn the_command_writes_a_private_kubeconfig_that_works() {
    let cluster = Cluster::without_signer().await;
    let user = async |arguments: &str| -> Output {
        Process::run(binary(NO_AWS).env("KUBECONFIG", &cluster.admin_kubeconfig).arg("user").args(arguments.split(' ')))
            .await
    };
    let out = cluster.scratch.path("ana");
    let ask = format!("ana@example.com --groups developers,on-call --ttl 8h --out {out}");

    user(&format!("{ask} --timeout 1s")).await.expect(3, "approved, but not issued");
    for (arguments, code, cause) in [
        ("system:kube-proxy", 1, "is reserved"),
        ("ana --groups system:nodes", 1, "is reserved"),
        ("ana --groups a,kubeadm:cluster-admins", 1, "is reserved"),
        ("ana --ttl 5m", 2, "at least 10m"),
        ("ana --server http://127.0.0.1", 2, "https://"),
    ] {
        user(arguments).await.expect(code, cause);
    }
    assert!(!fs::exists(&out).unwrap());

    let _signer = Process::spawn(cluster.controller_manager("csrsigning").arg("--cluster-signing-duration=9h"));
    user("bo --ttl 10h").await.expect(0, "the signer shortened the lifetime from 10h to 8h 5");
    let issued = user(&ask).await;
    issued.expect(0, r#"issued to "ana@example.com" in the groups ["developers", "on-call"]: serial "#);
    assert!(!issued.stderr.contains("shortened"), "{issued:?}");
    assert_eq!(fs::metadata(&out).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(whoami(&cluster, &fs::read_to_string(&out).unwrap()).await, ana());
    user(&ask).await.expect(2, "--overwrite");
    user("bo --server https://api.example:6443").await.expect(0, "server: https://api.example:6443");
    assert_eq!(csr_names(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn the_controller_renews_with_no_gap_and_no_storm_under_a_signer_that_shortens() {
    let cluster =
        Cluster::with(Options { signer_flags: vec!["--cluster-signing-duration=24s".into()], ..Default::default() })
            .await;
    let (credentials, pki) = (install_users(&cluster).await, start_pki(&cluster).await);
    apply_ana(&cluster).await;
    let status = credentials.reaches("ana", "Issued", "").await;
    let line: Value =
        eventually("its line", async || pki.stderr().lines().find(|line| line.contains("serial"))?.parse().ok()).await;
    let expected = json!(["ana@example.com", r#"["developers","on-call"]"#, status["notAfter"]]);
    assert_eq!(json!([line["user"], line["groups"], line["not_after"]]), expected);
    assert!(u128::from_str_radix(line["serial"].as_str().unwrap(), 16).is_ok(), "{line}");
    assert!(pki.metric(r#"pki_expiry_timestamp_seconds{kind="UserCredential",name="ana"}"#).await > 0.0);
    cluster.kubectl("-n access get usercredentials").await.expect(0, "ana@example.com   True    Issued");

    let (start, mut keys) = (std::time::Instant::now(), std::collections::HashSet::new());
    eventually("a renewal", async || {
        let kubeconfig = secret(&cluster, "ana-kubeconfig").await.remove("config").unwrap();
        assert_eq!(whoami(&cluster, &kubeconfig).await, ana());
        keys.insert(
            serde_saphyr::from_str::<Value>(&kubeconfig).unwrap()["users"][0]["user"]["client-key-data"].to_string(),
        );
        (keys.len() > 1 && start.elapsed().as_secs() > 25).then_some(())
    })
    .await;
    let most = 2 + start.elapsed().as_secs() as usize / 14;
    assert!((2..=most).contains(&cluster.events("ana").await.len()) && keys.len() <= most, "{} keys", keys.len());

    credentials.patch("ana", json!({"spec": {"groups": []}})).await;
    let without_groups = async || {
        whoami(&cluster, &secret(&cluster, "ana-kubeconfig").await["config"]).await[1]
            == json!(["system:authenticated"])
    };
    eventually("the new groups", async || without_groups().await.then_some(())).await;
}

#[tokio::test]
async fn what_is_forbidden_or_someone_elses_gets_a_condition_and_changes_nothing() {
    let cluster = Cluster::start().await;
    let (credentials, _pki) = (install_users(&cluster).await, start_pki(&cluster).await);
    put_secret(&cluster, "taken", "theirs").await;
    for (n, (spec, reason, text)) in [
        (json!({"user": "bo@evil.example"}), "ForbiddenUser", "users.allowedUsers"),
        (json!({"user": "system:x@example.com"}), "ForbiddenUser", "reserved"),
        (json!({"groups": ["developers", "admins"]}), "ForbiddenGroup", "\"admins\" is not in users.allowedGroups"),
        (json!({"ttl": "25h"}), "ForbiddenTtl", "users.maxTtl"),
        (json!({"ttl": "5m"}), "ForbiddenTtl", "10 minutes"),
        (json!({"ttl": "soon"}), "ForbiddenTtl", "\"soon\""),
        (json!({"secretName": "taken"}), "SecretNotOwned", "taken"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut whole = json!({"user": "bo@example.com", "secretName": "unused"});
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        credentials.create(&format!("bo-{n}"), whole).await;
        credentials.reaches(&format!("bo-{n}"), reason, text).await;
    }
    assert_eq!(
        (secret(&cluster, "taken").await, secret(&cluster, "unused").await.len()),
        ([("token".into(), "theirs".into())].into(), 0)
    );
    assert_eq!(csr_names(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn a_kill_at_any_step_leaves_no_csr_and_a_strangers_label_earns_nothing() {
    let cluster = Cluster::without_signer().await;
    let credentials = install_users(&cluster).await;
    apply_ana(&cluster).await;
    let uid = cluster.kubectl("-n access get usercredential ana -o jsonpath={.metadata.uid}").await.stdout;
    let mut stranger = csr::new("kubernetes.io/kube-apiserver-client", Csr::bootstrap("n").build().spec.request.0);
    stranger.metadata =
        serde_json::from_value(json!({"name": "stranger", "labels": {"kube-approver.io/user-credential": uid}}))
            .unwrap();
    cluster.csrs().create(&Default::default(), &stranger).await.unwrap();
    let ours = async |state| {
        let listed = cluster.all_csrs().await.into_iter();
        listed.filter(|csr| State::of(csr) == state).filter_map(|csr| csr.metadata.name).find(|name| name != "stranger")
    };

    // Filed and not approved: without the right to approve or delete, it gets no further.
    let role = cluster.kubectl("get clusterrole lab-kube-approver-pki-users -o jsonpath={.rules}").await.stdout;
    let set_rules = async |rules: &str| {
        cluster.kubectl_ok(&format!(r#"patch clusterrole lab-kube-approver-pki-users -p {{"rules":{rules}}}"#)).await;
    };
    set_rules(r#"[{"apiGroups":["*"],"resources":["certificatesigningrequests"],"verbs":["create"]}]"#).await;
    let pki = start_pki(&cluster).await;
    eventually("a pending CSR", async || ours(State::Pending).await).await;
    drop(pki);
    set_rules(&role).await;

    // Approved, and then issued with nobody to collect it.
    let pki = start_pki(&cluster).await;
    let approved = eventually("an approved CSR", async || ours(State::Approved).await).await;
    drop(pki);
    let _signer = Process::spawn(&mut cluster.controller_manager("csrsigning"));
    cluster.issued(&approved).await;

    // Stored, with the status not yet written.
    let pki = start_pki(&cluster).await;
    credentials.reaches("ana", "Issued", "").await;
    drop(pki);
    let stored = secret(&cluster, "ana-kubeconfig").await;
    cluster
        .kubectl_ok(r#"-n access patch usercredential ana --subresource status --type merge -p {"status":null}"#)
        .await;

    let _pki = start_pki(&cluster).await;
    credentials.reaches("ana", "Issued", "").await;
    assert_eq!((secret(&cluster, "ana-kubeconfig").await, whoami(&cluster, &stored["config"]).await), (stored, ana()));
    eventually("the sweep", async || (csr_names(&cluster).await == ["stranger"]).then_some(())).await;
    assert_eq!(cluster.state("stranger").await, State::Pending);
}

#[tokio::test]
async fn far_future_times_keep_neither_the_watch_nor_the_sweep_from_the_other_objects() {
    let cluster = Cluster::start().await;
    let credentials = install_users(&cluster).await;
    let labelled = far_future(json!({"kube-approver.io/user-credential": "x"}));
    let account = "system:serviceaccount:kube-system:lab-kube-approver-pki";
    cluster.file_with(Csr::bootstrap("n").named("a-strangers"), labelled.clone()).await;
    cluster.file_with(Csr::bootstrap("n").by(account, ["system:bootstrappers"]), labelled).await;
    credentials.create("odd", json!({"user": "bo@example.com", "secretName": "odd"})).await;
    let mut odd = far_future(json!({}));
    odd["managedFields"][0]["apiVersion"] = "kube-approver.io/v1alpha1".into();
    let patch = format!("-n access patch usercredential odd --type merge -p {}", json!({"metadata": odd}));
    assert!(cluster.kubectl_ok(&format!("{patch} -o yaml --show-managed-fields")).await.contains("9999-12-31"));

    let _pki = start_pki(&cluster).await;
    apply_ana(&cluster).await;
    credentials.reaches("ana", "Issued", "").await;
    let is_swept = async || cluster.kubectl_ok("get csr -o jsonpath={.items[*].metadata.name}").await == "a-strangers";
    eventually("the sweep", async || is_swept().await.then_some(())).await;
}
