//! Calls to the API server, each with a deadline and an error that a person can read.

use std::io;
use std::time::Duration;

use backon::Retryable;
use http::header::RETRY_AFTER;
use http::response::Parts;
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kube::api::PostParams;
use kube::client::Body;
use kube::core::Status;
use kube::core::response::StatusDetails;
use kube::{Api, Client};
use tokio::time::timeout;

use crate::text::{causes, printable};

/// kube's client has no read timeout, and retries some errors by itself.
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const WATCH_SECONDS: u32 = 30;
/// The longest that a working connection to the API server says nothing. A client whose
/// `read_timeout` is this also drops the idle connections that have died.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// The API server takes at most 3 MiB for an object, and escaping can make JSON six times as long.
pub(super) const MAX_OBJECT_BYTES: usize = 20 << 20;
/// One of any writers that conflict gets through, so about this many can write to one object at once.
const RIVAL_WRITERS: usize = 199;
/// No answer may put a retry off for longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// A call to the API server that failed. When RBAC refused it, the message names the missing right.
#[derive(Clone, Debug, thiserror::Error)]
#[error("could not {action}: {cause}")]
pub struct ApiError {
    action: String,
    status: Option<u16>,
    cause: String,
    retry_after: Duration,
    /// With which a list whose own token has expired can go on, from a later version.
    pub(super) fresh_token: Option<String>,
}

impl ApiError {
    pub(crate) fn new(action: &str, status: Option<u16>, cause: &str) -> Self {
        let cause = match status {
            Some(429) => &format!("the API server is throttling us: {cause}"),
            _ => cause,
        };
        let (action, cause) = (action.to_owned(), printable(cause, 600));
        Self { action, status, cause, retry_after: Duration::ZERO, fresh_token: None }
    }

    pub(super) fn from_status(action: &str, status: Status) -> Self {
        Self {
            retry_after: bounded(status.details.map(|details| details.retry_after_seconds)),
            fresh_token: status.metadata.and_then(|meta| meta.continue_).filter(|token| !token.is_empty()),
            ..Self::new(action, Some(status.code), &status.message)
        }
    }

    /// For an answer that is no success. Its body need not be a `Status`.
    pub(super) fn from_answer(action: &str, head: &Parts, body: &[u8]) -> Self {
        Self::from_status(action, status_in(head, body))
    }

    fn from_kube(action: &str, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(action, Status::clone(status)),
            kube::Error::Service(cause) => Self::new(action, None, &causes(&**cause)),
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

    /// The server does not know the client's credential.
    pub fn is_unauthorized(&self) -> bool {
        self.status == Some(401)
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.status == Some(429)
    }

    /// The version that was asked for is too old to be kept.
    pub(super) fn is_expired(&self) -> bool {
        self.status == Some(410)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    /// Whether what was asked for is not there, or not for us. An installation may predate the right to read something,
    /// and a cluster its API, and that must keep no node waiting.
    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.is_forbidden() || self.is_not_found()
    }

    /// The server refused what was sent, whoever had sent it.
    pub(crate) fn is_invalid(&self) -> bool {
        matches!(self.status, Some(400 | 413 | 422))
    }

    /// Its message, and for a missing right the way to get that.
    pub(crate) fn with_remedy(&self) -> String {
        let remedy = "; grant that, or upgrade the chart or the manifests as CHANGELOG.md says";
        format!("{self}{}", if self.is_forbidden() { remedy } else { "" })
    }

    /// How long the server asked us to wait, which is nothing if it did not.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }
}

/// The `Status` of an answer that is no success, with its `Retry-After`. Its body need not be one.
pub(super) fn status_in(head: &Parts, body: &[u8]) -> Status {
    let mut status = serde_json::from_slice::<Status>(body)
        .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(body).trim(), ""));
    if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
        let (name, group, kind, uid, causes) = Default::default();
        let details =
            status.details.get_or_insert(StatusDetails { name, group, kind, uid, causes, retry_after_seconds: 0 });
        details.retry_after_seconds = details.retry_after_seconds.max(seconds);
    }
    status.with_code(head.status.as_u16())
}

pub(super) fn too_large() -> io::Error {
    io::Error::other(format!("an object is over {} MiB", MAX_OBJECT_BYTES >> 20))
}

fn bounded(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(0).into()).min(MAX_RETRY_AFTER)
}

/// Awaits one call for at most 10 s. `action` completes the sentence "could not …".
pub async fn call<T>(action: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_DEADLINE, action, call).await
}

pub(super) async fn call_within<T>(
    deadline: Duration,
    action: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let result = timeout(deadline, call).await.map_err(|_| too_slow(action, deadline))?;
    result.map_err(|error| ApiError::from_kube(action, &error))
}

/// Repeats a read and its write until nobody else has written in between.
pub async fn despite_conflicts<T, F: Future<Output = Result<T, ApiError>>>(
    attempt: impl FnMut() -> F,
) -> Result<T, ApiError> {
    let pauses = std::iter::repeat_with(|| Duration::from_millis(fastrand::u64(..200)));
    attempt.retry(pauses.take(RIVAL_WRITERS)).when(ApiError::is_conflict).await
}

/// Makes a write whose answer is not needed, and does not parse it: the write has been made even if
/// the object that comes back cannot be read.
pub(crate) async fn send(
    client: &Client,
    deadline: Duration,
    action: &str,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<(), ApiError> {
    let exchange = async {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
        Ok((head, body.collect_bytes().await?))
    };
    // Boxed, or each of the hundreds of tasks that may come to write would carry this large future.
    let (head, body) = call_within(deadline, action, Box::pin(exchange)).await?;
    if head.status.is_success() { Ok(()) } else { Err(ApiError::from_answer(action, &head, &body)) }
}

/// The user that `client` acts as, in printable ASCII, unless the API server will not say.
pub async fn own_username(client: &Client) -> Result<Option<String>, ApiError> {
    Ok(own_user(client).await?.username.map(|name| printable(&name, 160)))
}

/// The Node that the pod runs on whose token `client` has.
pub(crate) async fn own_node(client: &Client) -> Result<Option<String>, ApiError> {
    let mut extra = own_user(client).await?.extra.unwrap_or_default();
    Ok(extra.remove("authentication.kubernetes.io/node-name").and_then(|mut names| names.pop()))
}

async fn own_user(client: &Client) -> Result<UserInfo, ApiError> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    match call("ask who we are", reviews.create(&PostParams::default(), &Default::default())).await {
        Err(error) if error.is_refusal() || error.is_not_found() => Ok(UserInfo::default()),
        review => Ok(review?.status.and_then(|it| it.user_info).unwrap_or_default()),
    }
}

pub(crate) fn too_slow(action: &str, deadline: Duration) -> ApiError {
    ApiError::new(action, None, &format!("the API server gave no answer in {} s", deadline.as_secs()))
}
