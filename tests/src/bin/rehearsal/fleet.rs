//! Follows docs/cluster-api.md for a fleet, with a Cluster that is labelled before `kubeadm init` has made it.
//!
//! The management cluster has no kubelet, so the fleet runs beside it with its pod's arguments, files and account.

use std::fs;
use std::process::Command;

use lab::aws::Instance;
use lab::machines::{self, Machine, Management, Provider};
use lab::{Cluster, Replica, eventually};

use crate::Rehearsal;
use crate::shell::{Admin, DESK};

const PAGE: &str = "cluster-api.md";
const PROD: &str = "fleet/prod";

pub(crate) struct Fleet {
    home: Cluster,
    objects: Management,
    _approver: Replica,
}

impl Fleet {
    pub(crate) async fn start(admin: &Admin, own: &Instance) -> Self {
        let home = Cluster::without_signer().await;
        home.remove_manifests().await;
        let first =
            Machine { node: own.name.clone(), addresses: vec![own.ip.clone()], ..Machine::new(Provider::Aws, 0) };
        let objects = Management::with(&home, &[&first.first()]).await;
        objects.apply(&machines::member(PROD, None)).await;
        let variables = format!("KUBECONFIG={} chart=dist/kube-approver-0.1.0.tgz", home.admin_kubeconfig);
        admin.follow_page(PAGE, "Gate a cluster", &variables).await.expect(0, "labeled");
        let mut command =
            home.pod_command("kube-approver", "fleet", Command::new(format!("{DESK}/kube-approver"))).await;
        Self { _approver: Replica::spawn(&mut command).ready().await, home, objects }
    }

    /// Writes the Secret as soon as there is a CA, which is before there is an API server.
    pub(crate) async fn give_kubeconfig(&self) {
        let written = async || {
            fs::read_to_string("/etc/kubernetes/super-admin.conf").ok().filter(|it| it.contains("client-key-data"))
        };
        self.objects.put_kubeconfig(PROD, eventually("the kubeconfig", written).await).await;
    }
}

impl Rehearsal {
    /// It leaves the cluster as `kubeadm init` would have.
    pub(crate) async fn join_a_fleets_cluster(&self, fleet: Fleet, own: &Instance, node: &Instance) {
        let (admin, at_home) = (&self.admin, format!("KUBECONFIG={}", fleet.home.admin_kubeconfig));
        admin.sees(&format!("{at_home} kubectl -n fleet events --for cluster/prod"), "Enforcing").await;
        let worker = Machine { addresses: vec![node.ip.clone()], ..Machine::new(Provider::Vsphere, 8) };
        let launch = async |machine: &Machine| {
            fleet.objects.put(machine).await;
            admin.run(&format!("kubeadm token create {}", machine.token)).await
        };
        let replace = async || {
            fleet.home.kubectl_ok("-n fleet delete machine,kubeadmconfig prod-md-0-8").await;
            launch(&Machine { token: Machine::new(Provider::Vsphere, 9).token, ..worker.clone() }).await
        };
        let (node, token) = (Instance { name: worker.node.clone(), ..node.clone() }, launch(&worker).await);
        self.protects(&node, "fleet.prod-md-0-8", &token, "asked with its Machine's token", replace).await;
        admin.sees(&format!("kubectl get --raw /api/v1/nodes/{}/proxy/healthz", own.name), "ok").await;
        admin.run("kubectl delete csr --all").await;
        let doctor = admin.follow_page(PAGE, "See how it stands", &at_home).await;
        doctor.expect(0, "fleet/prod: it is enforced").expect(0, "\n0 problems");

        admin.follow_page(PAGE, "Give a cluster back", &at_home).await.expect(0, "labeled");
        admin.sees(&format!("{at_home} kubectl -n fleet events --for cluster/prod"), "GateLifted").await;
        drop(fleet);
        let prefix = "kube-approver.node-restriction.kubernetes.io";
        admin
            .run(&format!(
                "kubectl delete crd/nodeidentities.kube-approver.io && kubectl delete events --all
                 kubectl -n kube-system delete lease kube-approver && kubectl label node {} {prefix}/machine- {prefix}/group-",
                own.name
            ))
            .await;
        self.lose_serving_certificate(own).await;
    }
}
