//! The verifier for clusters that have no source of identity but their own CA.

use async_trait::async_trait;

use crate::rules::no_cloud;
use crate::{Answer, Context, DnsName, Request, Unavailable, Verifier};

/// Approves a node's serving request for its own name, and leaves client requests to others.
///
/// It knows nothing of addresses and admits any node, so always pair it with
/// [`IpPrefixes`](crate::checks::IpPrefixes) and a [`NodeNamePattern`](crate::checks::NodeNamePattern).
#[derive(Clone, Debug)]
pub struct NoCloud {
    domains: Vec<DnsName>,
}

impl NoCloud {
    /// A node may also take its name under any of `domains`.
    pub fn new(domains: impl IntoIterator<Item = DnsName>) -> Self {
        Self { domains: domains.into_iter().collect() }
    }
}

#[async_trait]
impl Verifier for NoCloud {
    async fn verify(&self, request: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
        Ok(no_cloud::judge(request, &self.domains))
    }

    fn judges_clients(&self) -> bool {
        false
    }
}
