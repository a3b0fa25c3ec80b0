//! Reads one page of a list an object at a time, so that only one is ever in memory.

use std::io;
use std::pin::Pin;

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

use super::call::{MAX_OBJECT_BYTES, SILENCE_LIMIT, too_large};
use super::read::{Header, Read};

pub(super) type Body = Pin<Box<dyn AsyncBufRead + Send>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMeta {
    pub(super) resource_version: String,
    /// Empty on the last page.
    pub(super) r#continue: String,
}

pub(super) struct ListBody {
    body: Body,
    buffer: Vec<u8>,
    /// How much of `buffer` has been parsed.
    parsed: usize,
    /// How much of the answer has been read, and how much had been at the end of the last object.
    pub(super) bytes: usize,
    bytes_at_last: usize,
    place: Place,
    is_a_list: bool,
    /// Known once `next` has returned `None`.
    pub(super) meta: ListMeta,
}

#[derive(Clone, Copy)]
enum Place {
    Start,
    Fields,
    Items,
}

impl ListBody {
    pub(super) fn new(body: Body) -> Self {
        let (buffer, meta) = Default::default();
        Self { body, buffer, parsed: 0, bytes: 0, bytes_at_last: 0, place: Place::Start, is_a_list: false, meta }
    }

    /// The next object, or `None` at the list's closing brace. An answer that ends before it is an error.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<Read<T>>> {
        loop {
            match (self.place, self.peek().await?) {
                (Place::Start, b'{') | (Place::Items, b']') => self.step_to(Place::Fields),
                (place @ (Place::Fields | Place::Items), b',') => self.step_to(place),
                (Place::Fields, b'"') => self.field().await?,
                (Place::Items, _) => return self.item().await.map(Some).inspect(|_| self.bytes_at_last = self.bytes),
                (Place::Fields, b'}') if self.is_a_list => return self.drain().await.map(|()| None),
                _ => return Err(not_a_list()),
            }
        }
    }

    async fn field(&mut self) -> io::Result<()> {
        let key: String = self.value().await??;
        if self.peek().await? != b':' {
            return Err(not_a_list());
        }
        self.step_to(Place::Fields);
        self.is_a_list |= key == "items";
        match (key.as_str(), self.peek().await?) {
            ("items", b'[') => self.step_to(Place::Items),
            ("items", _) => self.value::<()>().await??,
            // Kubernetes 1.30 leaves `items` out of an empty list of admission policies.
            ("kind", _) => self.is_a_list |= self.value::<String>().await??.ends_with("List"),
            ("metadata", _) => self.meta = self.value().await??,
            _ => _ = self.value::<IgnoredAny>().await??,
        }
        Ok(())
    }

    async fn item<T: DeserializeOwned>(&mut self) -> io::Result<Read<T>> {
        Ok(match self.value().await? {
            Ok(object) => Ok(object),
            Err(cause) => Err(self.value::<Header>().await??.unreadable(&cause)),
        })
    }

    /// Parses one value, and steps over it only if it is a `T`.
    async fn value<T: DeserializeOwned>(&mut self) -> io::Result<serde_json::Result<T>> {
        loop {
            let unparsed = self.unparsed().len();
            {
                let mut values = serde_json::Deserializer::from_slice(self.unparsed()).into_iter();
                match values.next() {
                    // A number may go on in the next chunk. In a list, something follows every value.
                    Some(Ok(value)) if values.byte_offset() < unparsed => {
                        self.parsed += values.byte_offset();
                        return Ok(Ok(value));
                    }
                    Some(Err(error)) if !error.is_eof() => return Ok(Err(error)),
                    _ if unparsed > MAX_OBJECT_BYTES => return Err(too_large()),
                    _ => {}
                }
            }
            // Doubling keeps the time that goes into parsing a large object again linear.
            self.fill(2 * unparsed).await?;
        }
    }

    async fn peek(&mut self) -> io::Result<u8> {
        loop {
            self.parsed = self.buffer.len() - self.unparsed().trim_ascii_start().len();
            match self.unparsed().first() {
                Some(&byte) => return Ok(byte),
                None => self.fill(0).await?,
            }
        }
    }

    fn step_to(&mut self, place: Place) {
        self.parsed += 1;
        self.place = place;
    }

    fn unparsed(&self) -> &[u8] {
        &self.buffer[self.parsed..]
    }

    /// Reads something, and then on until `wanted` bytes are unparsed or the answer ends.
    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.parsed));
        if !self.read_chunk().await? {
            return Err(ended_early());
        }
        while self.buffer.len() < wanted && self.read_chunk().await? {}
        Ok(())
    }

    /// A connection serves again only if its answer was read to the end.
    async fn drain(&mut self) -> io::Result<()> {
        while self.read_chunk().await? {
            self.buffer.clear();
        }
        Ok(())
    }

    async fn read_chunk(&mut self) -> io::Result<bool> {
        let chunk = timeout(SILENCE_LIMIT, self.body.fill_buf()).await.map_err(|_| went_silent())??;
        let length = chunk.len();
        self.buffer.extend_from_slice(chunk);
        self.body.consume_unpin(length);
        self.bytes += length;
        // An object may be read twice as far as it goes. Anything longer is filler that would never end.
        if self.bytes - self.bytes_at_last > 3 * MAX_OBJECT_BYTES { Err(too_large()) } else { Ok(length > 0) }
    }
}

fn not_a_list() -> io::Error {
    io::Error::other("the answer is not a list")
}

pub(super) fn ended_early() -> io::Error {
    io::Error::other("the answer ended early")
}

pub(super) fn went_silent() -> io::Error {
    io::Error::other("the connection to the API server went silent")
}

#[cfg(test)]
mod tests {
    use futures::io::{BufReader, Cursor};

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Sized {
        size: u8,
    }

    const LIST: &str = r#" {"items" : [ {"size": 1, "x": "]}\""}, {"metadata": {"name": "odd"}, "size": -1},
        {"size": 3} ], "kind": "List", "count": 1234, "metadata": {"continue": "more", "resourceVersion": "7"}}"#;

    async fn read(text: &str, chunk: usize) -> io::Result<(Vec<String>, ListMeta)> {
        let mut body = ListBody::new(Box::pin(BufReader::with_capacity(chunk, Cursor::new(text.to_owned()))));
        let mut seen = Vec::new();
        while let Some(read) = body.next::<Sized>().await? {
            seen.push(read.map_or_else(|unreadable| unreadable.identity.name, |object| object.size.to_string()));
        }
        Ok((seen, body.meta))
    }

    #[tokio::test]
    async fn each_object_is_read_alone_however_the_answer_is_chunked() {
        for chunk in 1..=LIST.len() {
            let (seen, meta) = read(LIST, chunk).await.unwrap();
            assert_eq!(seen, ["1", "odd", "3"]);
            assert_eq!((&*meta.r#continue, &*meta.resource_version), ("more", "7"));
        }
    }

    #[tokio::test]
    async fn an_answer_that_ends_anywhere_early_is_an_error() {
        for length in 0..LIST.len() {
            let error = read(&LIST[..length], 7).await.err().unwrap();
            assert_eq!(error.to_string(), "the answer ended early", "{}", &LIST[..length]);
        }
    }

    #[tokio::test]
    async fn only_a_list_can_be_empty() {
        for empty in [r#"{"items": null}"#, r#"{"items": []}"#, r#"{"kind": "PolicyList", "metadata": {}}"#] {
            assert_eq!(read(empty, 3).await.unwrap().0, [""; 0]);
        }
        for other in ["{}", "[]", "<html>", r#"{"kind": "Status"}"#, r#"{"items": "none"}"#, r#"{"items" []}"#] {
            assert!(read(other, 3).await.is_err(), "{other}");
        }
    }

    #[tokio::test]
    async fn an_endless_object_is_refused() {
        let endless = format!(r#"{{"items": [{{"x": "{}"#, "x".repeat(2 * MAX_OBJECT_BYTES));
        assert_eq!(read(&endless, 1 << 20).await.err().unwrap().to_string(), "an object is over 20 MiB");
    }
}
