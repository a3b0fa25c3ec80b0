//! The way into a workload cluster: the Secret `<cluster>-kubeconfig`, which a tenant may have written.
//!
//! No message here quotes any of it, nor any parser's or client's own words about it.

use approver_cluster_api::ClusterName;
use approver_core::ApiError;
use approver_core::cluster::Objects;
use k8s_openapi::api::core::v1::Secret;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use crate::connect;

/// Ten times what Cluster API writes. Parsing keeps a thread from every other cluster.
const MAX_BYTES: usize = 64 << 10;
const KEY: &str = "value";

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no Secret {0}")]
    Missing(String),
    #[error("the Secret {0} is refused, as {1}")]
    Refused(String, &'static str),
    #[error(transparent)]
    Unread(#[from] ApiError),
}

/// What the Secret had when it was read.
#[derive(PartialEq, Eq)]
pub(crate) struct Stored {
    name: String,
    bytes: Vec<u8>,
}

pub(crate) fn name_for(cluster: &ClusterName) -> String {
    format!("{}-kubeconfig", cluster.name())
}

/// The settings in a Cluster's Secret.
pub async fn workload(management: &Client, cluster: &ClusterName) -> Result<Config, Unusable> {
    Stored::read(management, cluster).await?.config().await
}

impl Stored {
    pub(crate) async fn read(management: &Client, cluster: &ClusterName) -> Result<Self, Unusable> {
        let (name, api) = (name_for(cluster), Api::<Secret>::namespaced(management.clone(), cluster.namespace()));
        let Some(secret) = Objects::<Secret>::of(api).get(&name).await? else { return Err(Unusable::Missing(name)) };
        match secret.ok().and_then(|secret| secret.data?.remove(KEY)) {
            Some(value) => Ok(Self { name, bytes: value.0 }),
            None => Err(Unusable::Refused(name, "it has no key `value`")),
        }
    }

    pub(crate) async fn client(&self) -> Result<Client, Unusable> {
        connect::multiplexing_client(self.config().await?).map_err(|_| self.refused(NO_CLIENT))
    }

    async fn config(&self) -> Result<Config, Unusable> {
        if self.bytes.len() > MAX_BYTES {
            return Err(self.refused("it is over 64 KiB"));
        }
        let file = str::from_utf8(&self.bytes).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
        let file = file.filter(|it| !it.clusters.is_empty()).ok_or_else(|| self.refused("it is not a kubeconfig"))?;
        flaw(&file).map_or(Ok(()), |why| Err(self.refused(why)))?;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        let mut config =
            config.map_err(|_| self.refused("its current context leads to no valid server and authority"))?;
        // Otherwise it could have any server in the management cluster's network read aloud in an Event.
        if config.cluster_url.scheme_str() != Some("https") {
            return Err(self.refused("its server does not start with https://"));
        }
        config.default_namespace = "kube-system".to_owned();
        connect::client(config.clone()).map_err(|_| self.refused(NO_CLIENT))?;
        Ok(config)
    }

    fn refused(&self, why: &'static str) -> Unusable {
        Unusable::Refused(self.name.clone(), why)
    }
}

const NO_CLIENT: &str = "its credential, its server or its proxy cannot be used";

/// Each of these would act with this pod's own files and identity. Any entry counts, whether or not it is the current one.
fn flaw(file: &Kubeconfig) -> Option<&'static str> {
    let users = || file.auth_infos.iter().flat_map(|it| &it.auth_info);
    let of_users = users().flat_map(|it| [&it.token_file, &it.client_certificate, &it.client_key]);
    let mut paths = file.clusters.iter().flat_map(|it| &it.cluster).map(|it| &it.certificate_authority).chain(of_users);
    if users().any(|it| it.exec.is_some()) {
        Some("it runs a program")
    } else if users().any(|it| it.auth_provider.is_some()) {
        Some("it has an auth provider")
    } else {
        paths.any(|path| path.as_ref().is_some_and(|it| !it.is_empty())).then_some("it names a file")
    }
}
