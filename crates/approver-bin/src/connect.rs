//! The flags that say which cluster to use.

use std::path::{Path, PathBuf};

use anyhow::Result;
use approver_core::text::causes;
use approver_ops::bad_input;
use approver_ops::connect::{client, unusable};
use kube::config::{KubeConfigOptions, Kubeconfig};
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
        match (&self.kubeconfig, self.context.clone()) {
            (Some(path), context) => kubeconfig(path, context).await,
            (None, Some(context)) => {
                let options = KubeConfigOptions { context: Some(context), ..Default::default() };
                Config::from_kubeconfig(&options).await.map_err(|error| unusable("the kubeconfig", &error))
            }
            (None, None) => Config::infer().await.map_err(|error| {
                bad_input(format!("found no cluster: give --kubeconfig or set KUBECONFIG ({})", causes(&error)))
            }),
        }
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        client(self.config().await?)
    }
}

async fn kubeconfig(path: &Path, context: Option<String>) -> Result<Config> {
    let options = KubeConfigOptions { context, ..Default::default() };
    let load = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
    load.await.map_err(|error| unusable(path.display(), &error))
}
