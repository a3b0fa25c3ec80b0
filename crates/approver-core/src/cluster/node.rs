//! The little that the rules need to know about a Node.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

/// A Node's age and Ready condition. A node writes the rest of its own object, so that proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeState {
    /// Whether the Node is Ready.
    pub ready: bool,
    /// When its kubelet last reported that condition.
    pub last_heartbeat: Option<Timestamp>,
    /// When the API server created the Node, which no node can change.
    pub created: Option<Timestamp>,
}

impl NodeState {
    /// A Node that cannot be read counts as Ready, so that nobody can take its place.
    pub(crate) const UNREADABLE: Self = Self { ready: true, last_heartbeat: None, created: None };

    /// The state of a Node whose creation time is not known.
    pub fn new(ready: bool, last_heartbeat: Option<Timestamp>) -> Self {
        Self { ready, last_heartbeat, created: None }
    }
}

impl From<&Node> for NodeState {
    fn from(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        Self {
            ready: ready.is_some_and(|condition| condition.status == "True"),
            last_heartbeat: ready.and_then(|condition| Some(condition.last_heartbeat_time.as_ref()?.0)),
            created: node.metadata.creation_timestamp.as_ref().map(|time| time.0),
        }
    }
}
