//! A record as the rules read it.

use std::net::IpAddr;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Certificate, NodeIdentity, NodeIdentitySpec, Origin, Standing};
use crate::request::TOKEN_USER_PREFIX;
use crate::request::csr::CertificateSigningRequest;

/// A [`NodeIdentity`] as the rules read it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) machine: String,
    pub(crate) version: String,
    /// In the index it has only the account and region of its origin, and of each certificate only its fingerprint,
    /// kind and validity.
    pub(crate) spec: NodeIdentitySpec,
    pub(crate) standing: Standing,
    /// Those of its latest serving certificate.
    pub(crate) addresses: Box<[IpAddr]>,
}

impl Record {
    pub(crate) fn with_spec(stored: &NodeIdentity, spec: NodeIdentitySpec) -> Self {
        let version = stored.resource_version().unwrap_or_default();
        let serving = stored.spec.certificates.iter().filter(|it| !it.is_client()).max_by_key(|it| it.not_before);
        let addresses = serving.into_iter().flat_map(|it| &it.sans).filter_map(|san| san.parse().ok()).collect();
        let (mut standing, origin) = (stored.standing(), &stored.spec.origin);
        // A record from before tokens were noted still tells which one its machine joined on.
        let joined_on = origin.requester.as_deref().and_then(|user| user.strip_prefix(TOKEN_USER_PREFIX));
        let joined_on = joined_on.filter(|_| origin.proof.as_deref() == Some("MachineToken"));
        standing.token = standing.token.or(joined_on.map(str::to_owned));
        Self { machine: stored.name_any(), version, spec, standing, addresses }
    }

    /// Puts the certificate of an issued CSR on it.
    pub(crate) fn take_issued(&mut self, csr: &CertificateSigningRequest, certificate: &Certificate) {
        self.spec.add(certificate.clone(), csr.uid().as_deref());
        self.standing.take_issued(csr);
    }

    /// Whether anything ties the machine to its name. An approval that came to nothing does not.
    pub(crate) fn has_a_name(&self) -> bool {
        !self.spec.is_blank() || self.standing.open || self.standing.unseen.is_some()
    }

    /// Whether someone may be able to authenticate as it.
    pub(crate) fn may_be_in_use(&self, now: Timestamp) -> bool {
        self.spec.live(now).next().is_some()
            || self.spec.awaited_clients().next().is_some()
            || self.standing.unseen.is_some()
    }
}

impl From<&NodeIdentity> for Record {
    fn from(whole: &NodeIdentity) -> Self {
        let slim = |it: &Certificate| Certificate {
            kind: it.kind,
            not_before: it.not_before,
            not_after: it.not_after,
            ..Certificate::seen_in_use(it.sha256)
        };
        let NodeIdentitySpec { node, origin, certificates, awaited, .. } = &whole.spec;
        let spec = NodeIdentitySpec {
            node: node.clone(),
            origin: Origin { account: origin.account.clone(), region: origin.region.clone(), ..Origin::default() },
            certificates: certificates.iter().map(slim).collect(),
            awaited: awaited.clone(),
            ..whole.spec
        };
        Self::with_spec(whole, spec)
    }
}
