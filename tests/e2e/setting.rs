//! A cluster with NodeRestriction, the chart and its own RBAC, for tests of what a node's real certificate can do.

use approver_core::testing::Csr;
use std::path::Path;
use std::process::Command;

use approver_core::identity::{NodeIdentity, NodeIdentitySpec};
use kube::Api;
use lab::aws::{Aws, Instance};
use lab::{Cluster, NodeKey, Options, Output, Process, Replica, binary, eventually, from_docs, skip, tool};
use serde_json::Value;

use crate::chart::{WORKERS, install, pod_command};
use crate::gate::restore_bindings;

pub(crate) const MISMATCH: &str = "Denied CredentialMismatch";
pub(crate) const UNKNOWN: &str = "Pending CredentialUnknown";
pub(crate) const REVOKED: &str = "Pending Revoked";
/// What `revoke` says once it has seen a write refused.
pub(crate) const STOPPED: &str = "the API server refuses every write by that name";
/// What the API server tells a node that may not register.
pub(crate) const NO_TICKET: &str = "this node has no ticket to register";
pub(crate) const NOT_PROVEN: &str = "Pending RequesterNotProven";
/// For an approver that leaves nodes as a cluster has them before it keeps records or labels them.
pub(crate) const UNPROTECTED: [&str; 2] = ["--record-identities=false", "--verify-nodes=false"];
pub(crate) const NO_RECORDS: &str = "config.recordIdentities=false";

pub(crate) struct Setting {
    pub(crate) cluster: Cluster,
    pub(crate) aws: Aws,
}

impl Setting {
    /// With no chart yet.
    pub(crate) async fn bare(mut options: Options) -> Self {
        options.apiserver_flags.push("--enable-admission-plugins=NodeRestriction".to_owned());
        let (cluster, aws) = tokio::join!(Cluster::with(options), Aws::start(0));
        Self { cluster, aws }
    }

    /// With only an allow list, and these values.
    pub(crate) async fn new(options: Options, values: &[&str]) -> Self {
        let it = Self::bare(options).await;
        install(&it.cluster, &[&[WORKERS], values].concat()).await;
        it
    }

    /// For a test that needs requests to say which certificate they were made with.
    pub(crate) async fn with_fingerprints() -> Option<Self> {
        Self::new(Options::default(), &[]).await.since(32).await
    }

    /// For a test that needs admission policies.
    pub(crate) async fn with_policies(options: Options, values: &[&str]) -> Option<Self> {
        Self::new(options, values).await.since(30).await
    }

    pub(crate) async fn since(self, minor: u32) -> Option<Self> {
        (self.cluster.minor().await >= minor).then_some(self).or_else(|| {
            skip(&format!("it needs Kubernetes 1.{minor}"));
            None
        })
    }

    /// Starts a pod of the chart. The Lease of one that was killed is deleted, only to save the wait.
    pub(crate) async fn approver(&self) -> Replica {
        self.cluster.kubectl_ok("delete lease lab-kube-approver --ignore-not-found").await;
        self.replica().await
    }

    pub(crate) async fn replica(&self) -> Replica {
        Replica::spawn(&mut pod_command(&self.cluster, &self.aws.url, "approver").await).ready().await
    }

    pub(crate) fn launch(&self, n: u32) -> Instance {
        let instance = Instance::worker(n).successor();
        self.aws.put(instance.clone());
        instance
    }

    /// Terminates an instance, and gives its name to a new one.
    pub(crate) fn replace(&self, dead: &Instance) -> Instance {
        let successor = dead.successor();
        self.aws.put(Instance { state: "terminated", ..dead.clone() });
        self.aws.put(successor.clone());
        successor
    }

    /// The binary as the admin, on the deployed config.
    pub(crate) fn admin(&self) -> Command {
        let mut command = binary(&self.aws.url);
        command.env("KUBECONFIG", &self.cluster.admin_kubeconfig);
        command
    }

    /// `run` as the admin, with no chart.
    pub(crate) async fn run(&self, config: &Value) -> Replica {
        let config = self.cluster.scratch.write("config.yaml", config.to_string());
        Replica::spawn(self.admin().args(["run", "--config", &config])).ready().await
    }

    /// Kubernetes' own approver, with the bindings that kubeadm gives it.
    pub(crate) async fn built_in(&self) -> Process {
        restore_bindings(&self.cluster).await;
        Process::spawn(self.cluster.controller_manager("csrapproving").arg("-v=4"))
    }

    pub(crate) async fn command(&self, arguments: &str) -> Output {
        Process::run(self.admin().args(arguments.split(' '))).await
    }

    /// Runs the commands under a heading of the manual, after setting the variables that they use.
    pub(crate) async fn follow(&self, page: &str, heading: &str, variables: &str) -> Output {
        let (own, mut bash) = (self.admin(), Command::new("bash"));
        let folder = |program: &Command| Path::new(program.get_program()).parent().unwrap().display().to_string();
        bash.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        bash.env("PATH", format!("{}:{}:/usr/bin:/bin", folder(&own), folder(&tool("kubectl"))));
        bash.env("HOME", self.cluster.scratch.path(""))
            .current_dir(self.cluster.scratch.path(""))
            .args(["-euo", "pipefail", "-c"]);
        Process::run(bash.arg(format!("{variables}\n{}", from_docs(page, heading)))).await
    }

    pub(crate) async fn record(&self, id: &str) -> Option<NodeIdentitySpec> {
        Some(Api::<NodeIdentity>::all(self.cluster.admin.clone()).get_opt(id).await.unwrap()?.spec)
    }

    pub(crate) async fn recorded(&self, instance: &Instance, key: &NodeKey) -> NodeIdentitySpec {
        let has_it = |record: &NodeIdentitySpec| record.certificates.iter().any(|it| it.sha256 == key.fingerprint);
        eventually("the record", async || self.record(&instance.id).await.filter(has_it)).await
    }

    /// Sees it join, and its certificate go on record.
    pub(crate) async fn join(&self, instance: &Instance) -> NodeKey {
        let key = self.cluster.join(instance.bootstrap()).await;
        self.recorded(instance, &key).await;
        key
    }

    /// Sees a bootstrap through, and registers with the key that it gave.
    pub(crate) async fn join_and_register(&self, bootstrap: Csr) -> NodeKey {
        let key = self.cluster.ask_to_join(bootstrap).await.collect(&self.cluster).await;
        self.registers(&key).await;
        key
    }

    /// Tries until it has its Node, as a kubelet does.
    pub(crate) async fn registers(&self, key: &NodeKey) {
        let attempt = async || (key.register(&self.cluster).await.code == Some(0)).then_some(());
        eventually(&format!("{} to register", key.node), attempt).await;
    }

    /// Waits until the API server answers a trial registration with this text.
    pub(crate) async fn trial_gets(&self, key: &NodeKey, text: &str) {
        let trial = format!("create --dry-run=server --validate=false -f {}", key.node_file(&self.cluster, "v1.34.3"));
        eventually(text, async || {
            let Output { stdout, stderr, .. } = key.kubectl(&self.cluster, &trial).await;
            (stdout + &stderr).contains(text).then_some(())
        })
        .await;
    }

    pub(crate) async fn is_kept_out(&self, key: &NodeKey) {
        self.trial_gets(key, NO_TICKET).await;
    }

    pub(crate) async fn delete_node(&self, name: &str) {
        self.cluster.kubectl_ok(&format!("delete node {name}")).await;
    }

    /// Runs a command of Helm's that takes the release and no chart.
    pub(crate) async fn helm(&self, verb: &str) {
        let flags = ["lab", "--namespace=kube-system", "--kubeconfig", &self.cluster.admin_kubeconfig];
        Process::run(tool("helm").arg(verb).args(flags)).await.expect(0, "");
    }

    /// Its fates for a renewal and for a serving request.
    pub(crate) async fn fates(&self, key: &NodeKey, instance: &Instance) -> [String; 2] {
        let (renewal, serving) = (key.renew().await.name, key.file(instance.serving()).await);
        [self.cluster.fate(&renewal).await.0, self.cluster.fate(&serving).await.0]
    }

    pub(crate) async fn approve_by_hand(&self, name: &str) {
        self.cluster.kubectl_ok(&format!("certificate approve {name}")).await;
    }

    /// Whether it can write an Event, which takes no Node. Nothing but a revocation may be what refuses that.
    pub(crate) async fn may_write(&self, key: &NodeKey) -> bool {
        let event = r#"{"metadata": {"generateName": "trial-"}, "involvedObject": {"kind": "Node"}}"#;
        let path = self.cluster.scratch.write(&format!("{}.json", fastrand::u64(..)), event);
        let output =
            key.kubectl(&self.cluster, &format!("create --raw /api/v1/namespaces/default/events -f {path}")).await;
        assert!(output.code == Some(0) || output.stderr.contains(" is revoked"), "{output:?}");
        output.code == Some(0)
    }
}
