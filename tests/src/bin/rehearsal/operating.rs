//! Follows CHANGELOG.md and docs/operating.md.

use lab::aws::Instance;
use lab::{eventually, from_docs, repository};

use crate::images::REGISTRY;
use crate::{PODS, Rehearsal};

impl Rehearsal {
    /// Waits for the approver's pod, which is on this host's network, to give `gate_open` this value.
    pub(crate) async fn gate_open_is(&self, value: u32) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        eventually("gate_open", async || {
            let metrics = client.get("http://127.0.0.1:24780/metrics").send().await.ok()?.text().await.ok()?;
            metrics.contains(&format!("\nkube_approver_gate_open {value}\n")).then_some(())
        })
        .await;
    }

    /// The lab has one version of Kubernetes, so this upgrades to the same one. That restores the bindings too.
    pub(crate) async fn upgrade_kubernetes(&self) {
        let bindings =
            "clusterrolebinding kubeadm:node-autoapprove-bootstrap kubeadm:node-autoapprove-certificate-rotation";
        self.admin.run(&format!("kubectl delete {bindings}")).await;
        let upgrade = "kubeadm upgrade apply $(kubeadm version -o short) --force --skip-phases preflight,addon";
        self.admin.run(&format!("{upgrade} --certificate-renewal=false && kubectl get {bindings}")).await;
        let checked = self.admin.follow_page("operating.md", "Upgrade Kubernetes", "").await;
        checked.expect(0, "kube-approver-exclusive refuses the built-in approver");
        self.gate_open_is(0).await;
    }

    /// That release's defaults are this image with two protections off. `running` has no record, and must go on.
    pub(crate) async fn upgrade(&self, running: &Instance) {
        let chart = repository("tests/released/6ff09e2/chart");
        let set_env = "kubectl -n kube-system set env daemonset/kube-approver";
        let script = format!(
            "helm install kube-approver {chart:?} -n kube-system -f values.yaml --set image.repository={REGISTRY}/kube-approver
             {set_env} KUBE_APPROVER_RECORD_IDENTITIES=false KUBE_APPROVER_VERIFY_NODES=false
             kubectl -n kube-system rollout status daemonset/kube-approver --timeout 2m"
        );
        self.admin.run(&script).await;
        self.gate_open_is(1).await;
        self.admin.follow_page("../CHANGELOG.md", "1. ", "").await.expect(1, "joins: NOT protected");
        self.admin.run(&format!("{set_env} KUBE_APPROVER_RECORD_IDENTITIES- KUBE_APPROVER_VERIFY_NODES-")).await;
        let checked = self.admin.follow_page("../CHANGELOG.md", "2. ", "").await;
        assert!(!checked.expect(0, "\n0 problems").stdout.contains("NOT protected"), "{checked:?}");
        self.gate_open_is(0).await;
        self.renewal_gets(&self.steal_key(running).await, running, "Approved,Issued").await;
    }

    /// Helm 3 waits as `legacy` does. With either kind of workload it must fail, and leave no old pod deciding.
    pub(crate) async fn upgrade_to_a_missing_image(&self) {
        let upgrade = "helm upgrade kube-approver dist/kube-approver-*.tgz -n kube-system -f values.yaml";
        for kind in ["--set replicaCount=1", ""] {
            self.admin.run(&format!("{upgrade} {kind} --wait=legacy --timeout 2m")).await;
            let broken = format!("{upgrade} {kind} --set image.tag=missing --wait=legacy --timeout 10s");
            self.admin.attempt(&broken).await.expect(1, "deadline exceeded");
            self.admin
                .sees(&format!("echo \"[$({PODS} -o jsonpath={{..spec..image}})]\" | grep -v :0"), ":missing]")
                .await;
        }
        self.admin.run(&format!("{upgrade} --wait --timeout 2m")).await;
    }

    /// This program runs on the first control-plane node, so a worker stands for the old one, and the new one goes again.
    pub(crate) async fn replace_a_control_plane_node(&self, new: &Instance, old: &Instance) {
        let printed = self.admin.follow_page("operating.md", "Print the line", "").await;
        let line = printed.expect(0, "--control-plane --certificate-key").stdout.lines().last().unwrap();
        // As the page says to do with an external etcd.
        let key = line.split_whitespace().last().unwrap();
        let kind = "\"InitConfiguration\"";
        self.admin.write(
            "upload.yaml",
            self.admin.read("kubeadm.yaml").replace(kind, &format!("{kind},\"certificateKey\":\"{key}\"")),
        );
        self.admin.run("kubeadm init phase upload-certs --upload-certs --config upload.yaml").await;
        let recipe = from_docs("join.md", "Plain kubeadm");
        let host = self.boot(new, &format!("line='{line}'\n{recipe}")).await.booted().await;
        self.admin.sees("kubectl get nodes -l node-role.kubernetes.io/control-plane", &new.name).await;
        self.admin.sees(&format!("kubectl get --raw /readyz --server https://{}:6443", new.ip), "ok").await;
        self.tells(new, "AutoApproved", "\"control-plane\", asked with its attestation").await;
        let removed = self.admin.follow_page("operating.md", "Remove the old", &format!("old={}", old.name)).await;
        removed.expect(0, "drained").expect(0, "\n0 problems");
        drop(host);
        let pods = format!("pods --all-namespaces --force --field-selector spec.nodeName={}", new.name);
        self.admin.run(&format!("kubectl delete node {} && kubectl delete {pods}", new.name)).await;
    }
}
