//! The SDK's settings and credentials, from their standard chains.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use approver_aws::{Policy, Region};
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use tokio::time::timeout;

use crate::bad_input;

const CREDENTIALS_DEADLINE: Duration = Duration::from_secs(20);

/// The policy takes on the settings' region.
pub(crate) async fn with_region(mut policy: Policy) -> Result<(SdkConfig, Policy)> {
    let (sdk, region) = settings(policy.region.as_ref()).await?;
    policy.region = Some(region);
    Ok((sdk, policy))
}

pub(crate) async fn settings(region: Option<&Region>) -> Result<(SdkConfig, Region)> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(region) = region {
        loader = loader.region(aws_config::Region::new(region.to_string()));
    }
    let config = loader.load().await;
    let region = config.region().ok_or_else(|| bad_input("found no AWS region: give --region or set AWS_REGION"))?;
    let region = region.as_ref().parse().map_err(bad_input)?;
    Ok((config, region))
}

pub(crate) async fn credentials(config: &SdkConfig) -> Result<Credentials> {
    const MISSING: &str =
        "found no AWS credentials in the environment, a profile, IRSA, Pod Identity or instance metadata";
    let Some(provider) = config.credentials_provider() else { bail!(MISSING) };
    timeout(CREDENTIALS_DEADLINE, provider.provide_credentials()).await.context(MISSING)?.context(MISSING)
}
