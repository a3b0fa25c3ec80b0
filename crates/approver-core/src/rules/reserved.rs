//! Rule 5, for what poses as the API server: a reserved SAN needs a better word than a prefix, a guest or a tag.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::host::Identification;
use crate::source::Reserved;
use crate::{Objection, Reason, San, Unavailable};

/// What is known about the SANs that no source lists.
#[derive(Default)]
pub(crate) struct ReservedView {
    /// What the cluster and the settings reserve.
    pub(crate) reserved: Arc<[Reserved]>,
    /// Read only if something [is asked for](Self::asked) that is reserved.
    pub(crate) control_plane: Option<ControlPlaneNode>,
}

/// The requester's Node, which has a label of the control plane. No kubelet can set that.
pub(crate) struct ControlPlaneNode {
    pub(crate) created: Option<Timestamp>,
    pub(crate) reports: BTreeSet<San>,
}

impl ReservedView {
    /// The unlisted SANs that are reserved, each with the cause.
    pub(crate) fn asked<'a>(&'a self, who: &'a Identification) -> impl Iterator<Item = (&'a San, &'static str)> {
        who.unlisted_sans.iter().filter_map(|san| {
            // Some clients take an address that is written as a name.
            let spelt = if let San::Dns(name) = san { &San::parse(name) } else { san };
            let mut entries = self.reserved.iter().chain(who.host().into_iter().flat_map(|it| &it.addresses.reserved));
            Some((san, Reserved::everywhere(spelt).or_else(|| Some(entries.find(|it| it.covers(spelt))?.why))?))
        })
    }
}

pub(super) fn check(who: &Identification, view: &Result<ReservedView, Unavailable>) -> Option<Objection> {
    let view = match view {
        Ok(view) => view,
        Err(unavailable) => return Some(unavailable.clone().into()),
    };
    // A Node that is older than its machine is left over from the name's last holder, label and all.
    let launched = who.host().and_then(|host| host.first_started);
    let is_its_own = |node: &&ControlPlaneNode| launched.is_none_or(|at| node.created >= Some(at));
    let own = view.control_plane.as_ref().filter(is_its_own);
    let (san, why) = view.asked(who).find(|(san, _)| own.is_none_or(|node| !node.reports.contains(san)))?;
    let message = format!(
        "{san} is reserved, as {why}; only a control-plane Node that reports it may have it, so correct the kubelet's \
         --node-ip or --hostname-override"
    );
    Some(Objection::hold(Reason::SAN_RESERVED, message).about_a_san())
}
