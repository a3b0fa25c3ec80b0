//! The profile `fleet`, with the chart's rights in a real management cluster, and real workload clusters.

mod gating;
mod lifetime;
mod names;
mod secrets;

use std::fs;
use std::ops::Deref;

use approver_core::gate::{Gate, Registration};
use approver_core::testing::Csr;
use lab::machines::{self, Machine, Management};
use lab::{Cluster, NodeKey, Options, Output, Process, Replica, eventually};
use serde_json::json;

use crate::chart::install;
use crate::setting::Setting;
use crate::without_aws::slim_binary;

/// Those that only a fleet serves.
pub(crate) const METRICS: [&str; 2] = ["kube_approver_fleet_synced", "kube_approver_cluster_state"];
const PROD: &str = "fleet/prod";

/// A management cluster with the chart.
struct Home {
    cluster: Cluster,
    objects: Management,
}

impl Home {
    async fn start(values: &[&str]) -> Self {
        let cluster = Cluster::without_signer().await;
        cluster.remove_manifests().await;
        let objects = Management::install(&cluster, "v1beta2", &Management::KINDS).await;
        cluster.kubectl_ok("create namespace other").await;
        install(&cluster, &[&["profile=fleet"], values].concat()).await;
        Self { cluster, objects }
    }

    async fn replica(&self) -> Replica {
        let mut command = self.cluster.pod_command("kube-system", "fleet", slim_binary()).await;
        Replica::spawn(command.arg("--log-level=debug")).ready().await
    }

    /// Adds a Cluster that is up, with its Secret and these Machines.
    async fn add(&self, name: &str, mode: Option<&str>, workload: &Cluster, machines: &[&Machine]) {
        let mut member = machines::member(name, mode);
        member["status"] = json!({"initialization": {"controlPlaneInitialized": true}});
        for machine in machines {
            self.objects.put(machine).await;
        }
        self.objects.put_kubeconfig(name, fs::read(&workload.admin_kubeconfig).unwrap()).await;
        self.objects.apply(&member).await;
    }

    /// `-` takes the label off.
    async fn label(&self, name: &str, change: &str) {
        let (namespace, name) = name.split_once('/').unwrap();
        self.cluster
            .kubectl_ok(&format!("label -n {namespace} --overwrite cluster {name} kube-approver.io/mode{change}"))
            .await;
    }

    /// The messages of a Cluster's Events with this reason.
    async fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let (namespace, name) = name.split_once('/').unwrap();
        let events = self.cluster.events(name).await.into_iter().filter(|it| it.reason.as_deref() == Some(reason));
        events
            .filter(|it| it.involved_object.namespace.as_deref() == Some(namespace))
            .flat_map(|it| it.message)
            .collect()
    }

    async fn tells(&self, name: &str, reason: &str, text: &str) {
        let is_told = async || self.events(name, reason).await.iter().any(|it| it.contains(text)).then_some(());
        eventually(&format!("{reason} with {text:?} on {name}"), is_told).await;
    }

    /// The binary, with only the management cluster's kubeconfig.
    async fn command(&self, line: &str) -> Output {
        Process::run(slim_binary().args(line.split(' ')).env("KUBECONFIG", &self.cluster.admin_kubeconfig)).await
    }
}

/// A cluster as kubeadm leaves it, with nothing of ours.
struct Workload(Setting);

impl Deref for Workload {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.cluster
    }
}

impl Workload {
    async fn start() -> Self {
        let it = Self(Setting::bare(Options::default()).await);
        it.remove_manifests().await;
        it
    }

    /// Registers the first control-plane node, whose certificate came from no request.
    async fn init(&self, first: &Machine) -> NodeKey {
        let key = NodeKey::of_cluster(self, &first.node);
        key.register(self).await.expect(0, "");
        self.kubectl_ok(&format!("label node {} node-role.kubernetes.io/control-plane=", first.node)).await;
        key
    }

    async fn is_gated(&self) -> bool {
        matches!(Gate::read(&self.admin).await, Ok(Gate::Exclusive { .. }))
            && matches!(Registration::read(&self.admin).await, Ok(Registration::Ticketed { .. }))
    }

    async fn until_gated(&self) {
        eventually("the gate", async || self.is_gated().await.then_some(())).await;
    }

    async fn joins(&self, machine: &Machine) -> NodeKey {
        self.0.join_and_register(machine.bootstrap_as(&machine.node)).await
    }

    async fn serve(&self, key: &NodeKey, sans: &[&str]) -> String {
        self.fate(&key.file(Csr::serving(&key.node, sans.iter().copied())).await).await.0
    }

    async fn renews(&self, key: &NodeKey) {
        self.issued(&key.renew().await.name).await;
    }

    /// The name and version of all that the fleet could have written.
    async fn writings(&self) -> String {
        let kinds =
            "validatingadmissionpolicies,validatingadmissionpolicybindings,crds,leases,events,roles,rolebindings";
        let all = self
            .kubectl_ok(&format!(
                "get {kinds} -A -o custom-columns=K:.kind,N:.metadata.name,V:.metadata.resourceVersion"
            ))
            .await;
        let is_ours = |line: &&str| line.contains("kube-approver") || line.contains("autoapproved");
        all.lines().filter(is_ours).map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
    }
}

/// Whether the API servers here can have a gate, and say which key made a request.
async fn can_be_gated(home: &Home) -> bool {
    let can = home.cluster.has_fingerprints().await;
    if !can {
        lab::skip("it needs Kubernetes 1.32");
    }
    can
}
