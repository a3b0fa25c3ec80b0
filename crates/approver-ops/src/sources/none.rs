//! `cloud: none`.

use std::sync::Arc;

use anyhow::Result;
use approver_core::{DnsName, NoCloud, Reason, Signers, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;

use super::Support;
use crate::nodes::Node;
use crate::{Config, bad_input};

struct NoSource {
    domains: Vec<DnsName>,
}

pub(super) fn support(config: &Config) -> Result<Box<dyn Support>> {
    if !config.aws.allow.is_empty() || config.primary_addresses_only {
        return Err(bad_input("--cloud none cannot enforce allowed groups or --primary-addresses-only"));
    }
    if config.verifies_nodes() {
        return Err(bad_input("--cloud none has no machines to verify Nodes against"));
    }
    if config.signers == Signers::Client {
        return Err(bad_input("--cloud none cannot verify client certificates"));
    }
    Ok(Box::new(NoSource { domains: config.aws.domains.clone() }))
}

#[async_trait]
impl Support for NoSource {
    async fn verifier(&self, _: Option<&Client>, _: &mut Registry) -> Result<Arc<dyn Verifier>> {
        Ok(Arc::new(NoCloud::new(self.domains.clone())))
    }

    fn advice(&self, reason: Reason, _: &Node, _: bool) -> Option<&'static str> {
        let why = "do as that says; of two Nodes, a running approver lets the one that it saw first have it";
        (reason == Reason::SAN_NOT_LISTED).then_some(why)
    }
}
