//! What every answer goes through before kube reads it.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tower::{BoxError, Service};

use super::call::{MAX_OBJECT_BYTES, status_in, too_large};
use super::server::Server;
use crate::text::causes;

type Body = UnsyncBoxBody<Bytes, BoxError>;

/// Bounds an answer, keeps its `Retry-After`, says which [`Server`] gave it, and names that server in a failure.
pub(super) struct Answers<S> {
    pub(super) inner: S,
    pub(super) server: Arc<Server>,
}

impl<S, B, R> Service<Request<B>> for Answers<S>
where
    S: Service<Request<B>, Response = Response<R>, Error = BoxError, Future: Send + 'static>,
    R: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let is_stream = request.method() == Method::GET && is_stream(request.uri());
        let (answer, server) = (self.inner.call(request), self.server.clone());
        Box::pin(async move {
            let explain = |error: BoxError| format!("{server}: {}", with_advice(causes(&*error)));
            let (mut head, body) = answer.await.map_err(explain)?.into_parts();
            head.extensions.insert(server);
            let limit = if is_stream && head.status.is_success() { usize::MAX } else { MAX_OBJECT_BYTES };
            let state_limit = |error: BoxError| if error.is::<LengthLimitError>() { too_large().into() } else { error };
            let mut body = Limited::new(body, limit).map_err(state_limit).boxed_unsync();
            // kube keeps nothing of a failure but its body.
            if !head.status.is_success() && head.headers.contains_key(RETRY_AFTER) {
                let status = serde_json::to_vec(&status_in(&head, &body.collect().await?.to_bytes()))?;
                head.headers.remove(CONTENT_LENGTH);
                body = Full::from(status).map_err(BoxError::from).boxed_unsync();
            }
            Ok(Response::from_parts(head, body))
        })
    }
}

/// Whether a read is of a list, a watch or a subresource such as a log. Their readers bound them piece by piece.
fn is_stream(uri: &http::Uri) -> bool {
    match &Vec::from_iter(uri.path().split('/').skip(1))[..] {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => !matches!(rest, [] | [_, _] | ["namespaces", _, _, _]),
        _ => false,
    }
}

/// kubectl trusts a server's certificate that is itself given as the authority, and rustls does not.
fn with_advice(mut cause: String) -> String {
    if ["UnknownIssuer", "CaUsedAsEndEntity"].iter().any(|it| cause.contains(it)) {
        cause += "; the kubeconfig's certificate-authority must be the CA that signed the server's certificate, \
                  and not that certificate itself";
    }
    cause
}
