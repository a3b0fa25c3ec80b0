//! A name that a machine picks itself, from a form with `*`. No source lists it, so only a record makes it its own.

use super::RecordView;
use crate::rules::Facts;
use crate::source::Host;
use crate::{Kind, Objection, Reason, Request};

/// With no records, nothing would keep a machine to one such name, or two machines from one.
pub(crate) fn check_has_records(facts: &Facts) -> Option<Objection> {
    let name = facts.who.host()?.names.picked.as_ref().filter(|_| facts.records.is_none())?;
    let message = format!("only a record could tie {name} to its machine, and there are none; see recordIdentities");
    Some(Objection::hold(Reason::REQUESTER_NOT_PROVEN, message))
}

impl RecordView {
    /// Whether an approval would give the machine its picked name, and does not rest on its having that.
    pub(crate) fn gives_its_name(&self, request: &Request, host: &Host) -> bool {
        let has_it = self.own.as_ref().is_some_and(|own| own.has_a_name() && own.spec.node == request.node().as_str());
        host.names.picked.is_some() && (request.kind() == Kind::Bootstrap || !has_it)
    }

    pub(super) fn check_picked_name(&self, request: &Request, host: &Host) -> Option<Objection> {
        let node = self.gives_its_name(request, host).then_some(request.node())?;
        if let Some(rival) = &self.live_rival {
            let message = format!("{node} is on record as the name of {rival}; give {} another name", host.id);
            return Some(Objection::hold(Reason::NODE_EXISTS, message));
        }
        (request.kind() != Kind::Bootstrap && !self.predates_recording(host)).then(|| {
            let message = format!(
                "only its own Node says that {node} is {}; if that is so, `kube-approver adopt {node}`",
                host.id
            );
            Objection::hold(Reason::CREDENTIAL_UNKNOWN, message)
        })
    }
}
