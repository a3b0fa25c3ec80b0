//! What a Node's own words are worth: whether a machine stands behind it, and which labels it is given for that.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Facts;
use super::host::{self, NoHost};
use crate::request::labels::{self, NodeLabels};
use crate::source::{Activity, Admission, Host};
use crate::text::quote;
use crate::{Objection, Reason, Request};

/// A Node outlives its machine by under a minute in a scale-in, and a source lists an address well within this.
pub(crate) const GRACE: Duration = Duration::from_mins(2);
/// A source can omit a machine for a moment, so it takes two looks this far apart to cost a Node its labels.
pub(crate) const SECOND_LOOK: Duration = Duration::from_secs(5);
/// A cloud controller corrects a Node's addresses every 5 minutes, and a machine that starts again may have new ones.
const AFTER_A_RESTART: SignedDuration = SignedDuration::from_mins(6);

/// What is known beside the facts of the serving request that the Node's kubelet would file.
pub(crate) struct Claims {
    pub(crate) is_ready: bool,
    /// The machine that its `providerID` names, and whether that one is gone.
    pub(crate) provider: Option<(String, bool)>,
    /// Whether the machine in its label is known to be gone, or it has no such label.
    pub(crate) is_labelled_one_gone: bool,
    /// Whether that machine's names may be missing at the source just now.
    pub(crate) may_labelled_one_lack_names: bool,
}

/// One look at one Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Inspection {
    /// Something could not be read, for this cause.
    Failed(String),
    /// The source does not know.
    Unknown,
    Revoked,
    /// No live, admitted machine has its name. It is certain if its last machine is gone, or is not admitted.
    NoMachine {
        why: String,
        is_certain: bool,
    },
    /// Its `providerID` is another machine's. That is a lie unless the Node is only left over from that one.
    OfAnother {
        why: String,
        is_a_lie: bool,
    },
    Verified {
        labels: BTreeMap<String, String>,
        /// The values that no label can hold.
        left_out: Vec<String>,
        false_address: Option<String>,
    },
}

pub(crate) fn inspect(request: &Request, facts: &Facts, claims: &Claims, now: Timestamp) -> Inspection {
    let who = &facts.who;
    if facts.is_revoked(request) {
        return Inspection::Revoked;
    }
    if let Some(cause) = facts.failure() {
        return Inspection::Failed(cause);
    }

    let why = who.objections().first().map_or("", Objection::cause).to_owned();
    let host = match who.host.as_deref() {
        Ok(host) if host.is_admitted() && host.names.all().any(|name| name == request.node()) => host,
        Ok(host) if host.unsettled().is_some() => return Inspection::Unknown,
        Ok(Host { admission: Admission::Refused(why), .. }) => {
            return Inspection::NoMachine { why: why.clone(), is_certain: true };
        }
        Ok(host) if host::may_yet_have_name(request.node(), host) => return Inspection::Unknown,
        Err(NoHost::NotKnown | NoHost::Ambiguous) => return Inspection::Unknown,
        Err(NoHost::NotListed) if claims.may_labelled_one_lack_names => return Inspection::Unknown,
        Err(NoHost::NotAdmitted) => return Inspection::NoMachine { why, is_certain: true },
        Ok(_) | Err(NoHost::NotListed) => {
            return Inspection::NoMachine { why, is_certain: claims.is_labelled_one_gone };
        }
    };
    let id = &host.id;
    if let Some((other, is_gone)) = claims.provider.as_ref().filter(|(other, _)| other != id) {
        let why = format!("its providerID names {}, and its name is that of {id}", quote(other));
        return Inspection::OfAnother { why, is_a_lie: claims.is_ready || !is_gone };
    }

    let is_running =
        claims.is_ready && !matches!(host.activity, Activity::Inactive(_)) && !has_just_restarted(host, now);
    let false_address = super::judge(request, facts).into_iter().find(|it| it.is_about_a_san);
    let false_address = false_address.filter(|_| is_running && host.unsettled().is_none());
    let own = [("machine", Some(id)), ("group", host.place.group.as_ref())];
    let own = own.into_iter().filter_map(|(key, value)| Some((format!("{}{key}", NodeLabels::PREFIX), value?.clone())));
    let (own, left_out): (Vec<_>, Vec<_>) = own.partition(|(_, value)| labels::is_value(value));
    Inspection::Verified {
        labels: own.into_iter().chain(host.labels.iter().map(|(key, value)| (key.clone(), value.clone()))).collect(),
        left_out: left_out.into_iter().map(|(key, value)| format!("{key}={}", quote(&value))).collect(),
        false_address: false_address.map(|it| it.message().to_owned()),
    }
}

fn has_just_restarted(host: &Host, now: Timestamp) -> bool {
    host.started.zip(host.first_started).is_some_and(|(started, first)| {
        started.duration_since(first) > SignedDuration::from_mins(1) && now.duration_since(started) < AFTER_A_RESTART
    })
}

impl Inspection {
    /// What it comes to once it has lasted for [`GRACE`], or for less where it is [due](Self::is_due) at once.
    pub(crate) fn finding(&self, is_ready: bool) -> Option<Objection> {
        match self {
            Self::NoMachine { why, .. } if is_ready => {
                Some(Objection::hold(Reason::NO_MACHINE, format!("it is Ready, and {why}")))
            }
            Self::OfAnother { why, is_a_lie: true } => Some(Objection::hold(Reason::FALSE_PROVIDER_ID, why)),
            Self::Verified { false_address: Some(why), .. } => Some(Objection::hold(Reason::FALSE_ADDRESS, why)),
            _ => None,
        }
    }

    pub(crate) fn tells_nothing(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Unknown)
    }

    /// The reason that it is on its way to, whose time is counted.
    pub(crate) fn mismatch(&self) -> Option<Reason> {
        self.finding(true).map(|it| it.reason())
    }

    pub(crate) fn is_due(&self, lasted: Duration) -> bool {
        lasted >= GRACE || matches!(self, Self::OfAnother { .. })
    }

    /// The approver's labels that the Node should have, or `None` to leave those that it has.
    pub(crate) fn labels(&self, lasted: Duration) -> Option<BTreeMap<String, String>> {
        match self {
            Self::Failed(_) | Self::Unknown => None,
            Self::NoMachine { is_certain, .. } => {
                (lasted >= if *is_certain { SECOND_LOOK } else { GRACE }).then(BTreeMap::new)
            }
            Self::Revoked | Self::OfAnother { .. } => Some(BTreeMap::new()),
            Self::Verified { labels, .. } => Some(labels.clone()),
        }
    }
}

#[test]
fn a_node_with_no_machine_loses_its_labels_at_the_second_look_only_if_that_is_certain() {
    for (is_certain, due) in [(true, SECOND_LOOK), (false, GRACE)] {
        let inspection = Inspection::NoMachine { why: String::new(), is_certain };
        assert_eq!([due - Duration::from_millis(1), due].map(|it| inspection.labels(it).is_some()), [false, true]);
    }
}
