//! Makes text from outside safe for a message, a log line or a table, and reads durations.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// Long enough for any DNS name.
const QUOTE_LIMIT: usize = 256;
const LIST_LIMIT: usize = 8;

/// Escapes all but printable ASCII, and cuts the result to `limit` bytes and an ellipsis.
pub fn printable(text: &str, limit: usize) -> String {
    let mut out = String::new();
    for c in text.chars() {
        let before = out.len();
        match c {
            ' '..='~' => out.push(c),
            _ => out.extend(c.escape_default()),
        }
        if out.len() > limit {
            out.truncate(before);
            return out + "...";
        }
    }
    out
}

/// A DNS name up to its first dot.
pub fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

/// Puts `text` in double quotes that it cannot break out of, escaped and bounded.
pub fn quote(text: &str) -> String {
    let head: String = text.chars().take(QUOTE_LIMIT + 1).collect();
    let escaped = head.replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{}\"", printable(&escaped, QUOTE_LIMIT))
}

/// Joins the first few items with commas and counts the rest. An empty list reads `none`.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(LIST_LIMIT).map(|item| item.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A setting or name that is not what it must be. It is the error of every `FromStr` in this project.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value} is not {expected}")]
pub struct Invalid {
    value: String,
    expected: String,
}

impl Invalid {
    /// `expected` completes the sentence "`value` is not …".
    pub fn new(value: &str, expected: impl Into<String>) -> Self {
        Self { value: quote(value), expected: expected.into() }
    }
}

/// Reads a duration such as `90s` or `1h30m`, of more than nothing and at most a century.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let is_sane = |duration: &Duration| !duration.is_zero() && *duration <= Duration::from_hours(100 * 366 * 24);
    let duration = humantime::parse_duration(text).ok().filter(is_sane);
    duration.ok_or_else(|| Invalid::new(text, "a duration such as 90s or 1h30m"))
}

/// [`parse_duration`], for `#[serde(deserialize_with)]`.
pub fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// For `#[serde(deserialize_with)]`. A key whose value a template left blank must not widen its entry by vanishing.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer)?.map(Some).ok_or_else(|| serde::de::Error::custom("this key needs a value"))
}

/// An error and its causes on one line, leaving out a cause that its parent already quotes.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&error| error.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_forge_a_line_a_colour_or_a_closing_quote() {
        assert_eq!(quote("a\n\x1b[0m\"\u{202e}\\"), r#""a\n\u{1b}[0m\"\u{202e}\\""#);
    }

    #[test]
    fn long_text_is_cut_between_escapes() {
        assert_eq!(printable("abc\u{202e}", 5), "abc...");
        assert_eq!(printable("abcde", 5), "abcde");
        assert_eq!(quote(&"x".repeat(9999)).len(), QUOTE_LIMIT + 5);
    }

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(list(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
        assert_eq!(list(1..=2), "1, 2");
        assert_eq!(list(0..0), "none");
    }
}
