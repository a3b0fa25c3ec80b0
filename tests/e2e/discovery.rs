//! `join` on kubeadm's arguments, against `cluster-info` as the real bootstrap signer signs it.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lab::{Cluster, Options, Process, binary, eventually, tool};
use serde_json::json;

use crate::join::Setting;
use crate::usage::NO_AWS;

pub(crate) const TOKEN: &str = "abcdef.s3cret0123456789";

pub(crate) fn pin(cluster: &Cluster) -> String {
    let der = pem::parse(&cluster.ca).unwrap().into_contents();
    let (_, ca) = x509_parser::parse_x509_certificate(&der).unwrap();
    format!("sha256:{}", hex::encode(digest(&SHA256, ca.public_key().raw)))
}

pub(crate) fn endpoint(cluster: &Cluster) -> String {
    format!("127.0.0.1:{}", cluster.port)
}

/// Has `cluster` take the token, and sign with it a `cluster-info` that names itself and these CAs.
pub(crate) async fn publish(cluster: &Cluster, authorities: &str) -> String {
    let _signer = Process::spawn(&mut cluster.controller_manager("bootstrapsigner"));
    let own = json!({
        "server": format!("https://{}", endpoint(cluster)),
        "certificate-authority-data": BASE64_STANDARD.encode(authorities),
    });
    let info = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": own}]}).to_string();
    let file = cluster.scratch.write("kubeconfig", info);
    for command in [
        "delete configmap,role,rolebinding cluster-info --ignore-not-found",
        &format!("create configmap cluster-info --from-file {file}"),
        "create role cluster-info --verb get --resource configmaps",
        "create rolebinding cluster-info --role cluster-info --user system:anonymous",
    ] {
        cluster.kubectl_ok(&format!("-n kube-public {command}")).await;
    }
    cluster.kubectl_ok("-n kube-system delete secret bootstrap-token-abcdef --ignore-not-found").await;
    let create = ["token", "create", TOKEN, "--kubeconfig", &cluster.admin_kubeconfig];
    Process::run(tool("kubeadm").args(create)).await.expect(0, TOKEN);
    let read = "-n kube-public get configmap cluster-info -o yaml";
    eventually("the signature", async || {
        cluster.kubectl_ok(read).await.contains("jws-kubeconfig-abcdef").then_some(())
    })
    .await;
    file
}

#[tokio::test]
async fn the_token_goes_only_to_the_cluster_that_is_pinned() {
    let (setting, forger) = tokio::join!(Setting::new(Options::default()), Cluster::without_signer());
    let (cluster, folder) = (&setting.cluster, setting.cluster.scratch.path("pki"));
    let join = async |server: &Cluster, token: &str, pins: &str, patience: &str| {
        let own = [&endpoint(server), "--token", token, "--discovery-token-ca-cert-hash", pins];
        let flags = [&own[..], &["--node-name", &setting.node.name, "--timeout", patience]].concat();
        let output = setting.join_by(&folder, &flags).finish().await;
        assert!(!output.stderr.contains("s3cret"), "{output:?}");
        output
    };
    let (good, wrong) = (pin(cluster), pin(&forger));
    tokio::join!(publish(cluster, &cluster.ca), publish(&forger, &forger.ca));
    join(cluster, TOKEN, &wrong, "1m").await.expect(1, &format!("has a pinned hash (it has {good})"));
    join(cluster, "abcdef.s3cret9999999999", &good, "1m").await.expect(1, "is not this token's");
    join(cluster, "zzzzzz.s3cret0123456789", &good, "5s").await.expect(3, "not signed for the token zzzzzz");
    join(cluster, "s3cret", &good, "1m").await.expect(2, "the token is not like");

    // The forger has the token, and then shows the real CA beside its own.
    join(&forger, TOKEN, &good, "1m").await.expect(1, "the server is not the cluster");
    publish(&forger, &format!("{}{}", cluster.ca, forger.ca)).await;
    join(&forger, TOKEN, &good, "5s").await.expect(3, "invalid peer certificate");
    // The API server writes each `<` as six bytes.
    let bloat = forger.scratch.write("bloat", json!({"data": {"bloat": "<".repeat(360_000)}}).to_string());
    forger.kubectl_ok(&format!("-n kube-public patch configmap cluster-info --patch-file {bloat}")).await;
    join(&forger, TOKEN, &good, "5s").await.expect(3, "it is over 2 MiB");
    assert_eq!((setting.requests().await, forger.all_csrs().await.len()), (0, 0));

    join(cluster, TOKEN, &format!("{wrong},{}", good.to_uppercase()), "1m").await.expect(0, "has its certificate");
}

#[tokio::test]
async fn a_join_configuration_gives_the_cluster_the_token_and_the_name() {
    let setting = Setting::new(Options::default()).await;
    let (cluster, node) = (&setting.cluster, &setting.node);
    let file = publish(cluster, &cluster.ca).await;
    let by_token = json!({"apiServerEndpoint": endpoint(cluster), "token": TOKEN, "caCertHashes": [pin(cluster)]});
    let config = |version: &str, discovery, registration| {
        let own = json!({
            "apiVersion": format!("kubeadm.k8s.io/{version}"),
            "kind": "JoinConfiguration",
            "discovery": discovery,
            "nodeRegistration": registration,
        });
        let text = format!("---\nkind: KubeletConfiguration\n---\n{}", serde_saphyr::to_string(&own).unwrap());
        cluster.scratch.write("join.yaml", text)
    };
    let overridden = json!([{"name": "hostname-override", "value": node.id}]);
    for (n, (version, discovery, registration, name)) in [
        ("v1beta4", json!({"bootstrapToken": by_token}), json!({"name": node.name.to_uppercase()}), &node.name),
        (
            "v1beta4",
            json!({"bootstrapToken": by_token}),
            json!({"name": "x", "kubeletExtraArgs": overridden}),
            &node.id,
        ),
        (
            "v1beta3",
            json!({"file": {"kubeConfigPath": file}, "tlsBootstrapToken": TOKEN}),
            json!({"kubeletExtraArgs": {"hostname-override": node.ip}}),
            &node.ip,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let flags = ["--kubeadm-config", &config(version, discovery, registration)];
        let joined = setting.join_by(&cluster.scratch.path(&format!("pki{n}")), &flags).finish().await;
        joined.expect(0, &format!("{name} has its certificate"));
        setting.forget().await;
    }

    let unpinned = json!({"apiServerEndpoint": endpoint(cluster), "token": TOKEN, "unsafeSkipCAVerification": true});
    let refuses = async |path: String, cause: &str| {
        let output = Process::run(binary(NO_AWS).args(["join", "--cluster-id=lab", "--kubeadm-config", &path])).await;
        assert!(!output.expect(2, cause).stderr.contains("s3cret"), "{output:?}");
    };
    refuses(config("v1beta4", json!({"bootstrapToken": unpinned}), json!({})), "never skips the check").await;
    refuses(config("v1beta4", json!({"bootstrapToken": TOKEN}), json!({})), "discovery.bootstrapToken").await;
    refuses(config("v1beta4", json!({}), json!({})), "either bootstrapToken or file").await;
    refuses(cluster.scratch.write("join.yaml", format!("a: b\ntoken: {TOKEN}: [")), "line 2").await;
    refuses(cluster.admin_kubeconfig.clone(), "has no JoinConfiguration").await;
}
