//! Follows docs/static.md and docs/cluster-api.md. The one cluster stands for the management cluster too.

use lab::aws::Instance;
use lab::machines::{self, Machine, Management, Provider};
use serde_json::{Value, json};

use crate::Rehearsal;

impl Rehearsal {
    pub(crate) async fn protect_a_list(&self, own: &Instance, node: &Instance) {
        self.admin.run(&format!("kubectl delete nodes --field-selector metadata.name!={}", own.name)).await;
        self.admin.follow_page("static.md", "Draft the list", "").await.expect(0, "valid Helm values");
        let token = self.admin.follow_page("static.md", "Add a machine", "").await;
        let token = token.expect(0, ".").stdout.trim();
        let mut values: Value = serde_saphyr::from_str(&self.admin.read("values.yaml")).unwrap();
        let listed = json!({"name": node.name, "addresses": [node.ip], "tokenId": token[..6]});
        values["config"]["static"]["machines"].as_array_mut().unwrap().push(listed);
        self.admin.write("values.yaml", values.to_string());
        self.admin.follow_page("operating.md", "Change the source", "").await.expect(0, "deleted");
        self.admin.follow_page("operating.md", "Change the policy", "").await.expect(0, "\n0 problems");
        self.protects(node, &node.name, token, "asked with its own token", async || token.to_owned()).await;
    }

    pub(crate) async fn protect_machines(&self, own: &Instance, node: &Instance) {
        self.admin.run(&format!("kubectl delete nodes --field-selector metadata.name!={}", own.name)).await;
        let control_plane =
            Machine { node: own.name.clone(), addresses: vec![own.ip.clone()], ..Machine::new(Provider::Aws, 0) }
                .first();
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
        self.admin.follow_page("operating.md", "Change the source", "").await.expect(0, "deleted");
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

        let replace = async || {
            let next = Machine { token: Machine::new(Provider::Vsphere, 2).token, ..worker.clone() };
            self.admin.write(
                "next.json",
                json!({"apiVersion": "v1", "kind": "List", "items": next.objects("v1beta2")}).to_string(),
            );
            let script = format!(
                "kubectl delete -f next.json && kubectl create -f next.json && kubeadm token create {}",
                next.token
            );
            self.admin.run(&script).await;
            next.token
        };
        let node = Instance { name: worker.node.clone(), ..node.clone() };
        self.protects(
            &node,
            &format!("fleet.{}", worker.name),
            &worker.token,
            "asked with its Machine's token",
            replace,
        )
        .await;
    }
}
