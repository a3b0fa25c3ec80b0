//! From the bytes of a CSR to a [`Request`]. This reads strictly, and [`rules`](crate::rules) judge.

pub(crate) mod authorship;
pub(crate) mod csr;
pub(crate) mod der;
pub(crate) mod fingerprint;
pub(crate) mod labels;
pub(crate) mod name;
pub(crate) mod pattern;
pub(crate) mod pkcs10;
pub(crate) mod prefix;
mod requester;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use kube::ResourceExt;

use self::csr::{ANNOTATION_PREFIX, CLIENT_SIGNER, CertificateSigningRequest, SERVING_SIGNER};
use self::fingerprint::Fingerprint;
pub use self::requester::Requester;
use crate::text::quote;
use crate::{DnsName, Invalid, NodeName};

pub(crate) const NODE_USER_PREFIX: &str = "system:node:";
pub(crate) const TOKEN_USER_PREFIX: &str = "system:bootstrap:";
pub(crate) const NODES_GROUP: &str = "system:nodes";

/// What a kubelet is asking for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A client certificate, asked for with anything but a node's certificate.
    Bootstrap,
    /// A client certificate, asked for with the previous one.
    Renewal,
    /// A certificate for the kubelet's own HTTPS port.
    Serving,
}

impl Kind {
    /// The key in `spec.extra` that marks a requester as a token's, whatever its username. This is all
    /// that the core knows of any cloud: aws-iam-authenticator sets it, and gives tokens a node's
    /// username. Such a requester has no certificate to renew.
    pub const TOKEN_EXTRA: &str = "arn";

    /// The kind of a CSR, or `None` if it is not for a kubelet signer.
    pub fn of(csr: &CertificateSigningRequest) -> Option<Self> {
        let by_token = csr.spec.extra.as_ref().is_some_and(|extra| extra.contains_key(Self::TOKEN_EXTRA));
        match csr.spec.signer_name.as_str() {
            SERVING_SIGNER => Some(Self::Serving),
            CLIENT_SIGNER if has_node_username(csr) && !by_token => Some(Self::Renewal),
            CLIENT_SIGNER => Some(Self::Bootstrap),
            _ => None,
        }
    }

    /// The word used in logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bootstrap => "bootstrap",
            Self::Renewal => "renewal",
            Self::Serving => "serving",
        }
    }
}

/// A subject alternative name, in the form in which it is compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum San {
    /// A name in lower case, less one trailing dot. It is ASCII, and need not be a valid name.
    Dns(String),
    /// An address. An IPv4-mapped IPv6 address is IPv4, as it will be in the certificate.
    Ip(IpAddr),
}

impl San {
    /// An address if `text` reads as one, and otherwise a name.
    pub fn parse(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Dns(DnsName::fold(text)), |ip: IpAddr| Self::Ip(ip.to_canonical()))
    }

    /// The address, if it is one.
    pub fn address(&self) -> Option<IpAddr> {
        if let Self::Ip(address) = self { Some(*address) } else { None }
    }
}

impl fmt::Display for San {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => f.write_str(&quote(name)),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}

/// A CSR with a kubelet's shape. Only the approver makes one, so holding one proves that much.
#[derive(Clone)]
pub struct Request {
    kind: Kind,
    node: NodeName,
    sans: Vec<San>,
    requester: Requester,
    annotations: BTreeMap<String, String>,
    sha256: Vec<u8>,
    created: Option<Timestamp>,
    pub(crate) uid: String,
}

impl Request {
    pub(crate) fn new(csr: &CertificateSigningRequest, kind: Kind, node: NodeName, sans: Vec<San>, der: &[u8]) -> Self {
        let ours = csr.annotations().iter().filter(|(key, _)| key.starts_with(ANNOTATION_PREFIX));
        Self {
            kind,
            node,
            sans,
            requester: Requester::of(csr),
            annotations: ours.map(|(key, value)| (key.clone(), value.clone())).collect(),
            sha256: pkcs10::sha256(der),
            created: csr.creation_timestamp().map(|time| time.0),
            uid: csr.uid().unwrap_or_default(),
        }
    }

    /// A renewal as `node` itself would file it, to learn which machine has that name and whether it passes.
    pub(crate) fn by_node(node: &NodeName) -> Self {
        let mut csr = CertificateSigningRequest::default();
        csr.spec.username = Some(format!("{NODE_USER_PREFIX}{node}"));
        csr.spec.groups = Some(vec![NODES_GROUP.to_owned()]);
        Self::new(&csr, Kind::Renewal, node.clone(), Vec::new(), &[])
    }

    /// The serving request that its kubelet would file for these names and addresses.
    pub(crate) fn serving_by_node(node: &NodeName, sans: Vec<San>) -> Self {
        Self { kind: Kind::Serving, sans, ..Self::by_node(node) }
    }

    /// What is being asked for.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The node named in the subject. The requester chose it.
    pub fn node(&self) -> &NodeName {
        &self.node
    }

    /// The names and addresses asked for: none for a client, at least one for a server.
    pub fn sans(&self) -> &[San] {
        &self.sans
    }

    /// Who filed the CSR, according to the API server.
    pub fn requester(&self) -> &Requester {
        &self.requester
    }

    /// The certificate that a node made it with, if the API server says.
    pub(crate) fn presented(&self) -> Option<Result<Fingerprint, Invalid>> {
        self.requester.certificate().filter(|_| self.kind != Kind::Bootstrap)
    }

    /// When the API server stored the CSR. One from a file may not say.
    pub fn created(&self) -> Option<Timestamp> {
        self.created
    }

    /// An annotation under `kube-approver.io/`; no other is kept. The requester chose it.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// The SHA-256 of the request's DER, to which a proof can be bound.
    pub fn sha256(&self) -> &[u8] {
        &self.sha256
    }
}

/// Leaves out the annotations, which may hold a proof.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("kind", &self.kind)
            .field("node", &self.node)
            .field("sans", &self.sans)
            .field("requester", &self.requester)
            .finish_non_exhaustive()
    }
}

pub(crate) fn has_node_username(csr: &CertificateSigningRequest) -> bool {
    csr.spec.username.as_ref().is_some_and(|name| name.starts_with(NODE_USER_PREFIX))
}
