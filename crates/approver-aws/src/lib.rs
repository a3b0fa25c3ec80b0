//! Verifies a Kubernetes node against EC2 and Auto Scaling.
//!
//! ```text
//! request ─► who is asking ─► Inventory ─► allow list, names, addresses ─► Host, for the core's rules
//!                                 │
//!                                 └─► each account: cache ─► batcher ─► rate limit ─► EC2, Auto Scaling
//! ```
//!
//! An [`AwsVerifier`] is the [`Source`](approver_core::source::Source) that applies a [`Policy`] to an [`Inventory`].
//! `SdkInventory`, behind
//! the default feature `sdk`, reads them from AWS. A [`StaticInventory`] holds them in memory, and
//! needs no SDK.
//!
//! ```
//! use approver_aws::testing::instance;
//! use approver_aws::{Allow, AwsVerifier, Policy, StaticInventory};
//! use approver_core::testing::{Csr, no_nodes};
//! use approver_core::{Approver, Reason};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cloud = StaticInventory::from_iter([instance("i-0123456789abcdef0", "10.0.1.5").in_group("workers")]);
//! let approver = Approver::new(AwsVerifier::new(Policy::allowing([Allow::asg("workers")]), cloud)?);
//!
//! let greedy = Csr::serving("ip-10-0-1-5.ec2.internal", ["10.0.1.5", "10.0.9.9"]).build();
//! assert_eq!(approver.evaluate(&greedy, &no_nodes()).await.reason, Reason::SAN_NOT_OWNED);
//! # Ok(()) }
//! ```

#![warn(missing_debug_implementations)]

mod account;
mod attestation;
mod cli_output;
mod host;
mod ids;
mod instance;
mod inventory;
mod listing;
mod names;
mod policy;
pub mod reason;
mod rules;
#[cfg(feature = "sdk")]
mod sdk;
mod search;
mod static_inventory;
#[cfg(feature = "testing")]
pub mod testing;
mod verifier;

pub use account::Account;
pub use attestation::{Attestation, Caller};
pub use cli_output::CliOutput;
pub use ids::{AccountId, ClusterId, InstanceId, InstanceProfile, ProfilePattern, Region, Role, VpcId};
pub use instance::{Instance, Membership};
pub use inventory::{Freshness, Instances, Inventory, Query};
pub use policy::{Allow, Policy, PolicyError};
#[cfg(feature = "sdk")]
pub use sdk::{SdkInventory, attest, own_account};
pub use static_inventory::StaticInventory;
pub use verifier::AwsVerifier;
