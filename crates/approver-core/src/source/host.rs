//! The facts that a [`Source`](crate::source::Source) gives about a machine. None of them is a verdict.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Reserved;
use crate::request::prefix::IpPrefix;
use crate::{NodeLabels, NodeName, Objection, Reason, San};

/// The machines that answer to one request. Leave out those that are gone.
#[derive(Debug)]
#[non_exhaustive]
pub enum Found {
    /// The requester's credential names a machine.
    ByCredential {
        /// That machine, whatever name the request is for.
        host: Box<Host>,
        /// If the request is for its [chosen](Names::chosen) name, every machine that has that name, itself too.
        namesakes: Vec<Host>,
    },
    /// It names none, and these machines have the name that is asked for.
    ByName(Vec<Host>),
    /// No machine answers.
    Nothing(Gap),
}

/// One machine, as one request finds it. It has no default, so that no fact can be left out.
#[derive(Debug)]
pub struct Host {
    /// Its id, which no other machine ever has. To be [recorded](crate::identity), it must be valid as a Node's name.
    pub id: String,
    /// Where it belongs.
    pub place: Place,
    /// The node names that it may take.
    pub names: Names,
    /// What else its serving certificate may have.
    pub addresses: Addresses,
    /// Whether those two lists are all that it has.
    pub completeness: Completeness,
    /// Its latest start, if that is known.
    pub started: Option<Timestamp>,
    /// Its first start, if that is known.
    pub first_started: Option<Timestamp>,
    /// Whether it may be in this cluster.
    pub admission: Admission,
    /// What the part that admits it gives its Node. Their keys must be among the source's.
    pub labels: NodeLabels,
    /// Whether it is in service.
    pub activity: Activity,
    /// What ties the requester to it.
    pub binding: Binding,
}

impl Host {
    /// Its first start, for which its latest stands where the source tells only that.
    pub(crate) fn first_start(&self) -> Option<Timestamp> {
        self.first_started.or(self.started)
    }

    pub(crate) fn is_admitted(&self) -> bool {
        matches!(self.admission, Admission::By(_))
    }

    /// Why its source's facts may deny nothing just now.
    pub(crate) fn unsettled(&self) -> Option<&str> {
        if let Completeness::Unsettled(why) = &self.completeness { Some(why) } else { None }
    }

    /// Whether others could show what its requester did. Such a requester never replaces a Ready Node.
    pub(crate) fn has_weak_proof(&self) -> bool {
        !matches!(self.binding, Binding::Proven(_) | Binding::ProvenUntilJoined(_) | Binding::Unconfirmed)
    }

    /// Whether that is good only while it has no record.
    pub(crate) fn joins_once(&self) -> bool {
        matches!(self.binding, Binding::SharedTokenOnce)
    }
}

/// Where a machine belongs, for messages and records.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// Its group.
    pub group: Option<String>,
    /// The account that owns it.
    pub account: Option<String>,
    /// Its region.
    pub region: Option<String>,
}

/// The node names that a machine may take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Names {
    /// Those that the source gave it.
    pub assigned: Vec<NodeName>,
    /// One that somebody chose for it, as with a tag. Nothing keeps other machines from having that too.
    pub chosen: Option<NodeName>,
    /// The name that is asked for, if the policy lets it pick that itself. It gets one that no Node and no other live
    /// machine has, and only its [record](crate::identity) then makes that its own.
    pub picked: Option<NodeName>,
    /// Its host names, with no domain. One of them under an unknown domain is held, and not denied.
    pub hosts: Vec<String>,
}

impl Names {
    /// These names, and no other.
    pub fn assigned(names: impl IntoIterator<Item = NodeName>) -> Self {
        Self { assigned: names.into_iter().collect(), chosen: None, picked: None, hosts: Vec::new() }
    }

    /// The assigned names, and then any other.
    pub fn all(&self) -> impl Iterator<Item = &NodeName> {
        self.assigned.iter().chain(&self.chosen).chain(&self.picked)
    }
}

/// A machine's addresses, and its DNS names that are no node names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Addresses {
    /// Its main ones, on the source's own word.
    pub primary: Vec<San>,
    /// The others on that word, such as those that it holds for pods.
    pub secondary: Vec<San>,
    /// Ranges in which the policy lets it have any address.
    pub ranges: Vec<IpPrefix>,
    /// Those that the guest could have written. Leave out any that the source knows to be another's.
    pub self_reported: Vec<SelfReported>,
    /// Whether the cluster has guests whose addresses the source does not know. Any other Node is then a rival.
    pub has_unseen_rivals: bool,
    /// What the source knows to be the API server's, beside what the cluster itself tells.
    pub reserved: Vec<Reserved>,
    /// Whether it is of the control plane, by a mark that no guest can set. Its word then earns what is reserved.
    pub is_control_plane: bool,
}

/// A name or an address on a guest's word. It is earned unless it is reserved, is on another live machine's
/// [record](crate::identity), or has a rival and is on no record.
#[derive(Clone, Debug)]
pub struct SelfReported {
    /// The name or the address.
    pub san: San,
    /// Another machine whose guest reports it too.
    pub rival: Option<String>,
}

impl Addresses {
    /// Primary ones, which no guest could have written.
    pub fn listed(primary: impl IntoIterator<Item = San>) -> Self {
        Self {
            primary: primary.into_iter().collect(),
            secondary: Vec::new(),
            ranges: Vec::new(),
            self_reported: Vec::new(),
            has_unseen_rivals: false,
            reserved: Vec::new(),
            is_control_plane: false,
        }
    }

    /// Addresses on the guest's word.
    pub fn self_reported(addresses: impl IntoIterator<Item = SelfReported>) -> Self {
        Self { self_reported: addresses.into_iter().collect(), ..Self::listed([]) }
    }
}

/// Whether a name or an address that is not listed for a machine is known not to be its own.
#[derive(Clone, derive_more::Debug)]
#[non_exhaustive]
pub enum Completeness {
    /// It is, so a request for one is denied.
    Complete,
    /// The function says of each why it may yet be listed, if it may. That makes a denial a hold, and approves nothing.
    Partial(#[debug(skip)] Arc<MayYetList>),
    /// The source is in upheaval, for this reason. Whatever its facts would have denied is held.
    Unsettled(String),
}

type MayYetList = dyn Fn(Claim<'_>) -> Option<Gap> + Send + Sync;

/// Something that a request asks for.
#[derive(Clone, Copy, Debug)]
pub enum Claim<'a> {
    /// The node's own name.
    Node(&'a NodeName),
    /// Any other name, in lower case. The requester chose it, and it need not be a valid one.
    Name(&'a str),
    /// An address.
    Address(IpAddr),
}

/// Why a source does not have a fact. That holds a request.
#[derive(Clone, Debug)]
pub struct Gap(pub(crate) Objection);

impl Gap {
    /// `why` says what is missing.
    pub fn new(reason: Reason, why: impl AsRef<str>) -> Self {
        Self(Objection::hold(reason, why))
    }

    /// For a name or an address that no word which counts gives the machine. A Node that goes on claiming it is reported.
    pub fn unlisted(why: impl AsRef<str>) -> Self {
        Self(Objection::hold(Reason::SAN_NOT_LISTED, why).about_a_san())
    }

    /// Adds what to do about a request that it holds.
    #[must_use]
    pub fn advice(self, advice: impl AsRef<str>) -> Self {
        Self(self.0.with_advice(advice.as_ref()))
    }
}

/// What the source's policy says of a machine.
#[derive(Clone, Debug)]
pub enum Admission {
    /// This part of the policy admits it.
    By(String),
    /// No part does, and this says so.
    Refused(String),
}

/// Whether a machine is in service. The text says why it is not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Activity {
    /// It is, or is starting.
    Active,
    /// It is on its way out. It may still renew, and may not join.
    Leaving(String),
    /// It is not, as when it is stopped.
    Inactive(String),
}

/// What ties a requester to a machine. The text says what is wrong or missing.
///
/// A node's own certificate is a proof under any source, so for a renewal or a serving request only
/// [`Another`](Self::Another) and [`Flawed`](Self::Flawed) count against it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Binding {
    /// Only this machine could have made the request.
    Proven(Proof),
    /// The same for a proof that is spent once a Node has one of the machine's names, Ready or not.
    ProvenUntilJoined(Proof),
    /// It offers a proof that takes a call to confirm. If nothing else stands against the request, the source is asked
    /// again, [for that](crate::Context::wants_confirmation).
    Unconfirmed,
    /// It has a token that others have too, and the policy takes that from this machine for a while after its start.
    SharedToken {
        /// For how long.
        window: Duration,
    },
    /// It has such a token, and the policy takes that while the machine has no Node and no record.
    SharedTokenOnce,
    /// It is provably another machine, or is not of this one's account. The request is denied.
    Another(String),
    /// It shows something that does not hold up.
    Flawed(String),
    /// Nothing ties it to the machine, though a new fact at the source could.
    NotYet(String),
    /// Nothing ever could.
    None(String),
}

/// A kind of proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof {
    /// As the records store it, such as `InstanceToken`.
    pub code: &'static str,
    /// As it ends an approval's message, such as `its per-instance token`.
    pub phrase: &'static str,
}

/// What has become of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It exists, running or not.
    Alive,
    /// It has ceased to be, so another machine may take over its Node, and its record may be deleted.
    Gone,
    /// The source cannot tell.
    Unknown,
}
