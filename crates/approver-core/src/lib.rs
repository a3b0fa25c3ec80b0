//! Approves a Kubernetes node's certificate requests against a source of identity.
//!
//! ```text
//! watch ─► queue ─► parse + shape ─► verifier, checks ─► decision ─► one conditional write
//!            ▲                                              │
//!            └─────────────────── rounds ◄───────── hold ───┘
//! ```
//!
//! An [`Approver`] is built from one [`Verifier`], which proves who is asking, and any number of
//! [`Check`]s, which can only object. For a list of machines, write a [`source`], which is a verifier
//! with no rules of its own. An approver judges one CSR with no cluster; a [`Controller`] runs it
//! against one. Nothing here binds a port, exits or installs a log subscriber.
//!
//! ```
//! use approver_core::testing::{Csr, no_nodes, verifier_fn};
//! use approver_core::{Answer, Approver, Objection, Reason, Verdict};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let approver = Approver::new(verifier_fn(|request| {
//!     Ok(match request.node().as_str() {
//!         "rack-1" => Answer::proven("rack-1 is in the asset register"),
//!         _ => Objection::hold(Reason::new("NotRegistered"), "register it first").into(),
//!     })
//! }));
//!
//! let decision = approver.evaluate(&Csr::bootstrap("rack-2").build(), &no_nodes()).await;
//! assert_eq!(decision.verdict, Verdict::Hold);
//! assert_eq!(decision.reason.code(), "NotRegistered");
//! # }
//! ```

#![warn(missing_debug_implementations)]

mod approver;
pub mod cluster;
mod controller;
pub mod queue;
mod records;
mod request;
mod rules;
pub mod source;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
mod verdict;

pub use approver::nodes::Nodes;
pub use approver::{Approver, Purpose};
pub use async_trait::async_trait;
pub use cluster::{ApiError, Election, Leadership, NodeState, Readiness};
pub use controller::one_node::{NotJoined, OneNode};
pub use controller::{Controller, TaskDied, gate};
pub use request::labels::NodeLabels;
pub use request::name::{DnsName, NodeName};
pub use request::pattern::Pattern;
pub use request::prefix::IpPrefix;
pub use request::{Kind, Request, Requester, San};
pub use rules::decision::Decision;
pub use rules::scope::Signers;
pub use source::context::{Context, Look};
pub use source::nodes::NoCloud;
pub use source::static_list::StaticList;
pub use source::verifier::{Answer, Check, Verifier};
pub use text::Invalid;
pub use verdict::{Objection, Reason, Unavailable, UnavailableKind, Verdict};

/// Ready-made [`Check`]s. Each only ever holds.
pub mod checks {
    pub use crate::approver::dns::{ResolveDns, Resolver, SystemResolver};
    pub use crate::rules::optional::{IpPrefixes, NodeNamePattern, PrimaryAddressesOnly};
}

/// The CertificateSigningRequest object and its state.
pub mod csr {
    pub use crate::request::authorship::claims_to_be_ours;
    pub use crate::request::csr::*;
}

/// What is stored about machines: the record of each one's certificates, and the list of revoked names.
pub mod identity {
    pub use crate::records::*;
}
