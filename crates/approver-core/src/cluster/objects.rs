//! Reads the objects of one resource, each alone, and only for the fields that its reader names.

use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use http_body_util::BodyExt;
use kube::api::{GetParams, ListParams, WatchParams};
use kube::core::Request;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::call::{ApiError, CALL_DEADLINE, SILENCE_LIMIT, WATCH_SECONDS, call, call_within};
use super::list_body::{Body, ListBody};
use super::read::{Read, read};
use crate::text::causes;

/// Bounds what the API server has to hold for one answer.
const PAGE_SIZE: u32 = 250;
/// Twice the most CSRs that a cluster is known to have piled up. A list that goes on past any of these never ends.
const MOST_OBJECTS: usize = 1_000_000;
const MOST_PAGES: usize = 10_000;
const MOST_BYTES: u64 = 4 << 30;

/// Which cluster an answer is from. A client that can be pointed at another cluster puts this into each response's
/// extensions, and a [`Watch`](super::Watch) then starts over there: one cluster's versions mean nothing to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnsweredBy(pub u64);

/// The objects of one resource, read as `T`.
#[derive(derive_more::Debug)]
#[debug("Objects {{ request: {request:?}, selection: {selection:?}, .. }}")]
pub struct Objects<T> {
    client: Client,
    request: Request,
    plural: String,
    selection: ListParams,
    /// Whose versions and tokens are in hand.
    listed_by: Mutex<Option<AnsweredBy>>,
    read_as: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Objects<T> {
    /// All that `api` reaches.
    pub fn of<K: Resource<DynamicType = ()>>(api: Api<K>) -> Self {
        let path = api.resource_url().to_owned();
        Self::at(api.into_client(), path)
    }

    /// All under a path such as `/apis/example.com/v1/widgets`, for a resource that has no Rust type.
    pub fn at(client: Client, path: String) -> Self {
        let plural = path.rsplit('/').next().unwrap_or_default().to_owned();
        let (selection, listed_by) = Default::default();
        Self { client, request: Request::new(path), plural, selection, listed_by, read_as: PhantomData }
    }

    /// Only those that match a field selector.
    #[must_use]
    pub fn fields(self, selector: &str) -> Self {
        Self { selection: self.selection.fields(selector), ..self }
    }

    /// Only those that match a label selector.
    #[must_use]
    pub fn labels(self, selector: &str) -> Self {
        Self { selection: self.selection.labels(selector), ..self }
    }

    /// The one with this name, if it exists.
    pub async fn get(&self, name: &str) -> Result<Option<Read<T>>, ApiError> {
        let action = format!("read one of the {}", self.plural);
        let request = self.request.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest);
        match call(&action, async { self.client.request_text(request?).await }).await {
            Ok(text) => read(&text).map(|(_, object)| Some(object)).map_err(|error| failed(&action, &error.into())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every one, as it arrives. An error ends the stream. If the list takes so long that its version expires, the rest
    /// is of a later one.
    pub fn list(self) -> impl Stream<Item = Result<Read<T>, ApiError>> {
        stream::try_unfold((self, Pages::default()), async |(objects, mut pages)| {
            loop {
                match pages.next(&objects).await {
                    Err(ApiError { fresh_token: Some(token), .. }) if token != pages.token => pages.token = token,
                    next => return Ok(next?.map(|object| (object, (objects, pages)))),
                }
            }
        })
    }

    pub(super) fn action(&self, verb: &str) -> String {
        format!("{verb} {}", self.plural)
    }

    pub(super) async fn open_watch(&self, version: &str) -> Result<Body, ApiError> {
        let ListParams { field_selector, label_selector, .. } = self.selection.clone();
        let params = WatchParams { field_selector, label_selector, ..Default::default() }.timeout(WATCH_SECONDS);
        self.open(CALL_DEADLINE, "watch", self.request.watch(&params, version), true).await
    }

    async fn open_page(&self, token: &str, is_only: bool) -> Result<ListBody, ApiError> {
        let continue_token = Some(token.to_owned()).filter(|token| !token.is_empty());
        let params = ListParams { limit: (!is_only).then_some(PAGE_SIZE), continue_token, ..self.selection.clone() };
        self.open(SILENCE_LIMIT, "list", self.request.list(&params), !token.is_empty()).await.map(ListBody::new)
    }

    async fn open(
        &self,
        deadline: Duration,
        verb: &str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        resumes: bool,
    ) -> Result<Body, ApiError> {
        let action = self.action(verb);
        let answer = async { self.client.send(request.map_err(kube::Error::BuildRequest)?.map(Into::into)).await };
        let (head, body) = call_within(deadline, &action, answer).await?.into_parts();
        let by = head.extensions.get().copied();
        if std::mem::replace(&mut *self.listed_by.lock(), by) != by && resumes {
            return Err(ApiError::new(&action, None, "another cluster answers now"));
        }
        if head.status.is_success() {
            return Ok(Box::pin(body.into_data_stream().map_err(io::Error::other).into_async_read()));
        }
        Err(ApiError::from_answer(&action, &head, &call(&action, body.collect_bytes()).await?))
    }
}

/// How far a list has come.
#[derive(Default)]
pub(super) struct Pages {
    page: Option<ListBody>,
    token: String,
    is_one_page: bool,
    objects: usize,
    /// How many pages have ended, and the bytes of those.
    pages: usize,
    bytes: u64,
    /// The version to watch from, once the list has ended.
    pub(super) version: String,
}

impl Pages {
    /// A list that has no token to expire.
    pub(super) fn one() -> Self {
        Self { is_one_page: true, ..Self::default() }
    }

    pub(super) async fn next<T: DeserializeOwned>(&mut self, of: &Objects<T>) -> Result<Option<Read<T>>, ApiError> {
        loop {
            let page = match &mut self.page {
                Some(page) => page,
                None => self.page.insert(of.open_page(&self.token, self.is_one_page).await?),
            };
            let next = page.next().await.map_err(|error| failed(&of.action("list"), &error))?;
            let bytes = self.bytes + page.bytes as u64;
            if self.objects > MOST_OBJECTS || self.pages > MOST_PAGES || bytes > MOST_BYTES {
                let limit = format!("{MOST_OBJECTS} objects, {MOST_PAGES} pages or {} GiB", MOST_BYTES >> 30);
                return Err(ApiError::new(&of.action("list"), None, &format!("the list is over {limit}")));
            }
            if next.is_some() {
                self.objects += 1;
                return Ok(next);
            }
            (self.pages, self.bytes) = (self.pages + 1, bytes);
            let meta = std::mem::take(&mut page.meta);
            (self.page, self.token, self.version) = (None, meta.r#continue, meta.resource_version);
            if self.token.is_empty() {
                return Ok(None);
            }
        }
    }
}

pub(super) fn failed(action: &str, cause: &io::Error) -> ApiError {
    ApiError::new(action, None, &causes(cause))
}
