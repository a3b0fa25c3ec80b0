//! Rule 5, for an address that only the guest reports. A machine that was taken over reports whatever it likes, so its
//! word yields to a record, and to another guest's.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use super::Advice;
use crate::source::{Gap, Host, SelfReported};
use crate::{Objection, Reason, Request};

/// Whose latest serving certificate on record has an address.
pub(crate) struct OnRecord {
    pub(crate) address: IpAddr,
    /// The machine that is being judged, or one that is not known to be gone or to have given it up.
    pub(crate) machine: String,
}

/// Those that the request asks for, and that no better word gives it.
pub(crate) fn asked<'a>(request: &'a Request, host: &'a Host) -> impl Iterator<Item = &'a SelfReported> {
    let asked = LazyLock::new(|| BTreeSet::from_iter(request.sans()));
    host.addresses
        .self_reported
        .iter()
        .filter(move |it| asked.contains(&it.san) && !it.san.is_within(&host.addresses.ranges))
}

pub(super) fn check(request: &Request, host: &Host, records: &[OnRecord], advice: &Advice<'_>) -> Option<Objection> {
    asked(request, host).find_map(|SelfReported { san, rival }| {
        let holders = || records.iter().filter(|it| Some(it.address) == san.address()).map(|it| &it.machine);
        let cause = match (holders().find(|machine| **machine != host.id), rival) {
            (Some(other), _) => format!("it is on the record of {other}"),
            (None, Some(other)) if holders().next().is_none() => format!("{other} reports it too"),
            (None, _) => return None,
        };
        let gap = Gap::unlisted(format!("only the guest {} says that {san} is its own, and {cause}", host.id));
        Some(gap.advice(advice(Reason::SAN_NOT_LISTED).unwrap_or("find out which lies")).0)
    })
}
