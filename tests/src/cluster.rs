//! etcd, kube-apiserver and kube-controller-manager.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use crate::{Ca, Identity, Output, Process, Scratch, eventually, free_port, new_key, repository, tool};

const GATE: &str = "component: gate";

/// How a cluster differs from the usual one.
#[derive(Clone, Default)]
pub struct Options {
    /// Leaves kube-controller-manager out, so that approved CSRs are never issued.
    pub no_signer: bool,
    /// Gives the CA an RSA key, in place of an ECDSA one.
    pub rsa: bool,
    /// More flags for kube-controller-manager.
    pub signer_flags: Vec<String>,
    /// More flags for kube-apiserver.
    pub apiserver_flags: Vec<String>,
    /// More names and addresses for its certificate.
    pub server_names: &'static [&'static str],
}

/// A control plane with no built-in approver, and with the RBAC and the CRD that ship in `deploy/`.
pub struct Cluster {
    signer: Option<Process>,
    apiserver: Option<Process>,
    etcd: Option<Process>,
    /// A client that may do anything.
    pub admin: Client,
    /// The path of a kubeconfig for the same.
    pub admin_kubeconfig: String,
    /// The cluster's CA certificate, as PEM.
    pub ca: String,
    /// The API server's port.
    pub port: u16,
    /// A folder that lives as long as the cluster. It has `ca.crt` and `ca.key`.
    pub scratch: Scratch,
    etcd_ports: [u16; 2],
    /// The flags that the next API server starts with.
    pub apiserver_flags: Vec<String>,
}

impl Cluster {
    /// Starts the usual cluster.
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    /// Starts a cluster in which approved CSRs are never issued.
    pub async fn without_signer() -> Self {
        Self::with(Options { no_signer: true, ..Default::default() }).await
    }

    /// Starts a cluster, and waits until it serves.
    pub async fn with(options: Options) -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        let ca = if options.rsa { Ca::rsa("lab") } else { Ca::new("lab") };
        let (own, serving, accounts) = (ca.identity(), ca.loopback_server_with(options.server_names), new_key());
        let token = format!("{:032x}", fastrand::u128(..));
        for (name, content) in [
            ("ca.crt", &own.certificate),
            ("ca.key", &own.key),
            ("serving.crt", &serving.certificate),
            ("serving.key", &serving.key),
            ("accounts.key", &accounts.serialize_pem()),
            ("accounts.pub", &accounts.public_key_pem()),
            ("tokens.csv", &format!("{token},admin,admin,system:masters\n")),
        ] {
            scratch.write(name, content);
        }
        let admin_kubeconfig = scratch.write("admin.kubeconfig", kubeconfig(port, &own.certificate, &token));
        let mut cluster = Self {
            signer: None,
            apiserver: None,
            etcd: None,
            admin: Self::client(&admin_kubeconfig).await,
            admin_kubeconfig,
            ca: own.certificate,
            port,
            scratch,
            etcd_ports: [free_port(), free_port()],
            apiserver_flags: options.apiserver_flags,
        };
        cluster.start_etcd();
        cluster.start_apiserver().await;
        if !options.no_signer {
            let mut signer = cluster.controller_manager("csrsigning");
            cluster.signer = Some(Process::spawn(signer.args(options.signer_flags)));
        }
        let grant = "--clusterrole system:node-bootstrapper --group system:bootstrappers";
        cluster.kubectl_ok(&format!("create clusterrolebinding bootstrappers {grant}")).await;
        // No pod runs here, and `doctor` would say so of the workload. A test that needs the gate installs the chart.
        cluster.apply_manifests(|it| !it.contains("kind: DaemonSet") && !it.contains(GATE)).await;
        cluster.kubectl_ok("wait --for condition=established crd --all").await;
        cluster
    }

    /// Adds the admission policies that ship in `deploy/`, if this version can have them.
    pub async fn shut_the_gate(&self) {
        if self.minor().await >= 30 {
            self.apply_manifests(|it| it.contains(GATE)).await;
        }
    }

    /// Takes them away again.
    pub async fn open_the_gate(&self) {
        let kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy,role,rolebinding";
        self.kubectl_ok(&format!("delete {kinds} -l app.kubernetes.io/component=gate")).await;
    }

    async fn apply_manifests(&self, is_wanted: impl Fn(&&str) -> bool) {
        let manifests = std::fs::read_to_string(repository("deploy/manifests.yaml")).unwrap();
        self.apply(&Vec::from_iter(manifests.split("---").filter(is_wanted)).join("---")).await;
    }

    /// Makes it a cluster in which no chart and no approver has ever kept records.
    pub async fn remove_records(&self) {
        self.kubectl_ok("delete crd nodeidentities.kube-approver.io").await;
    }

    /// Takes away all that came from `deploy/`.
    pub async fn remove_manifests(&self) {
        let kinds = "crd,serviceaccount,configmap,clusterrole,clusterrolebinding,role,rolebinding";
        self.kubectl_ok(&format!("delete {kinds} -A -l app.kubernetes.io/name=kube-approver")).await;
    }

    /// Whether requests say which certificate they were made with.
    pub async fn has_fingerprints(&self) -> bool {
        self.minor().await >= 32
    }

    /// The minor version of Kubernetes.
    pub async fn minor(&self) -> u32 {
        self.admin.apiserver_version().await.unwrap().minor.parse().unwrap()
    }

    fn start_etcd(&mut self) {
        let [client, peer] = self.etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = tool("etcd");
        etcd.args(["--data-dir", &self.scratch.path("etcd"), "--initial-cluster", &format!("default={peer}")])
            .args(["--listen-client-urls", &client, "--advertise-client-urls", &client])
            .arg(format!("--quota-backend-bytes={}", 8_u64 << 30))
            .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        self.etcd = Some(Process::spawn(&mut etcd));
    }

    /// Starts the API server, or kills it and starts it again, and waits until it is ready.
    pub async fn start_apiserver(&mut self) {
        self.kill_apiserver();
        let mut command = tool("kube-apiserver");
        command
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
            .args([
                "--authorization-mode=Node,RBAC",
                "--enable-bootstrap-token-auth",
                "--service-cluster-ip-range=10.96.0.0/24",
            ])
            .arg("--service-account-issuer=https://lab.invalid")
            .arg(format!("--secure-port={}", self.port))
            .arg(format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_ports[0]));
        for (flag, file) in [
            ("--tls-cert-file", "serving.crt"),
            ("--tls-private-key-file", "serving.key"),
            ("--client-ca-file", "ca.crt"),
            ("--token-auth-file", "tokens.csv"),
            ("--service-account-key-file", "accounts.pub"),
            ("--service-account-signing-key-file", "accounts.key"),
        ] {
            command.args([flag, &self.scratch.path(file)]);
        }
        let apiserver = self.apiserver.insert(Process::spawn(command.args(&self.apiserver_flags)));
        eventually("the API server", async || {
            assert!(apiserver.is_running(), "the API server ended");
            let get =
                async |path| self.admin.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.ok();
            get("/readyz").await.and(get("/api/v1/namespaces/default").await)
        })
        .await;
    }

    /// The API server's process.
    pub fn apiserver(&self) -> &Process {
        self.apiserver.as_ref().unwrap()
    }

    /// Kills the API server.
    pub fn kill_apiserver(&mut self) {
        self.apiserver = None;
    }

    /// Restarts the control plane on the data that was saved under `name`, saving it first if
    /// there is none. This gives several contenders the very same cluster.
    pub async fn rewind(&mut self, name: &str) {
        (self.apiserver, self.etcd) = (None, None);
        let script = r#"[ -d "$2" ] || cp -a "$1" "$2"; rm -rf "$1"; cp -a "$2" "$1"; sync"#;
        let folders = [self.scratch.path("etcd"), self.scratch.path(name)];
        Process::run(Command::new("sh").args(["-ec", script, "rewind"]).args(folders)).await.expect(0, "");
        self.start_etcd();
        self.start_apiserver().await;
    }

    /// Takes a snapshot of etcd.
    pub async fn back_up(&self) {
        let mut save = tool("etcdctl");
        save.arg(format!("--endpoints=http://127.0.0.1:{}", self.etcd_ports[0]));
        Process::run(save.args(["snapshot", "save", &self.scratch.path("snapshot")])).await.expect(0, "");
    }

    /// Stops the control plane, and starts it again on that snapshot.
    pub async fn restore(&mut self) {
        (self.signer, self.apiserver, self.etcd) = (None, None, None);
        let (data, peer) = (self.scratch.path("etcd"), format!("http://127.0.0.1:{}", self.etcd_ports[1]));
        std::fs::remove_dir_all(&data).unwrap();
        let mut restore = tool("etcdctl");
        restore.args(["snapshot", "restore", &self.scratch.path("snapshot"), "--data-dir", &data]);
        restore.args(["--initial-cluster", &format!("default={peer}"), "--initial-advertise-peer-urls", &peer]);
        Process::run(&mut restore).await.expect(0, "");
        self.start_etcd();
        self.restart().await;
    }

    /// Makes `ca` the only authority that signs, and that clients' certificates are trusted by.
    pub async fn replace_ca(&mut self, ca: &Ca) {
        let Identity { certificate, key } = ca.identity();
        self.scratch.write("ca.crt", certificate);
        self.scratch.write("ca.key", key);
        self.restart().await;
    }

    async fn restart(&mut self) {
        self.signer = None;
        self.start_apiserver().await;
        self.signer = Some(Process::spawn(&mut self.controller_manager("csrsigning")));
    }

    /// A kube-controller-manager that runs only these controllers.
    pub fn controller_manager(&self, controllers: &str) -> Command {
        let mut command = tool("kube-controller-manager");
        command
            .args([
                "--controllers",
                controllers,
                "--kubeconfig",
                &self.admin_kubeconfig,
                "--leader-elect=false",
                "--secure-port=0",
            ])
            .args(["--kube-api-qps=5000", "--kube-api-burst=5000"])
            .args(["--cluster-signing-cert-file", &self.scratch.path("ca.crt")])
            .args(["--cluster-signing-key-file", &self.scratch.path("ca.key")]);
        command
    }

    /// Writes a kubeconfig for a bearer token and a loopback port, and returns its path.
    pub fn kubeconfig(&self, port: u16, token: &str) -> String {
        self.scratch.write(&format!("{:016x}.kubeconfig", fastrand::u64(..)), kubeconfig(port, &self.ca, token))
    }

    /// A client for the kubeconfig at `path`.
    pub async fn client(path: &str) -> Client {
        let kubeconfig = Kubeconfig::read_from(path).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        config.try_into().unwrap()
    }

    /// Runs kubectl as the admin. The arguments are split at spaces, and a later flag wins.
    pub async fn kubectl(&self, arguments: &str) -> Output {
        let mut kubectl = tool("kubectl");
        kubectl.args(["--kubeconfig", &self.admin_kubeconfig, "--cache-dir", &self.scratch.path("kubectl")]);
        Process::run(kubectl.args(arguments.split(' '))).await
    }

    /// The same for a command that must work. Returns its standard output.
    pub async fn kubectl_ok(&self, arguments: &str) -> String {
        let output = self.kubectl(arguments).await;
        output.expect(0, "");
        output.stdout
    }

    /// Applies manifests, which the server checks strictly.
    pub async fn apply(&self, manifests: &str) {
        let path = self.scratch.write(&format!("{:016x}.yaml", fastrand::u64(..)), manifests);
        self.kubectl_ok(&format!("apply --server-side --force-conflicts --validate=strict -f {path}")).await;
    }
}

pub(crate) fn kubeconfig(port: u16, ca: &str, token: &str) -> String {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": "kube-system"}}],
    })
    .to_string()
}
