//! Running commands, and finding them in the docs.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use lab::aws::Aws;
use lab::{Output, Process, eventually, from_docs};

/// The folder that the guide's commands run in. The released binary is unpacked there.
pub(crate) const DESK: &str = "/var/tmp/desk";

/// `PATH`, with the released binary first.
pub(crate) fn path() -> String {
    format!("{DESK}:{}", env::var("PATH").unwrap())
}

/// A cluster admin on the control-plane node, with the approver's AWS identity.
pub(crate) struct Admin {
    aws: String,
}

impl Admin {
    pub(crate) fn new(aws: &Aws) -> Self {
        fs::create_dir_all(DESK).unwrap();
        Self { aws: aws.url.clone() }
    }

    pub(crate) fn bash(&self) -> Command {
        let mut bash = Command::new("bash");
        bash.current_dir(DESK).env("PATH", path()).envs([
            ("KUBECONFIG", "/etc/kubernetes/admin.conf"),
            ("AWS_ENDPOINT_URL", &self.aws),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "lab"),
            ("AWS_SECRET_ACCESS_KEY", "lab"),
        ]);
        bash
    }

    pub(crate) async fn attempt(&self, script: &str) -> Output {
        Process::run(self.bash().args(["-euo", "pipefail", "-c", script])).await
    }

    /// Runs commands that must work, and returns their standard output.
    pub(crate) async fn run(&self, script: &str) -> String {
        self.attempt(script).await.expect(0, "").stdout.trim().to_owned()
    }

    /// Runs the commands under a heading of the kubeadm guide, after setting any variables that they use.
    pub(crate) async fn follow(&self, heading: &str, variables: &str) -> Output {
        self.follow_page("gate.md", heading, variables).await
    }

    pub(crate) async fn follow_page(&self, page: &str, heading: &str, variables: &str) -> Output {
        let commands = from_docs(page, heading);
        commands.lines().for_each(|line| println!("   $ {line}"));
        self.attempt(&format!("{variables}\n{commands}")).await
    }

    /// Waits until a command prints `text`.
    pub(crate) async fn sees(&self, script: &str, text: &str) {
        let what = format!("`{script}` to print {text:?}");
        let mut overdue = Some(Instant::now() + Duration::from_secs(100));
        eventually(&what, async || {
            let output = self.attempt(script).await;
            if overdue.take_if(|at| *at < Instant::now()).is_some() {
                let state = self.attempt("kubectl get nodes,csr,pods -A -o wide; kube-approver check --pending").await;
                eprintln!("still waiting for {what}:\n{}{}{}", output.stdout, output.stderr, state.stdout);
            }
            output.stdout.contains(text).then_some(())
        })
        .await;
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("{DESK}/{file}")).unwrap()
    }

    pub(crate) fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(format!("{DESK}/{file}"), content).unwrap();
    }
}
