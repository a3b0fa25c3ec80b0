//! Follows docs/static.md and docs/cluster-api.md. The one cluster stands for the management cluster too.

use lab::aws::Instance;
use lab::machines::{self, Machine, Management, Provider};
use serde_json::{Value, json};

use crate::hosts::Worker;
use crate::{KUBEADM_JOIN, Rehearsal};

impl Rehearsal {
    pub(crate) async fn join_from_a_list(&self, own: &Instance, node: &Instance) -> Worker {
        self.admin.run(&format!("kubectl delete nodes --field-selector metadata.name!={}", own.name)).await;
        self.admin.follow_page("static.md", "Draft the list", "").await.expect(0, "valid Helm values");
        let token = self.admin.follow_page("static.md", "Add a machine", "").await;
        let token = token.expect(0, ".").stdout.trim();
        let mut values: Value = serde_saphyr::from_str(&self.admin.read("values.yaml")).unwrap();
        let listed = json!({"name": node.name, "addresses": [node.ip], "tokenId": token[..6]});
        values["config"]["static"]["machines"].as_array_mut().unwrap().push(listed);
        values["exclusive"] = true.into();
        self.admin.write("values.yaml", values.to_string());
        self.admin.follow("Change the policy", "").await.expect(0, "\n0 problems");
        self.join_on(token, node, "on its own token").await
    }

    pub(crate) async fn join_as_a_machine(&self, own: &Instance, node: &Instance) -> Worker {
        self.admin.run(&format!("kubectl delete nodes --field-selector metadata.name!={}", own.name)).await;
        let control_plane = Machine {
            node: own.name.clone(),
            addresses: vec![own.ip.clone()],
            labels: json!({"cluster.x-k8s.io/control-plane": ""}),
            ..Machine::new(Provider::Aws, 0)
        };
        let worker = Machine { addresses: vec![node.ip.clone()], ..Machine::new(Provider::Vsphere, 1) };
        let objects =
            [control_plane.objects("v1beta2"), worker.objects("v1beta2"), vec![machines::cluster("v1beta2", false)]];
        self.admin.write("crds.json", machines::definitions("v1beta2", &Management::KINDS));
        self.admin
            .write("fleet.json", json!({"apiVersion": "v1", "kind": "List", "items": objects.concat()}).to_string());
        let script = format!(
            "kubectl apply -f crds.json && kubectl wait --for condition=established crd --all && kubectl apply -f fleet.json
             kubectl annotate nodes --all cluster.x-k8s.io/cluster-name=prod cluster.x-k8s.io/cluster-namespace=fleet
             kubeadm token create {}",
            worker.token
        );
        self.admin.run(&script).await;

        let follow = async |heading| {
            let clusters = "management=$KUBECONFIG workload=$KUBECONFIG";
            self.admin.follow_page("cluster-api.md", heading, clusters).await
        };
        follow("1. ").await.expect(0, "valid Helm values");
        self.admin.run("printf '\\nexclusive: true\\n' >>values.yaml").await;
        follow("2. ").await.expect(0, "secret/prod-approver");
        follow("3. ").await.expect(0, "deployed");
        // With no CNI and no kube-proxy, only a pod on the host's network runs.
        let server = [("KUBERNETES_SERVICE_HOST", &*own.ip), ("KUBERNETES_SERVICE_PORT", "6443")];
        let container =
            json!({"name": "kube-approver", "env": server.map(|(name, value)| json!({"name": name, "value": value}))});
        let pod = json!({"hostNetwork": true, "nodeName": own.name, "tolerations": [{"operator": "Exists"}], "containers": [container]});
        let patch = json!({"spec": {"replicas": 1, "template": {"spec": pod}}});
        self.admin.run(&format!("kubectl -n fleet patch deployment prod-kube-approver -p '{patch}'")).await;
        follow("4. ").await.expect(0, "has 2 Machines").expect(0, "\n0 problems");
        self.join_on(&worker.token, &Instance { name: worker.node.clone(), ..node.clone() }, "on its Machine's token")
            .await
    }

    async fn join_on(&self, token: &str, node: &Instance, proof: &str) -> Worker {
        let worker = Worker::boot(&self.admin, &self.sts, node, token, KUBEADM_JOIN).await.booted().await;
        self.admin.sees(&format!("kubectl get events | grep -F {}", node.name), proof).await;
        self.serves_logs(node).await;
        worker
    }
}
