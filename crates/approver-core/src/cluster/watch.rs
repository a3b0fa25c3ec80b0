//! A list and then a watch, which knows how old its view may be.
//!
//! A silent connection looks like a quiet cluster. So the server is asked to end each watch after
//! 30 s, and one that has not ended 5 s after that is dead.

use std::fmt;
use std::io;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use kube::core::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::call::{ApiError, SILENCE_LIMIT};
use super::list_body::{Body, MAX_OBJECT_BYTES, ended_early, too_large, went_silent};
use super::objects::{Identity, Objects, Pages, Read, failed, read};
use crate::pace::Backoff;

/// A watch that ends sooner did not work, and resuming it would spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const RELIST: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// What a [`Watch`] has learned.
#[derive(Debug)]
pub enum Event<T> {
    /// A list begins. Whatever it does not show is gone.
    Listing,
    /// An object of that list.
    Listed(Read<T>),
    /// The list is complete.
    ListEnded,
    /// Unless an error comes first, the view counts as current until then.
    CurrentUntil(Instant),
    /// An object is new or has changed.
    Changed(Read<T>),
    /// An object is gone.
    Deleted(Identity),
}

/// Follows some [`Objects`], and starts over with a list after every error.
pub struct Watch<T> {
    objects: Objects<T>,
    stage: Stage,
    /// That of the last thing seen.
    version: String,
    failures: u32,
}

enum Stage {
    Start,
    Listing(Box<Pages>),
    Opening,
    Watching { body: Body, opened: Instant },
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("objects", &self.objects).finish_non_exhaustive()
    }
}

impl<T: DeserializeOwned> Watch<T> {
    /// Nothing is asked of the server before the first [`next`](Self::next).
    pub fn new(objects: Objects<T>) -> Self {
        Self { objects, stage: Stage::Start, version: String::new(), failures: 0 }
    }

    /// The next event. After an error, call it again: it backs off by itself.
    ///
    /// A watch whose `next` was cancelled may have lost an event, and must be dropped.
    pub async fn next(&mut self) -> Result<Event<T>, ApiError> {
        let event = self.advance().await;
        if event.is_err() {
            self.start_over();
        }
        event
    }

    /// Makes an error of an event that leaves the whole view in doubt.
    pub(crate) fn give_up(&mut self, cause: &str) -> ApiError {
        self.start_over();
        ApiError::new(&self.objects.action("watch"), None, cause)
    }

    fn start_over(&mut self) {
        self.stage = Stage::Start;
        self.failures = self.failures.saturating_add(1);
    }

    async fn advance(&mut self) -> Result<Event<T>, ApiError> {
        loop {
            match &mut self.stage {
                Stage::Start => {
                    if let Some(earlier) = self.failures.checked_sub(1) {
                        sleep(RELIST.delay(earlier)).await;
                    }
                    self.stage = Stage::Listing(Box::default());
                    return Ok(Event::Listing);
                }
                Stage::Listing(pages) => {
                    if let Some(object) = pages.next(&self.objects).await? {
                        return Ok(Event::Listed(object));
                    }
                    self.version = std::mem::take(&mut pages.version);
                    self.stage = Stage::Opening;
                    return Ok(Event::ListEnded);
                }
                Stage::Opening => {
                    let opened = Instant::now();
                    self.stage = Stage::Watching { body: self.objects.open_watch(&self.version).await?, opened };
                    return Ok(Event::CurrentUntil(opened + SILENCE_LIMIT));
                }
                Stage::Watching { body, opened } => {
                    let line = timeout_at(*opened + SILENCE_LIMIT, read_line(body)).await;
                    let lasted = opened.elapsed();
                    // A list that works, followed by a watch that does not, must still back off.
                    if lasted > 10 * SHORTEST_WATCH {
                        self.failures = 0;
                    }
                    match line.unwrap_or_else(|_| Err(went_silent())) {
                        Ok(line) => {
                            if let Some(event) = self.interpret(&line)? {
                                return Ok(event);
                            }
                        }
                        // Half a line is not taken in, so the next watch sends it again.
                        Err(_) if (SHORTEST_WATCH..SILENCE_LIMIT).contains(&lasted) => self.stage = Stage::Opening,
                        Err(error) => return Err(failed(&self.objects.action("watch"), &error)),
                    }
                }
            }
        }
    }

    fn interpret(&mut self, line: &[u8]) -> Result<Option<Event<T>>, ApiError> {
        let action = || self.objects.action("watch");
        let garbled = |error: serde_json::Error| failed(&action(), &error.into());
        let Line { r#type, object } = serde_json::from_slice(line).map_err(garbled)?;
        if r#type == "ERROR" {
            let status: Status = serde_json::from_str(object.get()).map_err(garbled)?;
            return Err(ApiError::new(&action(), Some(status.code), &status.message));
        }
        let (identity, object) = read(object.get()).map_err(garbled)?;
        let version = identity.resource_version.clone();
        let event = match r#type {
            "ADDED" | "MODIFIED" => Some(Event::Changed(object)),
            "DELETED" => Some(Event::Deleted(identity)),
            "BOOKMARK" => None,
            other => return Err(ApiError::new(&action(), None, &format!("an event has the unknown type {other}"))),
        };
        // From an empty version a watch would start anew, and never tell of what was deleted.
        if !version.is_empty() {
            self.version = version;
        }
        Ok(event)
    }
}

async fn read_line(body: &mut Body) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    body.take(MAX_OBJECT_BYTES as u64).read_until(b'\n', &mut line).await?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ if line.len() == MAX_OBJECT_BYTES => Err(too_large()),
        _ => Err(ended_early()),
    }
}
