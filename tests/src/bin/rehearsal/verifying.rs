//! What docs/reference/nodes.md promises, on real kubelets and the real scheduler.

use lab::aws::Instance;
use serde_json::{Value, json};

use crate::Rehearsal;
use crate::hosts::Worker;
use crate::images::REGISTRY;

const POOL: &str = "node-restriction.kubernetes.io/pool";

impl Rehearsal {
    /// `node` is the one worker of the last `allow` entry.
    pub(crate) async fn select_on_a_label(&self, node: &Instance, other: &Instance) {
        let spec =
            json!({"hostNetwork": true, "nodeSelector": {POOL: "payments"}, "tolerations": [{"operator": "Exists"}]});
        let overrides = json!({"spec": spec});
        self.admin.run(&format!("kubectl run payments --image {REGISTRY}/pause --overrides '{overrides}'")).await;
        let forged = format!("kubectl label node {} {POOL}=payments", other.name);
        self.admin.attempt(&Worker::as_its_kubelet(other, &forged)).await.expect(1, "is not allowed to modify labels");
        self.admin.run(&Worker::as_its_kubelet(other, &forged.replace(POOL, "pool"))).await;
        self.admin.sees("kubectl get events --field-selector involvedObject.name=payments", "FailedScheduling").await;

        let mut values: Value = serde_saphyr::from_str(&self.admin.read("values.yaml")).unwrap();
        values["config"]["aws"]["allow"].as_array_mut().unwrap().last_mut().unwrap()["nodeLabels"] =
            json!({POOL: "payments"});
        self.admin.write("values.yaml", serde_saphyr::to_string(&values).unwrap());
        self.admin.follow_page("operating.md", "Change the policy", "").await.expect(0, "\n0 problems");
        let place = "kubectl get pod payments -o jsonpath={.status.phase}/{.spec.nodeName}";
        self.admin.sees(place, &format!("Running/{}", node.name)).await;
        self.admin.run("kubectl delete pod payments --force").await;
    }
}
