//! HTTPS to a CA that may be broken or hostile: bounded, never redirected, and never quoting a token.

use std::time::Duration;

use approver_core::text::{causes, printable, quote};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{AUTHORIZATION, RETRY_AFTER};
use reqwest::{Body, Identity, Request, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

use super::EnrollmentSpec;
use crate::error::Retry;
use crate::{Certificate, Error};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) fn bad_reply(what: impl AsRef<str>) -> Error {
    Error::refusal("BadReply", what)
}

pub(super) fn bad_spec(what: impl AsRef<str>) -> Error {
    Error::refusal("BadSpec", what)
}

pub(super) struct Https {
    pub(super) client: reqwest::Client,
    /// `spec.url`.
    pub(super) base: Url,
    /// The token, while there is no certificate.
    pub(super) token: Option<String>,
    other_hosts: Vec<String>,
}

/// What the CA is shown.
pub(super) enum Authentication<'a> {
    Token(&'a str),
    /// A certificate chain and its key, as PEM.
    Certificate(&'a [u8]),
}

impl Https {
    pub(super) fn new(spec: &EnrollmentSpec, authentication: &Authentication<'_>) -> Result<Self, Error> {
        let base = Url::parse(&spec.url).ok().filter(is_plain_https);
        let base = base.ok_or_else(|| bad_spec("spec.url must be an https:// URL with no username or password"))?;
        let mut builder =
            reqwest::Client::builder().https_only(true).redirect(redirect::Policy::none()).timeout(DEADLINE);
        if let Some(pem) = &spec.ca_bundle {
            let roots =
                Certificate::from_pem(pem.as_bytes()).map_err(|error| bad_spec(format!("spec.caBundle: {error}")))?;
            builder =
                builder.tls_certs_only(roots.iter().filter_map(|root| reqwest::Certificate::from_der(&root.der).ok()));
        }
        let (token, builder) = match *authentication {
            Authentication::Token(token) => (Some(token.to_owned()), Ok(builder)),
            Authentication::Certificate(pem) => {
                (None, Identity::from_pem(pem).map(|identity| builder.identity(identity)))
            }
        };
        let client = builder.and_then(reqwest::ClientBuilder::build);
        let client = client.map_err(|error| bad_spec(format!("TLS could not be set up: {}", causes(&error))))?;
        Ok(Self { client, base, token, other_hosts: spec.allowed_hosts.clone() })
    }

    /// A URL that the server gave, if we may go there.
    pub(super) fn follow(&self, url: &str) -> Result<Url, Error> {
        let url = server_url(url)?;
        let host = url.host_str().unwrap_or_default();
        if url.host() != self.base.host() && !self.other_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
        {
            return Err(bad_reply(format!(
                "the server gave a URL on {}, which is not in spec.allowedHosts",
                quote(host)
            )));
        }
        Ok(url)
    }

    /// The body of a 200 or 201.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let request = request.build().map_err(unreachable)?;
        let secrets = self.secrets_in(&request);
        let response = self.client.execute(request).await.map_err(unreachable)?;
        let (status, wait) = (response.status(), retry_after(&response));
        let body = read_bounded(response).await?;
        let said = || format!("the server answered {status}{}", explanation(&body, &secrets));
        match status {
            StatusCode::OK | StatusCode::CREATED if is_html(&body) => Err(bad_reply(said())),
            StatusCode::OK | StatusCode::CREATED => Ok(body),
            StatusCode::ACCEPTED => {
                Err(Error::passing("Pending", "the CA has the request, and has yet to decide").retried(wait))
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Err(Error::passing("Unavailable", said()).retried(wait))
            }
            _ if status.is_server_error() => Err(Error::passing("Unavailable", said()).retried(wait)),
            _ if status.is_client_error() => Err(Error::refusal("Refused", said())),
            _ if status.is_redirection() => {
                Err(bad_reply(format!("the server answered {status}, and redirects are never followed")))
            }
            _ => Err(bad_reply(said())),
        }
    }

    /// Every spelling in which a server could echo a token of this request.
    fn secrets_in(&self, request: &Request) -> Vec<String> {
        let url = request.url();
        let basic = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Basic "));
        let as_sent = url.query().unwrap_or_default().split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        let decoded = url.query_pairs().map(|(_, value)| value.into_owned());
        as_sent.chain(basic).chain(self.token.as_deref()).map(str::to_owned).chain(decoded).collect()
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        serde_json::from_slice(&self.send(request).await?).map_err(|error| {
            // Its other messages quote values, which may be tokens.
            let cause = Some(error.to_string()).filter(|cause| cause.starts_with("missing field"));
            bad_reply(format!(
                "the reply is not the expected JSON: {}",
                cause.unwrap_or_else(|| format!("see its line {}, column {}", error.line(), error.column()))
            ))
        })
    }
}

/// Base64 that may be broken into lines.
pub(super) fn decode(what: &str, text: &[u8]) -> Result<Vec<u8>, Error> {
    let joined: Vec<u8> = text.iter().copied().filter(|b| !b.is_ascii_whitespace()).collect();
    BASE64_STANDARD.decode(joined).map_err(|_| bad_reply(format!("{what} is not base64")))
}

pub(super) fn server_url(url: &str) -> Result<Url, Error> {
    let url = Url::parse(url).ok().filter(is_plain_https);
    url.ok_or_else(|| bad_reply("the server gave a URL that is not plain https://"))
}

fn is_plain_https(url: &Url) -> bool {
    url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
}

fn unreachable(error: reqwest::Error) -> Error {
    let cause = causes(&error.without_url());
    let reason = if cause.contains("invalid peer certificate") { "UntrustedServer" } else { "Unavailable" };
    Error::passing(reason, format!("the CA could not be reached: {cause}"))
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(response: &Response) -> Retry {
    let text = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let seconds = match DateTimeParser::new().parse_timestamp(text) {
        Ok(date) => Some(date.duration_since(Timestamp::now()).as_secs()),
        Err(_) => text.parse().ok(),
    };
    seconds
        .map_or(Retry::WithBackoff, |seconds| Retry::After(Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs())))
}

async fn read_bounded(response: Response) -> Result<Vec<u8>, Error> {
    match Limited::new(Body::from(response), MAX_REPLY_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) => {
            Err(error.downcast().map_or_else(|_| bad_reply("the reply is over 1 MiB"), |it| unreachable(*it)))
        }
    }
}

fn is_html(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"<")
}

/// The server's own words, without the secrets that it may echo.
fn explanation(body: &[u8], secrets: &[String]) -> String {
    if is_html(body) {
        return " with an HTML page".to_owned();
    }
    let json = serde_json::from_slice::<serde_json::Value>(body).ok();
    let words = json.map_or_else(
        || String::from_utf8_lossy(body).into_owned(),
        |json| json["error"].as_str().unwrap_or_default().to_owned(),
    );
    let words = secrets
        .iter()
        .filter(|secret| !secret.is_empty())
        .fold(words, |words, secret| words.replace(secret, "[hidden]"));
    if words.trim().is_empty() { String::new() } else { format!(": {}", printable(words.trim(), 300)) }
}
