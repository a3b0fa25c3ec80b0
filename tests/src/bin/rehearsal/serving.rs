//! Follows docs/serving.md. Its pods are ordinary ones, so the control-plane node gets a pod network for them.

use lab::aws::Instance;
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::images::REGISTRY;
use crate::{KUBEADM_JOIN, PODS, Rehearsal};

const SERVICE: &str = "10.96.0.1";

impl Rehearsal {
    /// The two workers are one machine, which gets a new address.
    pub(crate) async fn serve_any_cluster(&self, own: &Instance, [first, moved]: [Instance; 2]) {
        let admin = &self.admin;
        let uninstall = "helm uninstall prod -n fleet --wait && helm uninstall kube-approver -n kube-system --wait";
        let uninitialized = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";
        admin.run(&format!("{uninstall} && kubectl taint node {} {uninitialized}", own.name)).await;
        self.add_pod_network(own).await;

        let chart = format!(
            "chart=oci://{REGISTRY}/charts/kube-approver
             helm() {{ command helm \"$@\" --plain-http; }}"
        );
        for (heading, variables, node, removal) in [
            ("1. ", &*chart, &first, "helm uninstall kube-approver -n kube-system --wait"),
            ("Without Helm", "cd dist", &Instance { ip: moved.ip, ..first.clone() }, "true"),
        ] {
            self.lose_serving_certificate(own).await;
            let _worker = self.boot(node, KUBEADM_JOIN).await.booted().await;
            admin.follow_page("serving.md", heading, variables).await.expect(0, "");
            for Instance { name, ip, .. } in [own, node] {
                admin.sees(&format!("kubectl get node {name} -o wide"), ip).await;
                admin.sees(&format!("kubectl get --raw /api/v1/nodes/{name}/proxy/healthz"), "ok").await;
            }
            admin
                .follow_page("serving.md", "3. ", "")
                .await
                .expect(0, "serving certificates: protected")
                .expect(0, "\n0 problems");
            admin.run(removal).await;
        }
        assert_eq!(admin.run(&format!("{PODS} -o jsonpath={{..hostNetwork}}")).await, "");
    }

    /// The pods are on the hosts' bridge, and this program stands in for kube-proxy.
    async fn add_pod_network(&self, own: &Instance) {
        let range = json!({"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.200", "gateway": own.ip});
        let addresses = json!({"type": "host-local", "ranges": [[range]], "routes": [{"dst": "0.0.0.0/0"}]});
        let network =
            json!({"cniVersion": "0.4.0", "name": "lab", "type": "bridge", "bridge": "lab", "ipam": addresses});
        let script = format!(
            "ip address add {SERVICE}/32 dev lo && mkdir -p /etc/cni/net.d && echo '{network}' >/etc/cni/net.d/lab.conf"
        );
        self.admin.run(&script).await;
        let (service, server) = (TcpListener::bind((SERVICE, 443)).await.unwrap(), format!("{}:6443", own.ip));
        tokio::spawn(async move {
            while let Ok((mut near, _)) = service.accept().await {
                let mut far = TcpStream::connect(&server).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
            }
        });
    }

    pub(crate) async fn lose_serving_certificate(&self, own: &Instance) {
        self.admin.run("rm /var/lib/kubelet/pki/kubelet-server-*.pem && touch /run/kubelet.restart").await;
        let health = format!("kubectl get --raw /api/v1/nodes/{}/proxy/healthz 2>&1", own.name);
        self.admin.sees(&health, "tls: internal error").await;
    }
}
