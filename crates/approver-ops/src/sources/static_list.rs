//! `cloud: static`.

use std::sync::Arc;

use anyhow::Result;
use approver_core::text::list;
use approver_core::{ApiError, Reason, StaticList, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;

use super::Support;
use crate::finding::Finding;
use crate::nodes::Node;
use crate::output::count;
use crate::{Config, bad_input};

struct Static(Arc<StaticList>);

pub(super) fn support(config: &Config) -> Result<Box<dyn Support>> {
    let list = config
        .static_list
        .clone()
        .ok_or_else(|| bad_input("cloud: static needs static.machines in the config file"))?;
    Ok(Box::new(Static(Arc::new(list))))
}

#[async_trait]
impl Support for Static {
    async fn verifier(&self, _: Option<&Client>, _: &mut Registry) -> Result<Arc<dyn Verifier>> {
        Ok(self.0.clone())
    }

    fn proofs(&self) -> String {
        let token = if self.0.takes_shared_token() { "any token, as allowSharedToken is set" } else { "its tokenId" };
        format!("a place in static.machines, and {token}")
    }

    async fn check_tokens(&self, _: &Client) -> Result<Vec<Finding>, ApiError> {
        let shut_out = Vec::from_iter(self.0.machines().filter(|(_, can_join)| !can_join).map(|(name, _)| name));
        Ok(vec![if shut_out.is_empty() {
            Finding::ok(
                "token",
                format!("{} listed, each with a way to join", count(self.0.machines().count(), "machine")),
            )
        } else {
            let message =
                format!("{} can renew, and could not join: {}", count(shut_out.len(), "machine"), list(shut_out));
            Finding::warning("token", message, "give a machine its tokenId before it joins")
        }])
    }

    fn advice(&self, reason: Reason, _: &Node, _: bool) -> Option<&'static str> {
        match reason {
            Reason::INSTANCE_NOT_FOUND => Some("add it to static.machines, or delete the Node"),
            Reason::SAN_NOT_LISTED => Some("list that as the message says, or give its kubelet --node-ip"),
            Reason::SAN_NOT_OWNED => Some("correct static.machines, which gives that to another machine"),
            _ => None,
        }
    }
}
