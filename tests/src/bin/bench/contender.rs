//! The approvers, and the stopwatch.

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use approver_core::csr::{CertificateSigningRequest, State};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use lab::aws::Aws;
use lab::{Cluster, Process, Replica, eventually};
use serde_json::json;
use tokio::time::{sleep, timeout};

/// A contender that approves nothing for this long has died or is stuck.
const PATIENCE: Duration = Duration::from_mins(1);
/// Before the floor or the stopwatch repeats a call.
const PAUSE: Duration = Duration::from_millis(100);
const FLOOR_ATTEMPTS: usize = 10;
pub(crate) const VERDICTS_ONLY: [&str; 2] = ["--record-identities=false", "--verify-nodes=false"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contender {
    /// kube-approver with no records and no checks of Nodes, so that it makes the same writes as its peers.
    Ours,
    /// kube-controller-manager's approver, with its client's rate limit lifted.
    BuiltIn,
    /// A loop that approves with no checks.
    Floor,
    /// kube-approver with its default settings.
    Recording,
    /// kube-approver with Cluster API.
    Machines,
    /// kube-approver with `cloud: none`.
    NoCloud,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours => "kube-approver",
            Self::BuiltIn => "built-in",
            Self::Floor => "floor",
            Self::Recording => "kube-approver, by default",
            Self::NoCloud => "kube-approver, no cloud",
            Self::Machines => "kube-approver, Cluster API",
        })
    }
}

pub(crate) struct Run {
    /// When each CSR was seen to be through, in seconds from the start of the process.
    pub(crate) approvals: Vec<f64>,
    /// The processor time that it had used by then.
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_mib: f64,
    pub(crate) aws_calls: usize,
    /// The seconds from the last certificate's issue until all were on record, where any were recorded.
    pub(crate) recorded: Option<f64>,
}

impl Run {
    pub(crate) fn seconds(&self) -> f64 {
        *self.approvals.last().unwrap()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { approvals, cpu_seconds, peak_mib, aws_calls, .. } = self;
        write!(f, "first at {:.2} s, last at {:.2} s, ", approvals[0], self.seconds())?;
        write!(f, "{cpu_seconds:.2} s of CPU, {peak_mib:.1} MiB, {aws_calls} AWS calls")
    }
}

impl Contender {
    pub(crate) const ALL: [Self; 3] = [Self::Ours, Self::BuiltIn, Self::Floor];
    /// In the cluster's scratch folder.
    pub(crate) const MACHINES_CONFIG: &str = "machines.yaml";

    /// Does what must not be timed, and returns what starts the process. All three run as the
    /// admin, so that the API server treats them alike.
    pub(crate) async fn prepare(self, cluster: &Cluster, aws: &Aws) -> impl FnOnce() -> Process + use<> {
        let mut command = match self {
            Self::Ours | Self::Recording => {
                let flags = ["--metrics-bind-address=0", "--health-probe-bind-address=0"];
                let mut command = Replica::command(&cluster.admin_kubeconfig, &aws.url, &flags);
                command.args(VERDICTS_ONLY.iter().filter(|_| self == Self::Ours));
                command
            }
            Self::Machines | Self::NoCloud => {
                let mut command = lab::binary(&aws.url);
                command.args(["run", "--metrics-bind-address=0", "--health-probe-bind-address=0"]);
                command.args(["--kubeconfig", &cluster.admin_kubeconfig]).args(VERDICTS_ONLY);
                command.arg(match self {
                    Self::NoCloud => "--cloud=none".to_owned(),
                    _ => format!("--config={}", cluster.scratch.path(Self::MACHINES_CONFIG)),
                });
                command
            }
            Self::BuiltIn => {
                cluster.let_built_in_approve("bench").await;
                cluster.controller_manager("csrapproving")
            }
            Self::Floor => {
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.args(["--floor", &cluster.admin_kubeconfig]);
                command
            }
        };
        move || Process::spawn(&mut command)
    }

    /// Runs until each CSR of the backlog has reached a state.
    pub(crate) async fn clear(self, cluster: &Cluster, aws: &Aws, backlog: usize, until: State) -> Run {
        let spawn = self.prepare(cluster, aws).await;
        // The API server is still warming its caches just after it turns ready.
        sleep(Duration::from_secs(3)).await;
        let (mut seen, mut approvals) = (Approvals::watch(cluster).await, Vec::new());
        let (calls_before, start, process) = (aws.calls(), Instant::now(), spawn());
        while approvals.len() < backlog {
            let (_, at) = timeout(PATIENCE, seen.next_in(until)).await.expect("the contender has stopped approving");
            approvals.push((at - start).as_secs_f64());
        }
        let (ended, cpu_seconds, mut recorded) = (Instant::now(), process.cpu_seconds(), None);
        if self == Self::Recording && until == State::Issued {
            // A certificate's line is logged once it is on record.
            let is_done = async || (process.stderr().matches("sha256").count() >= backlog).then(|| ended.elapsed());
            recorded = Some(eventually("the records", is_done).await.as_secs_f64());
        }
        if self == Self::Floor {
            process.stderr().lines().for_each(|line| eprintln!("the floor was slowed: {line}"));
        }
        Run { approvals, cpu_seconds, peak_mib: process.peak_mib(), aws_calls: aws.calls() - calls_before, recorded }
    }
}

/// The approvals from now on.
pub(crate) struct Approvals {
    csrs: Api<CertificateSigningRequest>,
    version: String,
    events: BoxStream<'static, kube::Result<WatchEvent<CertificateSigningRequest>>>,
}

impl Approvals {
    pub(crate) async fn watch(cluster: &Cluster) -> Self {
        let (csrs, one) = (cluster.csrs(), ListParams::default().limit(1));
        let version = csrs.list(&one).await.unwrap().metadata.resource_version.unwrap();
        let events = csrs.watch(&WatchParams::default(), &version).await.unwrap().boxed();
        // The watch took the open connection. Without another, the next call would time a handshake.
        csrs.list(&one).await.unwrap();
        Self { csrs, version, events }
    }

    /// The name of the next CSR to be approved, and when that was seen.
    pub(crate) async fn next(&mut self) -> (String, Instant) {
        self.next_in(State::Approved).await
    }

    async fn next_in(&mut self, wanted: State) -> (String, Instant) {
        loop {
            match self.events.next().await.map(Result::unwrap) {
                Some(WatchEvent::Modified(csr)) => {
                    let state = State::of(&csr);
                    assert!(matches!(state, State::Approved | State::Issued), "{state}");
                    self.version = csr.metadata.resource_version.unwrap();
                    if state == wanted {
                        return (csr.metadata.name.unwrap(), Instant::now());
                    }
                }
                Some(WatchEvent::Error(error)) => panic!("{error}"),
                Some(_) => {}
                // A busy API server ends the watches that fall behind.
                None => {
                    sleep(PAUSE).await;
                    self.events = self.csrs.watch(&WatchParams::default(), &self.version).await.unwrap().boxed();
                }
            }
        }
    }
}

/// Approves whatever is pending, with the same write and as many in flight as kube-approver. It prints every error.
pub(crate) async fn floor(kubeconfig: &str) {
    let client = Cluster::client(kubeconfig).await;
    let csrs = watcher(Api::<CertificateSigningRequest>::all(client.clone()), watcher::Config::default());
    let csrs = csrs.default_backoff().applied_objects();
    let pending = csrs.filter_map(async |read| {
        read.inspect_err(|error| eprintln!("{error}")).ok().filter(|csr| State::of(csr) == State::Pending)
    });
    let approve = async |csr| {
        for _ in 0..FLOOR_ATTEMPTS {
            match approve_blindly(&client, &csr).await {
                // A write of a large CSR can time out. If it went through all the same, the next one conflicts.
                Err(error) if !matches!(&error, kube::Error::Api(status) if status.code == 409) => eprintln!("{error}"),
                _ => return,
            }
            sleep(PAUSE).await;
        }
        panic!("a write failed {FLOOR_ATTEMPTS} times");
    };
    pending.for_each_concurrent(32, approve).await;
}

/// The write that kube-approver makes. Like it, this does not parse the answer.
pub(crate) async fn approve_blindly(client: &Client, csr: &CertificateSigningRequest) -> kube::Result<()> {
    let approval = Patch::Merge(json!({
        "metadata": {"uid": csr.uid(), "resourceVersion": csr.resource_version()},
        "status": {"conditions": [{"type": "Approved", "status": "True", "reason": "AutoApproved", "message": "unchecked"}]},
    }));
    let csrs = kube::core::Request::new(CertificateSigningRequest::url_path(&(), None));
    let request = csrs.patch_subresource("approval", &csr.name_any(), &PatchParams::default(), &approval);
    client.request_text(request.unwrap()).await.map(drop)
}
