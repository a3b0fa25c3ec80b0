//! Private files, progress and counts.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use approver_core::ApiError;
use tempfile::NamedTempFile;

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("could not write {}", path.display()))
}

/// Says what a command is waiting for, once each time that changes.
pub struct Progress<'a> {
    tell: Box<dyn FnMut(&str) + Send + 'a>,
    said: String,
    awaited: &'static str,
}

impl<'a> Progress<'a> {
    pub fn new(tell: impl FnMut(&str) + Send + 'a) -> Self {
        Self { tell: Box::new(tell), said: String::new(), awaited: "" }
    }

    pub fn say(&mut self, status: impl Into<String>) {
        let status = status.into();
        if status != self.said {
            (self.tell)(&status);
            self.said = status;
        }
    }

    /// Notes a step that is too quick to mention, unless the time runs out in it.
    pub fn awaits(&mut self, what: &'static str) {
        self.awaited = what;
    }

    /// Reports a passing fault of the API server, and hands any other error back.
    pub fn ride_out(&mut self, error: anyhow::Error) -> Result<()> {
        if error.downcast_ref().is_none_or(ApiError::is_refusal) {
            return Err(error);
        }
        self.say(format!("{error}; trying again"));
        Ok(())
    }

    pub fn last(&self) -> String {
        match (&*self.said, self.awaited) {
            (said, "") => said.to_owned(),
            ("", awaited) => format!("it was waiting for {awaited}"),
            (said, awaited) => format!("{said} (it was waiting for {awaited})"),
        }
    }
}

pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
