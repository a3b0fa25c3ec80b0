//! The controller's timing, on a paused clock, against an API server in memory.

mod api_server;
mod events;
mod faults;
mod fleet;
mod histories;
mod identities;
mod objects;
mod opening;
mod recording;
mod revocation_list;
mod revocations;
mod rounds;
mod scene;
mod verdicts;
mod verification;
