//! Follows docs/compromised.md on a real kubelet.

use lab::aws::Instance;
use serde_json::json;

use crate::Rehearsal;
use crate::hosts::Worker;
use crate::images::REGISTRY;

impl Rehearsal {
    pub(crate) async fn revoke(&self, node: &Instance, other: &Instance) {
        let (admin, variable) = (&self.admin, format!("node={}", node.name));
        tokio::join!(self.run_with_a_secret("taken", node), self.run_with_a_secret("spared", other));
        let reads = |secret: &str, it: &Instance| {
            format!("kubectl get secret {secret} --as system:node:{} --as-group system:nodes 2>&1", it.name)
        };
        admin.sees(&reads("taken", node), "Opaque").await;
        let others = format!(
            "kubectl get nodes,pods -A -o jsonpath='{{range .items[*]}}{{.metadata.name}} {{.spec.nodeName}} \
             {{.metadata.uid}} {{.spec.unschedulable}} {{..restartCount}}{{\"\\n\"}}{{end}}' | grep -vF {}",
            node.name
        );
        let before = admin.run(&others).await;

        admin
            .follow_page("compromised.md", "1. ", &variable)
            .await
            .expect(0, "refuses every write")
            .expect(0, "default/taken");
        let last = admin.attempt(&renewal_time(node)).await.stdout;
        admin.sees(&reads("taken", node), "Forbidden").await;
        admin.sees(&format!("cat {}", Worker::kubelet_log(node)), "this node is revoked").await;
        Worker::restart_kubelet(node);
        admin.sees(&format!("cat {}", Worker::kubelet_log(node)), "Unable to register node").await;
        self.renews(other).await;
        // The garbage collector deletes the Lease of a Node that is gone.
        let now = admin.attempt(&renewal_time(node)).await.stdout;
        assert!(now == last || now.is_empty(), "it has renewed its Lease: {last}, {now}");
        admin.attempt(&format!("kubectl get node {}", node.name)).await.expect(1, "NotFound");
        assert_eq!(admin.run(&others).await, before);
        admin.sees(&reads("spared", other), "Opaque").await;
        admin.follow_page("compromised.md", "5. ", "").await.expect(0, "1 name revoked");

        admin.follow_page("compromised.md", "Lifting", &variable).await.expect(0, "needs a restart");
        Worker::restart_kubelet(node);
        admin.sees("kubectl get nodes", &node.name).await;
        self.serves_logs(node).await;
        admin.run("kubectl delete pod spared --force").await;
    }

    /// A pod that keeps running, and that cannot start unless its kubelet reads the Secret of the same name.
    async fn run_with_a_secret(&self, pod: &str, node: &Instance) {
        let container =
            json!({"name": pod, "image": format!("{REGISTRY}/pause"), "envFrom": [{"secretRef": {"name": pod}}]});
        let spec = json!({
            "nodeName": node.name,
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
        });
        let pod_object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec});
        let script = format!(
            "kubectl create secret generic {pod} --from-literal KEY=value
             kubectl create -f - <<<'{pod_object}'"
        );
        self.admin.run(&script).await;
        self.admin.sees(&format!("kubectl get pod {pod}"), "Running").await;
    }

    /// A kubelet renews its Lease every 10 s.
    async fn renews(&self, node: &Instance) {
        let last = self.admin.run(&renewal_time(node)).await;
        self.admin.sees(&format!("[ $({}) != {last} ] && echo renewed", renewal_time(node)), "renewed").await;
    }
}

fn renewal_time(node: &Instance) -> String {
    format!("kubectl -n kube-node-lease get lease {} -o jsonpath={{.spec.renewTime}}", node.name)
}
