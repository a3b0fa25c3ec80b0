//! What the `kube-approver` command does, as library calls.
//!
//! | To | Use |
//! |---|---|
//! | Read the config file, and get the approver that it describes | [`Config::load`], [`Policy`] |
//! | Learn whether nodes can join and renew | [`doctor::examine`] |
//! | Get a kubelet's first certificate, on its node | `join::Join`, with the default feature `aws` |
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

// These serve the binary, and are no part of the public API.
#[doc(hidden)]
pub mod connect;
#[doc(hidden)]
pub mod deployed;
#[doc(hidden)]
pub mod expansion;
#[doc(hidden)]
pub mod init;
#[doc(hidden)]
pub mod input;
#[doc(hidden)]
pub mod kubeconfig;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod revoke;

pub use config::{Cloud, Config};
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use error::{bad_input, timed_out};
pub use policy::Policy;

/// How many requests to judge at once. It fills a source's batches.
#[doc(hidden)]
pub const CONCURRENCY: usize = 256;
