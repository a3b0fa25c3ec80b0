//! Exit codes.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use approver_core::text::causes;

use crate::logging;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Yes,
    No,
}

/// An error with an exit code of its own. Any other error exits 1.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Exit {
    code: u8,
    message: String,
}

pub(crate) fn bad_input(message: impl Display) -> anyhow::Error {
    Exit { code: 2, message: message.to_string() }.into()
}

pub(crate) fn timed_out(after: Duration, status: impl Display) -> anyhow::Error {
    Exit { code: 3, message: format!("timed out after {}: {status}", humantime::format_duration(after)) }.into()
}

pub(crate) fn code(result: anyhow::Result<Outcome>) -> ExitCode {
    ExitCode::from(match result {
        Ok(Outcome::Yes) => 0,
        Ok(Outcome::No) => 1,
        Err(error) => {
            logging::fatal(&causes(error.as_ref()));
            error.downcast_ref().map_or(1, |exit: &Exit| exit.code)
        }
    })
}
