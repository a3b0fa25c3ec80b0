//! Whether kube-controller-manager's built-in approver could approve a node before we can.
//!
//! It approves a kubelet's client request for whoever may create one of two made-up subresources. So the gate is shut if
//! nobody who could be a node may, if an admission policy refuses those approvals, or if it is switched off.
//!
//! [`Registration`] tells the same of a second way in: a key whose machine is gone, and that registers a Node.

mod bindings;
mod control_plane;
mod exclusive;
mod policy;
mod registration;

use kube::Client;

pub use self::bindings::{Bindings, Grant};
pub use self::control_plane::Setting;
use self::policy::Policy;
pub use self::registration::Registration;
use crate::{ApiError, Pattern};

/// What keeps the built-in approver out, if anything does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Gate {
    /// The admission policy [`POLICY`](Self::POLICY) refuses its approvals.
    Exclusive {
        /// The nodes that it renews all the same, as the chart's `ignoreNodes` has them.
        renews: Vec<Pattern>,
    },
    /// It is switched off on every control-plane Node.
    SwitchedOff,
    /// Only RBAC limits it.
    Bindings {
        /// What that grants.
        bindings: Bindings,
        /// Why the admission policy does not count, if any part of it is there.
        flaw: Option<&'static str>,
    },
}

impl Gate {
    /// The name of the ValidatingAdmissionPolicy, and of its binding, that the chart's `exclusive` adds.
    pub const POLICY: &str = "kube-approver-exclusive";

    /// Reads the gate. What cannot be read is an error, unless something else is seen to shut it.
    ///
    /// It takes `get` on that policy and its binding, and `list` on ClusterRoles, ClusterRoleBindings, Nodes and the pods
    /// of `kube-system`.
    pub async fn read(client: &Client) -> Result<Self, ApiError> {
        let policy = exclusive::read(client).await;
        if matches!(&policy, Ok(Policy::Intact(ignored)) if ignored.is_empty()) {
            return Ok(Self::Exclusive { renews: Vec::new() });
        }
        let is_off = control_plane::is_approver_off(client).await;
        if matches!(is_off, Ok(true)) {
            return Ok(Self::SwitchedOff);
        }
        let flaw = if let Ok(Policy::Flawed(flaw)) = policy { Some(flaw) } else { None };
        let gate = Self::Bindings { bindings: Bindings::read(client).await?, flaw };
        if let Ok(Policy::Intact(ignored)) = policy {
            return Ok(Self::Exclusive { renews: if gate.lets_renew() { ignored } else { Vec::new() } });
        }
        if gate.is_open() {
            policy.and(is_off)?;
        }
        Ok(gate)
    }

    /// Whether it could approve a node. A role or binding that cannot be read may let it.
    pub fn is_open(&self) -> bool {
        let has_unreadable = matches!(self, Self::Bindings { bindings, .. } if !bindings.unreadable.is_empty());
        self.lets_join() || self.lets_renew() || has_unreadable
    }

    /// Whether it approves bootstraps.
    pub fn lets_join(&self) -> bool {
        self.grants(bindings::TO_JOIN)
    }

    /// Whether it approves renewals.
    pub fn lets_renew(&self) -> bool {
        self.grants(bindings::TO_RENEW)
    }

    /// Whether it approves this node's renewals.
    pub fn renews(&self, node: &str) -> bool {
        self.lets_renew() || self.exceptions().any(|pattern| pattern.matches(node))
    }

    /// A pattern of nodes that it renews past the admission policy, and that is not among the `ignored` ones.
    pub fn renews_beyond(&self, ignored: &[Pattern]) -> Option<&Pattern> {
        self.exceptions().find(|pattern| !ignored.contains(pattern))
    }

    fn exceptions(&self) -> std::slice::Iter<'_, Pattern> {
        if let Self::Exclusive { renews } = self { renews.iter() } else { [].iter() }
    }

    fn grants(&self, subresource: &str) -> bool {
        let Self::Bindings { bindings, .. } = self else { return false };
        bindings.grants.iter().any(|grant| grant.opens && grant.subresources.contains(&subresource))
    }
}
