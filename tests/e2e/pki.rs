//! What the tests of `pki` share: the chart's own Deployment, and reading its objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use lab::{Cluster, Process, Replica, binary, eventually, repository};
use serde_json::{Value, json};

use crate::chart::{WORKERS, install, pod_command, render};
use crate::usage::NO_AWS;

pub(crate) const NAMESPACE: &str = "access";

pub(crate) async fn install_pki(cluster: &Cluster, values: &[&str]) {
    cluster.kubectl_ok(&format!("create namespace {NAMESPACE}")).await;
    install(cluster, &[&[WORKERS], values].concat()).await;
}

/// Starts the pod. The Lease of one that was killed is deleted, only to save the wait.
pub(crate) async fn start_pki(cluster: &Cluster) -> Replica {
    cluster.kubectl_ok("delete lease lab-kube-approver-pki --ignore-not-found").await;
    Replica::spawn(&mut pod_command(cluster, NO_AWS, "pki").await).ready().await
}

/// Objects of one of our kinds.
pub(crate) struct Objects<'a>(pub(crate) &'a Cluster, pub(crate) &'static str);

impl Objects<'_> {
    fn api(&self) -> Api<kube::api::DynamicObject> {
        let kind = kube::api::GroupVersionKind::gvk("kube-approver.io", "v1alpha1", self.1);
        Api::namespaced_with(self.0.admin.clone(), NAMESPACE, &kube::api::ApiResource::from_gvk(&kind))
    }

    pub(crate) async fn create(&self, name: &str, spec: Value) {
        let object = json!({
            "apiVersion": "kube-approver.io/v1alpha1",
            "kind": self.1,
            "metadata": {"name": name},
            "spec": spec,
        });
        self.api().create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    }

    pub(crate) async fn patch(&self, name: &str, patch: Value) {
        self.api().patch(name, &Default::default(), &kube::api::Patch::Merge(patch)).await.unwrap();
    }

    /// Waits until the Ready condition has this reason and this in its message, and returns the status.
    pub(crate) async fn reaches(&self, name: &str, reason: &str, text: &str) -> Value {
        eventually(&format!("{name} to be {reason}: {text}"), async || {
            let status = self.api().get(name).await.unwrap().data["status"].take();
            let ready = &status["conditions"][0];
            let is_there = ready["reason"] == reason && ready["message"].as_str()?.contains(text);
            assert!(!is_there || (ready["status"] == "True") == ["Issued", "Enrolled"].contains(&reason));
            is_there.then_some(status)
        })
        .await
    }
}

/// A Secret's data, which is empty if it does not exist.
pub(crate) async fn secret(cluster: &Cluster, name: &str) -> BTreeMap<String, String> {
    let secret = Api::<Secret>::namespaced(cluster.admin.clone(), NAMESPACE).get_opt(name).await.unwrap();
    secret
        .and_then(|secret| secret.data)
        .into_iter()
        .flatten()
        .map(|(key, value)| (key, String::from_utf8(value.0).unwrap()))
        .collect()
}

pub(crate) async fn put_secret(cluster: &Cluster, name: &str, token: &str) {
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"token": token}});
    let secrets = Api::<Secret>::namespaced(cluster.admin.clone(), NAMESPACE);
    secrets.patch(name, &kube::api::PatchParams::apply("lab").force(), &kube::api::Patch::Apply(secret)).await.unwrap();
}

#[tokio::test]
async fn the_chart_has_the_binarys_crds_and_nothing_of_pki_by_default() {
    let printed = Process::run(binary(NO_AWS).arg("crds")).await;
    assert_eq!(
        printed.stdout,
        std::fs::read_to_string(repository("deploy/helm/kube-approver/files/crds.yaml")).unwrap()
    );

    let (plain, trust) =
        (render(&[WORKERS]).await, render(&[WORKERS, "pki.enable={trust}", "pki.config.trust.clientCa=x"]).await);
    assert!(!plain.expect(0, "").stdout.contains("pki"));
    assert!(
        !["secrets", "kube-apiserver-client]", "kind: Enrollment", "kind: UserCredential"]
            .iter()
            .any(|more| trust.expect(0, "-pki").stdout.contains(more))
    );
    render(&[WORKERS, "pki.enable={users}"]).await.expect(1, "pki.config.users is needed");
    render(&[WORKERS, "pki.enable={enrollment}", "pki.config.enrollment.namespace=kube-system"])
        .await
        .expect(1, "a namespace of their own");
    render(&[WORKERS, "pki.config.trust.clientCa=BEGIN PRIVATE KEY"]).await.expect(1, "schema");
}
