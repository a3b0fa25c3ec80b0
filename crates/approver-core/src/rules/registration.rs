//! What a name is worth once its machine is gone: whether a node may register under it, and whether its Node is tainted.

use std::collections::HashSet;

use super::Facts;
use super::host::{self, NoHost};
use crate::source::Host;
use crate::{NodeName, Request};

/// Whose a name is.
pub(crate) enum Tenancy {
    /// That of a machine which is admitted, and is alive or stopped. It has no id if several have the name, or if the
    /// verifier is no source.
    Admitted(Option<String>),
    /// That of a machine which may not use it: it is not admitted, has ended, or goes by another name.
    Refused(String),
    Revoked,
    Vacant,
    /// The source does not know.
    Unknown,
    /// Something could not be read, for this cause.
    Failed(String),
}

/// By the facts about that node's own `request`. `ended` has the machines that the source has seen end.
pub(crate) fn tenancy(
    request: &Request,
    facts: &Facts,
    ended: &HashSet<String>,
    has_ready_node: impl Fn(&NodeName) -> bool,
) -> Tenancy {
    let (who, name) = (&facts.who, request.node());
    if facts.is_revoked(request) {
        return Tenancy::Revoked;
    }
    if let Some(cause) = facts.failure() {
        return Tenancy::Failed(cause);
    }
    match who.host.as_deref() {
        Ok(host) if host.names.all().any(|own| own == name) => {
            let may_use_it =
                host.is_admitted() && !ended.contains(&host.id) && goes_by(name, host, facts, has_ready_node);
            if may_use_it { Tenancy::Admitted(Some(host.id.clone())) } else { Tenancy::Refused(host.id.clone()) }
        }
        Ok(host) if host.unsettled().is_some() || host::may_yet_have_name(name, host) => Tenancy::Unknown,
        Err(NoHost::Ambiguous) => Tenancy::Admitted(None),
        Err(NoHost::NotKnown) if who.proof.is_ok() => Tenancy::Admitted(None),
        Ok(_) | Err(NoHost::NotKnown | NoHost::NotListed | NoHost::NotAdmitted) => Tenancy::Vacant,
    }
}

/// A machine may take any of several names, and one of those may be a dead machine's. It uses only one.
fn goes_by(name: &NodeName, host: &Host, facts: &Facts, has_ready_node: impl Fn(&NodeName) -> bool) -> bool {
    match facts.view().filter(|(view, _)| !view.is_remade()).and_then(|(view, _)| view.own.as_deref()) {
        Some(own) if own.spec.node == name.as_str() => true,
        Some(own) if !own.spec.is_blank() => false,
        _ => !host.names.all().any(|other| other != name && has_ready_node(other)),
    }
}

impl Tenancy {
    /// Whether the name should have a ticket, or `None` to leave it as it is.
    pub(crate) fn earns_a_ticket(&self, is_vouched_for: bool) -> Option<bool> {
        match self {
            Self::Revoked => Some(false),
            _ if is_vouched_for => Some(true),
            Self::Admitted(_) => Some(true),
            Self::Refused(_) | Self::Vacant => Some(false),
            Self::Unknown | Self::Failed(_) => None,
        }
    }

    /// Whether the Node of the name should be tainted, or `None` to leave it as it is. `own` is the machine that the Node
    /// was last known to be of. A machine that is not admitted lifts no other's taint, as any could get that address.
    pub(crate) fn taints(&self, own: Option<&str>, ended: &HashSet<String>) -> Option<bool> {
        match self {
            Self::Admitted(_) => Some(false),
            Self::Refused(machine) if Some(&**machine) == own => Some(ended.contains(machine)),
            Self::Refused(_) | Self::Revoked | Self::Vacant => own.filter(|own| ended.contains(*own)).map(|_| true),
            Self::Unknown | Self::Failed(_) => None,
        }
    }

    /// The machine that has the name.
    pub(crate) fn machine(&self) -> Option<&str> {
        match self {
            Self::Admitted(machine) => machine.as_deref(),
            Self::Refused(machine) => Some(machine),
            _ => None,
        }
    }
}
