//! What went wrong, and whether to try again.

use std::time::Duration;

use approver_core::ApiError;
use approver_core::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    WithBackoff,
    After(Duration),
    /// Not until something is changed.
    Never,
}

/// A failure, with the reason and message that a condition shows.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) retry: Retry,
}

impl Error {
    /// The reason of a wait that ran out.
    pub const TIMED_OUT: &str = "TimedOut";

    pub(crate) fn refusal(reason: &str, message: impl AsRef<str>) -> Self {
        Self { reason: reason.to_owned(), message: printable(message.as_ref(), 900), retry: Retry::Never }
    }

    pub(crate) fn passing(reason: &str, message: impl AsRef<str>) -> Self {
        Self::refusal(reason, message).retried(Retry::WithBackoff)
    }

    pub(crate) fn retried(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// A stable code in `UpperCamelCase`.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let wait = Some(error.retry_after()).filter(|wait| !wait.is_zero());
        Self::passing("Unavailable", error.to_string()).retried(wait.map_or(Retry::WithBackoff, Retry::After))
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::passing("BadKey", format!("the key could not be made or used: {error}"))
    }
}

impl From<der::Error> for Error {
    fn from(error: der::Error) -> Self {
        Self::refusal("BadSubject", format!("the request could not be encoded: {error}"))
    }
}
