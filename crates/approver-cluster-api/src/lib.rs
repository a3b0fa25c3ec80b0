//! Verifies a Kubernetes node against its Cluster API Machine.
//!
//! ```text
//! management cluster ─► watches ─► Machines by name and address, tokens by id ─► Host, for the core's rules
//! ```
//!
//! The kubeadm bootstrap provider makes one token for each Machine, so whoever asks with that token is that Machine. Only
//! the ids of tokens are kept. A [`Fleet`] gives a source for each of many Clusters, from one set of watches.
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

mod cluster;
mod facts;
mod fleet;
mod forms;
mod kinds;
mod listing;
mod management;
mod namespace;
mod objects;
mod policy;
mod roster;
mod rules;
mod several;
mod source;
mod survey;

pub use cluster::{Cluster, ClusterName, Mode};
pub use fleet::Fleet;
pub use objects::{KubeadmConfig, Machine, MachinePool, Template};
pub use policy::{Allow, Policy};
pub use source::{ClusterApi, Snapshot};
pub use survey::{Member, Survey};
