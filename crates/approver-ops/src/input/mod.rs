//! Reads the files that people hand us, however they were saved.

mod documents;
mod objects;

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use approver_core::text::printable;
use encoding_rs::UTF_8;
use regex::Regex;
use serde::de::DeserializeOwned;

pub use self::documents::{Document, Documents};
pub(crate) use self::objects::Object;
pub use self::objects::Objects;
use crate::bad_input;

const MAX_BYTES: u64 = 256 << 20;

/// One file's text, or that of standard input.
pub struct Input {
    pub name: String,
    pub text: String,
}

impl Input {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let mut input = Self {
            name: if is_stdin { "standard input".to_owned() } else { path.display().to_string() },
            text: String::new(),
        };
        let bytes = if is_stdin { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
        input.text = decode(bytes.map_err(|cause| input.error(cause))?).map_err(|cause| input.error(cause))?;
        Ok(input)
    }

    /// In an empty file every setting has its default.
    pub fn settings<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let settings: Option<T> =
            serde_saphyr::from_str_with_options(&self.text, yaml_options()).map_err(|error| self.yaml_error(&error))?;
        Ok(settings.unwrap_or_default())
    }

    /// A bad-input error that names this input.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        bad_input(format!("{}: {}", self.name, printable(&without_secrets(&cause.to_string()), 1000)))
    }

    /// The same for an error in its YAML, quoting the line that it is on.
    pub fn yaml_error(&self, error: &serde_saphyr::Error) -> anyhow::Error {
        let cause = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let line =
            error.location().and_then(|at| self.text.lines().nth(usize::try_from(at.line()).ok()?.checked_sub(1)?));
        match line.map(str::trim).filter(|line| !line.is_empty()) {
            Some(line) => self.error(format!("{cause}: `{}`", printable(&without_secrets(line), 120))),
            None => self.error(cause),
        }
    }
}

/// Any number of machines may share one anchor. What aliases expand to is still bounded.
pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } }
}

/// A file may have bootstrap tokens, whole or cut short, and an error may quote any part of it.
fn without_secrets(text: &str) -> String {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"([a-z0-9]{6})\.[a-z0-9]{12,}").ok());
    TOKEN.as_ref().map(|token| token.replace_all(text, "$1.****").into_owned()).unwrap_or_default()
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says, such as the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let (text, encoding, is_damaged) = UTF_8.decode(&bytes);
    if let Some(at) = text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER)) {
        let line = 1 + text[..at].matches('\n').count();
        return Err(format!("line {line} is not {} text; save the file as UTF-8", encoding.name()));
    }
    // In place, as it may be large.
    let mut text = match text {
        Cow::Borrowed(all) if all.len() == bytes.len() => {
            String::from_utf8(bytes).map_err(|error| error.to_string())?
        }
        text => text.into_owned(),
    };
    // Files that were joined with `cat` keep their marks.
    if text.contains('\u{feff}') {
        let mut before = '\n';
        text.retain(|c| (std::mem::replace(&mut before, c), c) != ('\n', '\u{feff}'));
    }
    Ok(text)
}
