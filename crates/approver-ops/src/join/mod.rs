//! On a node, gets the kubelet's first certificate by an attestation of its instance.
//!
//! ```no_run
//! use approver_ops::join::{Bootstrap, Join};
//!
//! # async fn join() -> Result<(), Box<dyn std::error::Error>> {
//! let bootstrap = Bootstrap::kubeadm_config("/run/kubeadm/kubeadm-join-config.yaml")?;
//! let joined = Join::new("prod".parse()?, bootstrap).run(|status| eprintln!("{status}")).await?;
//! println!("{} has {}", joined.node, joined.certificate.display());
//! # Ok(()) }
//! ```

mod bootstrap;
mod cluster_info;
mod discovery;
mod joiner;
mod kubeadm;
mod metadata;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_aws::{ClusterId, Region};
use approver_core::NodeName;
use approver_core::queue::Backoff;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::bootstrap::Bootstrap;
use self::bootstrap::Naming;
pub use self::cluster_info::Pin;
pub use self::discovery::{Endpoint, Token};
pub use self::kubeadm::fold;
use self::store::Store;
use crate::output::Progress;
use crate::{Error, bad_input, timed_out};

const POLL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));

/// One node's join. It needs the instance's role, and no IAM permission.
#[derive(Debug)]
#[non_exhaustive]
pub struct Join {
    /// The approver's `aws.clusterId`.
    pub cluster_id: ClusterId,
    /// The cluster, and the token to ask with.
    pub bootstrap: Bootstrap,
    /// The name that the kubelet will take. The default is as the `bootstrap` says.
    pub node_name: Option<NodeName>,
    /// The kubelet's `--cert-dir`. The default is `/var/lib/kubelet/pki`.
    pub cert_dir: PathBuf,
    /// Where to write a kubeconfig with the certificate, for a kubelet that does not rotate it.
    pub write_kubeconfig: Option<PathBuf>,
    /// How long to wait in all, once the instance is out of any warm pool. The default is 30 minutes.
    pub timeout: Duration,
    /// The instance's region. The default is the SDK's.
    pub region: Option<Region>,
    /// How long a request may be pending before another is filed with a new proof. The default is 10 minutes.
    pub sign_afresh_after: Duration,
}

/// A node that has its certificate.
#[derive(Debug)]
#[non_exhaustive]
pub struct Joined {
    /// Its name.
    pub node: NodeName,
    /// The file that has the certificate and its key.
    pub certificate: PathBuf,
    /// Whether a valid one was there already.
    pub had_one: bool,
}

impl Join {
    /// A join with the default settings.
    pub fn new(cluster_id: ClusterId, bootstrap: Bootstrap) -> Self {
        Self {
            cluster_id,
            bootstrap,
            node_name: None,
            cert_dir: "/var/lib/kubelet/pki".into(),
            write_kubeconfig: None,
            timeout: Duration::from_mins(30),
            region: None,
            sign_afresh_after: Duration::from_mins(10),
        }
    }

    /// The name that [`run`](Self::run) would ask for.
    pub async fn node(&self, tell: impl FnMut(&str) + Send) -> Result<NodeName, Error> {
        self.name(&mut Progress::new(tell)).await.map_err(Error::of)
    }

    /// Gets the certificate and stores it, unless a valid one is there. It rides out passing faults until its time-out,
    /// and says through `tell` what it is waiting for.
    pub async fn run(&self, tell: impl FnMut(&str) + Send) -> Result<Joined, Error> {
        self.run_with(&mut Progress::new(tell)).await.map_err(Error::of)
    }

    async fn name(&self, progress: &mut Progress<'_>) -> Result<NodeName> {
        match (&self.node_name, &self.bootstrap.naming) {
            (Some(name), _) | (None, Naming::Given(name)) => Ok(name.clone()),
            (None, Naming::HostName) => {
                let name = fold(&dns_lookup::get_hostname()?);
                name.parse().map_err(|invalid| bad_input(format!("the host name {invalid}; give --node-name")))
            }
            (None, Naming::Metadata) => {
                progress.awaits("its name from instance metadata");
                let named = timeout(self.timeout, metadata::host_name(progress)).await;
                named.map_err(|_| timed_out(self.timeout, progress.last()))?
            }
        }
    }

    async fn run_with(&self, progress: &mut Progress<'_>) -> Result<Joined> {
        let from_now = || Instant::now() + self.timeout.min(Duration::from_hours(100 * 366 * 24));
        let (mut deadline, node) = (from_now(), self.name(progress).await?);
        let store = Store::new(&self.cert_dir, &node);
        let mut had_one = store.is_valid();
        if had_one && self.bootstrap.refuses(&store.current()).await {
            progress
                .say("the cluster refuses the stored certificate, which may be of its former CA; asking for another");
            had_one = false;
        }
        let mut is_done = had_one && self.write_kubeconfig.as_ref().is_none_or(|path| path.exists());
        while !is_done {
            if metadata::wait_out_warm_pool(progress).await {
                deadline = from_now();
            }
            tokio::select! {
                joined = timeout_at(deadline, self.join(&node, &store, had_one, progress)) => {
                    joined.map_err(|_| timed_out(self.timeout, progress.last()))??;
                    is_done = true;
                }
                // Metadata may not know of the pool in an instance's first moments.
                () = metadata::enters_warm_pool() => {}
            }
        }
        Ok(Joined { certificate: store.current(), node, had_one })
    }

    async fn join(&self, node: &NodeName, store: &Store<'_>, has_one: bool, progress: &mut Progress<'_>) -> Result<()> {
        let trusted = self.bootstrap.find(progress).await?;
        if !has_one {
            joiner::certify(self, trusted.client().await?, node, store, progress).await?;
        }
        self.write_kubeconfig.as_ref().map_or(Ok(()), |path| trusted.write_kubeconfig(path, &store.current()))
    }
}
