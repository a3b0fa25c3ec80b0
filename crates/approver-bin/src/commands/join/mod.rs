//! `join`: on the node, get the kubelet's first certificate by attestation.

mod bootstrap;
mod discovery;
mod kubeadm;
mod kubeadm_flags;
mod metadata;
mod store;

use std::os::unix::fs::chroot;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use approver_aws::{ClusterId, Region};
use approver_core::NodeName;
use approver_core::cluster::{self, Objects};
use approver_core::csr::{self, CLIENT_SIGNER, CertificateSigningRequest, State};
use approver_core::pace::Backoff;
use approver_core::text::{parse_duration, printable};
use aws_config::SdkConfig;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use self::bootstrap::{Bootstrap, BootstrapArgs};
use self::kubeadm_flags::Others;
use self::store::Store;
use crate::exit::{Outcome, bad_input, timed_out};
use crate::output::{self, Progress};
use crate::{connect, kubelet};

const POLL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
/// A request that is approved at once should cause no talk of holds.
const QUIET_POLLS: u32 = 4;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples, on the node before the kubelet starts:
  kube-approver join --cluster-id prod 10.0.0.10:6443 --token TOKEN --discovery-token-ca-cert-hash sha256:HEX
  kube-approver join --cluster-id prod --kubeadm-config /run/kubeadm/kubeadm-join-config.yaml
  kube-approver join --cluster-id prod --bootstrap-kubeconfig /etc/kubernetes/join.conf

It takes every flag of `kubeadm join`, and passes over those that only kubeadm needs.
It needs the instance's role, and no IAM permission."
)]
pub(crate) struct Args {
    /// The approver's --cluster-id
    #[arg(long, value_name = "ID")]
    cluster_id: ClusterId,

    /// The name that the kubelet will take [default: the one that kubeadm would give; with --bootstrap-kubeconfig,
    /// local-hostname in instance metadata]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,

    /// The kubelet's --cert-dir
    #[arg(long, default_value = "/var/lib/kubelet/pki", value_name = "FOLDER")]
    cert_dir: PathBuf,

    /// Also write a kubeconfig with the certificate, for a kubelet that does not rotate it
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,

    /// How long to wait in all, once the instance is out of any warm pool
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,

    /// The instance's region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[arg(long)]
    region: Option<Region>,

    /// When to file a request with a new proof, as one is good for 15 minutes
    #[arg(long, hide = true, default_value = "10m", value_parser = parse_duration)]
    sign_afresh_after: Duration,

    #[command(flatten)]
    bootstrap: BootstrapArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let (mut progress, mut deadline) = (Progress::default(), Instant::now() + args.timeout);
    let Others { is_dry_run, rootfs } = &args.bootstrap.kubeadm.others;
    if let Some(root) = rootfs {
        let entered = chroot(root).and_then(|()| std::env::set_current_dir("/"));
        entered.with_context(|| format!("could not make {} the root (--rootfs)", root.display()))?;
    }
    let (bootstrap, kubeadms_name) = args.bootstrap.read()?;
    let given = args.node_name.as_deref().map(kubeadm::fold).filter(|name| !name.is_empty());
    let given = given.map(|name| name.parse().map_err(|invalid| bad_input(format!("--node-name: {invalid}"))));
    let node = match given.or(kubeadms_name) {
        Some(name) => name?,
        None => {
            progress.awaits("its name from instance metadata");
            let named = timeout_at(deadline, metadata::host_name(&mut progress)).await;
            named.map_err(|_| timed_out(args.timeout, progress.last()))??
        }
    };
    if *is_dry_run {
        return output::print(format!("would ask for the certificate of {node}\n")).map(|()| Outcome::Yes);
    }
    let store = Store::new(&args.cert_dir, &node);
    let mut had_one = store.is_valid();
    if had_one && bootstrap.refuses(&store.current()).await {
        progress.say("the cluster refuses the stored certificate, which may be of its former CA; asking for another");
        had_one = false;
    }
    let mut is_done = had_one && args.write_kubeconfig.as_ref().is_none_or(|path| path.exists());
    while !is_done {
        if metadata::wait_out_warm_pool(&mut progress).await {
            deadline = Instant::now() + args.timeout;
        }
        tokio::select! {
            joined = timeout_at(deadline, join(&args, &bootstrap, &node, had_one, &mut progress)) => {
                joined.map_err(|_| timed_out(args.timeout, progress.last()))??;
                is_done = true;
            }
            // Metadata may not know of the pool in an instance's first moments.
            () = metadata::enters_warm_pool() => {}
        }
    }
    let which = if had_one { "a valid" } else { "its" };
    output::print(format!("{node} has {which} certificate in {}\n", store.current().display()))?;
    Ok(Outcome::Yes)
}

async fn join(
    args: &Args,
    bootstrap: &Bootstrap,
    node: &NodeName,
    has_one: bool,
    progress: &mut Progress,
) -> Result<()> {
    let (store, trusted) = (Store::new(&args.cert_dir, node), bootstrap.find(progress).await?);
    if !has_one {
        certify(args, trusted.client().await?, node, &store, progress).await?;
    }
    args.write_kubeconfig.as_ref().map_or(Ok(()), |path| trusted.write_kubeconfig(path, &store.current()))
}

async fn certify(
    args: &Args,
    client: Client,
    node: &NodeName,
    store: &Store<'_>,
    progress: &mut Progress,
) -> Result<()> {
    progress.awaits("the AWS region");
    let (sdk, _) = metadata::patiently(progress, async || connect::aws(args.region.as_ref()).await).await?;
    let room = store.reserve()?;

    let key = kubelet::new_key()?;
    let request = kubelet::request(CLIENT_SIGNER, node.as_str(), Vec::new(), &key)?;
    let mut joiner = Joiner { args, client, sdk, request, filed: None, polls: 0 };
    loop {
        match joiner.step(progress).await {
            Ok(Some(certificate)) => {
                drop(room);
                return store.save(&certificate, &key);
            }
            Ok(None) => {}
            Err(error) => progress.ride_out(error)?,
        }
        sleep(POLL.delay(joiner.polls)).await;
        joiner.polls = joiner.polls.saturating_add(1);
    }
}

/// What is read of an Event.
#[derive(Deserialize)]
struct Told {
    metadata: Created,
    reason: String,
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Created {
    creation_timestamp: jiff::Timestamp,
}

struct Joiner<'a> {
    args: &'a Args,
    client: Client,
    sdk: SdkConfig,
    request: CertificateSigningRequest,
    /// The name of the CSR that we are waiting on, and when its proof was made.
    filed: Option<(String, Instant)>,
    polls: u32,
}

impl Joiner<'_> {
    /// Files the request or looks at it, and returns the certificate once there is one.
    async fn step(&mut self, progress: &mut Progress) -> Result<Option<Vec<u8>>> {
        let csrs = Api::<CertificateSigningRequest>::all(self.client.clone());
        progress.awaits("its certificate");
        if let Some((name, signed_at)) = &self.filed
            && let Some(csr) = cluster::call("read the CSR", csrs.get_opt(name)).await?
        {
            match State::of(&csr) {
                State::Issued => return Ok(csr::certificate(&csr).map(<[u8]>::to_vec)),
                state @ (State::Denied | State::Failed) => bail!("{name} is {state}: {}", csr::refusal(&csr)),
                State::Approved => {
                    progress.say(format!("{name} is approved; waiting for the signer"));
                    return Ok(None);
                }
                State::Pending if signed_at.elapsed() < self.args.sign_afresh_after => {
                    if self.polls >= QUIET_POLLS {
                        progress.say(self.explain_hold(name).await);
                    }
                    return Ok(None);
                }
                State::Pending => {}
            }
        }

        // A bootstrap token cannot change a CSR, so a new proof needs a new one.
        let mut csr = self.request.clone();
        csr.metadata.generate_name = Some("join-".to_owned());
        progress.awaits("AWS credentials");
        let credentials = metadata::patiently(progress, async || connect::aws_credentials(&self.sdk).await).await?;
        approver_aws::attest(&mut csr, &self.args.cluster_id, &self.sdk, credentials)?;
        progress.awaits("the API server to take the request");
        let name = cluster::call("file the CSR", csrs.create(&PostParams::default(), &csr)).await?.metadata.name;
        let name = name.context("the API server gave the CSR no name")?;
        progress.say(format!("filed {name}"));
        progress.awaits("its certificate");
        self.filed = Some((name, Instant::now()));
        self.polls = 0;
        Ok(None)
    }

    /// A bootstrap token can rarely read Events.
    async fn explain_hold(&self, name: &str) -> String {
        let events = Objects::<Told>::of(Api::<Event>::namespaced(self.client.clone(), "default"));
        let readable =
            events.fields(&format!("involvedObject.name={name}")).list().filter_map(async |it| it.ok()?.ok());
        let later = async |last: Option<Told>, next: Told| {
            last.into_iter().chain([next]).max_by_key(|it| it.metadata.creation_timestamp)
        };
        match readable.fold(None, later).await {
            Some(Told { reason, message, .. }) => {
                format!("{name} is held: {}", printable(&format!("{reason}: {message}"), 1000))
            }
            None => format!("{name} is pending; an admin can see why with `kube-approver check {name}`"),
        }
    }
}
