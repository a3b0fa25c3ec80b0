//! Fakes for tests that need no cluster. They panic on misuse, as test helpers should.

pub mod conformance;

use std::collections::HashMap;

use async_trait::async_trait;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use crate::csr::{self, CLIENT_SIGNER, CertificateSigningRequest, SERVING_SIGNER};
use crate::request::{NODE_USER_PREFIX, NODES_GROUP};
use crate::source::Host;
use crate::{Answer, Check, Context, NodeState, Objection, Request, Unavailable, Verifier};

/// Builds a CSR as the API server would store it, signed with a new P-256 key like a kubelet's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Csr(CertificateSigningRequest);

impl Csr {
    /// A first client certificate for `node`, asked for with a shared bootstrap token.
    pub fn bootstrap(node: &str) -> Self {
        Self::new(CLIENT_SIGNER, node, Vec::new()).by("system:bootstrap:abcdef", ["system:bootstrappers"])
    }

    /// The next client certificate for `node`, asked for by that node.
    pub fn renewal(node: &str) -> Self {
        Self::new(CLIENT_SIGNER, node, Vec::new()).by_node(node)
    }

    /// A serving certificate with these names and addresses, asked for by `node`.
    pub fn serving(node: &str, sans: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(SERVING_SIGNER, node, sans.into_iter().map(Into::into).collect()).by_node(node)
    }

    fn new(signer: &str, node: &str, sans: Vec<String>) -> Self {
        let mut params = CertificateParams::new(sans).expect("SANs are ASCII");
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, format!("{NODE_USER_PREFIX}{node}"));
        let request =
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).and_then(|key| params.serialize_request(&key)?.pem());
        Self(csr::new(signer, request.expect("a new key can sign")))
            .named(&format!("csr-{:012x}", fastrand::u64(..1 << 48)))
    }

    /// Sets the object's name, which is random otherwise.
    pub fn named(mut self, name: &str) -> Self {
        self.0.metadata.name = Some(name.to_owned());
        self
    }

    /// Replaces the requester's username and groups.
    pub fn by(mut self, username: &str, groups: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.spec.username = Some(username.to_owned());
        self.0.spec.groups = Some(groups.into_iter().map(Into::into).collect());
        self
    }

    /// Makes `node` the requester.
    pub fn by_node(self, node: &str) -> Self {
        self.by(&format!("{NODE_USER_PREFIX}{node}"), [NODES_GROUP])
    }

    /// Adds the requester to a group.
    pub fn group(mut self, group: &str) -> Self {
        self.0.spec.groups.get_or_insert_default().push(group.to_owned());
        self
    }

    /// Adds a value to the requester's extras.
    pub fn extra(mut self, key: &str, value: &str) -> Self {
        self.0.spec.extra.get_or_insert_default().entry(key.to_owned()).or_default().push(value.to_owned());
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0.metadata.annotations.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        self
    }

    /// Replaces the usages.
    pub fn usages(mut self, usages: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.spec.usages = Some(usages.into_iter().map(Into::into).collect());
        self
    }

    /// Asks for a lifetime.
    pub fn expiration_seconds(mut self, seconds: i32) -> Self {
        self.0.spec.expiration_seconds = Some(seconds);
        self
    }

    /// Replaces the PEM with any bytes.
    pub fn request(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.0.spec.request.0 = pem.into();
        self
    }

    /// The object.
    pub fn build(self) -> CertificateSigningRequest {
        self.0
    }
}

/// A cluster with no Nodes. Insert into it to add some.
pub fn no_nodes() -> HashMap<String, NodeState> {
    HashMap::new()
}

/// A verifier made of a closure.
pub fn verifier_fn(verify: impl Fn(&Request) -> Result<Answer, Unavailable> + Send + Sync) -> impl Verifier {
    Closure(verify)
}

/// A check made of a closure.
pub fn check_fn(check: impl Fn(&Request) -> Result<Option<Objection>, Unavailable> + Send + Sync) -> impl Check {
    Closure(check)
}

struct Closure<F>(F);

#[async_trait]
impl<F: Fn(&Request) -> Result<Answer, Unavailable> + Send + Sync> Verifier for Closure<F> {
    async fn verify(&self, request: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
        self.0(request)
    }
}

#[async_trait]
impl<F: Fn(&Request) -> Result<Option<Objection>, Unavailable> + Send + Sync> Check for Closure<F> {
    async fn check(&self, request: &Request, _: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        self.0(request)
    }
}
