//! Follows docs/upgrading.md and docs/control-plane.md.

use lab::aws::Instance;
use lab::{eventually, from_docs};

use crate::Rehearsal;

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
        let checked = self.admin.follow_page("upgrading.md", "Upgrading Kubernetes", "").await;
        checked.expect(0, "kube-approver-exclusive refuses the built-in approver");
        self.gate_open_is(0).await;
    }

    /// The lab's etcd serves one API server, so the new node stops short of `kubeadm join`, and a worker stands for the old.
    pub(crate) async fn replace_a_control_plane_node(&self, new: &Instance, old: &Instance) {
        let printed = self.admin.follow_page("control-plane.md", "1. ", "").await;
        let line = printed.expect(0, "--control-plane --certificate-key").stdout.lines().last().unwrap();
        let recipe = from_docs("control-plane.md", "2. ");
        let user_data = format!("line='{line}'\n{}", recipe.lines().next().unwrap());
        let _host = self.boot(new, &user_data).await.booted().await;
        self.tells(new, "AutoApproved", "in \"control-plane\", on its attestation").await;
        let removed = self.admin.follow_page("control-plane.md", "3. ", &format!("old={}", old.name)).await;
        removed.expect(0, "drained").expect(0, "\n0 problems");
    }
}
