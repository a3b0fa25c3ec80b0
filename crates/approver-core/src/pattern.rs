//! Shell-style patterns for settings such as `ignoreNodes`.

use std::fmt;
use std::str::FromStr;

use globset::{Glob, GlobMatcher};
use serde::Deserialize;

use crate::Invalid;

/// A pattern over a whole name: `*` is any text, `?` one character, `[a-c]` one of a set.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(GlobMatcher);

impl Pattern {
    /// Whether all of `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.glob() == other.0.glob()
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(pattern: &str) -> Result<Self, Invalid> {
        match Glob::new(pattern) {
            Ok(_) if pattern.is_empty() => Err(Invalid::new(pattern, "a pattern such as gpu-*")),
            Ok(glob) => Ok(Self(glob.compile_matcher())),
            Err(error) => Err(Invalid::new(pattern, format!("a pattern: {}", error.kind()))),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = Invalid;

    fn try_from(pattern: String) -> Result<Self, Invalid> {
        pattern.parse()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}
