//! Plumbing that this project's own crates share. It is no part of the public API and may change in
//! any release, which is why those crates pin this one's version exactly.

pub mod api;
mod backoff;
mod limit;
pub mod slim;
mod text;

pub use self::backoff::Backoff;
pub use self::limit::RateLimit;
pub use self::text::{causes, deserialize_duration, parse_duration};
