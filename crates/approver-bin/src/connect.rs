//! Clients for Kubernetes and AWS, from their standard chains.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use approver_aws::Region;
use approver_core::cluster::SILENCE_LIMIT;
use approver_core::text::causes;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::timeout;

use crate::exit::bad_input;

const CREDENTIALS_DEADLINE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// A kubeconfig file [default: KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    pub(crate) async fn config(&self) -> Result<Config> {
        match &self.kubeconfig {
            Some(path) => kubeconfig(path).await,
            None => Config::infer().await.map_err(|error| {
                bad_input(format!("found no cluster: give --kubeconfig or set KUBECONFIG ({})", causes(&error)))
            }),
        }
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        client(self.config().await?)
    }

    /// A client that repeats no call by itself. A verdict that was throttled must be judged again
    /// before it is sent again.
    pub(crate) async fn deciding_client(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        client(config)
    }
}

pub(crate) async fn kubeconfig(path: &Path) -> Result<Config> {
    let load =
        async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await };
    // The parser's later lines quote the file, which holds credentials.
    load.await.map_err(|error| {
        bad_input(format!("{}: {}", path.display(), error.to_string().lines().next().unwrap_or_default()))
    })
}

pub(crate) fn client(mut config: Config) -> Result<Client> {
    // Or each idle connection that has died in silence would cost a call its deadline.
    (config.read_timeout, config.reset_reader_on_write) = (Some(SILENCE_LIMIT), true);
    Client::try_from(config).map_err(|error| bad_input(format!("the kubeconfig cannot be used: {}", causes(&error))))
}

pub(crate) async fn aws(region: Option<&Region>) -> Result<(SdkConfig, Region)> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(region) = region {
        loader = loader.region(aws_config::Region::new(region.to_string()));
    }
    let config = loader.load().await;
    let region = config.region().ok_or_else(|| bad_input("found no AWS region: give --region or set AWS_REGION"))?;
    let region = region.as_ref().parse().map_err(bad_input)?;
    Ok((config, region))
}

pub(crate) async fn aws_credentials(config: &SdkConfig) -> Result<Credentials> {
    const MISSING: &str =
        "found no AWS credentials in the environment, a profile, IRSA, Pod Identity or instance metadata";
    let Some(provider) = config.credentials_provider() else { bail!(MISSING) };
    timeout(CREDENTIALS_DEADLINE, provider.provide_credentials()).await.context(MISSING)?.context(MISSING)
}
