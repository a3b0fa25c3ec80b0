//! The SDK's settings for another account or region.

use std::time::Duration;

use approver_core::text::causes;
use aws_config::SdkConfig;
use aws_config::identity::IdentityCache;
use aws_config::sts::AssumeRoleProvider;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_sts::error::ProvideErrorMetadata;
use aws_sdk_sts::error::SdkError;
use aws_sdk_sts::operation::assume_role::AssumeRoleError;

use crate::{Account, Role};

/// The least that STS grants, which bounds how long a session that was revoked goes on being used.
const SESSION_LENGTH: Duration = Duration::from_mins(15);

#[derive(Debug, thiserror::Error)]
#[error("the role {role} could not be assumed: {cause}")]
pub(super) struct NotAssumed {
    role: Role,
    cause: String,
}

impl Account {
    /// The approver's `own` settings, with this account's region and role. Nothing is sent until they are used.
    pub fn sdk_config(&self, own: &SdkConfig) -> SdkConfig {
        let region = self.region.as_ref().map(|it| aws_config::Region::new(it.to_string())).or(own.region().cloned());
        let mut config = own.to_builder().region(region.clone());
        if let Some(role) = &self.role_arn {
            // The provider panics without a time source.
            let own = own.to_builder().time_source(own.time_source().unwrap_or_default());
            // The approver's own region may be one that the other account has not opted into.
            let own = own.region(region.clone()).build();
            let (role, external_id) = (role.clone(), self.external_id.clone());
            let provider = provide_credentials_fn(move || assume(role.clone(), external_id.clone(), own.clone()));
            config = config.credentials_provider(SharedCredentialsProvider::new(provider));
            config = config.identity_cache(IdentityCache::lazy().build());
        }
        config.build()
    }
}

async fn assume(role: Role, external_id: Option<String>, own: SdkConfig) -> provider::Result {
    let mut builder = AssumeRoleProvider::builder(role.as_str()).session_name("kube-approver").configure(&own);
    if let Some(id) = external_id {
        builder = builder.external_id(id);
    }
    builder.session_length(SESSION_LENGTH).build().await.provide_credentials().await.map_err(|error| {
        let refusal = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<SdkError<AssumeRoleError>>());
        let said = refusal.and_then(|it| Some(format!("{}: {}", it.code()?, it.message().unwrap_or_default())));
        CredentialsError::provider_error(NotAssumed { role, cause: said.unwrap_or_else(|| causes(&error)) })
    })
}
