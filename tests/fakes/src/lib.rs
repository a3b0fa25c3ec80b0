//! What this project's own tests and fuzzers share. It needs no AWS SDK, so a crate's tests build quickly.

#![allow(missing_docs)]

pub mod api_server;
pub mod raw;
