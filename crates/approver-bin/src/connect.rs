//! Clients for Kubernetes and AWS, from their standard chains.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use approver_aws::Region;
use approver_core::cluster;
use approver_core::text::causes;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tokio::time::timeout;

use crate::exit::bad_input;

const CREDENTIALS_DEADLINE: Duration = Duration::from_secs(20);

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

/// The parser's later lines quote the file, which holds credentials.
pub(crate) fn unusable(name: impl Display, error: &KubeconfigError) -> anyhow::Error {
    bad_input(format!("{name}: {}", error.to_string().lines().next().unwrap_or_default()))
}

pub(crate) fn deciding_client(config: Config) -> Result<Client> {
    cluster::deciding_client(config).map_err(|error| refused(&error))
}

pub(crate) fn client(config: Config) -> Result<Client> {
    cluster::client(config).map_err(|error| refused(&error))
}

fn refused(error: &kube::Error) -> anyhow::Error {
    let cause = causes(error);
    if cause.contains("UnsupportedCertVersion") {
        return bad_input(
            "the kubeconfig's client certificate is X.509 version 1, which kubectl takes and this program cannot; \
             issue it again with any extension, such as extendedKeyUsage=clientAuth",
        );
    }
    bad_input(format!("the kubeconfig cannot be used: {cause}"))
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
