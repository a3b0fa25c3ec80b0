//! A real kubelet, fenced off from the host.

use std::ops::Deref;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{Cluster, Process, Scratch, free_port, skip, tool};

const NAMESPACES: [&str; 3] = ["--user", "--map-root-user", "--mount"];

const CONTAINERD: &str = r#"
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.conf_dir = "/run/cni"
"#;

/// A kubelet that bootstraps, registers and serves. With no CNI its Node stays NotReady.
pub struct Kubelet {
    process: Process,
    _scratch: Scratch,
    port: u16,
}

impl Deref for Kubelet {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Kubelet {
    /// Whether this machine can run one. If not, it says why the test is skipped.
    pub fn can_run() -> bool {
        let works = |command: &mut Command| command.stdout(Stdio::null()).status().is_ok_and(|status| status.success());
        let can = works(Command::new("unshare").args(NAMESPACES).args(["containerd", "--version"]));
        if !can {
            skip("a kubelet needs Linux, containerd and user namespaces");
        }
        can
    }

    /// The settings that let a kubelet run without privileges.
    pub fn configuration(port: u16) -> Value {
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": port,
            "healthzPort": 0,
            "serverTLSBootstrap": true,
            "rotateCertificates": true,
            "cgroupsPerQOS": false,
            "cgroupDriver": "cgroupfs",
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "failCgroupV1": false,
            "makeIPTablesUtilChains": false,
            "localStorageCapacityIsolation": false,
            "volumePluginDir": "/run/volume-plugins",
            "featureGates": {"KubeletInUserNamespace": true},
        })
    }

    /// Starts a kubelet that keeps its certificates in `cert_dir`.
    pub fn start(name: &str, bootstrap_kubeconfig: &str, cert_dir: &str) -> Self {
        Self::start_with(name, bootstrap_kubeconfig, cert_dir, &[])
    }

    /// The same with more flags.
    pub fn start_with(name: &str, bootstrap_kubeconfig: &str, cert_dir: &str, flags: &[&str]) -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        scratch.write("containerd.toml", CONTAINERD);
        let mut command = Command::new("unshare");
        command
            .args(NAMESPACES)
            .args(["sh", "-c", include_str!("kubelet.sh"), "kubelet.sh", &scratch.path("")])
            .arg(tool("kubelet").get_program())
            .args(["--config", &scratch.write("kubelet.json", Self::configuration(port).to_string())])
            .args(["--bootstrap-kubeconfig", bootstrap_kubeconfig, "--kubeconfig", &format!("{cert_dir}.kubeconfig")])
            .args(["--cert-dir", cert_dir, "--hostname-override", name, "--cloud-provider=external"])
            .args(flags);
        Self { process: Process::spawn(&mut command), _scratch: scratch, port }
    }

    /// Shakes hands with it on loopback, expecting a certificate for `name` from the cluster's CA.
    pub async fn verify_tls(&self, cluster: &Cluster, name: &str) -> std::io::Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(cluster.ca.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        TlsConnector::from(Arc::new(config))
            .connect(ServerName::try_from(name.to_owned()).unwrap(), stream)
            .await
            .map(drop)
    }
}
