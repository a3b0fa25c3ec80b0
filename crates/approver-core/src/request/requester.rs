//! Who filed a CSR.

use std::collections::BTreeMap;

use super::fingerprint::Fingerprint;
use super::{NODE_USER_PREFIX, NODES_GROUP, TOKEN_USER_PREFIX};
use crate::Invalid;
use crate::request::csr::CertificateSigningRequest;

/// The identity that the API server recorded: the only part of a CSR that its author cannot choose.
#[derive(Clone, Debug)]
pub struct Requester {
    username: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl Requester {
    pub(crate) fn of(csr: &CertificateSigningRequest) -> Self {
        Self {
            username: csr.spec.username.clone().unwrap_or_default(),
            groups: csr.spec.groups.clone().unwrap_or_default(),
            extra: csr.spec.extra.clone().unwrap_or_default(),
        }
    }

    /// The username.
    pub fn username(&self) -> &str {
        &self.username
    }

    /// Every group.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// Whether the requester is in `group`.
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// What the authenticator added under `key`, if it added that key.
    pub fn extra(&self, key: &str) -> Option<&[String]> {
        self.extra.get(key).map(Vec::as_slice)
    }

    /// The certificate that it authenticated with, if the API server says.
    pub(crate) fn certificate(&self) -> Option<Result<Fingerprint, Invalid>> {
        let ids = self.extra(Fingerprint::EXTRA)?;
        // Tokens have ids of other forms. Several ids together read as none.
        ids.iter().any(|id| id.starts_with(Fingerprint::PREFIX)).then(|| ids.join(" ").parse())
    }

    /// The id of the bootstrap token whose credential this is.
    pub fn token_id(&self) -> Option<&str> {
        self.username.strip_prefix(TOKEN_USER_PREFIX).filter(|_| self.is_in("system:bootstrappers"))
    }

    /// The node whose credential this is: `system:node:<name>` in the group `system:nodes`.
    pub fn node(&self) -> Option<&str> {
        self.username.strip_prefix(NODE_USER_PREFIX).filter(|_| self.is_in(NODES_GROUP))
    }
}
