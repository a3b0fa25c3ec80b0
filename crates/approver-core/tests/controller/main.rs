//! The controller's timing, on a paused clock, against an API server in memory.

mod awaiting;
#[path = "../common/mod.rs"]
mod common;
mod copies;
mod disputes;
mod events;
mod faults;
mod fleet;
mod histories;
mod identities;
mod issuance;
mod lives;
mod objects;
mod opening;
mod recording;
mod reserved;
mod retention;
mod revocation_list;
mod revocations;
mod rounds;
mod scene;
mod taints;
mod tickets;
mod verdicts;
mod verification;
