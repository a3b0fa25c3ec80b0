//! Rule 5, for an address that only the guest reports. A machine that was taken over reports whatever it likes, so its
//! word yields to a record, and to another guest's.

use std::net::IpAddr;

use crate::source::host::{Host, SelfReported};
use crate::{Objection, Reason, Request};

/// Whose latest serving certificate on record has an address.
pub(crate) struct OnRecord {
    pub(crate) address: IpAddr,
    /// The machine that is being judged, or one that is not known to be gone.
    pub(crate) machine: String,
}

/// Those that the request asks for, and that no better word gives it.
pub(crate) fn asked<'a>(request: &'a Request, host: &'a Host) -> impl Iterator<Item = &'a SelfReported> {
    let is_asked = |it: &&SelfReported| request.sans().iter().any(|san| san.address() == Some(it.address));
    host.addresses.self_reported.iter().filter(is_asked)
}

pub(super) fn check(request: &Request, host: &Host, records: &[OnRecord]) -> Option<Objection> {
    asked(request, host).find_map(|SelfReported { address, rival }| {
        let holders = || records.iter().filter(|it| it.address == *address).map(|it| &it.machine);
        let doubt = match (holders().find(|machine| **machine != host.id), rival) {
            (Some(other), _) => format!("it is on the record of {other}"),
            (None, Some(other)) if holders().next().is_none() => format!("{other} reports it too"),
            (None, _) => return None,
        };
        let message =
            format!("only the guest {} says that {address} is its own, and {doubt}; find out which lies", host.id);
        Some(Objection::hold(Reason::SAN_NOT_LISTED, message))
    })
}
