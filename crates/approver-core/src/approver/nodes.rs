//! Where a judgement gets its Nodes from.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::cluster::SlimNode;
use crate::{NodeName, NodeState, Unavailable};

/// Looks Nodes up by name. A map and a [`kube::Client`] both do.
#[async_trait]
pub trait Nodes: Send + Sync {
    /// The Node's state, or `None` if it is known not to exist.
    async fn get(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable>;
}

#[async_trait]
impl Nodes for HashMap<String, NodeState> {
    async fn get(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable> {
        Ok(HashMap::get(self, name.as_str()).copied())
    }
}

#[async_trait]
impl Nodes for kube::Client {
    async fn get(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable> {
        let node = SlimNode::all(self).get(name.as_str()).await?;
        Ok(node.map(|read| SlimNode::from_read(read).entry().1))
    }
}
