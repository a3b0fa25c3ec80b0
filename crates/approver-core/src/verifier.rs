//! The two seams where policy plugs in.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{Answer, Kind, Machine, NodeName, Nodes, Objection, Reason, Request, Unavailable};

/// Proves who is asking. An [`Approver`](crate::Approver) has exactly one.
///
/// By the time a verifier runs, the request has a kubelet's shape, and a node is not asking for
/// another node's name. The verifier owes the rest: that the requester is the machine it names,
/// that the machine may join, and that every SAN is its own.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Judges one request. Return `Err` when your source of identity could not be asked.
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable>;

    /// Whether to judge client requests too, rather than ignore all but serving requests.
    fn judges_clients(&self) -> bool {
        true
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
    pub(crate) now: Timestamp,
    pub(crate) look: Look,
    /// `None` switches the Node rule off, for requests that are judged after the fact.
    pub(crate) nodes: Option<&'a dyn Nodes>,
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("now", &self.now).finish_non_exhaustive()
    }
}

impl Context<'_> {
    /// The time of the judgement.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Which look at the request this is, for a verifier whose source has a rate limit.
    pub fn look(&self) -> Look {
        self.look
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
        match (self.nodes, request.kind()) {
            (Some(nodes), Kind::Bootstrap) => check_vacant(nodes, names, quiet_since).await,
            (Some(nodes), Kind::Renewal) => check_registered(nodes, request.node()).await,
            (None, _) | (_, Kind::Serving) => Ok(None),
        }
    }
}

async fn check_vacant(
    nodes: &dyn Nodes,
    names: &[NodeName],
    quiet_since: Option<Timestamp>,
) -> Result<Option<Objection>, Unavailable> {
    for name in names {
        let Some(node) = nodes.get(name).await? else { continue };
        let heard_since = |start: Timestamp| node.last_heartbeat.is_none_or(|beat| beat >= start);
        let message = if node.ready {
            format!(
                "Node {name} is Ready, so this machine already has an identity; \
                 if it was rebuilt, wait for that Node to turn NotReady or delete it"
            )
        } else if quiet_since.is_some_and(heard_since) {
            format!(
                "Node {name} was registered since this machine started, and the requester's \
                 proof is too weak to replace it; delete the Node to let it join again"
            )
        } else {
            continue;
        };
        return Ok(Some(Objection::hold(Reason::NODE_EXISTS, message).until_change_of(name, Some(node))));
    }
    Ok(None)
}

async fn check_registered(nodes: &dyn Nodes, name: &NodeName) -> Result<Option<Objection>, Unavailable> {
    Ok(nodes.get(name).await?.is_none().then(|| {
        let message = format!("there is no Node {name} to renew for; restart its kubelet to register it");
        Objection::hold(Reason::NODE_MISSING, message).until_change_of(name, None)
    }))
}
