//! What the `kube-approver` command does, as library calls.
//!
//! | To | Use |
//! |---|---|
//! | Read the config file, and get the approver that it describes | [`Config::load`], [`Policy`] |
//! | Learn whether nodes can join and renew | [`doctor::examine`] |
//! | Get a kubelet's first certificate, on its node | `join::Join`, with the default feature `aws` |
//!
//! The modules [`connect`], [`deployed`], [`expansion`], [`fleet`], [`init`], [`input`], [`kubeconfig`], [`output`] and
//! [`revoke`] are the binary's own, as is any item that says so. They may change in any release.
//!
//! ```no_run
//! use approver_core::{Controller, cluster};
//! use approver_ops::{Config, Policy, doctor};
//!
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let (policy, cluster) = (Policy::new(Config::load("config.yaml")?)?, kube::Config::infer().await?);
//! for finding in doctor::examine(cluster.clone(), &policy, &doctor::Options::default()).await? {
//!     println!("{}: {}", finding.status.as_str(), finding.message);
//! }
//!
//! let client = cluster::deciding_client(cluster)?;
//! let approver = policy.approver(Some(&client), &mut Default::default()).await?;
//! let controller = Controller::new(client, approver).verify_nodes(policy.config().verify_nodes);
//! controller.run(std::future::pending()).await?;
//! # Ok(()) }
//! ```

mod config;
pub mod doctor;
mod error;
mod finding;
#[cfg(feature = "aws")]
pub mod join;
mod kubelet;
mod nodes;
mod policy;
mod rights;
mod sources;

#[allow(missing_docs)]
pub mod connect;
#[allow(missing_docs)]
pub mod deployed;
#[allow(missing_docs)]
pub mod expansion;
#[allow(missing_docs)]
pub mod fleet;
#[allow(missing_docs)]
pub mod init;
#[allow(missing_docs)]
pub mod input;
#[allow(missing_docs)]
pub mod kubeconfig;
#[allow(missing_docs)]
pub mod output;
#[allow(missing_docs)]
pub mod revoke;

pub use config::{Cloud, Config};
pub use error::{Error, ErrorKind};
pub use error::{bad_input, timed_out};
pub use policy::Policy;

/// The binary's own: how many requests to judge at once. It fills a source's batches.
pub const CONCURRENCY: usize = 256;
