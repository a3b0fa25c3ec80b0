//! Rule 4: the machine exists, and is the only one of its name.

use super::names::{self, Ownership};
use super::{Advice, Outcome, hold_with_advice};
use crate::source::host::{Admission, Binding, Found, Gap, Host};
use crate::text::list;
use crate::{NodeName, Objection, Reason, Request};

pub(crate) struct Selected {
    pub(crate) host: Host,
    /// Whether nothing but the name asked for led to it.
    pub(super) is_by_name: bool,
}

/// The machine to judge: that of the requester's credential if it names one, and otherwise that of the name.
pub(crate) fn select(request: &Request, found: Found, advice: &Advice<'_>) -> Result<Selected, Box<Outcome>> {
    let node = request.node();
    match found {
        Found::Nothing(Gap(why)) => Err(held(why)),
        Found::ByName(namesakes) => Ok(Selected { host: only(namesakes, node, advice)?, is_by_name: true }),
        // Nothing makes a chosen name unique, so the machine must also be the one of that name.
        Found::ByCredential { host, namesakes } if is_admitted(&host) && host.names.chosen.as_ref() == Some(node) => {
            match only(namesakes, node, advice)? {
                same if same.id == host.id => Ok(Selected { host: same, is_by_name: false }),
                _ => Err(not_found(format!("{} is not listed under the name {node}", host.id))),
            }
        }
        Found::ByCredential { host, .. } => Ok(Selected { host: *host, is_by_name: false }),
    }
}

/// The one machine that may take `name`. A name can repeat across networks.
fn only(mut hosts: Vec<Host>, name: &NodeName, advice: &Advice<'_>) -> Result<Host, Box<Outcome>> {
    hosts.retain(|host| !matches!(names::of_node_name(name, host), Ownership::Foreign));
    let ids = |hosts: &[Host]| list(hosts.iter().map(|host| &host.id));
    if hosts.len() > 1 && !hosts.iter().any(is_admitted) {
        let message = format!("no allow entry admits any of the instances named {name} ({})", ids(&hosts));
        return Err(held(Objection::hold(Reason::INSTANCE_NOT_ALLOWED, message)));
    }
    if hosts.len() > 1 {
        hosts.retain(is_admitted);
    }
    match <[Host; 1]>::try_from(hosts) {
        Ok([host]) => Ok(host),
        Err(none) if none.is_empty() => Err(not_found(format!("no live instance is named {name}"))),
        // The proof may say which of them is asking.
        Err(several) if several.iter().any(|host| matches!(host.binding, Binding::Unconfirmed)) => {
            Err(Outcome::NeedsConfirmation.into())
        }
        Err(several) => {
            let fact = format!("several allowed instances are named {name} ({})", ids(&several));
            Err(held(hold_with_advice(Reason::INSTANCE_AMBIGUOUS, fact, advice)))
        }
    }
}

fn is_admitted(host: &Host) -> bool {
    matches!(host.admission, Admission::By(_))
}

fn not_found(message: String) -> Box<Outcome> {
    held(Objection::hold(Reason::INSTANCE_NOT_FOUND, message))
}

fn held(objection: Objection) -> Box<Outcome> {
    Outcome::Answer(objection.into()).into()
}
