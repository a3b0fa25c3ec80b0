//! The ways to be told which cluster to join, and with what token.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use approver_core::NodeName;
use kube::Client;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::time::sleep;

use super::discovery::{Discovery, Endpoint, Failure, Pin, Token};
use super::{POLL, kubeadm};
use crate::connect;
use crate::exit::bad_input;
use crate::output::{Progress, write_private};

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster, in one of three ways")]
pub(super) struct BootstrapArgs {
    /// The API server, as `kubeadm join` takes it
    #[arg(value_name = "HOST:PORT", requires_all = ["token", "discovery_token_ca_cert_hash"])]
    #[arg(conflicts_with_all = ["kubeadm_config", "bootstrap_kubeconfig", "context"])]
    endpoint: Option<Endpoint>,

    /// With HOST:PORT, the bootstrap token
    #[arg(long, requires = "endpoint")]
    token: Option<String>,

    /// With HOST:PORT, the hash of the CA's public key
    #[arg(long, requires = "endpoint", value_delimiter = ',', value_name = "sha256:HEX")]
    discovery_token_ca_cert_hash: Vec<Pin>,

    /// A file with kubeadm's JoinConfiguration
    #[arg(long, value_name = "FILE", conflicts_with_all = ["bootstrap_kubeconfig", "context"])]
    kubeadm_config: Option<PathBuf>,

    /// A kubeconfig with a bootstrap token
    #[arg(long, default_value = "/etc/kubernetes/bootstrap-kubelet.conf", value_name = "FILE")]
    bootstrap_kubeconfig: PathBuf,

    /// That kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl BootstrapArgs {
    /// Also returns the name that kubeadm will give the node, if these are kubeadm's arguments.
    pub(super) fn read(&self) -> Result<(Bootstrap, Option<Result<NodeName>>)> {
        let (bootstrap, name) = match (&self.endpoint, &self.kubeadm_config) {
            (Some(endpoint), _) => {
                let token = Token::parse(self.token.as_deref().unwrap_or_default()).map_err(bad_input)?;
                let pins = self.discovery_token_ca_cert_hash.clone();
                let discovery = Discovery { endpoint: endpoint.clone(), token: token.clone(), pins };
                (Bootstrap::Discovery { discovery, token }, None)
            }
            (None, Some(path)) => kubeadm::read(path)?,
            (None, None) => {
                let (path, context) = (self.bootstrap_kubeconfig.clone(), self.context.clone());
                return Ok((Bootstrap::File { path, context, token: None }, None));
            }
        };
        Ok((bootstrap, Some(name.map_or_else(host_name, Ok))))
    }
}

fn host_name() -> Result<NodeName> {
    let name = dns_lookup::get_hostname()?.trim().to_ascii_lowercase();
    name.parse().map_err(|invalid| bad_input(format!("the host name {invalid}; give --node-name")))
}

pub(super) enum Bootstrap {
    /// A kubeconfig. `token` is for one that has no user.
    File {
        path: PathBuf,
        context: Option<String>,
        token: Option<Token>,
    },
    Discovery {
        discovery: Discovery,
        token: Token,
    },
}

/// A cluster that is trusted with the token.
pub(super) struct Trusted {
    cluster: Cluster,
    user: AuthInfo,
}

impl Bootstrap {
    /// Tries until the cluster is found, or has been shown to be another.
    pub(super) async fn find(&self, progress: &mut Progress) -> Result<Trusted> {
        let (discovery, token) = match self {
            Self::File { path, context, token } => return Trusted::read(path, context.as_ref(), token.as_ref()),
            Self::Discovery { discovery, token } => (discovery, token),
        };
        let mut failures: u32 = 0;
        loop {
            match discovery.cluster().await {
                Ok(cluster) => return Ok(Trusted { cluster, user: bearer(token) }),
                Err(Failure::Untrusted(error)) => bail!(error),
                Err(Failure::Passing(cause)) => progress.say(format!("{cause}; trying again")),
            }
            sleep(POLL.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }
}

fn bearer(token: &Token) -> AuthInfo {
    AuthInfo { token: Some(token.expose().into()), ..Default::default() }
}

impl Trusted {
    fn read(path: &Path, context: Option<&String>, token: Option<&Token>) -> Result<Self> {
        let file = Kubeconfig::read_from(path).map_err(|error| connect::unusable(path.display(), &error))?;
        let wanted = context.or(file.current_context.as_ref());
        let chosen = file.contexts.iter().find(|it| Some(&it.name) == wanted).and_then(|it| it.context.as_ref());
        // kubeadm's discovery file may have one cluster and nothing else.
        let cluster = file.clusters.iter().find(|it| chosen.map_or(token.is_some(), |own| own.cluster == it.name));
        let user = file.auth_infos.iter().find(|it| chosen.is_some_and(|own| own.user.as_ref() == Some(&it.name)));
        let user = user.and_then(|it| it.auth_info.clone()).or(token.map(bearer));
        match cluster.and_then(|it| it.cluster.clone()) {
            Some(cluster) => Ok(Self { cluster, user: user.unwrap_or_default() }),
            None => {
                let context = wanted.map_or("current context", String::as_str);
                Err(bad_input(format!("{}: it has no {context} that names a cluster", path.display())))
            }
        }
    }

    pub(super) async fn client(&self) -> Result<Client> {
        let kubeconfig = serde_json::from_value(self.kubeconfig(&self.user))?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        connect::client(config.map_err(|error| connect::unusable("the kubeconfig", &error))?)
    }

    /// Writes a kubeconfig for the certificate and key in `pair`. It has no token.
    pub(super) fn write_kubeconfig(&self, path: &Path, pair: &Path) -> Result<()> {
        let pair = Some(std::path::absolute(pair)?.display().to_string());
        let user = AuthInfo { client_certificate: pair.clone(), client_key: pair, ..Default::default() };
        write_private(path, serde_saphyr::to_string(&self.kubeconfig(&user))?.as_bytes())
    }

    fn kubeconfig(&self, user: &AuthInfo) -> serde_json::Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": self.cluster}],
            "users": [{"name": "kubelet", "user": user}],
            "contexts": [{"name": "kubelet", "context": {"cluster": "cluster", "user": "kubelet"}}],
            "current-context": "kubelet",
        })
    }
}
