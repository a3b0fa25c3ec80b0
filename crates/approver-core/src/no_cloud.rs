//! The verifier for clusters that have no source of identity but their own CA.

use async_trait::async_trait;

use crate::{Answer, Context, DnsName, Kind, Objection, Reason, Request, San, Unavailable, Verifier};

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

    fn check_name(&self, node: &str, san: &San) -> Option<Objection> {
        let San::Dns(name) = san else { return None };
        match name.strip_prefix(node).and_then(|rest| rest.strip_prefix('.')) {
            None if name == node => None,
            Some(domain) if self.domains.iter().any(|allowed| allowed.as_str() == domain) => None,
            Some(_) => Some(Objection::hold(
                Reason::UNKNOWN_DOMAIN,
                format!("{san} is the node's name under an unknown domain; if that is yours, add it to --domains"),
            )),
            None => Some(Objection::deny(
                Reason::SAN_NOT_OWNED,
                format!("{san} is neither {node} nor that name under one of --domains"),
            )),
        }
    }
}

#[async_trait]
impl Verifier for NoCloud {
    async fn verify(&self, request: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
        let node = request.node().as_str();
        if request.kind() != Kind::Serving {
            return Ok(Objection::hold(Reason::REQUESTER_NOT_PROVEN, "only a cloud can prove a client request").into());
        }
        let objection = Objection::strongest(request.sans().iter().filter_map(|san| self.check_name(node, san)));
        Ok(objection
            .map(Objection::lasting)
            .map_or_else(|| Answer::proven(format!("{node}, on its node credential")), Answer::from))
    }

    fn judges_clients(&self) -> bool {
        false
    }
}
