//! STS `GetCallerIdentity` by presigned URL, with its own implementation of Signature Version 4.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::{digest, hmac};
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use serde_json::json;
use tokio::task::JoinSet;

use super::{ACCOUNT, Refusal, serve, tag};

/// Temporary credentials.
#[derive(Clone, Debug)]
pub struct Session {
    /// The access key's id.
    pub key_id: String,
    /// The secret key.
    pub secret: String,
    /// The session token.
    pub token: String,
}

impl Session {
    /// The variables by which the standard chain finds them.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        [
            ("AWS_ACCESS_KEY_ID", &self.key_id),
            ("AWS_SECRET_ACCESS_KEY", &self.secret),
            ("AWS_SESSION_TOKEN", &self.token),
        ]
    }
}

/// What the stand-in knows, and how it behaves.
#[derive(Default)]
pub struct StsState {
    sessions: HashMap<String, (Session, String)>,
    /// Answers every call with this status and `Location` instead.
    pub fault: Option<(u16, String)>,
    /// Leaves the closing tag off every answer that names a caller.
    pub ends_early: bool,
    /// Adds this many spaces to every such answer.
    pub padding: usize,
    /// How many calls it has had.
    pub calls: usize,
}

/// The running stand-in.
pub struct Sts {
    /// Its endpoint.
    pub url: String,
    state: Arc<Mutex<StsState>>,
    _server: JoinSet<()>,
}

impl Sts {
    /// The role of every instance.
    pub const NODE_ROLE: &str = "arn:aws:iam::123456789012:role/nodes";

    /// Starts it.
    pub async fn start() -> Self {
        Self::start_with(post(own_identity)).await
    }

    /// `signed_calls` serves what an SDK client asks for itself.
    pub(super) async fn start_with(signed_calls: MethodRouter) -> Self {
        let state = Arc::<Mutex<StsState>>::default();
        let (url, server) =
            serve(Router::new().route("/", get(handle).with_state(state.clone()).merge(signed_calls))).await;
        Self { url, state, _server: server }
    }

    /// Its state, to read or change.
    pub fn state(&self) -> MutexGuard<'_, StsState> {
        self.state.lock().unwrap()
    }

    /// Credentials for any ARN. Real tokens have `+`, `/` and `=` too.
    pub fn session(&self, arn: &str) -> Session {
        let random = || format!("{:016X}", fastrand::u64(..));
        let session =
            Session { key_id: format!("ASIA{}", random()), secret: random(), token: format!("{}+/x==", random()) };
        self.state().sessions.insert(session.key_id.clone(), (session.clone(), arn.to_owned()));
        session
    }

    /// The credentials that EC2 gives to this instance.
    pub fn instance_session(&self, id: &str) -> Session {
        self.session(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/nodes/{id}"))
    }
}

/// What an SDK client is told when it asks who it is. That is no look-up, and is not counted.
pub(super) async fn own_identity() -> String {
    tag("GetCallerIdentityResponse", tag("GetCallerIdentityResult", tag("Account", ACCOUNT)))
}

async fn handle(State(state): State<Arc<Mutex<StsState>>>, RawQuery(query): RawQuery, headers: HeaderMap) -> Response {
    let (mut state, query) = (state.lock().unwrap(), query.unwrap_or_default());
    state.calls += 1;
    if let Some((status, location)) = &state.fault {
        return (StatusCode::from_u16(*status).unwrap(), [(header::LOCATION, format!("{location}/?{query}"))])
            .into_response();
    }
    match caller(&state, &query, &headers) {
        Some(arn) if headers.get(header::ACCEPT).is_some_and(|accepted| accepted == "application/json") => {
            let id = format!("AROALAB:{}", arn.rsplit('/').next().unwrap());
            let result = json!({"Account": ACCOUNT, "Arn": arn, "UserId": id});
            json!({"GetCallerIdentityResponse": {"GetCallerIdentityResult": result}}).to_string().into_response()
        }
        Some(arn) => {
            let result = tag("GetCallerIdentityResult", tag("Arn", arn) + &tag("Account", ACCOUNT));
            let end = if state.ends_early { "" } else { "</GetCallerIdentityResponse>" };
            format!("<GetCallerIdentityResponse>{result}{}{end}", " ".repeat(state.padding)).into_response()
        }
        // Like the real one, it quotes the request.
        None => Refusal(StatusCode::FORBIDDEN, "SignatureDoesNotMatch", query.replace('&', "&amp;"))
            .render(false)
            .into_response(),
    }
}

/// It judges the signature alone, so whatever else is refused is refused by the approver.
fn caller<'a>(state: &'a StsState, query: &str, headers: &HeaderMap) -> Option<&'a str> {
    let mut pairs: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let parameters: BTreeMap<String, String> = pairs.iter().cloned().collect();
    let (key_id, scope) = parameters.get("X-Amz-Credential")?.split_once('/')?;
    let (session, arn) = state.sessions.get(key_id)?;
    let (date, signed_headers) = (parameters.get("X-Amz-Date")?, parameters.get("X-Amz-SignedHeaders")?);

    pairs.retain(|(name, _)| name != "X-Amz-Signature");
    pairs.sort();
    let canonical_query =
        pairs.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect::<Vec<_>>().join("&");
    let header_line = |name| Some(format!("{name}:{}\n", headers.get(name)?.to_str().ok()?.trim()));
    let canonical_headers = signed_headers.split(';').map(header_line).collect::<Option<String>>()?;
    let request = format!("GET\n/\n{canonical_query}\n{canonical_headers}\n{signed_headers}\n{}", sha256(""));
    let to_sign = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", sha256(&request));

    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let key = [date.get(..8)?, scope.split('/').nth(1)?, "sts", "aws4_request"]
        .into_iter()
        .fold(format!("AWS4{}", session.secret).into_bytes(), mac);
    let is_genuine = *parameters.get("X-Amz-Signature")? == hex::encode(mac(key, &to_sign))
        && *parameters.get("X-Amz-Security-Token")? == session.token;
    is_genuine.then_some(arn)
}

fn escape(text: &str) -> String {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"-_.~".contains(&b);
    text.bytes().map(|b| if is_plain(b) { char::from(b).to_string() } else { format!("%{b:02X}") }).collect()
}

fn sha256(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}
