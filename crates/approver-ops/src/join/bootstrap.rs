//! The ways to be told which cluster to join, and with what token.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use approver_core::{NodeName, cluster};
use backon::Retryable;
use kube::Client;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use reqwest::Url;
use serde_json::json;
use tokio::time::timeout;

use super::POLL;
use super::cluster_info::Pin;
use super::discovery::{Discovery, Endpoint, Failure, Token, download};
use crate::output::{Progress, write_private};
use crate::{Error, bad_input, connect, kubeconfig};

/// The most that the trial of a stored certificate may delay a boot.
const TRIAL_DEADLINE: Duration = Duration::from_secs(10);

/// How a node finds its cluster, and the token with which it asks.
#[derive(derive_more::Debug)]
// This leaves out the tokens and URLs.
#[debug("Bootstrap {{ .. }}")]
pub struct Bootstrap {
    way: Way,
    pub(super) naming: Naming,
}

/// Where the kubelet will get its name from.
pub(super) enum Naming {
    Given(NodeName),
    HostName,
    Metadata,
}

enum Way {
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
    /// By a kubeconfig that has a bootstrap token. The node is named by `local-hostname` in instance metadata.
    pub fn kubeconfig(path: impl Into<PathBuf>, context: Option<String>) -> Self {
        Self { way: Way::File { path: path.into(), context, token: None }, naming: Naming::Metadata }
    }

    /// By kubeadm's discovery: the cluster must have signed its `cluster-info` for `token`, and have a CA among `pins`.
    /// The node asks with that token too, unless there is one for `asking`. It is named as kubeadm would, here and below.
    pub fn discovery(endpoint: Endpoint, pins: Vec<Pin>, token: Token, asking: Option<Token>) -> Self {
        let (token, discovery) = (asking.unwrap_or_else(|| token.clone()), Discovery { endpoint, token, pins });
        Self { way: Way::Discovery { discovery, token }, naming: Naming::HostName }
    }

    /// By kubeadm's discovery file, at a path or an `https://` URL. `token` goes before any user that it has.
    pub fn discovery_file(path: impl Into<PathBuf>, token: Option<Token>) -> Result<Self, Error> {
        let path: PathBuf = path.into();
        let way = match path.to_str().filter(|text| text.contains("://")).map(Url::parse) {
            None => Way::File { path, context: None, token },
            Some(Ok(url)) if url.scheme() == "https" => Way::Download { url, token },
            Some(_) => return Err(Error::of(bad_input("the discovery file's URL must start with https://"))),
        };
        Ok(Self { way, naming: Naming::HostName })
    }

    /// Tries until the cluster is found, or has been shown to be another.
    pub(super) async fn find(&self, progress: &mut Progress<'_>) -> Result<Trusted> {
        progress.awaits("the cluster to be found");
        let found = (|| self.try_to_find())
            .retry(POLL.delays())
            .when(|failure| matches!(failure, Failure::Passing(_)))
            .notify(|failure, _| progress.say(format!("{failure}; trying again")));
        found.await.map_err(|failure| match failure {
            Failure::Lasting(error) => error,
            passing => passing.into(),
        })
    }

    async fn try_to_find(&self) -> Result<Trusted, Failure> {
        match &self.way {
            Way::Discovery { discovery, token } => {
                Ok(Trusted { cluster: discovery.cluster().await?, user: bearer(token) })
            }
            Way::File { path, context, token } => {
                Trusted::of(kubeconfig::read(path), path.display(), context.as_ref(), token.as_ref())
            }
            Way::Download { url, token } => {
                const NAME: &str = "the discovery file";
                let text = download(reqwest::Client::builder().https_only(true), url, NAME).await?;
                let file = Kubeconfig::from_yaml(&String::from_utf8_lossy(&text));
                Trusted::of(file.map_err(|error| kubeconfig::unusable(NAME, &error)), NAME, None, token.as_ref())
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
        file: Result<Kubeconfig>,
        name: impl Display,
        context: Option<&String>,
        token: Option<&Token>,
    ) -> Result<Self, Failure> {
        let file = file.map_err(Failure::Lasting)?;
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
        connect::deciding_client(config.map_err(|error| kubeconfig::unusable("the kubeconfig", &error))?)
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
