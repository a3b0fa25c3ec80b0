//! Rule 6: a bootstrap gives no running node a second identity, and a renewal has its Node.

use jiff::Timestamp;

use crate::{Kind, NodeName, NodeState, Objection, Reason, Request, Unavailable};

/// What the cluster has under the names that one machine may take.
pub(crate) struct NodeView(
    /// Empty where the Node rule is left out.
    pub(crate) Result<Vec<(NodeName, Option<NodeState>)>, Unavailable>,
);

impl NodeView {
    /// Holds a bootstrap while a Ready Node has any of the names, and a renewal with no Node.
    ///
    /// Where the proof is weak, pass the machine's start as `quiet_since`: a Node that is not
    /// Ready then blocks too, unless it was last heard from before that.
    pub(crate) fn check(&self, request: &Request, quiet_since: Option<Timestamp>) -> Option<Objection> {
        self.first_objection(|name, node| match (request.kind(), node) {
            (Kind::Renewal, None) => Some(missing(name)),
            (Kind::Bootstrap, Some(node)) if node.ready => Some(exists(format!(
                "Node {name} is Ready, so this machine already has an identity; \
                 if it was rebuilt, wait for that Node to turn NotReady or delete it"
            ))),
            (Kind::Bootstrap, Some(node)) if quiet_since.is_some() && !is_before(node.last_heartbeat, quiet_since) => {
                Some(exists(format!(
                    "Node {name} was registered since this machine started, and the requester's \
                     proof is too weak to replace it; delete the Node to let it join again"
                )))
            }
            _ => None,
        })
    }

    /// Holds a bootstrap while a Node that is not Ready has another of the machine's names, unless it
    /// was both created and last heard from before the machine `started`. A node writes its own
    /// readiness, and could otherwise get a second name by calling itself NotReady.
    pub(crate) fn check_aliases(&self, request: &Request, started: Option<Timestamp>) -> Option<Objection> {
        self.first_objection(|name, node| {
            let node = node.filter(|node| name != request.node() && !node.ready)?;
            (!is_before(node.created, started) || !is_before(node.last_heartbeat, started)).then(|| {
                exists(format!(
                    "this machine already has the Node {name}; to rename it to {}, delete that Node first",
                    request.node()
                ))
            })
        })
    }

    /// Holds a bootstrap on the Nodes that [`check`](Self::check) lets pass: those that are not Ready.
    pub(crate) fn check_never_joined(&self) -> Option<Objection> {
        self.first_objection(|name, node| {
            node.filter(|node| !node.ready).map(|_| {
                exists(format!(
                    "there is a Node {name}, and this token is good only until there is one; delete it to join again"
                ))
            })
        })
    }

    fn first_objection(&self, object: impl Fn(&NodeName, Option<NodeState>) -> Option<Objection>) -> Option<Objection> {
        match &self.0 {
            Ok(nodes) => nodes.iter().find_map(|(name, node)| Some(object(name, *node)?.until_change_of(name, *node))),
            Err(unavailable) => Some(unavailable.clone().into()),
        }
    }
}

/// Whether one time is known to be before the other.
fn is_before(time: Option<Timestamp>, other: Option<Timestamp>) -> bool {
    time.zip(other).is_some_and(|(time, other)| time < other)
}

fn exists(message: String) -> Objection {
    Objection::hold(Reason::NODE_EXISTS, message)
}

fn missing(name: &NodeName) -> Objection {
    let message = format!("there is no Node {name} to renew for; restart its kubelet to register it");
    Objection::hold(Reason::NODE_MISSING, message)
}
