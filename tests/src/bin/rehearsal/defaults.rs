//! What a chart with only its source's settings protects, while the built-in approver has its bindings.

use std::time::Duration;

use approver_core::testing::Csr;
use lab::aws::Instance;
use serde_json::json;

use crate::hosts::Worker;
use crate::{KUBEADM_JOIN, Rehearsal};

impl Rehearsal {
    pub(crate) async fn protect_instances(&self, node: &Instance) {
        let launch = async |node: &Instance| {
            self.aws.put(node.clone());
            let made =
                self.admin.follow_page("join.md", "A token for one instance", &format!("instance={}", node.id)).await;
            made.expect(0, ".").stdout.trim().to_owned()
        };
        let replace = async || {
            self.aws.put(Instance { state: "terminated", ..node.clone() });
            let token = launch(&node.successor()).await;
            // For as long as the approver may go by what EC2 said before.
            tokio::time::sleep(Duration::from_secs(10)).await;
            token
        };
        self.protects(node, &node.id, &launch(node).await, "asked with its per-instance token", replace).await;
    }

    /// `replace` puts another machine in the node's place at the source, and gives its token.
    pub(crate) async fn protects(
        &self,
        node: &Instance,
        machine: &str,
        token: &str,
        proof: &str,
        replace: impl AsyncFnOnce() -> String,
    ) {
        let (admin, name) = (&self.admin, &node.name);
        let worker = Worker::boot(admin, &self.sts, node, token, KUBEADM_JOIN).await.booted().await;
        admin.sees(&format!("kubectl get events | grep -F {machine}"), proof).await;
        self.serves_logs(node).await;
        admin
            .sees(&format!("kubectl get nodes -l kube-approver.node-restriction.kubernetes.io/machine={machine}"), name)
            .await;

        let theft = self.file(&self.as_thief().await, Csr::bootstrap(name)).await;
        admin
            .sees(&format!("kubectl get events --field-selector involvedObject.name={theft}"), "RequesterNotProven")
            .await;
        let key = self.steal_key(node).await;
        self.renewal_gets(&key, node, "Approved,Issued").await;

        drop(worker);
        admin.run(&format!("kubectl delete pod/{} node/{name} --force", node.id)).await;
        let _successor = Worker::boot(admin, &self.sts, node, &replace().await, KUBEADM_JOIN).await.booted().await;
        self.renewal_gets(&key, node, "Denied").await;
        admin
            .sees(&format!("kubectl get events --field-selector reason=CredentialMismatch | grep -F {machine}"), name)
            .await;
        admin.attempt(&format!("kubectl get csr {theft}")).await.expect(0, "Pending");
        admin.run(&format!("kubectl delete csr/{theft} node/{name}")).await;
    }

    /// Copies a kubelet's credential, and returns the flags with which kubectl uses it.
    pub(crate) async fn steal_key(&self, node: &Instance) -> String {
        let kubeconfig = self.admin.run(&Worker::as_its_kubelet(node, "kubectl config view --raw --flatten")).await;
        self.admin.write("stolen.conf", kubeconfig);
        "--kubeconfig stolen.conf".to_owned()
    }

    pub(crate) async fn renewal_gets(&self, credential: &str, node: &Instance, condition: &str) {
        let name = self.file(credential, Csr::renewal(&node.name)).await;
        self.admin.sees(&format!("kubectl get csr {name}"), condition).await;
    }

    async fn as_thief(&self) -> String {
        let server = self.admin.run("kubectl config view -o jsonpath={..server}").await;
        let ca = "--certificate-authority /etc/kubernetes/pki/ca.crt";
        format!("--kubeconfig /dev/null --server {server} {ca} --token {}", self.shared_token)
    }

    async fn file(&self, credential: &str, csr: Csr) -> String {
        self.admin.write("csr.json", json!(csr.build()).to_string());
        self.admin
            .run(&format!("kubectl {credential} create --validate=false -f csr.json -o jsonpath={{.metadata.name}}"))
            .await
    }
}
