//! Delays and rate limits, on tokio's clock so that tests can pause them.

mod backoff;
mod limit;

pub use self::backoff::{Backoff, Retries};
pub use self::limit::RateLimit;
