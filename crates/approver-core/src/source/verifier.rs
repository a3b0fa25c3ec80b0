//! The two seams where policy plugs in.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::records::{Occasion, Origin, Records};
use crate::source::changes::Changes;
use crate::{Answer, Kind, Machine, NodeName, NodeView, Nodes, Objection, Request, Unavailable};

/// Proves who is asking. An [`Approver`](crate::Approver) has exactly one.
///
/// By the time a verifier runs, the request has a kubelet's shape, and a node is not asking for
/// another node's name. The verifier owes the rest: that the requester is the machine it names,
/// that the machine may join, and that every SAN is its own. A [`Source`](crate::source::Source) owes only facts.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Judges one request. Return `Err` when your source of identity could not be asked.
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable>;

    /// Whether to judge client requests too, rather than ignore all but serving requests.
    fn judges_clients(&self) -> bool {
        true
    }

    /// Whether a machine on [record](crate::identity) has ceased to be. This is asked when its node name is proven
    /// to be another's, and before its record is deleted.
    ///
    /// The default is yes. Override it if two of your machines can have one name at a time.
    async fn is_gone(&self, _machine: &str) -> Result<bool, Unavailable> {
        Ok(true)
    }

    /// The same for a source that has many places to look in. `origin` has the account and region on record.
    async fn is_gone_from(&self, machine: &str, _origin: &Origin) -> Result<bool, Unavailable> {
        self.is_gone(machine).await
    }

    /// What identifies a bootstrap's proof, if anyone who can read the request could file that again. It must be the same
    /// however such a copy spells the proof. With [records](crate::identity), copies are then held.
    fn copyable_proof(&self, _request: &Request) -> Option<String> {
        None
    }

    /// Where it tells of news, if it watches its machines. Without this a held request waits for its round.
    fn changes(&self) -> Option<&Changes> {
        None
    }

    /// The id of the machine that a Node's `providerID` names, if it names one.
    fn machine_with_provider_id(&self, _provider_id: &str) -> Option<String> {
        None
    }

    /// Every key of the labels that it gives any Node. The approver owns these, and sets no other.
    fn node_label_keys(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }
}

#[async_trait]
impl<V: Verifier + ?Sized> Verifier for Arc<V> {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        (**self).verify(request, context).await
    }

    fn judges_clients(&self) -> bool {
        (**self).judges_clients()
    }

    async fn is_gone(&self, machine: &str) -> Result<bool, Unavailable> {
        (**self).is_gone(machine).await
    }

    async fn is_gone_from(&self, machine: &str, origin: &Origin) -> Result<bool, Unavailable> {
        (**self).is_gone_from(machine, origin).await
    }

    fn copyable_proof(&self, request: &Request) -> Option<String> {
        (**self).copyable_proof(request)
    }

    fn changes(&self) -> Option<&Changes> {
        (**self).changes()
    }

    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        (**self).machine_with_provider_id(provider_id)
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        (**self).node_label_keys()
    }
}

/// Extra policy. A check can object to a request, and can never approve one.
#[async_trait]
pub trait Check: Send + Sync {
    /// Returns `Ok(None)` to stand aside. `machine` is empty if the verifier found none.
    async fn check(&self, request: &Request, machine: &Machine) -> Result<Option<Objection>, Unavailable>;
}

#[async_trait]
impl<C: Check + ?Sized> Check for Arc<C> {
    async fn check(&self, request: &Request, machine: &Machine) -> Result<Option<Objection>, Unavailable> {
        (**self).check(request, machine).await
    }
}

/// Whether a request is new, or has been held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Nothing is known of it yet. This goes ahead of any round.
    First,
    /// It is one of a round of held requests, which should share calls and leave room for first looks.
    Again,
}

/// The time and the cluster's Nodes, as one judgement sees them.
pub struct Context<'a> {
    pub(crate) occasion: Occasion<'a>,
    pub(crate) look: Look,
    pub(crate) wants_fresh_facts: bool,
    pub(crate) wants_confirmation: bool,
    pub(crate) records: Option<&'a Records>,
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("now", &self.now()).finish_non_exhaustive()
    }
}

impl Context<'_> {
    /// The same with other Nodes for the Node rule, or without that rule.
    pub(crate) fn with_nodes<'b>(&'b self, nodes: Option<&'b dyn Nodes>) -> Context<'b> {
        Context { occasion: Occasion { nodes, ..self.occasion }, ..*self }
    }

    /// The time of the judgement.
    pub fn now(&self) -> Timestamp {
        self.occasion.now
    }

    /// Which look at the request this is, for a verifier whose source has a rate limit.
    pub fn look(&self) -> Look {
        self.look
    }

    /// Whether a denial will rest on which machine the verifier names, so that it must use no cache.
    pub fn wants_fresh_facts(&self) -> bool {
        self.wants_fresh_facts
    }

    /// Whether only an [unconfirmed](crate::source::Binding::Unconfirmed) proof keeps the request from a verdict.
    pub fn wants_confirmation(&self) -> bool {
        self.wants_confirmation
    }

    /// The machine that the [records](crate::identity) take a node for, with the account and region of its origin. That
    /// says where to look for it first, and proves nothing.
    pub fn on_record(&self, request: &Request) -> Option<(String, Origin)> {
        let record = self.records?.of_requester(request)?;
        Some((record.machine.clone(), record.spec.origin.clone()))
    }

    /// Holds a bootstrap while a Ready Node has any of `names`, and a renewal with no Node.
    ///
    /// The approver applies this to the requested name in any case. Call it with all the names
    /// that a machine may take, or an alias would get a second identity for a running node.
    ///
    /// Where the proof is weak, pass the machine's start as `quiet_since`: a Node that is not
    /// Ready then blocks too, unless it was last heard from before that.
    pub async fn check_nodes(
        &self,
        request: &Request,
        names: &[NodeName],
        quiet_since: Option<Timestamp>,
    ) -> Result<Option<Objection>, Unavailable> {
        let nodes = self.find_nodes(request, names).await;
        nodes.0.as_ref().map_err(Clone::clone)?;
        Ok(nodes.check(request, quiet_since))
    }

    /// Reads what the Node rule needs, for a verifier that gathers its facts before it judges. `names`
    /// are all that the machine may take.
    pub async fn find_nodes(&self, request: &Request, names: &[NodeName]) -> NodeView {
        let (nodes, names) = match (self.occasion.nodes, request.kind()) {
            (Some(nodes), Kind::Bootstrap) => (nodes, names),
            (Some(nodes), Kind::Renewal) => (nodes, std::slice::from_ref(request.node())),
            (None, _) | (_, Kind::Serving) => return NodeView(Ok(Vec::new())),
        };
        let mut found = Vec::new();
        for name in names {
            match nodes.get(name).await {
                Ok(node) => found.push((name.clone(), node)),
                Err(unavailable) => return NodeView(Err(unavailable)),
            }
        }
        NodeView(Ok(found))
    }
}
