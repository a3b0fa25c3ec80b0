//! JSON or YAML documents, read a piece at a time.
//!
//! A tree of values can take a hundred times the memory of its text. So YAML is first written out as JSON, and a document
//! is only a slice of that text, which is parsed for the fields that its reader names.

use std::fmt;

use anyhow::Result;
use approver_core::text::quote;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Input;

/// An input whose text is JSON values, one after another.
pub struct Documents(Input);

/// A value, and where in its input it is.
pub struct Document<'a> {
    input: &'a Input,
    within: Option<&'a Document<'a>>,
    number: usize,
    pub(crate) json: &'a str,
}

impl Input {
    pub fn documents(self) -> Result<Documents> {
        let check = || serde_json::Deserializer::from_str(&self.text).into_iter::<IgnoredAny>().find_map(Result::err);
        let text = match self.text.trim_start().starts_with(['{', '[']).then(check) {
            Some(None) => return Ok(Documents(self)),
            // YAML can start like JSON, but when neither reads, the file was most likely JSON.
            Some(Some(flaw)) => self.yaml_as_json().map_err(|_| self.error(flaw))?,
            None => self.yaml_as_json()?,
        };
        Ok(Documents(Self { text, name: self.name }))
    }

    fn yaml_as_json(&self) -> Result<String> {
        // The file's size is bounded already. Without aliases a node takes a byte of it at the least, so
        // this keeps what they expand to in proportion, over all its documents.
        let budget = serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_events: usize::MAX,
            max_nodes: self.text.len() + 1000,
            max_documents: usize::MAX,
            max_total_scalar_bytes: 2 * self.text.len() + (1 << 20),
        };
        let options = serde_saphyr::options! { budget: budget, strict_booleans: true };
        let written = serde_saphyr::from_str_multiple_with_options::<Json, Json>(&self.text, options.clone());
        let Json(json) = written.map_err(|as_text| {
            // Transcoding makes text of the parser's error, so only a plain reading gives its place.
            let read = serde_saphyr::from_multiple_with_options::<IgnoredAny>(&self.text, options);
            self.yaml_error(&read.err().unwrap_or(as_text))
        })?;
        String::from_utf8(json).map_err(|error| self.error(error))
    }
}

/// Values of any format, as lines of JSON.
#[derive(Default)]
struct Json(Vec<u8>);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut line = Vec::new();
        let written = serde_transcode::transcode(deserializer, &mut serde_json::Serializer::new(&mut line));
        written.map_err(serde::de::Error::custom)?;
        line.push(b'\n');
        Ok(Self(line))
    }
}

impl Extend<Self> for Json {
    fn extend<I: IntoIterator<Item = Self>>(&mut self, lines: I) {
        for Self(line) in lines {
            if self.0.is_empty() { self.0 = line } else { self.0.extend(line) }
        }
    }
}

impl Documents {
    /// Visits every document that is not empty. There must be one.
    pub fn each(&self, mut visit: impl FnMut(&Document<'_>) -> Result<()>) -> Result<()> {
        let (input, mut number) = (&self.0, 0);
        for value in serde_json::Deserializer::from_str(&input.text).into_iter::<&RawValue>() {
            let json = value.map_err(|error| input.error(error))?.get();
            if json != "null" {
                number += 1;
                visit(&Document { input, within: None, number, json })?;
            }
        }
        if number == 0 { Err(input.error("it is empty")) } else { Ok(()) }
    }
}

impl<'a> Document<'a> {
    /// Visits the items of an array, which is this document or a part of it, and returns their number.
    pub(crate) fn each_item(&self, array: &str, mut visit: impl FnMut(&Document<'_>) -> Result<()>) -> Result<usize> {
        let mut number = 0;
        let numbered = |json: &str| {
            number += 1;
            visit(&Document { input: self.input, within: Some(self), number, json })
        };
        let mut outcome = Ok(());
        let read = serde_json::Deserializer::from_str(array).deserialize_seq(Items(numbered, &mut outcome));
        outcome.and_then(|()| read.map_err(|error| self.error(error))).map(|()| number)
    }

    pub(crate) fn error(&self, cause: impl fmt::Display) -> anyhow::Error {
        #[derive(Deserialize)]
        struct Named {
            metadata: Name,
        }
        #[derive(Deserialize)]
        struct Name {
            name: String,
        }
        let name = serde_json::from_str(self.json).map(|it: Named| format!(" ({})", quote(&it.metadata.name)));
        self.input.error(format!("{self}{}: {cause}", name.unwrap_or_default()))
    }

    pub(crate) fn parse<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(self.json)).map_err(|error| {
            // Those are not the line and column of the file.
            let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            self.error(error.to_string().trim_end_matches(&place))
        })
    }

    /// Other text in the same place.
    #[cfg(feature = "aws")]
    pub(crate) fn reads_as<'b>(&'b self, json: &'b str) -> Document<'b> {
        Document { json, ..*self }
    }

    /// How many arrays it is in.
    pub(crate) fn depth(&self) -> usize {
        self.within.map_or(0, |outer| 1 + outer.depth())
    }
}

impl fmt::Display for Document<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.within {
            Some(outer) => write!(f, "{outer}, item {}", self.number),
            None => write!(f, "document {}", self.number),
        }
    }
}

/// Hands each item's text to a function, and stops at that one's first error.
struct Items<'a, F>(F, &'a mut Result<()>);

impl<'de, F: FnMut(&str) -> Result<()>> Visitor<'de> for Items<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while self.1.is_ok()
            && let Some(item) = items.next_element::<&RawValue>()?
        {
            *self.1 = self.0(item.get());
        }
        Ok(())
    }
}
