//! `trust`, and its loop.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::Patch;
use lab::{Ca, Cluster, Options, Output, Process, Scratch, binary, eventually};
use serde_json::{Value, json};

use crate::pki::{install_pki, start_pki};
use crate::usage::NO_AWS;

const NAME: &str = "extension-apiserver-authentication";

struct Setting {
    cluster: Cluster,
    namespace: &'static str,
}

impl Setting {
    async fn trust(&self, arguments: &str) -> Output {
        let mut command = binary(NO_AWS);
        command.arg("trust").args(arguments.split(' ')).args([
            "--kubeconfig",
            &self.cluster.admin_kubeconfig,
            "--trust-namespace",
            self.namespace,
        ]);
        Process::run(command.current_dir(self.cluster.scratch.path(""))).await
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.cluster.admin.clone(), self.namespace)
    }

    async fn stored(&self) -> ConfigMap {
        eventually("the ConfigMap", async || self.api().get_opt(NAME).await.unwrap()).await
    }

    async fn set(&self, key: &str, value: &str) {
        self.api().patch(NAME, &Default::default(), &Patch::Merge(json!({"data": {key: value}}))).await.unwrap();
    }

    /// Each CA as its role, name and whether it is ours; and the fingerprints.
    async fn show(&self) -> (Vec<String>, Vec<String>) {
        let rows: Vec<Value> = serde_json::from_str(&self.trust("show -o json").await.expect(0, "").stdout).unwrap();
        let text = |row: &Value, key: &str| row[key].as_str().unwrap().to_owned();
        rows.iter()
            .map(|row| {
                (
                    format!("{} {} {}", text(row, "role"), text(row, "subject"), row["addedByUs"]),
                    text(row, "fingerprint"),
                )
            })
            .unzip()
    }

    fn ca(&self, name: &str) -> String {
        let pem = Ca::new(name).identity().certificate;
        self.cluster.scratch.write(name, &pem);
        pem
    }

    async fn refuses(&self, arguments: &str, code: i32, cause: &str) {
        let before = self.stored().await;
        self.trust(arguments).await.expect(code, cause);
        assert_eq!(self.stored().await, before, "{arguments}");
    }
}

#[tokio::test]
async fn beside_the_api_server_both_sides_cas_stay_and_the_version_settles() {
    let scratch = Scratch::default();
    let proxy = format!(
        "--requestheader-client-ca-file={}",
        scratch.write("proxy", Ca::new("their-proxy").identity().certificate)
    );
    let apiserver_flags = vec![
        proxy,
        "--requestheader-username-headers=X-Remote-User".into(),
        "--requestheader-allowed-names=theirs".into(),
    ];
    let mut setting = Setting {
        cluster: Cluster::with(Options { no_signer: true, apiserver_flags, ..Default::default() }).await,
        namespace: "kube-system",
    };
    let messy = format!("\u{feff}Subject: one\n{}\nand the next:\n{}bye", setting.ca("one"), setting.ca("two"))
        .replace('\n', "\r\n");
    setting.cluster.scratch.write("messy", messy);
    setting.ca("our-proxy");
    let publish = "publish --client-ca messy --client-ca one --front-proxy-ca our-proxy \
                   --username-headers X-Our-User --group-headers X-Our-Group --allowed-names ours";

    setting.refuses(&format!("{publish} --dry-run"), 0, "+ client-ca-file: \"CN=two\"").await;
    setting.refuses(&format!("{publish} --dry-run"), 0, "nothing was written").await;
    assert!(!setting.trust("retire abcd").await.expect(1, "no CA has the fingerprint").stderr.contains("retiring"));
    setting.trust(publish).await.expect(0, "+ requestheader-allowed-names: \"ours\"");
    // A restart has the API server merge its own in again.
    setting.cluster.start_apiserver().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (settled, (cas, fingerprints)) = (setting.stored().await, setting.show().await);
    assert_eq!(
        cas,
        [
            "client CN=lab false",
            "client CN=one true",
            "client CN=two true",
            "front-proxy CN=their-proxy false",
            "front-proxy CN=our-proxy true"
        ]
    );
    assert_eq!(settled.data.as_ref().unwrap()["requestheader-username-headers"], r#"["X-Remote-User","X-Our-User"]"#);
    setting.trust(publish).await.expect(0, "no change");
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(setting.stored().await, settled);

    setting
        .trust(&format!("retire --watch-for 1s {}", fingerprints[2].to_uppercase()))
        .await
        .expect(0, "- client-ca-file: \"CN=two\"");
    setting.trust(&format!("retire {}", fingerprints[0])).await.expect(1, "put back");
    assert_eq!(setting.show().await.0[..2], ["client CN=one true", "client CN=lab false"]);

    let expired = Ca::with("old", |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1)).identity().certificate;
    let from_chart = format!("pki.config.trust.clientCa={expired}{}", setting.ca("from-chart"));
    install_pki(&setting.cluster, &["pki.enable={trust}", &from_chart]).await;
    let pki = start_pki(&setting.cluster).await;
    for _ in 0..2 {
        eventually("the loop", async || {
            setting.show().await.0.contains(&"client CN=from-chart true".into()).then_some(())
        })
        .await;
        assert!(!setting.show().await.0.concat().contains("CN=old"));
        setting.set("client-ca-file", &setting.cluster.ca).await;
    }
    pki.says("expired at 2020").await;
    assert_eq!(pki.stderr().matches("expired at 2020").count(), 1);
}

#[tokio::test]
async fn every_refusal_leaves_the_data_as_it_was() {
    let setting = Setting { cluster: Cluster::without_signer().await, namespace: "missing" };
    let (client, write) = (setting.ca("client"), |name, content: String| setting.cluster.scratch.write(name, content));
    setting.trust("publish --client-ca client").await.expect(0, "CN=client");
    assert_eq!(setting.stored().await.data.unwrap(), [("client-ca-file".into(), client.clone())].into());

    let (other, expired) = (
        Ca::new("other"),
        Ca::with("old", |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1)).identity().certificate,
    );
    write("with-key", other.identity().certificate + &other.identity().key);
    write("leaf", other.loopback_server().certificate);
    write("expired", expired.clone());
    write("cut", client.clone() + &client[..200]);
    setting.ca("proxy");
    for (arguments, code, cause) in [
        ("publish --client-ca with-key", 2, "with-key: it holds a private key"),
        ("publish --client-ca leaf", 2, "is not a CA"),
        ("publish --client-ca expired", 2, "expired at 2020"),
        ("publish --client-ca cut", 2, "damaged PEM block"),
        ("publish --client-ca tokens.csv", 2, "no PEM certificate"),
        ("publish", 2, "nothing to publish"),
        ("publish --front-proxy-ca client", 1, "both a client and a front-proxy CA"),
        ("publish --client-ca proxy --front-proxy-ca proxy", 1, "both a client and a front-proxy CA"),
        ("publish --username-headers X-User", 1, "need a front-proxy CA"),
        ("retire abcd", 1, "no CA has the fingerprint"),
        (&format!("retire {}", setting.show().await.1[0]), 1, "the last client CA"),
    ] {
        setting.refuses(arguments, code, cause).await;
    }

    setting.set("client-ca-file", &(client.clone() + &expired)).await;
    setting.set("requestheader-allowed-names", "null").await;
    setting.set("requestheader-group-headers", "").await;
    setting
        .trust("publish --front-proxy-ca proxy --uid-headers X-Uid --extra-headers-prefix X-Extra-")
        .await
        .expect(0, "- client-ca-file: \"CN=old\"");
    setting.refuses("publish --allowed-names a", 1, "locking other proxies out").await;
    setting.trust("publish --allowed-names a --force").await.expect(0, "+ requestheader-allowed-names");
    setting.refuses("publish --allowed-names=", 1, "to any name").await;
    setting.trust("publish --allowed-names= --force").await.expect(0, "- requestheader-allowed-names");

    for (key, sound) in [("client-ca-file", client.as_str()), ("requestheader-group-headers", "[]")] {
        setting.set(key, "{garbage").await;
        setting.refuses("publish --client-ca client", 1, &format!("the stored {key} is corrupt")).await;
        setting.set(key, sound).await;
    }
}
