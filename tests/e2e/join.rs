//! `join`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use approver_core::csr::CLIENT_SIGNER;
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance, Metadata, Sts};
use lab::{Cluster, Kubelet, Options, Process, Replica, Scratch, binary, eventually, program, repository};

use crate::ISSUED;
use crate::kubelet::{registered, request_of};
use crate::usage::NO_AWS;

/// A cluster with a real shared token and an approver that takes attestations, and one instance.
pub(crate) struct Setting {
    pub(crate) cluster: Cluster,
    aws: Aws,
    sts: Sts,
    metadata: Metadata,
    pub(crate) node: Instance,
    kubeconfig: String,
    _approver: Replica,
}

impl Setting {
    /// Deletes the instance's record, once that is complete, so that it may join under another name.
    pub(crate) async fn forget(&self) {
        let awaited = async || self.cluster.kubectl_ok("get nodeidentities -o jsonpath={..awaited}").await;
        eventually("its record", async || (!awaited().await.contains("uid")).then_some(())).await;
        self.cluster.kubectl_ok("delete nodeidentities --all").await;
    }

    pub(crate) async fn new(options: Options) -> Self {
        let (cluster, aws, sts, node) =
            (Cluster::with(options).await, Aws::start(2).await, Sts::start().await, Instance::worker(0));
        let metadata = Metadata::start(&format!("{} second.example", node.name), &sts.instance_session(&node.id)).await;
        let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);
        let _approver = Replica::attesting(&cluster, &aws.url, &sts.url, &[]).await;
        Self { cluster, aws, sts, metadata, node, kubeconfig, _approver }
    }

    pub(crate) fn join(&self, cert_dir: &str, flags: &[&str]) -> Process {
        self.join_by(cert_dir, &[&["--bootstrap-kubeconfig", &self.kubeconfig], flags].concat())
    }

    pub(crate) fn join_by(&self, cert_dir: &str, flags: &[&str]) -> Process {
        Process::spawn(&mut self.command_to_join(cert_dir, flags))
    }

    pub(crate) fn command_to_join(&self, cert_dir: &str, flags: &[&str]) -> Command {
        let mut command = binary(&self.sts.url);
        self.metadata.serve_to(command.args(["join", "--cluster-id=lab", "--cert-dir", cert_dir]).args(flags));
        command
    }

    pub(crate) async fn requests(&self) -> usize {
        self.cluster.all_csrs().await.len()
    }
}

fn files(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[tokio::test]
async fn a_real_kubelet_starts_on_the_joined_certificate_and_renews() {
    if !Kubelet::can_run() {
        return;
    }
    // The signer dates certificates 5 minutes back, and a kubelet renews at 70 to 90% of the whole.
    let setting =
        Setting::new(Options { signer_flags: vec!["--cluster-signing-duration=50s".into()], ..Default::default() })
            .await;
    let (cluster, node, folder) = (&setting.cluster, &setting.node, setting.cluster.scratch.path("pki"));
    assert_eq!(cluster.ask(Csr::bootstrap(&node.name)).await, "Pending RequesterNotProven");

    setting.join(&folder, &[]).finish().await.expect(0, &format!("{} has its certificate", node.name));
    let current = format!("{folder}/kubelet-client-current.pem");
    let joined = fs::read_link(&current).unwrap();
    assert_eq!((fs::metadata(&current).unwrap().permissions().mode() & 0o777, files(&folder)), (0o600, 2));

    let _kubelet = Kubelet::start(&node.name, &setting.kubeconfig, &folder);
    registered(cluster, &node.name).await;
    let renewal = request_of(cluster, CLIENT_SIGNER, &format!("system:node:{}", node.name)).await;
    cluster.issued(&renewal).await;
    assert_eq!(cluster.fate(&renewal).await.0, ISSUED);
    eventually("the link to move", async || (fs::read_link(&current).unwrap() != joined).then_some(())).await;
    setting.join(&folder, &[]).finish().await.expect(0, "has a valid certificate");
}

#[tokio::test]
async fn an_embedder_joins_and_runs_doctors_checks_through_the_library() {
    let Setting { cluster, aws, sts, metadata, node, kubeconfig, _approver } = &Setting::new(Options::default()).await;
    let (mut join, folder) = (program("example-toolkit", &sts.url), cluster.scratch.path("pki"));
    metadata.serve_to(join.args(["join", "lab", kubeconfig, &folder]));
    Process::run(&mut join).await.expect(0, &format!("{} has {folder}/kubelet-client-current.pem", node.name));
    assert_eq!(files(&folder), 2);

    cluster.add_node(&node.name, Cluster::readiness(true)).await;
    for (config, code, expected) in [
        ("aws: {allow: [{asg: workers}]}", 0, format!("ok node: {}: renewal: approve", node.name)),
        ("aws: {allow: [{asg: gpu}]}", 0, format!("problem node: {}: renewal: hold InstanceNotAllowed", node.name)),
        ("aws: {alow: []}", 1, "BadInput".to_owned()),
    ] {
        let mut doctor = program("example-toolkit", &aws.url);
        doctor.args(["doctor", &cluster.scratch.write("config.yaml", config)]);
        Process::run(doctor.env("KUBECONFIG", &cluster.admin_kubeconfig)).await.expect(code, &expected);
    }
}

#[tokio::test]
async fn it_explains_a_hold_signs_afresh_and_leaves_nothing_when_it_fails() {
    let setting = Setting::new(Options::default()).await;
    let (cluster, node, folder) = (&setting.cluster, &setting.node, setting.cluster.scratch.path("pki"));
    // Before any look, as facts in a node's favour are good for 10 s.
    setting.aws.put(Instance { lifecycle: "Warmed:Pending", ..node.clone() });
    setting.join("/dev/null/pki", &[]).finish().await.expect(1, "could not write to /dev/null/pki");
    assert_eq!(setting.requests().await, 0);
    setting
        .join(&folder, &["--node-name", &Instance::worker(1).name])
        .finish()
        .await
        .expect(1, "is Denied: RequesterMismatch");
    Process::run(binary(&setting.sts.url).args(["join", "--cluster-id=lab"])).await.expect(2, "give --node-name");

    setting.join(&folder, &["--timeout=6s"]).finish().await.expect(3, "`kube-approver check join-");
    assert_eq!(files(&folder), 0);

    cluster.kubectl_ok("-n default create role events --verb list --resource events").await;
    cluster.kubectl_ok("-n default create rolebinding events --role events --group system:bootstrappers").await;
    let current = cluster.scratch.write("pki/kubelet-client-current.pem", "left over");
    let waiting = setting.join(&folder, &["--sign-afresh-after=4s"]);
    waiting.says("is held: InstanceNotActive").await;
    eventually("a second proof", async || (waiting.stderr().matches("filed join-").count() > 1).then_some(())).await;
    setting.aws.put(node.clone());
    waiting.finish().await.expect(0, "has its certificate");
    assert_eq!(files(&folder), 3, "the pair, the link, and what was there before");

    let (pair, requests) = (fs::read(&current).unwrap(), setting.requests().await);
    setting.join(&folder, &[]).finish().await.expect(0, "has a valid certificate");
    assert_eq!((fs::read(&current).unwrap(), setting.requests().await), (pair, requests));
    setting.forget().await;
    setting.join(&folder, &["--node-name", &node.id]).finish().await.expect(0, "has its certificate");
}

#[tokio::test]
async fn it_outlasts_faults_of_instance_metadata() {
    let setting = Setting::new(Options::default()).await;
    let folder = setting.cluster.scratch.path("pki");
    setting.metadata.fail(Some("local-hostname"));
    setting.join(&folder, &["--timeout=5s"]).finish().await.expect(3, "instance metadata gave no host name");

    let waiting = setting.join(&folder, &[]);
    for (said, next) in [("no host name", Some("region")), ("no AWS region", Some("iam")), ("no AWS credentials", None)]
    {
        waiting.says(said).await;
        setting.metadata.fail(next);
    }
    waiting.finish().await.expect(0, "has its certificate");
}

#[tokio::test]
async fn it_waits_in_a_warm_pool_beyond_its_time_out() {
    let setting = Setting::new(Options::default()).await;
    let (folder, node) = (setting.cluster.scratch.path("pki"), &setting.node);
    // At first, metadata does not know of the pool.
    setting.aws.put(Instance { lifecycle: "Warmed:Pending", ..node.clone() });
    let mut early = setting.join(&folder, &["--timeout=15s"]);
    early.says("filed join-").await;
    setting.metadata.set_lifecycle("Warmed:Running");
    early.says("is in a warm pool").await;

    let (filed, mut late) = (setting.requests().await, setting.join(&format!("{folder}2"), &["--timeout=15s"]));
    late.says("is in a warm pool").await;
    setting.metadata.fail(Some("lifecycle"));
    tokio::time::sleep(Duration::from_secs(16)).await;
    assert!(early.is_running() && late.is_running() && setting.requests().await == filed);

    setting.aws.put(node.clone());
    setting.metadata.set_lifecycle("InService");
    setting.metadata.fail(None);
    for waiting in [early, late] {
        waiting.finish().await.expect(0, "has its certificate");
    }
    setting.metadata.set_lifecycle("Warmed:Stopped");
    setting.join(&folder, &[]).finish().await.expect(0, "has a valid certificate");
}

#[tokio::test]
async fn a_kubelet_that_does_not_rotate_starts_on_the_written_kubeconfig() {
    if !Kubelet::can_run() {
        return;
    }
    let setting = Setting::new(Options::default()).await;
    let (cluster, node, folder) = (&setting.cluster, &setting.node, setting.cluster.scratch.path("pki"));
    let written = format!("{folder}.kubeconfig");
    for said in ["has its certificate", "has a valid certificate"] {
        fs::remove_file(&written).ok();
        setting.join(&folder, &["--write-kubeconfig", &written]).finish().await.expect(0, said);
        assert_eq!(fs::metadata(&written).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(!fs::read_to_string(&written).unwrap().contains("token"));

    let _kubelet = Kubelet::start_with(&node.name, &setting.kubeconfig, &folder, &["--rotate-certificates=false"]);
    registered(cluster, &node.name).await;
    assert_eq!(cluster.all_csrs().await.iter().filter(|csr| csr.spec.signer_name == CLIENT_SIGNER).count(), 1);
}

#[tokio::test]
async fn systemd_takes_the_units() {
    if Command::new("systemd-analyze").arg("--version").output().is_err() {
        return lab::skip("systemd-analyze is not installed");
    }
    // It wants each program to exist, so the binary is named where it was built.
    let (scratch, built) = (Scratch::default(), binary(NO_AWS).get_program().to_str().unwrap().to_owned());
    let units = ["kube-approver-join.service", "kubeadm-join.service"].map(|name| {
        let unit = fs::read_to_string(repository("deploy/systemd").join(name)).unwrap();
        scratch.write(name, unit.replace("/usr/local/bin/kube-approver", &built))
    });
    let verified =
        Process::run(Command::new("systemd-analyze").args(["verify", "--recursive-errors=no"]).args(units)).await;
    assert!(!verified.expect(0, "").stderr.contains("-join.service"), "{verified:?}");
}
