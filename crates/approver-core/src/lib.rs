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

mod answer;
mod approver;
mod changes;
pub mod checks;
pub mod cluster;
mod conclusion;
mod controller;
pub mod csr;
pub mod gate;
mod host;
pub mod identity;
mod labels;
mod name;
mod no_cloud;
mod node_state;
mod nodes;
mod objection;
mod one_node;
pub mod pace;
mod pattern;
mod prefix;
pub mod queue;
mod record;
mod request;
mod reserved;
mod rules;
mod signers;
pub mod source;
mod static_list;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
mod verifier;

pub use answer::{Answer, Machine};
pub use approver::Approver;
pub use async_trait::async_trait;
pub use cluster::{ApiError, Election, Leadership, Readiness};
pub use controller::{Controller, TaskDied};
pub use labels::NodeLabels;
pub use name::{DnsName, NodeName};
pub use no_cloud::NoCloud;
pub use node_state::NodeState;
pub use nodes::Nodes;
pub use objection::{Objection, Reason, Unavailable, UnavailableKind, Verdict};
pub use one_node::{NotJoined, OneNode};
pub use pattern::Pattern;
pub use request::{Kind, Request, Requester, San};
pub use rules::decision::Decision;
pub use rules::node::NodeView;
pub use signers::Signers;
pub use static_list::StaticList;
pub use text::Invalid;
pub use verifier::{Check, Context, Look, Verifier};
