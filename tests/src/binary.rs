//! Runs the real `kube-approver`.

use std::env;
use std::ops::Deref;
use std::process::{Command, Stdio};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use serde_json::Value;

use crate::aws::Sts;
use crate::{Cluster, Output, Process, eventually, free_port};

/// The binary that was built beside this program, unless `LAB_BINARY` names another. See [`program`].
pub fn binary(aws: &str) -> Command {
    program(&env::var("LAB_BINARY").unwrap_or_else(|_| "kube-approver".to_owned()), aws)
}

/// One of the workspace's programs, in an environment from which it can reach only the AWS stand-in at `aws`.
pub fn program(name: &str, aws: &str) -> Command {
    let beside = env::current_exe().unwrap().ancestors().map(|up| up.join(name)).find(|path| path.is_file());
    let mut command = Command::new(beside.expect("run `cargo build --workspace`"));
    command.env_clear().envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", aws),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "lab"),
        ("AWS_SECRET_ACCESS_KEY", "lab"),
        ("HOME", "/nonexistent"),
    ]);
    command
}

/// The same settings for an SDK client in this process.
pub async fn sdk_config(aws: &str) -> SdkConfig {
    let credentials = aws_sdk_ec2::config::Credentials::new("lab", "lab", None, None, "lab");
    let loader = aws_config::defaults(BehaviorVersion::latest()).region(Region::new("us-east-1"));
    loader.endpoint_url(aws).credentials_provider(credentials).load().await
}

impl Cluster {
    /// Gives `command` the arguments and the account of a component's pod, with its files on disk and none of its ports.
    pub async fn pod_command(&self, namespace: &str, component: &str, mut command: Command) -> Command {
        let get = async |what: String| {
            self.kubectl_ok(&format!("get -n {namespace} {what} -o json")).await.parse::<Value>().unwrap()
        };
        let workloads = get(format!("daemonset,deployment -l app.kubernetes.io/component={component}")).await;
        let pod = &workloads["items"][0]["spec"]["template"]["spec"];
        let (container, volume) = (&pod["containers"][0], pod["volumes"][0]["configMap"]["name"].as_str().unwrap());
        let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
        for (file, content) in get(format!("configmap {volume}")).await["data"].as_object().unwrap() {
            self.scratch.write(&format!("{volume}/{file}"), content.as_str().unwrap());
        }
        let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        command.args(
            args.filter(|arg| !arg.contains("-bind-address=:"))
                .map(|arg| arg.replace(mount, &self.scratch.path(volume))),
        );
        let token = self
            .kubectl_ok(&format!("create token -n {namespace} {}", pod["serviceAccountName"].as_str().unwrap()))
            .await;
        command.env("KUBECONFIG", self.kubeconfig(self.port, token.trim()));
        command
    }
}

/// A long-running `kube-approver`, with JSON logs and its two addresses on loopback.
pub struct Replica {
    process: Process,
    metrics_port: u16,
    probe_port: u16,
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Replica {
    /// Starts `run` for the group `workers`, with the least RBAC, and waits until it is ready.
    pub async fn start(cluster: &Cluster, aws: &str, flags: &[&str]) -> Self {
        Self::spawn(&mut Self::command(&cluster.account_kubeconfig("kube-approver").await, aws, flags)).ready().await
    }

    /// The same, taking attestations for the cluster id `lab` to the STS stand-in at `sts`.
    pub async fn attesting(cluster: &Cluster, aws: &str, sts: &str, flags: &[&str]) -> Self {
        let mut command = Self::command(&cluster.account_kubeconfig("kube-approver").await, aws, flags);
        command.args(["--cluster-id=lab", "--node-roles", Sts::NODE_ROLE]).env("AWS_ENDPOINT_URL_STS", sts);
        Self::spawn(&mut command).ready().await
    }

    /// The command for that, with any kubeconfig.
    pub fn command(kubeconfig: &str, aws: &str, flags: &[&str]) -> Command {
        let mut command = binary(aws);
        command.args(["run", "--allowed-asgs=workers", "--kubeconfig", kubeconfig]).args(flags);
        command
    }

    /// Starts any command that takes the service flags.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, None)
    }

    /// The same, with its log going to `stderr` if that is given.
    pub fn spawn_with(command: &mut Command, stderr: Option<Stdio>) -> Self {
        let (metrics_port, probe_port) = (free_port(), free_port());
        command
            .env("KUBE_APPROVER_LOG_FORMAT", "json")
            .env("KUBE_APPROVER_METRICS_BIND_ADDRESS", format!("127.0.0.1:{metrics_port}"))
            .env("KUBE_APPROVER_HEALTH_PROBE_BIND_ADDRESS", format!("127.0.0.1:{probe_port}"));
        Self { process: Process::spawn_with(command, stderr), metrics_port, probe_port }
    }

    /// Waits until `/readyz` says yes.
    pub async fn ready(mut self) -> Self {
        eventually("the approver to be ready", async || {
            assert!(self.process.is_running(), "the approver ended");
            (self.probe("/readyz").await == Some(200)).then_some(())
        })
        .await;
        self
    }

    /// The status of a probe, if it answers.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        Some(get(self.probe_port, path).await?.status().as_u16())
    }

    /// The whole of `/metrics`.
    pub async fn metrics(&self) -> String {
        get(self.metrics_port, "/metrics").await.unwrap().text().await.unwrap()
    }

    /// The sum of the samples whose lines start with `kube_approver_` and `prefix`, if there are any.
    pub async fn samples(&self, prefix: &str) -> Option<f64> {
        let (metrics, prefix) = (self.metrics().await, format!("kube_approver_{prefix}"));
        let samples = metrics.lines().filter(|line| line.starts_with(&prefix));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, next| sum + next)
    }

    /// The same for a metric that must be there.
    pub async fn metric(&self, prefix: &str) -> f64 {
        self.samples(prefix).await.unwrap_or_else(|| panic!("there is no metric {prefix}"))
    }

    /// Waits until that metric is there and is `value`.
    pub async fn metric_reaches(&self, prefix: &str, value: u32) {
        eventually(&format!("{prefix} to be {value}"), async || {
            (self.samples(prefix).await == Some(f64::from(value))).then_some(())
        })
        .await;
    }

    /// The log lines about one CSR.
    pub fn lines_about(&self, csr: &str) -> Vec<Value> {
        self.stderr()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["csr"] == csr)
            .collect()
    }

    /// Waits for a log line about a CSR with this reason, and returns it.
    pub async fn logged(&self, csr: &str, reason: &str) -> Value {
        eventually(reason, async || self.lines_about(csr).into_iter().find(|line| line["reason"] == reason)).await
    }

    /// Sends it SIGTERM and waits for its end.
    pub async fn terminate(self) -> Output {
        self.process.terminate().await
    }
}

async fn get(port: u16, path: &str) -> Option<reqwest::Response> {
    // No roots: it is plain HTTP, and loading the system's takes longer than the request.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.get(format!("http://127.0.0.1:{port}{path}")).send().await.ok()
}
