//! What a verifier says about a request.

use std::net::IpAddr;

use jiff::Timestamp;

use crate::source::reserved::Reserved;
use crate::text::printable;
use crate::verdict::{MESSAGE_LIMIT, rank};
use crate::{NodeLabels, NodeName, Objection, San};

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
    /// What the policy gives its Node.
    pub labels: NodeLabels,
    /// Whether that proof is good only while it has no record.
    pub(crate) joins_once: bool,
    /// Why its source's facts may deny nothing just now.
    pub(crate) unsettled: Option<String>,
    /// The SANs asked for that its source does not list for it. A bare verifier does not tell.
    pub(crate) unlisted_sans: Option<Vec<San>>,
    /// What its source knows to be the API server's.
    pub(crate) reserved: Vec<Reserved>,
    /// The id of the bootstrap token that was made with it.
    pub(crate) token: Option<String>,
}

impl Machine {
    /// A machine of which only the id is known.
    pub fn named(id: impl Into<String>) -> Self {
        Self { instance: Some(id.into()), ..Self::default() }
    }

    /// Its launch, for which its latest start stands where the source tells only that.
    pub(crate) fn first_start(&self) -> Option<Timestamp> {
        self.launched.or(self.started)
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

    pub(crate) fn proof(&self) -> Option<&str> {
        self.proof.as_deref()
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
