//! The error of every documented call.

use std::fmt::Display;
use std::time::Duration;

use approver_core::text::causes;

/// What went wrong, with its causes, on one line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What can be done about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or a setting must be corrected.
    BadInput,
    /// The time that was allowed has passed.
    TimedOut,
    /// Something else failed, or refused.
    Failed,
}

impl Error {
    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The binary's own: it keeps the kind of any such error within.
    pub fn of(error: anyhow::Error) -> Self {
        Self { kind: error.downcast_ref().map_or(ErrorKind::Failed, Self::kind), message: causes(error.as_ref()) }
    }
}

/// The binary's own: an error of the kind [`ErrorKind::BadInput`].
pub fn bad_input(message: impl Display) -> anyhow::Error {
    Error { kind: ErrorKind::BadInput, message: message.to_string() }.into()
}

/// The binary's own: an error of the kind [`ErrorKind::TimedOut`].
pub fn timed_out(after: Duration, status: impl Display) -> anyhow::Error {
    let message = format!("timed out after {}: {status}", humantime::format_duration(after));
    Error { kind: ErrorKind::TimedOut, message }.into()
}
