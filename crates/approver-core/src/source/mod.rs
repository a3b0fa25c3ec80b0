//! The seam for a list of machines: a source reports facts, and the rules judge them.
//!
//! ```text
//! request ─► Source::find ─► Hosts ─► the rules: which one, requester, admission, names, SANs, Nodes
//!                 ▲                                        │
//!                 └── again, to confirm a proof, or with no cache before a denial
//! ```
//!
//! Every [`Source`] is a [`Verifier`](crate::Verifier), so give it to [`Approver::new`](crate::Approver::new). Test it
//! with `testing::conformance`.

mod changes;
pub(crate) mod context;
mod host;
pub(crate) mod nodes;
mod reserved;
pub(crate) mod static_list;
pub(crate) mod verifier;

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use async_trait::async_trait;

pub use self::changes::Changes;
pub use self::host::*;
pub use self::reserved::Reserved;
use crate::records::Origin;
use crate::{Context, NoCloud, NodeName, Reason, Request, Unavailable};

/// Knows which machines there are. Return `Err` when that could not be asked.
#[async_trait]
pub trait Source: Send + Sync {
    /// The machines that answer to a request. Use no cache when the context [says so](Context::wants_fresh_facts).
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable>;

    /// What has become of a machine on [record](crate::identity). `origin` has its account and region.
    async fn fate(&self, machine: &str, origin: &Origin) -> Result<Fate, Unavailable>;

    /// The ids of the machines that it has lately seen come to an end, whose Nodes are then tainted. It takes the
    /// source's own word for that: one that is merely not listed may be hidden by a wrong setting.
    async fn ended(&self) -> Result<HashSet<String>, Unavailable> {
        Ok(HashSet::new())
    }

    /// The node names of each of its machines, if it can tell them without a call. They may then register with no
    /// approval and no record, as a first control-plane node does.
    fn listed(&self) -> Vec<Vec<NodeName>> {
        Vec::new()
    }

    /// What identifies a bootstrap's proof, if anyone who can read the request could file that again, as they could an
    /// annotation. It must be the same however a copy spells the proof.
    fn replayable_proof(&self, request: &Request) -> Option<String>;

    /// Whether it can tell who asks for a client certificate. If not, those requests are left to someone else.
    fn proves_clients(&self) -> bool {
        true
    }

    /// The id of the bootstrap token that was made with a machine, if it has that one for life. A machine that has its
    /// id and another token is then another machine, and the certificates on its [record](crate::identity) end.
    fn token_of(&self, _machine: &str) -> Option<String> {
        None
    }

    /// What to do about `InstanceAmbiguous`, `UnknownDomain`, `LaunchWindowPassed`, or `SanNotListed` for what two guests
    /// report, in the words of this source's settings. It only ends their messages.
    fn advice(&self, _reason: Reason) -> Option<&str> {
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

    /// Whether it cannot see a machine itself, as one of a pool. That one counts as gone once its Node is.
    fn ends_with_its_node(&self, _machine: &str) -> bool {
        false
    }

    /// Whether a live machine now reports other addresses, and not this one. Its record then keeps that from nobody.
    fn has_given_up(&self, _machine: &str, _address: IpAddr) -> bool {
        false
    }

    /// Whether an admitted machine may have names that are not listed just now. Its Node then keeps its labels.
    fn may_lack_names(&self, _machine: &str) -> bool {
        false
    }

    /// The keys of the labels that the source's own controllers copy to a machine's Node. The approver leaves those.
    fn copied_label_keys(&self, _machine: &str) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// Itself, if it is the cluster's own Nodes, which its approver then shows it.
    fn as_nodes(&self) -> Option<&NoCloud> {
        None
    }

    /// Every key of the labels that it gives any Node. The approver owns these, and sets no other.
    fn node_label_keys(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }
}
