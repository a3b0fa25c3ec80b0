//! A revoked name gets no certificate, and a revoked machine gets none under another name.

use crate::records::{Listed, Revocation};
use crate::source::Host;
use crate::{Objection, Reason, Request};

pub(super) fn check(request: &Request, host: Option<&Host>, listed: &Listed) -> Option<Objection> {
    let (node, id) = (request.node(), host.map(|host| &host.id));
    let names_it = |entry: &&Revocation| id.is_some_and(|id| entry.machines().contains(id));
    let may_be_about_it = |entry: &&Revocation| !entry.knows_its_machines();
    let who = id.map_or("its machine", String::as_str);

    let message = if let Some(entry) = listed.values().find(names_it) {
        format!("{who} is revoked, as {}; `kube-approver revoke --undo` restores it", entry.node)
    } else if listed.contains_key(node) {
        format!(
            "the name {node} is revoked, and its old key could read the Secrets of any node that took it; \
             replace {who} with one that has another name"
        )
    } else {
        let entry = host?.names.all().filter_map(|name| listed.get(name)).find(may_be_about_it)?;
        format!("{who} may take the name {}, which is revoked, so it may be the revoked one; replace it", entry.node)
    };
    Some(Objection::hold(Reason::REVOKED, message))
}
