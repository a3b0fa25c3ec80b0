//! Opt-in jobs around the approver: kubeconfigs for people, publishing client CAs, and enrolling
//! the cluster with an outside CA.
//!
//! ```text
//! UserCredential ─► key ─► CSR ─► approve ─► check ─► kubeconfig in a Secret
//! CAs, headers ───► merge ─► the ConfigMap that aggregated API servers read
//! Enrollment ─────► key in a Secret ─► outside CA ─► check ─► certificate in that Secret
//! ```
//!
//! [`Pki`] runs any of the three as a controller. [`user::issue`] and [`trust::Trust`] do the first
//! two once. The right to approve users' certificates is close to cluster-admin, so run this apart
//! from the node approver. Keys and tokens never appear in a CSR, a status, an Event or a log.
//!
//! ```
//! use approver_pki::user::Person;
//!
//! assert!(Person::new("ana@example.com", ["developers"]).is_ok());
//! let refusal = Person::new("ana@example.com", ["system:masters"]).unwrap_err();
//! assert_eq!(refusal.reason(), "ForbiddenGroup");
//! ```

#![warn(missing_debug_implementations)]

mod certificate;
mod context;
pub mod enrollment;
mod error;
mod metrics;
mod pki;
mod reconcile;
#[cfg(test)]
mod scene;
mod secret;
mod subject;
pub mod trust;
pub mod user;

pub use certificate::Certificate;
pub use error::Error;
pub use pki::{Pki, crds};
