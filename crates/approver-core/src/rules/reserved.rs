//! Rule 5, for what poses as the API server: a reserved SAN needs a better word than a prefix, a guest or a tag.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::source::reserved::Reserved;
use crate::{Answer, Machine, Objection, Reason, Request, San, Unavailable};

/// What is known about the SANs that are [in doubt](in_doubt).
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

/// The SANs that no source gives the machine on its own word. Without a machine or a proof there is nothing to earn.
pub(crate) fn in_doubt<'a>(request: &'a Request, answer: &'a Answer) -> Vec<&'a San> {
    let Machine { unlisted_sans, listed_addresses, instance, .. } = &answer.machine;
    let is_listed = |san: &San| san.address().is_some_and(|address| listed_addresses.contains(&address));
    match unlisted_sans {
        _ if answer.objection().is_some_and(|it| it.is_denial() || instance.is_none()) => Vec::new(),
        Some(unlisted) => unlisted.iter().collect(),
        None => request.sans().iter().filter(|san| !is_listed(san)).collect(),
    }
}

/// Why something is reserved in every cluster, if it is.
pub(super) fn everywhere(san: &San) -> Option<&'static str> {
    let name = match san {
        San::Ip(address) => {
            return (address.is_loopback() || address.is_unspecified()).then_some("it is every host's own address");
        }
        San::Dns(name) => name,
    };
    match Vec::from_iter(name.split('.'))[..] {
        [.., "localhost"] => Some("it is every host's own name"),
        ["kubernetes"] | ["kubernetes", "default"] | [_, _, "svc", ..] => Some("it is the name of a Service"),
        _ => None,
    }
}

impl ReservedView {
    /// The SANs in doubt that are reserved, each with the cause.
    pub(crate) fn asked<'a>(
        &'a self,
        request: &'a Request,
        answer: &'a Answer,
    ) -> impl Iterator<Item = (&'a San, &'static str)> {
        in_doubt(request, answer).into_iter().filter_map(|san| {
            // Some clients take an address that is written as a name.
            let spelt = if let San::Dns(name) = san { &San::parse(name) } else { san };
            let mut entries = self.reserved.iter().chain(&answer.machine.reserved);
            Some((san, everywhere(spelt).or_else(|| Some(entries.find(|it| it.covers(spelt))?.why))?))
        })
    }
}

pub(super) fn check(request: &Request, answer: &Answer, view: &Result<ReservedView, Unavailable>) -> Option<Objection> {
    let view = match view {
        Ok(view) => view,
        Err(unavailable) => return Some(unavailable.clone().into()),
    };
    // A Node that is older than its machine is left over from the name's last holder, label and all.
    let is_its_own = |node: &&ControlPlaneNode| answer.machine.launched.is_none_or(|at| node.created >= Some(at));
    let own = view.control_plane.as_ref().filter(is_its_own);
    let (san, why) = view.asked(request, answer).find(|(san, _)| own.is_none_or(|node| !node.reports.contains(san)))?;
    let message = format!(
        "{san} is reserved, as {why}; only a control-plane Node that reports it may have it, so correct the kubelet's \
         --node-ip or --hostname-override"
    );
    Some(Objection::hold(Reason::SAN_RESERVED, message))
}
