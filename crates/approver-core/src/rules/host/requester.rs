//! Rule 3: finding a machine shows that it exists, not that it asked.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Advice, hold_with_advice};
use crate::source::{Binding, Host, Proof};
use crate::{Kind, Objection, Reason, Request};

/// How far ahead of our clock a source's may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// Allows for the clocks of the API server and the source. No kubelet starts this soon after its machine.
const FILING_SKEW: SignedDuration = SignedDuration::from_secs(10);

const NODE_CREDENTIAL: Proof = Proof { code: "NodeCredential", phrase: "its own certificate" };
const SHARED_TOKEN: Proof = Proof { code: "SharedToken", phrase: "a shared token within the launch window" };

/// A node's credential proves it, unless the source has found something against the requester.
pub(super) fn with_node_credential(request: &Request, binding: Binding) -> Binding {
    let is_the_node = request.kind() != Kind::Bootstrap && request.requester().node() == Some(request.node().as_str());
    let is_spoilt = matches!(binding, Binding::Another(_) | Binding::Flawed(_));
    if is_the_node && !is_spoilt { Binding::Proven(NODE_CREDENTIAL) } else { binding }
}

/// What an approval would rest on.
pub(crate) fn proof(binding: &Binding) -> Option<Proof> {
    match binding {
        Binding::Proven(proof) | Binding::ProvenUntilJoined(proof) => Some(*proof),
        Binding::SharedToken { .. } => Some(SHARED_TOKEN),
        Binding::SharedTokenOnce => Some(Proof { phrase: "a shared token, for its first join", ..SHARED_TOKEN }),
        Binding::Unconfirmed | Binding::Another(_) | Binding::Flawed(_) | Binding::NotYet(_) | Binding::None(_) => None,
    }
}

pub(super) fn check_binding(host: &Host, now: Timestamp, advice: &Advice<'_>) -> Option<Objection> {
    let not_proven = |why| Objection::hold(Reason::REQUESTER_NOT_PROVEN, why);
    match &host.binding {
        Binding::Proven(_) | Binding::ProvenUntilJoined(_) | Binding::SharedTokenOnce | Binding::Unconfirmed => None,
        Binding::SharedToken { window } => check_launch_window(host, *window, now, advice),
        Binding::Another(why) => Some(
            Objection::deny(Reason::REQUESTER_MISMATCH, why)
                .with_advice("take that credential away, and give each machine one that names only itself"),
        ),
        Binding::NotYet(why) => Some(not_proven(why)),
        Binding::Flawed(why) | Binding::None(why) => Some(not_proven(why).lasting()),
    }
}

fn check_launch_window(host: &Host, window: Duration, now: Timestamp, advice: &Advice<'_>) -> Option<Objection> {
    let ages = -CLOCK_SKEW..=SignedDuration::try_from(window).unwrap_or(SignedDuration::MAX);
    if host.started.is_some_and(|start| ages.contains(&now.duration_since(start))) {
        return None;
    }
    let fact = format!(
        "{} was launched at {}, and a shared token is good for {} after that",
        host.id,
        host.started.map_or_else(|| "an unknown time".to_owned(), |start| start.to_string()),
        humantime::format_duration(window)
    );
    Some(hold_with_advice(Reason::LAUNCH_WINDOW_PASSED, fact, advice))
}

/// A request that is found by name alone may be from that name's last holder, or lie in wait for its next.
pub(super) fn check_filed_after_start(request: &Request, host: &Host) -> Option<Objection> {
    let will_name_its_machine = matches!(host.binding, Binding::Unconfirmed);
    let (filed, start) = (request.created()?, host.started?);
    (!will_name_its_machine && start.duration_since(filed) > FILING_SKEW).then(|| {
        let message = format!(
            "the request was filed at {filed}, and {} was launched at {start}; \
             delete it, and its own kubelet will file another",
            host.id
        );
        Objection::hold(Reason::REQUEST_PREDATES_INSTANCE, message).lasting()
    })
}
