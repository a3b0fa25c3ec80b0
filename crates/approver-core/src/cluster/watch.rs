//! A list and then a watch, which knows how old its view may be.
//!
//! A silent connection looks like a quiet cluster. So the server is asked to end each watch after
//! 30 s, and one that has not ended 5 s after that is dead.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::call::{ApiError, MAX_OBJECT_BYTES, SILENCE_LIMIT, too_large};
use super::list_body::{Body, ended_early, went_silent};
use super::objects::{Objects, Pages, failed};
use super::read::{Identity, Read, read};
use super::status::WatchStatus;
use crate::queue::Backoff;

/// A watch that ends sooner did not work, and resuming it would spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A watch that resumes has caught up when it pauses this long, or at the latest after ten times as long.
const CAUGHT_UP: Duration = Duration::from_millis(500);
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
    /// The view has become current.
    Synced,
    /// It has ceased to be, and the watch will try again.
    Failed(ApiError),
    /// An object is new or has changed.
    Changed(Read<T>),
    /// An object is gone.
    Deleted(Identity),
}

/// Follows some [`Objects`]. It goes on where it was after being throttled, and starts over with a list after any other
/// error.
#[expect(missing_debug_implementations, reason = "a connection has none")]
pub struct Watch<T> {
    objects: Objects<T>,
    status: WatchStatus,
    /// Whether an object that cannot be read leaves the whole view unknown.
    is_strict: bool,
    stage: Stage,
    /// That of the last thing seen.
    version: String,
    failures: u32,
    /// What to wait before the next call.
    pause: Duration,
    /// Whether events have piled up since the last one that was seen.
    is_behind: bool,
}

enum Stage {
    Start(Box<Pages>),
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

impl<T: DeserializeOwned> Watch<T> {
    /// One that keeps `status` up to date, once it runs.
    pub fn new(objects: Objects<T>, status: &WatchStatus) -> Self {
        let (status, stage) = (status.clone(), Stage::Start(Box::default()));
        let (is_strict, version, failures, pause, is_behind) = Default::default();
        Self { objects, status, is_strict, stage, version, failures, pause, is_behind }
    }

    pub(crate) fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Hands every event to `take`, and rides out every failure.
    pub async fn forever(mut self, mut take: impl FnMut(Event<T>)) -> Infallible {
        loop {
            self.until(|_| false, &mut take).await;
        }
    }

    /// The same up to a failure that the caller deals with, which is neither logged nor noted in the status. Call it again
    /// to go on after a pause, but not once it has been cancelled: an event may have been lost.
    pub async fn until(
        &mut self,
        is_for_the_caller: impl Fn(&ApiError) -> bool,
        mut take: impl FnMut(Event<T>),
    ) -> ApiError {
        loop {
            if !self.pause.is_zero() {
                sleep(std::mem::take(&mut self.pause)).await;
            }
            let error = match self.advance().await {
                Ok(Event::Listed(Err(why)) | Event::Changed(Err(why))) if self.is_strict => {
                    ApiError::new(&self.objects.action("watch"), None, &why.to_string())
                }
                Ok(event) => {
                    take(event);
                    continue;
                }
                Err(error) => error,
            };
            self.recover_from(&error);
            if is_for_the_caller(&error) {
                return error;
            }
            self.status.fail(&error);
            take(Event::Failed(error));
        }
    }

    fn recover_from(&mut self, error: &ApiError) {
        self.pause = RELIST.delay(self.failures).max(error.retry_after());
        self.failures = self.failures.saturating_add(1);
        match self.stage {
            Stage::Listing(_) if error.is_throttling() => {}
            _ if error.is_throttling() => (self.stage, self.is_behind) = (Stage::Opening, true),
            // Pages would expire again. Those of a later version would hide what has changed on the earlier ones.
            Stage::Listing(_) if error.is_expired() => self.stage = Stage::Start(Box::new(Pages::one())),
            _ => self.stage = Stage::Start(Box::default()),
        }
    }

    async fn advance(&mut self) -> Result<Event<T>, ApiError> {
        loop {
            match &mut self.stage {
                Stage::Start(pages) => {
                    (self.stage, self.is_behind) = (Stage::Listing(std::mem::take(pages)), false);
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
                    if !self.is_behind && self.status.renew(opened + SILENCE_LIMIT) {
                        return Ok(Event::Synced);
                    }
                }
                Stage::Watching { body, opened } => {
                    if self.is_behind
                        && (opened.elapsed() > 10 * CAUGHT_UP || timeout(CAUGHT_UP, body.fill_buf()).await.is_err())
                    {
                        self.is_behind = false;
                        if self.status.renew(*opened + SILENCE_LIMIT) {
                            return Ok(Event::Synced);
                        }
                    }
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
            return Err(ApiError::from_status(&action(), serde_json::from_str(object.get()).map_err(garbled)?));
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
