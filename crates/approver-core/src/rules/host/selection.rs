//! Rule 4: the machine exists, and is the only one of its name.

use super::names::{self, Ownership};
use super::{Advice, Identification, NoHost, hold_with_advice};
use crate::source::{Binding, Found, Gap, Host};
use crate::text::list;
use crate::{NodeName, Objection, Reason, Request};

/// The machine to judge: that of the requester's credential if it names one, and otherwise that of the name. Also
/// returns whether it is the latter.
pub(crate) fn select(request: &Request, found: Found, advice: &Advice<'_>) -> Result<(Host, bool), Identification> {
    let node = request.node();
    match found {
        Found::Nothing(Gap(why)) => Err(Identification::without_host(NoHost::NotListed, Some(why))),
        Found::ByName(namesakes) => Ok((only(namesakes, node, advice)?, true)),
        // Nothing makes a chosen name unique, so the machine must also be the one of that name.
        Found::ByCredential { host, namesakes } if host.is_admitted() && host.names.chosen.as_ref() == Some(node) => {
            match only(namesakes, node, advice)? {
                same if same.id == host.id => Ok((same, false)),
                _ => Err(not_found(format!("{} is not listed under the name {node}", host.id))),
            }
        }
        Found::ByCredential { host, .. } => Ok((*host, false)),
    }
}

/// The one machine that may take `name`. A name can repeat across networks.
fn only(mut hosts: Vec<Host>, name: &NodeName, advice: &Advice<'_>) -> Result<Host, Identification> {
    hosts.retain(|host| !matches!(names::of_node_name(name, host), Ownership::Foreign));
    let ids = |hosts: &[Host]| list(hosts.iter().map(|host| &host.id));
    if hosts.len() > 1 && !hosts.iter().any(Host::is_admitted) {
        let message = format!("no allow entry admits any of the instances named {name} ({})", ids(&hosts));
        let hold = Objection::hold(Reason::INSTANCE_NOT_ALLOWED, message);
        return Err(Identification::without_host(NoHost::NotAdmitted, Some(hold)));
    }
    if hosts.len() > 1 {
        hosts.retain(Host::is_admitted);
    }
    match <[Host; 1]>::try_from(hosts) {
        Ok([host]) => Ok(host),
        Err(none) if none.is_empty() => Err(not_found(format!("no live instance is named {name}"))),
        Err(several) => {
            let fact = format!("several allowed instances are named {name} ({})", ids(&several));
            // A proof, once it is confirmed, may say which of them is asking.
            let is_final = !several.iter().any(|host| matches!(host.binding, Binding::Unconfirmed));
            let hold = is_final.then(|| hold_with_advice(Reason::INSTANCE_AMBIGUOUS, fact, advice));
            Err(Identification::without_host(NoHost::Ambiguous, hold))
        }
    }
}

fn not_found(message: String) -> Identification {
    Identification::without_host(NoHost::NotListed, Some(Objection::hold(Reason::INSTANCE_NOT_FOUND, message)))
}
