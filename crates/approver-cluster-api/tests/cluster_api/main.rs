//! What the source makes of Cluster API's objects. The providers' shapes and real API servers are in `tests/e2e`.

mod addresses;
mod joining;
mod picking;
mod settings;
mod watching;

use approver_cluster_api::{ClusterApi, Policy, Snapshot};
use approver_core::Purpose;
use approver_core::testing::Csr;
use approver_core::{Approver, Decision};
use serde_json::{Value, from_value, json};

const DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
const POOL: &str = "cluster.x-k8s.io/pool-name";
const TRUSTED: &str = "AWSMachine";
const GUEST: &str = "VSphereMachine";

fn read_policy_with(more: Value) -> serde_json::Result<Policy> {
    let mut policy = json!({"namespace": "fleet", "cluster": "prod", "allow": [{"machineDeployment": "md-0"}]});
    policy.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    from_value(policy)
}

fn policy_with(more: Value) -> Policy {
    read_policy_with(more).unwrap()
}

fn policy() -> Policy {
    policy_with(json!({}))
}

fn cluster() -> Value {
    let spec = json!({"controlPlaneEndpoint": {"host": "10.0.9.9"}});
    json!({"kind": "Cluster", "metadata": {"name": "prod", "namespace": "fleet"}, "spec": spec})
}

fn machine(name: &str, kind: &str, addresses: &[&str]) -> Value {
    json!({
        "kind": "Machine",
        "metadata": {"name": name, "namespace": "fleet", "labels": {DEPLOYMENT: "md-0"}},
        "spec": {
            "clusterName": "prod",
            "providerID": format!("Cloud://{name}"),
            "bootstrap": {"configRef": {"kind": "KubeadmConfig", "name": name}},
            "infrastructureRef": {"kind": kind, "name": format!("{name}-infra")},
        },
        "status": {"addresses": Vec::from_iter(addresses.iter().map(|it| json!({"address": it})))},
    })
}

/// That of the Machine with this name of one letter.
fn token(name: &str) -> String {
    format!("{}.0123456789abcdef", name.repeat(6))
}

fn config(name: &str) -> Value {
    let spec = json!({"joinConfiguration": {"discovery": {"bootstrapToken": {"token": token(name)}}}});
    json!({"kind": "KubeadmConfig", "metadata": {"name": name, "namespace": "fleet"}, "spec": spec})
}

/// The Machine `a` and its config, the same of `b`, and the Cluster.
fn two_machines(kind: &str) -> Vec<Value> {
    vec![machine("a", kind, &["10.0.0.1"]), config("a"), machine("b", kind, &["10.0.0.2"]), config("b"), cluster()]
}

fn bootstrap(token_of: &str, node: &str) -> Csr {
    Csr::bootstrap(node).by(&format!("system:bootstrap:{}", token_of.repeat(6)), ["system:bootstrappers"])
}

fn source(objects: &[Value], policy: Policy) -> ClusterApi {
    let of_kind = |kind: &str| Value::from_iter(objects.iter().filter(|it| it["kind"] == kind).cloned());
    let snapshot = Snapshot {
        clusters: from_value(of_kind("Cluster")).unwrap(),
        machines: from_value(of_kind("Machine")).unwrap(),
        machine_pools: from_value(of_kind("MachinePool")).unwrap(),
        kubeadm_configs: from_value(of_kind("KubeadmConfig")).unwrap(),
        templates: ["KubeadmConfigTemplate", "KubeadmControlPlane"]
            .into_iter()
            .flat_map(|kind| from_value::<Vec<_>>(of_kind(kind)).unwrap())
            .collect(),
    };
    ClusterApi::of_snapshot(snapshot, policy)
}

async fn decide(objects: &[Value], policy: Policy, csr: Csr) -> Decision {
    Approver::new(source(objects, policy)).judge(&csr.build(), Purpose::Forecast).await
}

async fn reason(objects: &[Value], csr: Csr) -> &'static str {
    decide(objects, policy(), csr).await.reason.code()
}
