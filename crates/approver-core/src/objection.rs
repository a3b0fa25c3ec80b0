//! Why a request is not approved, and what that makes of it.

use std::fmt;

use crate::text::printable;
use crate::{NodeName, NodeState};

/// Leaves room for a prefix within the 1 KiB that an Event's message may hold.
pub(crate) const MESSAGE_LIMIT: usize = 900;

/// What happens to a CSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A stable code for why a verdict was reached.
///
/// Codes are `'static` because they become metric labels, which a requester must not choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reason(&'static str);

impl Reason {
    /// The request is proven.
    pub const AUTO_APPROVED: Self = Self("AutoApproved");
    /// Something that the verdict depends on could not be checked.
    pub const UNAVAILABLE: Self = Self("Unavailable");

    /// The CSR is for a signer that this approver does not serve.
    pub const OTHER_SIGNER: Self = Self("OtherSigner");
    /// The CSR is approved, denied, failed or issued.
    pub const ALREADY_DECIDED: Self = Self("AlreadyDecided");
    /// A serving certificate was asked for by someone who is not a node.
    pub const NOT_A_NODE: Self = Self("NotANode");
    /// The node's name matches an ignored pattern.
    pub const EXCLUDED: Self = Self("Excluded");

    /// The request is not exactly one well-formed, self-signed PKCS#10 structure.
    pub const MALFORMED_REQUEST: Self = Self("MalformedRequest");
    /// The subject is not exactly a node's.
    pub const BAD_SUBJECT: Self = Self("BadSubject");
    /// The usages are not a kubelet's.
    pub const BAD_USAGES: Self = Self("BadUsages");
    /// The key or the signature's hash is not on the accepted list.
    pub const WEAK_KEY: Self = Self("WeakKey");
    /// The key is of a type that is neither accepted nor known to be weak.
    pub const UNKNOWN_KEY_TYPE: Self = Self("UnknownKeyType");
    /// The number or type of SANs is wrong for this signer.
    pub const FORBIDDEN_SAN: Self = Self("ForbiddenSan");
    /// The lifetime asked for is over the limit.
    pub const EXPIRATION_TOO_LONG: Self = Self("ExpirationTooLong");

    /// Nothing binds the requester to the machine that it names.
    pub const REQUESTER_NOT_PROVEN: Self = Self("RequesterNotProven");
    /// The requester is known, and is someone else.
    pub const REQUESTER_MISMATCH: Self = Self("RequesterMismatch");
    /// No live machine has the name or id, or the verdict needs a fact that the source has yet to list.
    pub const INSTANCE_NOT_FOUND: Self = Self("InstanceNotFound");
    /// The policy does not admit the machine.
    pub const INSTANCE_NOT_ALLOWED: Self = Self("InstanceNotAllowed");
    /// More than one admitted machine has the name.
    pub const INSTANCE_AMBIGUOUS: Self = Self("InstanceAmbiguous");
    /// The machine is stopped, in reserve, or on its way out.
    pub const INSTANCE_NOT_ACTIVE: Self = Self("InstanceNotActive");
    /// A shared token was used too long after the machine's start.
    pub const LAUNCH_WINDOW_PASSED: Self = Self("LaunchWindowPassed");
    /// A request that names no machine was filed before the machine of its name started.
    pub const REQUEST_PREDATES_INSTANCE: Self = Self("RequestPredatesInstance");
    /// No word that counts says that a SAN is the machine's own, or that it is not.
    pub const SAN_NOT_LISTED: Self = Self("SanNotListed");
    /// A name is the machine's own but for its domain.
    pub const UNKNOWN_DOMAIN: Self = Self("UnknownDomain");
    /// A SAN is not the machine's own.
    pub const SAN_NOT_OWNED: Self = Self("SanNotOwned");
    /// A SAN is one by which clients may reach the API server.
    pub const SAN_RESERVED: Self = Self("SanReserved");
    /// A bootstrap would give a running node a second identity.
    pub const NODE_EXISTS: Self = Self("NodeExists");
    /// A renewal is for a Node that does not exist.
    pub const NODE_MISSING: Self = Self("NodeMissing");

    /// The request was made with another machine's certificate.
    pub const CREDENTIAL_MISMATCH: Self = Self("CredentialMismatch");
    /// The request was made with a certificate that is on no record.
    pub const CREDENTIAL_UNKNOWN: Self = Self("CredentialUnknown");
    /// The name or the machine is revoked.
    pub const REVOKED: Self = Self("Revoked");
    /// The machine's record is full.
    pub const TOO_MANY_CERTIFICATES: Self = Self("TooManyCertificates");

    /// The node's name does not match the configured pattern.
    pub const NODE_NAME_NOT_ALLOWED: Self = Self("NodeNameNotAllowed");
    /// An address is outside the configured prefixes.
    pub const IP_NOT_ALLOWED: Self = Self("IpNotAllowed");
    /// DNS disagrees with the request.
    pub const DNS_MISMATCH: Self = Self("DnsMismatch");
    /// A SAN is not one of the machine's primary ones.
    pub const ADDRESS_NOT_PRIMARY: Self = Self("AddressNotPrimary");

    /// A Node is Ready, and no live, admitted machine has its name.
    pub const NO_MACHINE: Self = Self("NoMachine");
    /// A Node's `providerID` is another machine's.
    pub const FALSE_PROVIDER_ID: Self = Self("FalseProviderId");
    /// A Node reports an address for which it would get no certificate.
    pub const FALSE_ADDRESS: Self = Self("FalseAddress");

    /// A reason of your own. Use `UpperCamelCase`, as Kubernetes does.
    pub const fn new(code: &'static str) -> Self {
        Self(code)
    }

    /// The code, as it appears in conditions, Events, logs and metrics.
    pub const fn code(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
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
        Self { verdict, reason, cause_ends: message.len(), message, wake_on: WakeOn::NewFacts.into() }
    }

    pub(crate) fn with_advice(self, advice: &str) -> Self {
        Self { message: printable(&format!("{}; {advice}", self.message), MESSAGE_LIMIT), ..self }
    }

    /// Says that no new fact can lift this hold. It is then looked at every 3 minutes, and not in
    /// every round.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { wake_on: WakeOn::Nothing.into(), ..self }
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

    /// The first denial, or else the first `Unavailable`, or else the first hold.
    pub fn strongest(objections: impl IntoIterator<Item = Self>) -> Option<Self> {
        rank(objections).into_iter().next()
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
    ranked.sort_by_key(|objection| (!objection.is_denial(), objection.reason() != Reason::UNAVAILABLE));
    ranked
}

impl From<Objection> for Vec<Objection> {
    fn from(objection: Objection) -> Self {
        vec![objection]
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

impl From<Unavailable> for Objection {
    fn from(error: Unavailable) -> Self {
        Self::hold(Reason::UNAVAILABLE, error.message)
    }
}
