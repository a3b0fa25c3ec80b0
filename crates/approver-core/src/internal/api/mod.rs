//! Calls and watches on the API server, each with a deadline and an error that a person can read.

use std::fmt::{self, Debug};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::{Backoff, causes};
use crate::Unavailable;
use crate::text::printable;

/// kube's client has no read timeout, and retries some errors by itself.
const CALL_DEADLINE: Duration = Duration::from_secs(10);
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// A page is held both as text and parsed, so this sets the peak memory of a list.
const PAGE_SIZE: u32 = 250;
/// Also how long a dead connection can pass for a quiet one.
const WATCH_SECONDS: u32 = 60;
const RELIST: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// A call to the API server that failed. When RBAC refused it, the message names the missing right.
#[derive(Clone, Debug, thiserror::Error)]
#[error("could not {action}: {cause}")]
pub struct ApiError {
    action: String,
    status: Option<u16>,
    cause: String,
}

impl ApiError {
    pub(crate) fn new(action: &str, status: Option<u16>, cause: &str) -> Self {
        Self { action: action.to_owned(), status, cause: printable(cause, 600) }
    }

    fn from_kube(action: &str, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::new(action, Some(status.code), &status.message),
            other => Self::new(action, None, &causes(other)),
        }
    }

    /// The object changed since it was read, or already exists.
    pub fn is_conflict(&self) -> bool {
        self.status == Some(409)
    }

    /// The object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }

    /// The server understood and refused, so the same call would fail again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(400 | 401 | 403 | 413 | 422))
    }
}

impl From<ApiError> for Unavailable {
    fn from(error: ApiError) -> Self {
        Self::new(error.to_string())
    }
}

/// Awaits one call for at most 10 s. `action` completes the sentence "could not …".
pub async fn call<T>(action: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match timeout(CALL_DEADLINE, call).await {
        Ok(result) => result.map_err(|error| ApiError::from_kube(action, &error)),
        Err(_) => Err(too_slow(action, CALL_DEADLINE)),
    }
}

/// Lists every object, a page at a time, keeping what `keep` makes of each.
pub async fn list<K, T>(api: &Api<K>, mut keep: impl FnMut(K) -> T) -> Result<Vec<T>, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = call(&format!("list {}", K::plural(&())), api.list(&params)).await?;
        kept.extend(page.items.into_iter().map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

fn too_slow(action: &str, deadline: Duration) -> ApiError {
    ApiError::new(action, None, &format!("the API server gave no answer in {} s", deadline.as_secs()))
}

/// A paged list and then a watch, started over whenever either fails.
///
/// kube's watcher resumes in silence, so its user cannot tell when an outage ends. Here every
/// error is followed by a new list, and [`watcher::Event::InitDone`] means "current again".
pub struct Watch<K> {
    api: Api<K>,
    config: watcher::Config,
    events: Option<BoxStream<'static, watcher::Result<watcher::Event<K>>>>,
    synced_at: Option<Instant>,
    failures: u32,
}

impl<K> Debug for Watch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<K> Watch<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    /// Watches the objects that match a field selector, which may be empty.
    pub fn new(api: Api<K>, fields: &str) -> Self {
        let mut config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        config.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
        Self { api, config, events: None, synced_at: None, failures: 0 }
    }

    /// The next event. After an error, call it again: it backs off by itself.
    pub async fn next(&mut self) -> Result<watcher::Event<K>, ApiError> {
        if self.events.is_none() && self.failures > 0 {
            sleep(RELIST.delay(self.failures - 1)).await;
        }
        let result = self.read().await;
        match result {
            Ok(watcher::Event::InitDone) => self.synced_at = Some(Instant::now()),
            Ok(_) => {}
            Err(_) => {
                // A list that works followed by a watch that does not must still back off.
                let was_healthy = self.synced_at.take().is_some_and(|at| at.elapsed() > CALL_DEADLINE);
                self.failures = if was_healthy { 1 } else { self.failures.saturating_add(1) };
                self.events = None;
            }
        }
        result
    }

    async fn read(&mut self) -> Result<watcher::Event<K>, ApiError> {
        let action = || format!("watch {}", K::plural(&()));
        let events = self.events.get_or_insert_with(|| watcher(self.api.clone(), self.config.clone()).boxed());
        let event = match self.synced_at {
            Some(_) => events.next().await,
            None => timeout(PAGE_DEADLINE, events.next()).await.map_err(|_| too_slow(&action(), PAGE_DEADLINE))?,
        };
        match event.ok_or_else(|| ApiError::new(&action(), None, "the watch ended"))? {
            Ok(event) => Ok(event),
            Err(
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error),
            ) => Err(ApiError::from_kube(&action(), &error)),
            Err(watcher::Error::WatchError(status)) => {
                Err(ApiError::new(&action(), Some(status.code), &status.message))
            }
            Err(other) => Err(ApiError::new(&action(), None, &other.to_string())),
        }
    }
}
