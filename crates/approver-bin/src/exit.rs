//! Exit codes.

use std::process::ExitCode;

use approver_ops::{Error, ErrorKind};

use crate::logging;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Yes,
    No,
}

pub(crate) fn code(result: anyhow::Result<Outcome>) -> ExitCode {
    ExitCode::from(match result {
        Ok(Outcome::Yes) => 0,
        Ok(Outcome::No) => 1,
        Err(error) => {
            let error = Error::of(error);
            logging::fatal(&error.to_string());
            match error.kind() {
                ErrorKind::BadInput => 2,
                ErrorKind::TimedOut => 3,
                _ => 1,
            }
        }
    })
}
