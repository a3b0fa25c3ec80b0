//! Rule 1: whether a CSR is ours to judge.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::request::csr::{CertificateSigningRequest, State};
use crate::request::has_node_username;
use crate::text::quote;
use crate::{Kind, NodeName, Objection, Pattern, Reason};

/// The kubelet signers whose requests an [`Approver`](crate::Approver) judges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signers {
    /// Client and serving certificates.
    #[default]
    Both,
    /// Client certificates alone.
    Client,
    /// Serving certificates alone.
    Serving,
}

impl FromStr for Signers {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "both" => Ok(Self::Both),
            "client" => Ok(Self::Client),
            "serving" => Ok(Self::Serving),
            _ => Err(Invalid::new(text, "both, client or serving")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) clients: bool,
    pub(crate) serving: bool,
    pub(crate) ignore_nodes: Vec<Pattern>,
}

impl Scope {
    pub(super) fn check_signer(&self, csr: &CertificateSigningRequest) -> Result<Kind, Objection> {
        Kind::of(csr).filter(|&kind| if kind == Kind::Serving { self.serving } else { self.clients }).ok_or_else(|| {
            let message = format!("this approver does not serve the signer {}", quote(&csr.spec.signer_name));
            Objection::ignore(Reason::OTHER_SIGNER, message)
        })
    }

    pub(crate) fn check_node(&self, node: &NodeName) -> Result<(), Objection> {
        match self.ignore_nodes.iter().find(|pattern| pattern.matches(node.as_str())) {
            Some(pattern) => {
                Err(Objection::ignore(Reason::EXCLUDED, format!("{node} matches {pattern} in ignoreNodes")))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn check_pending(csr: &CertificateSigningRequest) -> Option<Objection> {
    let state = State::of(csr);
    (Kind::of(csr).is_some() && state != State::Pending)
        .then(|| Objection::ignore(Reason::ALREADY_DECIDED, format!("it is already {state}")))
}

pub(super) fn check_serves_a_node(csr: &CertificateSigningRequest, kind: Kind) -> Result<(), Objection> {
    if kind != Kind::Serving || has_node_username(csr) {
        return Ok(());
    }
    let username = quote(csr.spec.username.as_deref().unwrap_or_default());
    Err(Objection::ignore(
        Reason::NOT_A_NODE,
        format!(
            "{username} asked for a serving certificate, which only system:node:<name> gets; \
             if this is a kubelet, its role is mapped to the wrong username"
        ),
    ))
}
