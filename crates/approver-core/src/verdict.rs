//! What verifiers and checks may answer, and the decision that their answers add up to.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use crate::rules::identity::recording::Grant;
use crate::rules::rank::rank;
use crate::text::printable;
use crate::{Kind, NodeName, NodeState, San};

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
    /// A name is the machine's own but for its domain.
    pub const UNKNOWN_DOMAIN: Self = Self("UnknownDomain");
    /// A SAN is not the machine's own.
    pub const SAN_NOT_OWNED: Self = Self("SanNotOwned");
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

/// What could end a hold, and so when it is worth another look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Lift {
    /// A new fact at the source of identity, which nothing tells us of.
    Facts,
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
    /// Boxed, as an objection is the error of most of the rules.
    lift: Box<Lift>,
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
        Self { verdict, reason, message: printable(message, MESSAGE_LIMIT), lift: Lift::Facts.into() }
    }

    /// Says that no new fact can lift this hold. It is then looked at every 3 minutes, and not in
    /// every round.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { lift: Lift::Nothing.into(), ..self }
    }

    pub(crate) fn until_change_of(self, node: &NodeName, seen: Option<NodeState>) -> Self {
        Self { lift: Lift::Node(node.clone(), seen).into(), ..self }
    }

    pub(crate) fn lift(&self) -> &Lift {
        &self.lift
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

    /// The first denial, or else the first `Unavailable`, or else the first hold.
    pub fn strongest(objections: impl IntoIterator<Item = Self>) -> Option<Self> {
        rank(objections).into_iter().next()
    }
}

impl From<Objection> for Vec<Objection> {
    fn from(objection: Objection) -> Self {
        vec![objection]
    }
}

/// Something could not be checked. This never approves and never denies.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

impl Unavailable {
    /// Says what failed and, where that is known, how to mend it.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref(), MESSAGE_LIMIT))
    }
}

impl From<Unavailable> for Objection {
    fn from(error: Unavailable) -> Self {
        Self::hold(Reason::UNAVAILABLE, error.0)
    }
}

/// What a verifier learned about the machine behind a request, for logs, checks and records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// Its id at the source of identity. To be [recorded](crate::identity), it must be valid as a Node's name.
    pub instance: Option<String>,
    /// The group that it belongs to.
    pub group: Option<String>,
    /// Its latest start.
    pub started: Option<Timestamp>,
    /// Its main names and addresses, as opposed to those that it holds for pods.
    pub primary_sans: Vec<San>,
    /// The addresses that the source itself lists for it, as opposed to those that only lie in an allowed range.
    pub listed_addresses: Vec<IpAddr>,
    /// Every node name that it may take. Without these, a revoked machine that has no record is held only under the
    /// name that was revoked.
    pub names: Vec<NodeName>,
    /// Its first start, where that may differ. With neither time, its Node's creation stands for it.
    pub launched: Option<Timestamp>,
    /// The account that owns it.
    pub account: Option<String>,
    /// Its region.
    pub region: Option<String>,
    /// The part of the policy that admits it.
    pub allowed_by: Option<String>,
    /// The kind of proof that the requester showed.
    pub proof: Option<String>,
    /// Whether others could show that proof too. Such a requester never replaces a Ready Node.
    pub has_weak_proof: bool,
}

impl Machine {
    /// A machine of which only the id is known.
    pub fn named(id: impl Into<String>) -> Self {
        Self { instance: Some(id.into()), ..Self::default() }
    }
}

/// A verifier's answer: [`Answer::proven`], or an [`Objection`] turned `into()` one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// How the request is proven. Without this it is not, even if nothing objects.
    proof: Option<String>,
    /// The strongest first.
    objections: Vec<Objection>,
    pub(crate) machine: Machine,
}

impl Answer {
    /// The requester is the machine that it names and owns every SAN. `how` is kept in the CSR.
    pub fn proven(how: impl AsRef<str>) -> Self {
        Self { proof: Some(printable(how.as_ref(), MESSAGE_LIMIT)), ..Self::unproven(Vec::new()) }
    }

    /// The request is not proven, for all these reasons.
    pub fn unproven(objections: Vec<Objection>) -> Self {
        Self { proof: None, objections: rank(objections), machine: Machine::default() }
    }

    /// Names the machine that the answer is about.
    #[must_use]
    pub fn about(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    /// The strongest objection, if there is any.
    pub fn objection(&self) -> Option<&Objection> {
        self.objections.first()
    }

    pub(crate) fn is_proven(&self) -> bool {
        self.proof.is_some()
    }

    pub(crate) fn objections(&self) -> &[Objection] {
        &self.objections
    }

    /// Replaces the objections.
    pub(crate) fn with_objections(self, objections: Vec<Objection>) -> Self {
        Self { objections: rank(objections), ..self }
    }
}

impl From<Objection> for Answer {
    fn from(objection: Objection) -> Self {
        Self::unproven(vec![objection])
    }
}

/// The outcome of judging one CSR.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What should happen to it.
    pub verdict: Verdict,
    /// Why, as a code.
    pub reason: Reason,
    /// Why, for a person: one line of printable ASCII.
    pub message: String,
    /// What kind of request it is, if it is for a kubelet signer.
    pub kind: Option<Kind>,
    /// The node that it names, if it parsed.
    pub node: Option<NodeName>,
    /// The id of the machine that was judged, if one was found.
    pub instance: Option<String>,
    /// That machine's group.
    pub group: Option<String>,
    /// Every objection that was raised. The first gave the verdict.
    pub objections: Vec<Objection>,
    pub(crate) lift: Lift,
    pub(crate) started: Option<Timestamp>,
    /// Set if the verifier has proven it and named its machine, whatever else objects.
    pub(crate) grant: Option<Arc<Grant>>,
}

impl Decision {
    pub(crate) fn new(answer: Answer, kind: Option<Kind>, node: Option<NodeName>) -> Self {
        let Objection { verdict, reason, message, lift } = match (answer.objections.first(), answer.proof) {
            (Some(strongest), _) => strongest.clone(),
            (None, Some(how)) => Objection {
                verdict: Verdict::Approve,
                reason: Reason::AUTO_APPROVED,
                message: how,
                lift: Lift::Nothing.into(),
            },
            (None, None) => Unavailable::new("the verifier gave neither a proof nor an objection").into(),
        };
        let Machine { instance, group, started, .. } = answer.machine;
        Self {
            verdict,
            reason,
            message,
            kind,
            node,
            instance,
            group,
            objections: answer.objections,
            lift: *lift,
            started,
            grant: None,
        }
    }
}
