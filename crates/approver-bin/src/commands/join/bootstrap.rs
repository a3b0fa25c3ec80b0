//! The ways to be told which cluster to join, and with what token.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::{NodeName, cluster};
use kube::Client;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use reqwest::Url;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::discovery::{Discovery, Failure, Token, download};
use super::kubeadm_flags::KubeadmFlags;
use super::{POLL, kubeadm};
use crate::connect;
use crate::exit::bad_input;
use crate::output::{Progress, write_private};

/// The most that the trial of a stored certificate may delay a boot.
const TRIAL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster, by kubeadm's flags, its JoinConfiguration or a kubeconfig", group = KubeadmFlags::cluster())]
pub(super) struct BootstrapArgs {
    #[command(flatten)]
    pub(super) kubeadm: KubeadmFlags,

    /// A file with kubeadm's JoinConfiguration
    #[arg(long, visible_alias = "config", value_name = "FILE", conflicts_with_all = ["bootstrap_kubeconfig", "context"])]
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
        let (bootstrap, name) = match (self.kubeadm.bootstrap().map_err(bad_input)?, &self.kubeadm_config) {
            (Some(bootstrap), _) => (bootstrap, None),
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
    let name = kubeadm::fold(&dns_lookup::get_hostname()?);
    name.parse().map_err(|invalid| bad_input(format!("the host name {invalid}; give --node-name")))
}

pub(super) enum Bootstrap {
    /// A kubeconfig. As with kubeadm, `token` goes before any user that it has.
    File {
        path: PathBuf,
        context: Option<String>,
        token: Option<Token>,
    },
    Download {
        url: Url,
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
    /// kubeadm takes a path or a URL.
    pub(super) fn of_discovery_file(path: PathBuf, token: Option<Token>) -> Result<Self> {
        match path.to_str().filter(|text| text.contains("://")).map(Url::parse) {
            None => Ok(Self::File { path, context: None, token }),
            Some(Ok(url)) if url.scheme() == "https" => Ok(Self::Download { url, token }),
            Some(_) => bail!("the discovery file's URL must start with https://"),
        }
    }

    /// Tries until the cluster is found, or has been shown to be another.
    pub(super) async fn find(&self, progress: &mut Progress) -> Result<Trusted> {
        let mut failures: u32 = 0;
        loop {
            progress.awaits("the cluster to be found");
            match self.try_to_find().await {
                Ok(trusted) => return Ok(trusted),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(cause)) => progress.say(format!("{cause}; trying again")),
            }
            sleep(POLL.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn try_to_find(&self) -> Result<Trusted, Failure> {
        match self {
            Self::Discovery { discovery, token } => {
                Ok(Trusted { cluster: discovery.cluster().await?, user: bearer(token) })
            }
            Self::File { path, context, token } => {
                Trusted::of(Kubeconfig::read_from(path), path.display(), context.as_ref(), token.as_ref())
            }
            Self::Download { url, token } => {
                const NAME: &str = "the discovery file";
                let text = download(reqwest::Client::builder().https_only(true), url, NAME).await?;
                Trusted::of(Kubeconfig::from_yaml(&String::from_utf8_lossy(&text)), NAME, None, token.as_ref())
            }
        }
    }

    /// Whether the cluster refuses the certificate in `pair`, as it does one of its former CA.
    ///
    /// Only its own word counts. At most boots the token has expired, or this very host is to run the API server.
    pub(super) async fn refuses(&self, pair: &Path) -> bool {
        let ask = async {
            let trusted = Trusted { user: holder_of(pair).ok()?, ..self.try_to_find().await.ok()? };
            Some(cluster::call("try the certificate", trusted.client().await.ok()?.apiserver_version()).await)
        };
        matches!(timeout(TRIAL_DEADLINE, ask).await, Ok(Some(Err(error))) if error.is_unauthorized())
    }
}

fn holder_of(pair: &Path) -> Result<AuthInfo> {
    let pair = Some(std::path::absolute(pair)?.display().to_string());
    Ok(AuthInfo { client_certificate: pair.clone(), client_key: pair, ..Default::default() })
}

fn bearer(token: &Token) -> AuthInfo {
    AuthInfo { token: Some(token.expose().into()), ..Default::default() }
}

impl Trusted {
    fn of(
        file: Result<Kubeconfig, KubeconfigError>,
        name: impl Display,
        context: Option<&String>,
        token: Option<&Token>,
    ) -> Result<Self, Failure> {
        let file = file.map_err(|error| Failure::Lasting(connect::unusable(&name, &error)))?;
        let wanted = context.or(file.current_context.as_ref());
        let chosen = file.contexts.iter().find(|it| Some(&it.name) == wanted).and_then(|it| it.context.as_ref());
        // kubeadm's discovery file may have one cluster and nothing else.
        let cluster = file.clusters.iter().find(|it| chosen.map_or(token.is_some(), |own| own.cluster == it.name));
        let user = file.auth_infos.iter().find(|it| chosen.is_some_and(|own| own.user.as_ref() == Some(&it.name)));
        let user = token.map(bearer).or_else(|| user?.auth_info.clone());
        match cluster.and_then(|it| it.cluster.clone()) {
            Some(cluster) => Ok(Self { cluster, user: user.unwrap_or_default() }),
            None => {
                let context = wanted.map_or("current context", String::as_str);
                Err(Failure::Lasting(bad_input(format!("{name}: it has no {context} that names a cluster"))))
            }
        }
    }

    pub(super) async fn client(&self) -> Result<Client> {
        let kubeconfig = serde_json::from_value(self.kubeconfig(&self.user))?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        connect::deciding_client(config.map_err(|error| connect::unusable("the kubeconfig", &error))?)
    }

    /// Writes a kubeconfig for the certificate and key in `pair`. It has no token.
    pub(super) fn write_kubeconfig(&self, path: &Path, pair: &Path) -> Result<()> {
        write_private(path, serde_saphyr::to_string(&self.kubeconfig(&holder_of(pair)?))?.as_bytes())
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
