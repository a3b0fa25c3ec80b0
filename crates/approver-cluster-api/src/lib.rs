//! Verifies a Kubernetes node against its Cluster API Machine.
//!
//! ```text
//! management cluster ─► watches ─► Fleet: Machines by name and address, tokens by id ─► Host, for the core's rules
//! ```
//!
//! The kubeadm bootstrap provider makes one token for each Machine, so whoever asks with that token is that Machine. Only
//! the ids of tokens are kept.
//!
//! ```no_run
//! use approver_cluster_api::{ClusterApi, Policy};
//! use approver_core::{Approver, Controller};
//!
//! # async fn run(management: kube::Client, workload: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let policy: Policy = serde_json::from_str(r#"{"namespace": "fleet", "cluster": "prod", "allow": [{"controlPlane": true}]}"#)?;
//! let approver = Approver::new(ClusterApi::watch(management, policy));
//! Controller::new(workload, approver).run(std::future::pending()).await?;
//! # Ok(()) }
//! ```

#![warn(missing_debug_implementations)]

mod facts;
mod fleet;
mod management;
mod objects;
mod policy;
mod rules;
mod source;
mod survey;

pub use objects::{Cluster, KubeadmConfig, Machine, Template};
pub use policy::{Allow, Policy};
pub use source::{ClusterApi, Snapshot};
pub use survey::{Member, Survey};
