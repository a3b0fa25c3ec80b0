//! Kubernetes clients, with errors that name their cause.

use std::cell::Cell;
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use approver_core::cluster::{self, AnsweredBy};
use approver_core::text::causes;
use kube::{Client, Config};
use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::{bad_input, kubeconfig};

thread_local! {
    static IS_TRYING_A_CREDENTIAL: Cell<bool> = const { Cell::new(false) };
}

/// A deciding client that takes up a new version of its kubeconfig with its next call, as when a Secret is rotated.
/// Also returns its first server.
pub async fn following(path: &Path, context: Option<String>) -> Result<(Client, String)> {
    let (version, config) = (version_of(path), kubeconfig::at(path, context.clone()).await?);
    let (server, by, client) = (config.cluster_url.to_string(), cluster_of(&config), deciding_client(config)?);
    let namespace = client.default_namespace().to_owned();
    let followed = Arc::new(Mutex::new(Followed { path: path.to_owned(), context, version, by, client }));
    let send = move |request| {
        let followed = followed.clone();
        async move {
            let (by, client) = followed.lock().await.current().await;
            let mut response = client.send(request).await?;
            response.extensions_mut().insert(by);
            Ok::<_, kube::Error>(response)
        }
    };
    Ok((Client::new(tower::service_fn(send), namespace), server))
}

struct Followed {
    path: PathBuf,
    context: Option<String>,
    version: Option<(SystemTime, u64)>,
    by: AnsweredBy,
    client: Client,
}

impl Followed {
    async fn current(&mut self) -> (AnsweredBy, Client) {
        if let Some(version) = version_of(&self.path).filter(|now| Some(*now) != self.version) {
            let config = kubeconfig::at(&self.path, self.context.clone()).await;
            match config.and_then(|config| Ok((cluster_of(&config), deciding_client(config)?))) {
                Ok(new) => {
                    info!("{} has changed, and is in use", self.path.display());
                    (self.by, self.client) = new;
                }
                Err(error) => warn!("going on with the last kubeconfig that could be read: {error}"),
            }
            self.version = Some(version);
        }
        (self.by, self.client.clone())
    }
}

fn cluster_of(config: &Config) -> AnsweredBy {
    AnsweredBy(BuildHasherDefault::<DefaultHasher>::new().hash_one((&config.cluster_url, &config.root_cert)))
}

/// A pipe has none, and is read only once.
fn version_of(path: &Path) -> Option<(SystemTime, u64)> {
    let file = path.metadata().ok().filter(|it| it.is_file())?;
    Some((file.modified().ok()?, file.len()))
}

pub fn deciding_client(config: Config) -> Result<Client> {
    build(config, cluster::deciding_client)
}

pub(crate) fn multiplexing_client(config: Config) -> Result<Client> {
    build(config, cluster::multiplexing_client)
}

pub fn client(config: Config) -> Result<Client> {
    build(config, cluster::client)
}

/// Whether a panic on this thread is one that becomes an error, so that a panic hook should pass over it.
pub fn is_trying_a_credential() -> bool {
    IS_TRYING_A_CREDENTIAL.get()
}

/// kube panics on a token that cannot be sent, and a credential plugin gives its token to nobody but kube.
fn build(config: Config, make: fn(Config) -> kube::Result<Client>) -> Result<Client> {
    kubeconfig::check(&config).map_err(unusable)?;
    IS_TRYING_A_CREDENTIAL.set(true);
    let made = catch_unwind(AssertUnwindSafe(|| make(config)));
    IS_TRYING_A_CREDENTIAL.set(false);
    made.map_err(|_| unusable("its token has a line break or another control character"))?.map_err(|it| refused(&it))
}

fn unusable(cause: impl Display) -> anyhow::Error {
    bad_input(format!("the kubeconfig cannot be used: {cause}"))
}

fn refused(error: &kube::Error) -> anyhow::Error {
    let cause = causes(error);
    if cause.contains("UnsupportedCertVersion") {
        return bad_input(
            "the kubeconfig's client certificate is X.509 version 1, which kubectl takes and this program cannot; \
             issue it again with any extension, such as extendedKeyUsage=clientAuth",
        );
    }
    unusable(cause)
}
