//! Why a request is not approved, and what that makes of it.

mod reason;

pub use self::reason::Reason;
use crate::request::der::Malformed;
use crate::text::printable;
use crate::{ApiError, NodeName, NodeState};

/// Leaves room for a prefix within the 1 KiB that an Event's message may hold.
pub(crate) const MESSAGE_LIMIT: usize = 900;

/// What happens to a CSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}", self.as_str())]
pub enum Verdict {
    /// Proven: the CSR is approved.
    Approve,
    /// Provably false: the CSR is denied, which cannot be undone.
    Deny,
    /// Not proven, or not yet: the CSR stays pending and is looked at again.
    Hold,
    /// Not ours: the CSR is left alone.
    Ignore,
}

impl Verdict {
    /// The word used in logs, metrics and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Deny => "deny",
            Self::Hold => "hold",
            Self::Ignore => "ignore",
        }
    }
}

/// What could end a hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WakeOn {
    /// A new fact at the source of identity, which nothing tells us of.
    NewFacts,
    /// A change to this Node, which was seen in this state.
    Node(NodeName, Option<NodeState>),
    /// Only another request or another policy.
    Nothing,
}

/// Why a request is not approved. Its message is escaped and bounded for you.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    verdict: Verdict,
    reason: Reason,
    message: String,
    /// Where any advice begins in that.
    cause_ends: usize,
    /// Boxed, as an objection is the error of most of the rules.
    wake_on: Box<WakeOn>,
    /// Whether it finds that a name or an address which was asked for is not to be had.
    pub(crate) is_about_a_san: bool,
}

impl Objection {
    /// The request is provably false. A denial is final, so never base one on cached facts.
    pub fn deny(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Deny, reason, message.as_ref())
    }

    /// The request is not proven, or not yet. It stays pending and is judged again.
    pub fn hold(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Hold, reason, message.as_ref())
    }

    pub(crate) fn ignore(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Ignore, reason, message.as_ref())
    }

    fn new(verdict: Verdict, reason: Reason, message: &str) -> Self {
        let message = printable(message, MESSAGE_LIMIT);
        Self {
            verdict,
            reason,
            cause_ends: message.len(),
            message,
            wake_on: WakeOn::NewFacts.into(),
            is_about_a_san: false,
        }
    }

    /// A long cause is cut short to make room, so that no requester can push the fix out.
    pub(crate) fn with_advice(self, advice: &str) -> Self {
        let advice = printable(advice, MESSAGE_LIMIT / 2);
        let cause = printable(&self.message, MESSAGE_LIMIT - advice.len() - "; ".len());
        Self { cause_ends: self.cause_ends.min(cause.len()), message: format!("{cause}; {advice}"), ..self }
    }

    /// The denial of a request that has not a kubelet's shape.
    pub(crate) fn no_kubelets(reason: Reason, cause: impl AsRef<str>) -> Self {
        Self::deny(reason, cause)
            .with_advice("no kubelet asks so; give the program that did another signer, or take its credential away")
    }

    /// Says that no new fact can lift this hold. It is then looked at every 3 minutes, and not in
    /// every round.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { wake_on: WakeOn::Nothing.into(), ..self }
    }

    pub(crate) fn about_a_san(self) -> Self {
        Self { is_about_a_san: true, ..self }
    }

    /// Whether something could not be checked.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.reason == Reason::UNAVAILABLE
    }

    /// Whether it is a hold that a new fact at the source could end.
    pub(crate) fn awaits_facts(&self) -> bool {
        self.verdict == Verdict::Hold && *self.wake_on == WakeOn::NewFacts
    }

    /// Makes a hold of a denial, and says why.
    pub(crate) fn put_off(self, why: &str) -> Self {
        if self.is_denial() {
            Self::hold(self.reason, format!("{why}, so this is not denied: {}", self.message))
        } else {
            self
        }
    }

    pub(crate) fn until_change_of(self, node: &NodeName, seen: Option<NodeState>) -> Self {
        Self { wake_on: WakeOn::Node(node.clone(), seen).into(), ..self }
    }

    pub(crate) fn wake_on(&self) -> &WakeOn {
        &self.wake_on
    }

    /// Whether this is a denial rather than a hold.
    pub fn is_denial(&self) -> bool {
        self.verdict == Verdict::Deny
    }

    /// What it would make of the request if it stood alone.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The reason code.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// What was asked, what was expected and what to do.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The message without the [advice](crate::source::Gap::advice), which is about requests and not about Nodes.
    pub fn cause(&self) -> &str {
        self.message.get(..self.cause_ends).unwrap_or(&self.message)
    }
}

/// Puts denials first, then what could not be checked, then other holds. Equals keep their order, and
/// a repeat is dropped.
pub(crate) fn rank(objections: impl IntoIterator<Item = Objection>) -> Vec<Objection> {
    let mut ranked = Vec::new();
    for objection in objections {
        if !ranked.contains(&objection) {
            ranked.push(objection);
        }
    }
    ranked.sort_by_key(|objection| (!objection.is_denial(), !objection.is_unavailable()));
    ranked
}

impl From<Objection> for Vec<Objection> {
    fn from(objection: Objection) -> Self {
        vec![objection]
    }
}

impl From<Malformed> for Objection {
    fn from(Malformed(what): Malformed) -> Self {
        Self::no_kubelets(Reason::MALFORMED_REQUEST, what)
    }
}

/// Something could not be checked. This never approves and never denies.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Unavailable {
    message: String,
    kind: UnavailableKind,
}

/// Why something could not be checked, where that calls for a remedy of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnavailableKind {
    /// The approver's identity lacks a right.
    Forbidden,
    /// It could not take on the identity that it asks with, such as a role in another account.
    IdentityRefused,
    /// The message says what.
    Other,
}

impl Unavailable {
    /// Says what failed and, where that is known, how to mend it.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self::of_kind(UnavailableKind::Other, message)
    }

    /// The same for a failure of a known kind.
    pub fn of_kind(kind: UnavailableKind, message: impl AsRef<str>) -> Self {
        Self { message: printable(message.as_ref(), MESSAGE_LIMIT), kind }
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> UnavailableKind {
        self.kind
    }
}

impl From<ApiError> for Unavailable {
    fn from(error: ApiError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<Unavailable> for Objection {
    fn from(error: Unavailable) -> Self {
        Self::hold(Reason::UNAVAILABLE, error.message)
    }
}

#[test]
fn no_cause_is_long_enough_to_push_out_its_fix() {
    let denial = Objection::deny(Reason::BAD_SUBJECT, "\n".repeat(MESSAGE_LIMIT)).with_advice("mend it");
    assert_eq!(denial.message(), format!("{}; mend it", denial.cause()));
    assert!(denial.message().len() <= MESSAGE_LIMIT + "...".len());
}
