//! The source for clusters that have no list of machines: each node is what it says.

use std::sync::Arc;

use async_trait::async_trait;

use super::*;
use crate::text::quote;
use crate::{DnsName, Kind, Objection, San};

/// Gives a node its own name and whatever addresses it asks for, all on its own word. It proves no client request.
///
/// It admits any node, so always pair it with [`IpPrefixes`](crate::checks::IpPrefixes) and a
/// [`NodeNamePattern`](crate::checks::NodeNamePattern).
#[derive(Clone, Debug)]
pub struct NoCloud {
    /// A node may also take its name under any of these.
    pub domains: Vec<DnsName>,
}

#[async_trait]
impl Source for NoCloud {
    async fn find(&self, request: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
        if request.kind() != Kind::Serving {
            let why = "only a source of identity can prove a client request";
            return Ok(Found::Nothing(Gap::new(Reason::REQUESTER_NOT_PROVEN, why)));
        }
        let node = request.node();
        let names = self.domains.iter().map(|domain| San::Dns(format!("{node}.{domain}")));
        let addresses = request.sans().iter().filter(|san| san.address().is_some()).cloned();
        let own = format!("{node}.");
        let under_another_domain = move |claim: Claim<'_>| {
            let Claim::Name(name) = claim else { return None };
            let why = "is the node's name under an unknown domain; if that is yours, add it to domains";
            let hold = || Objection::hold(Reason::UNKNOWN_DOMAIN, format!("{} {why}", quote(name)));
            name.starts_with(&own).then(|| Gap(hold().lasting()))
        };
        Ok(Found::ByName(vec![Host {
            id: node.to_string(),
            place: Place::default(),
            // Nothing vouches for it, so it earns nothing that is reserved.
            names: Names { chosen: Some(node.clone()), ..Names::assigned([]) },
            addresses: Addresses::self_reported(names.chain(addresses).map(|san| SelfReported { san, rival: None })),
            completeness: Completeness::Partial(Arc::new(under_another_domain)),
            started: None,
            first_started: None,
            admission: Admission::By("cloud: none".to_owned()),
            labels: Default::default(),
            activity: Activity::Active,
            binding: Binding::None("only a node gets a serving certificate".to_owned()),
        }]))
    }

    async fn fate(&self, _: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(Fate::Unknown)
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn proves_clients(&self) -> bool {
        false
    }
}
