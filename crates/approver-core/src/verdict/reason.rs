//! The codes that say why a verdict was reached.

/// A stable code for why a verdict was reached.
///
/// Codes are `'static` because they become metric labels, which a requester must not choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub struct Reason(&'static str);

impl Reason {
    /// The request is proven.
    pub const AUTO_APPROVED: Self = Self("AutoApproved");
    /// Something that the verdict depends on could not be checked.
    pub const UNAVAILABLE: Self = Self("Unavailable");

    /// The CSR is for a signer that this approver does not serve.
    pub(crate) const OTHER_SIGNER: Self = Self("OtherSigner");
    /// The CSR is approved, denied, failed or issued.
    pub(crate) const ALREADY_DECIDED: Self = Self("AlreadyDecided");
    /// A serving certificate was asked for by someone who is not a node.
    pub(crate) const NOT_A_NODE: Self = Self("NotANode");
    /// The node's name matches an ignored pattern.
    pub(crate) const EXCLUDED: Self = Self("Excluded");

    /// The request is not exactly one well-formed, self-signed PKCS#10 structure.
    pub(crate) const MALFORMED_REQUEST: Self = Self("MalformedRequest");
    /// The subject is not exactly a node's.
    pub(crate) const BAD_SUBJECT: Self = Self("BadSubject");
    /// The usages are not a kubelet's.
    pub(crate) const BAD_USAGES: Self = Self("BadUsages");
    /// The key or the signature's hash is not on the accepted list.
    pub(crate) const WEAK_KEY: Self = Self("WeakKey");
    /// The key is of a type that is neither accepted nor known to be weak.
    pub(crate) const UNKNOWN_KEY_TYPE: Self = Self("UnknownKeyType");
    /// The number or type of SANs is wrong for this signer.
    pub const FORBIDDEN_SAN: Self = Self("ForbiddenSan");
    /// The lifetime asked for is over the limit.
    pub(crate) const EXPIRATION_TOO_LONG: Self = Self("ExpirationTooLong");

    /// Nothing binds the requester to the machine that it names.
    pub const REQUESTER_NOT_PROVEN: Self = Self("RequesterNotProven");
    /// The requester is known, and is someone else.
    pub(crate) const REQUESTER_MISMATCH: Self = Self("RequesterMismatch");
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
    pub(crate) const TOO_MANY_CERTIFICATES: Self = Self("TooManyCertificates");

    /// The node's name does not match the configured pattern.
    pub const NODE_NAME_NOT_ALLOWED: Self = Self("NodeNameNotAllowed");
    /// An address is outside the configured prefixes.
    pub const IP_NOT_ALLOWED: Self = Self("IpNotAllowed");
    /// DNS disagrees with the request.
    pub const DNS_MISMATCH: Self = Self("DnsMismatch");
    /// A SAN is not one of the machine's primary ones.
    pub const ADDRESS_NOT_PRIMARY: Self = Self("AddressNotPrimary");

    /// A Node is Ready, and no live, admitted machine has its name.
    pub(crate) const NO_MACHINE: Self = Self("NoMachine");
    /// A Node's `providerID` is another machine's.
    pub const FALSE_PROVIDER_ID: Self = Self("FalseProviderId");
    /// A Node reports an address for which it would get no certificate.
    pub(crate) const FALSE_ADDRESS: Self = Self("FalseAddress");

    /// A reason of your own. Use `UpperCamelCase`, as Kubernetes does.
    pub const fn new(code: &'static str) -> Self {
        Self(code)
    }

    /// The code, as it appears in conditions, Events, logs and metrics.
    pub const fn code(self) -> &'static str {
        self.0
    }
}
