//! Shell-style patterns for settings such as `ignoreNodes`.

use std::str::FromStr;

use globset::{ErrorKind, Glob, GlobMatcher, GlobSet};
use serde::{Deserialize, Serialize, Serializer};

use crate::Invalid;

const MAX_BYTES: usize = 16 << 10;

/// A pattern over a whole name, of up to 16 KiB: `*` is any text, `?` one character, `[a-c]` one of a set.
#[derive(Clone, Debug, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
#[display("{}", _0.glob())]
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
        if pattern.len() > MAX_BYTES {
            return Err(Invalid::new(pattern, "a pattern of at most 16 KiB"));
        }
        // A set fails on a pattern that is too complex, where a matcher would panic.
        match Glob::new(pattern).and_then(|glob| GlobSet::new([&glob]).map(|_| glob)) {
            Ok(_) if pattern.is_empty() => Err(Invalid::new(pattern, "a pattern such as gpu-*")),
            Ok(glob) => Ok(Self(glob.compile_matcher())),
            Err(error) if matches!(error.kind(), ErrorKind::Regex(_)) => {
                Err(Invalid::new(pattern, "a pattern that is simple enough to compile"))
            }
            Err(error) => Err(Invalid::new(pattern, format!("a pattern: {}", error.kind()))),
        }
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for Pattern {
    type Error = Invalid;

    fn try_from(pattern: String) -> Result<Self, Invalid> {
        pattern.parse()
    }
}
