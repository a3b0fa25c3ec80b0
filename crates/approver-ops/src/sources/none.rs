//! `cloud: none`.

use std::sync::Arc;

use anyhow::Result;
use approver_core::{NoCloud, Signers, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;

use super::Support;
use crate::{Config, bad_input};

struct NoSource(NoCloud);

pub(super) fn support(config: &Config) -> Result<Box<dyn Support>> {
    if config.node_name_pattern.is_none() || config.ip_prefixes.is_empty() {
        return Err(bad_input("--cloud none needs --node-name-pattern and --ip-prefixes"));
    }
    if !config.aws.allow.is_empty() || config.primary_addresses_only {
        return Err(bad_input("--cloud none cannot enforce allowed groups or --primary-addresses-only"));
    }
    if config.verifies_nodes() {
        return Err(bad_input("--cloud none has no machines to verify Nodes against"));
    }
    if config.signers == Signers::Client {
        return Err(bad_input("--cloud none cannot verify client certificates"));
    }
    Ok(Box::new(NoSource(NoCloud { domains: config.aws.domains.clone() })))
}

#[async_trait]
impl Support for NoSource {
    async fn verifier(&self, _: Option<&Client>, _: &mut Registry) -> Result<Arc<dyn Verifier>> {
        Ok(Arc::new(self.0.clone()))
    }
}
