//! A real control plane on loopback, with stand-ins for what cannot run here.
//!
//! ```text
//! etcd ◄─ kube-apiserver ◄─┬─ kube-controller-manager (the signer)
//!                          ├─ kubelet, in a user namespace
//!                          └─ kube-approver ─► moto, or the strict stand-in
//! ```
//!
//! Everything listens on 127.0.0.1, and stops when it is dropped or this process dies. Like any
//! test helper, it panics when something that it needs fails.

pub mod aws;
mod binary;
mod ca;
mod cluster;
mod encodings;
mod front;
mod kubelet;
pub mod machines;
mod moto;
mod node_key;
mod objects;
mod outside_ca;
mod process;
mod proxy;
mod stand_in;
mod tools;

pub use binary::{Replica, binary, program, sdk_config};
pub use ca::{Ca, Identity, new_key};
pub use cluster::{Cluster, Options};
pub use front::Front;
pub use kubelet::Kubelet;
pub use moto::Moto;
pub use node_key::{Asked, NodeKey};
pub use outside_ca::{CaState, Mischief, OutsideCa};
pub use process::{Output, Process, Scratch, eventually, free_port};
pub use proxy::Proxy;
pub use stand_in::StandIn;
pub use tools::{from_docs, repository, skip, tool};
