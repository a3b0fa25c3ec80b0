//! When a name, and its Node, have passed from one machine to another.

use std::sync::Arc;

use jiff::Timestamp;

use super::RecordView;
use crate::records::Record;
use crate::source::Host;
use crate::verdict::WakeOn;
use crate::{NodeName, Objection, Request};

impl RecordView {
    /// Whether the machine is on record under a name that another has had since.
    pub(super) fn is_overtaken(&self, name: &NodeName) -> bool {
        let own = self.own.as_ref().filter(|own| own.spec.node == name.as_str());
        own.is_some_and(|own| self.rivals.iter().any(|rival| rival.spec.joined > own.spec.joined))
    }

    /// Whether a Node of the machine's names can only be that of an earlier machine with its id.
    pub(crate) fn has_yet_to_join(&self, request: &Request, host: &Host) -> bool {
        let mut awaited = self.own.iter().flat_map(|own| own.spec.awaited_clients());
        let is_approved_only_for_this = self.standing.lives.is_empty() && awaited.all(|it| it.uid == request.uid);
        let is_new = self.is_remade() || (self.standing.remade.is_some() && is_approved_only_for_this);
        is_new && !host.has_weak_proof() && !self.standing.open
    }

    /// Whether the machine was given the name after `former`.
    pub(super) fn has_taken_over(&self, former: &Record) -> bool {
        let own = self.own.as_ref().filter(|own| own.spec.node == former.spec.node && !own.spec.is_blank());
        own.is_some_and(|own| own.spec.joined > former.spec.joined)
    }
}

/// The names whose Nodes keep a request from being approved.
pub(crate) fn blocking_nodes(objections: &[Objection]) -> impl Iterator<Item = &NodeName> {
    objections.iter().filter_map(|objection| match objection.wake_on() {
        WakeOn::Node(name, Some(_)) => Some(name),
        _ => None,
    })
}

/// The other machine that a Node belongs to, by the records that have its name. Once that one is gone the Node does
/// not block `host`, as a dead machine's key could keep it Ready for good.
pub(crate) fn predecessor<'a>(namesakes: &'a [Arc<Record>], host: &Host, now: Timestamp) -> Option<&'a Record> {
    let is_own = |record: &Record| record.machine == host.id;
    // One that comes back to its old name with its old certificate registers without asking us.
    let may_be_back = namesakes.iter().any(|record| is_own(record) && record.spec.live(now).next().is_some());
    let may_have_registered = |record: &&Arc<Record>| record.spec.has_client_certificate() || !is_own(record);
    let latest = namesakes.iter().filter(may_have_registered).max_by_key(|record| record.spec.joined)?;
    (!host.has_weak_proof() && !is_own(latest) && !may_be_back).then_some(latest)
}
