//! The flags that say which cluster to use.

use std::path::PathBuf;

use anyhow::Result;
use approver_ops::connect::{client, deciding_client, following};
use approver_ops::fleet::{self, ClusterName};
use approver_ops::{bad_input, kubeconfig};
use kube::{Client, Config};

#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// A kubeconfig file [default: KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    pub(crate) async fn config(&self) -> Result<Config> {
        match &self.kubeconfig {
            Some(path) => kubeconfig::at(path, self.context.clone()).await,
            None => kubeconfig::usual(self.context.clone()).await,
        }
    }

    /// One for work that lasts, and its server. It follows a file that was given.
    pub(crate) async fn deciding_client(&self) -> Result<(Client, String)> {
        match &self.kubeconfig {
            Some(path) => following(path, self.context.clone()).await,
            None => {
                let config = self.config().await?;
                let server = config.cluster_url.to_string();
                Ok((deciding_client(config)?, server))
            }
        }
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        client(self.config().await?)
    }
}

/// The same, or a workload cluster that is reached through that one.
#[derive(clap::Args)]
pub(crate) struct TargetArgs {
    #[command(flatten)]
    pub(crate) own: ClusterArgs,

    /// A Cluster of a fleet, which is reached by its Secret; the kubeconfig is then the management cluster's
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub(crate) cluster: Option<ClusterName>,
}

impl TargetArgs {
    pub(crate) async fn config(&self) -> Result<Config> {
        match &self.cluster {
            Some(name) => fleet::workload(&self.own.client().await?, name)
                .await
                .map_err(|why| bad_input(format!("{name}: {why}"))),
            None => self.own.config().await,
        }
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        client(self.config().await?)
    }
}
