//! Follows the guides, command by command, on a cluster that the real kubeadm makes. `scripts/rehearse` starts
//! it as the control-plane node of a network that has no link to the outside.

mod authenticator;
mod defaults;
mod fleet;
mod hosts;
mod images;
mod operating;
mod other_sources;
mod revoking;
mod serving;
mod shell;
mod verifying;

use std::net::TcpListener;
use std::time::Instant;

use clap::Parser;
use lab::aws::{Aws, Instance, Metadata, Sts};
use lab::from_docs;
use serde_json::{Value, json};

use self::fleet::Fleet;
use self::hosts::Worker;
use self::images::REGISTRY;
use self::shell::{Admin, DESK};

const KUBEADM_JOIN: &str = "kubeadm join --discovery-file /etc/kubernetes/join.conf";
const PODS: &str = "kubectl -n kube-system get pods -l app.kubernetes.io/name=kube-approver";

#[derive(Parser)]
struct Args {
    /// The static binary to release
    binary: String,

    /// Stop before the roll-back, in a shell on the control-plane node
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() {
    let (args, started) = (Args::parse(), Instant::now());
    assert_eq!(std::os::unix::process::parent_id(), 1, "start this with scripts/rehearse");
    let step = |what: &str| println!("== {what} (at {} s)", started.elapsed().as_secs());

    let (aws, sts, own) = (Aws::start(9).await, Sts::start().await, Instance::worker(0).in_group("control-plane"));
    let [early, attested, batch, late, impostor, victim, last, configured] =
        [1, 2, 3, 4, 5, 6, 7, 8].map(Instance::worker);
    let successor = Instance::worker(9).in_group("control-plane");
    for instance in
        [own.clone(), successor.clone(), batch.clone().in_group("batch"), impostor.clone().in_group("other")]
    {
        aws.put(instance);
    }
    let metadata = Metadata::start(&own.name, &sts.instance_session(&own.id)).await;
    let admin = Admin::new(&aws);

    step("write the release files, and push the image");
    hosts::make_network(&admin, &own).await;
    let _registry = images::serve(&admin, &args.binary).await;
    step("install a fleet, and label a Cluster that is yet to be made");
    let fleet = Fleet::start(&admin, &own).await;
    step("kubeadm init");
    let (_etcd, ()) = tokio::join!(hosts::init(&admin, &own), fleet.give_kubeconfig());
    let shared_token = admin.run("kubeadm token create").await;
    let it = Rehearsal { admin, aws, sts, metadata, shared_token };
    let usual_ports = [8080, 8081].map(|port| TcpListener::bind(("0.0.0.0", port)).unwrap());

    step("a worker joins the fleet's cluster and is replaced, and the cluster is given back");
    it.join_a_fleets_cluster(fleet, &own, &Instance::worker(15)).await;
    step("draft the policy");
    it.draft().await;
    step("shadow");
    let _early = it.shadow(&early).await;
    step("cut over");
    it.cut_over().await;
    it.serves_logs(&early).await;
    it.admin.sees(&format!("kube-approver identities {}", own.name), "serving").await;
    step("kubeadm restores its bindings");
    it.upgrade_kubernetes().await;
    step("the leader's pod is deleted, and a worker joins through `join`");
    let _attested = it.join_under_a_new_leader(&attested).await;
    step("a worker on its own token waits for a change of policy");
    let _batch = it.join_after_a_change_of_policy(&batch).await;
    step("a pod selects on a label that no kubelet can set");
    it.select_on_a_label(&batch, &attested).await;
    step("a worker that kubeadm gave up on tries again, and is let in by hand");
    let _late = it.let_in_by_hand(&late).await;
    step("a worker joins from a JoinConfiguration, and `init`'s output passes `doctor`");
    let _configured = it.join_from_a_configuration(&configured).await;
    it.draft_again().await;
    step("a worker is revoked and evicted, and let back in");
    it.revoke(&attested, &batch).await;
    step("an impostor stays out");
    it.keep_out(&impostor, &victim).await;
    step("a control-plane node is replaced");
    it.replace_a_control_plane_node(&successor, &configured).await;

    if args.keep {
        step("try `kubectl get nodes,csr` and `kube-approver doctor`; `exit` ends the cluster");
        it.admin.bash().arg("--norc").status().unwrap();
        return;
    }
    step("roll back");
    it.roll_back(&victim, &last).await;
    step("upgrade from the last release's chart");
    it.upgrade(&early).await;
    step("upgrade to an image that cannot start");
    it.upgrade_to_a_missing_image().await;
    step("with AWS, a worker joins and is replaced, and a thief and its dead key get nothing");
    it.protect_instances(&Instance::worker(10).successor()).await;
    step("the same with a static list");
    it.protect_a_list(&own, &Instance::worker(11)).await;
    step("the same with Cluster API");
    drop(usual_ports);
    it.protect_machines(&own, &Instance::worker(12)).await;
    step("with no cloud, from the chart and from the manifests, every kubelet gets its serving certificate");
    it.serve_any_cluster(&own, [13, 14].map(Instance::worker)).await;
    step("aws-iam-authenticator");
    authenticator::check(&it.admin, &it.aws, &it.sts, [&victim, &last]).await;
    step("the rehearsal passed");
}

/// A `kubeadm join` that waits 5 seconds for the certificate, and not 5 minutes, and must fail.
fn join_and_give_up(name: &str) -> String {
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"file": {"kubeConfigPath": "/etc/kubernetes/join.conf"}},
        "nodeRegistration": {"name": name},
        "timeouts": {"tlsBootstrap": "5s"},
    });
    format!("echo '{config}' >/run/join.json\nif kubeadm join --config /run/join.json; then exit 1; fi")
}

struct Rehearsal {
    admin: Admin,
    aws: Aws,
    sts: Sts,
    metadata: Metadata,
    shared_token: String,
}

impl Rehearsal {
    /// Adds to the values that `init` wrote: more groups, and where the stand-ins for AWS are.
    fn allow_too(&self, groups: &[&str]) {
        let mut values: Value = serde_saphyr::from_str(&self.admin.read("values.yaml")).unwrap();
        values["config"]["aws"]["allow"].as_array_mut().unwrap().extend(groups.iter().map(|it| json!({"asg": it})));
        let stand_ins = [
            ("AWS_ENDPOINT_URL", &self.aws.url),
            ("AWS_ENDPOINT_URL_STS", &self.sts.url),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.metadata.url),
        ];
        values["extraEnv"] = stand_ins.map(|(name, value)| json!({"name": name, "value": value})).into();
        self.admin.write("values.yaml", serde_saphyr::to_string(&values).unwrap());
    }

    async fn draft(&self) {
        self.admin.follow("1. Draft", "").await.expect(0, "valid Helm values");
        self.allow_too(&["workers"]);
    }

    /// With every kind of worker in the cluster, and nothing edited.
    async fn draft_again(&self) {
        let script = "kube-approver init >drafted.yaml && kube-approver doctor --config drafted.yaml";
        self.admin.attempt(script).await.expect(0, "\n0 problems").expect(0, "asg \"batch\" matches");
    }

    async fn boot(&self, instance: &Instance, user_data: &str) -> Worker {
        Worker::boot(&self.admin, &self.sts, instance, &self.shared_token, user_data).await
    }

    /// Waits for the Event that gives `node`'s request this reason, and has `text`.
    async fn tells(&self, node: &Instance, reason: &str, text: &str) {
        let events = format!("kubectl get events --field-selector reason={reason} | grep -F {}", node.id);
        self.admin.sees(&events, text).await;
    }

    /// A pod of the released image, which prints its version.
    async fn run_pod(&self, pod: &str, Instance { name, .. }: &Instance) {
        let more = json!({"spec": {"nodeName": name, "hostNetwork": true, "tolerations": [{"operator": "Exists"}]}});
        let image = format!("{REGISTRY}/kube-approver:{}", env!("CARGO_PKG_VERSION"));
        self.admin.run(&format!("kubectl run {pod} --image {image} --restart Never --overrides '{more}' -- -V")).await;
    }

    /// The API server verifies kubelets, so this takes a serving certificate.
    async fn serves_logs(&self, node: &Instance) {
        self.run_pod(&node.id, node).await;
        self.admin
            .sees(&format!("kubectl logs {}", node.id), concat!("kube-approver ", env!("CARGO_PKG_VERSION")))
            .await;
    }

    async fn shadow(&self, early: &Instance) -> Worker {
        self.admin.follow("2. Shadow", "").await.expect(0, "successfully rolled out");
        let worker = self.boot(early, KUBEADM_JOIN).await.booted().await;
        let log = "cat /var/log/pods/kube-system_kube-approver-*/*/*.log";
        self.admin.sees(&format!("{log} | grep '\"audit\":true' | grep -F {}", early.name), "RequesterNotProven").await;
        self.admin.follow("3. ", "").await.expect(0, "is a dry run").expect(0, "2 Nodes checked");
        let logs = "kubectl -n kube-system logs daemonset/kube-approver";
        self.admin.attempt(logs).await.expect(1, "tls: internal error");
        worker
    }

    async fn cut_over(&self) {
        self.admin.follow("4. Cut over", "").await.expect(0, "is led by").expect(0, "\n0 problems");
        let arguments = self.admin.run(&format!("{PODS} -o jsonpath={{..args}}")).await;
        assert!(arguments.matches("\"run\"").count() == 1 && !arguments.contains("--dry-run"), "{arguments}");
    }

    async fn join_under_a_new_leader(&self, node: &Instance) -> Worker {
        let leader = "kubectl -n kube-system get lease kube-approver -o jsonpath={.spec.holderIdentity}";
        let first = self.admin.run(leader).await;
        self.admin.run(&PODS.replace(" get ", " delete ")).await;
        let line = self.admin.run("kubeadm token create --print-join-command").await;
        let wrong = format!("{}{}", &line[..line.len() - 8], "0".repeat(8));
        let recipe = from_docs("join.md", "Plain kubeadm");
        let user_data = format!(
            "(line='{wrong}'\n{}) 2>&1 | grep 'has a pinned hash'\nline='{line}'\n{recipe}",
            recipe.lines().next().unwrap()
        );
        let worker = self.boot(node, &user_data).await.booted().await;
        assert_eq!(self.admin.run("kubectl get csr -o name | grep -c /join-").await, "1");
        self.tells(node, "AutoApproved", "asked with its attestation").await;
        assert_ne!(self.admin.run(leader).await, first);
        self.serves_logs(node).await;
        worker
    }

    /// Runs the commands of the two systemd units, in their order.
    async fn join_from_a_configuration(&self, node: &Instance) -> Worker {
        let line = self.admin.run("kubeadm token create --print-join-command").await;
        let [_, _, endpoint, _, token, _, pin] = Vec::from_iter(line.split_whitespace())[..] else { panic!("{line}") };
        let config = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": {"apiServerEndpoint": endpoint, "token": token, "caCertHashes": [pin]}},
        });
        let user_data = format!(
            "echo '{config}' >/run/join.yaml
             export KUBE_APPROVER_CLUSTER_ID=prod KUBE_APPROVER_KUBEADM_CONFIG=/run/join.yaml
             for unit in kube-approver kubeadm kube-approver; do
               eval \"$(sed -nE 's,^ExecStart=(/usr/local/bin/|/usr/bin/env ),,p' {DESK}/$unit-join.service)\"
             done"
        );
        let worker = self.boot(node, &user_data).await.booted().await;
        self.tells(node, "AutoApproved", "asked with its attestation").await;
        self.serves_logs(node).await;
        worker
    }

    async fn join_after_a_change_of_policy(&self, node: &Instance) -> Worker {
        let made =
            self.admin.follow_page("join.md", "A token for one instance", &format!("instance={}", node.id)).await;
        let worker = Worker::boot(&self.admin, &self.sts, node, made.expect(0, ".").stdout.trim(), KUBEADM_JOIN).await;
        self.tells(node, "InstanceNotAllowed", "batch").await;
        self.allow_too(&["batch"]);
        self.admin.follow_page("operating.md", "Change the policy", "").await.expect(0, "asg \"batch\" matches");
        self.tells(node, "AutoApproved", "asked with its per-instance token").await;
        let worker = worker.booted().await;
        self.serves_logs(node).await;
        worker
    }

    async fn let_in_by_hand(&self, node: &Instance) -> Worker {
        let reset = from_docs("alerts.md", "When `kubeadm join` has given up");
        let worker =
            self.boot(node, &format!("{}\n{reset}sleep 1\n{KUBEADM_JOIN}", join_and_give_up(&node.name))).await;
        self.admin.sees(&format!("kube-approver check --node {} | grep -c Pending", node.name), "2").await;
        self.tells(node, "RequesterNotProven", "").await;
        let approved =
            self.admin.follow_page("operating.md", "Let one node in by hand", &format!("node={}", node.name)).await;
        approved.expect(0, "has its serving certificate");
        self.tells(node, "AutoApproved", "approved by a command run as \"kubernetes-admin\"").await;
        let worker = worker.booted().await;
        self.serves_logs(node).await;
        worker
    }

    /// It has the shared token and an instance's credentials. It leaves a request on hold.
    async fn keep_out(&self, impostor: &Instance, victim: &Instance) {
        let name = &victim.name;
        let user_data = format!(
            "kube-approver join --cluster-id prod --bootstrap-kubeconfig /etc/kubernetes/join.conf \
               --node-name {name} 2>&1 | grep 'Denied: RequesterMismatch'
             {}",
            join_and_give_up(name)
        );
        let _host = self.boot(impostor, &user_data).await.booted().await;
        self.tells(victim, "RequesterNotProven", "").await;
        self.admin.attempt(&format!("kubectl get node {name}")).await.expect(1, "NotFound");
        // The built-in approver is running, has its bindings, and has tried.
        let refused =
            "kubectl get --raw /metrics | grep '^apiserver_validating_admission_policy_check_total.*\"deny\"'";
        self.admin.sees(refused, "kube-approver-exclusive").await;
    }

    async fn roll_back(&self, victim: &Instance, last: &Instance) {
        let theirs = format!("kube-approver check --allowed-asgs workers --node {}", victim.name);
        self.admin.attempt(&theirs).await.expect(1, "Pending");
        self.admin.follow("Roll back", "").await.expect(0, "uninstalled");
        let _worker = self.boot(last, KUBEADM_JOIN).await.booted().await;
        self.admin.sees("kubectl get nodes", &last.name).await;
        let left = self.admin.attempt(&theirs).await;
        assert!(!left.stdout.contains(&victim.name), "{left:?}");
    }
}
