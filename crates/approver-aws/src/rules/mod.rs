//! The conditions that only AWS has: its allow list, and its proofs. Nothing here waits or asks.
//!
//! They become facts of a [`Host`](approver_core::source::Host), which the core's rules judge.

pub(crate) mod allow;
pub(crate) mod claims;
pub(crate) mod state;
