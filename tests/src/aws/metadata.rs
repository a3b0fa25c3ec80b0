//! One instance's metadata service, version 2 only, on loopback.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::put;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::task::JoinSet;

use super::{Session, serve};

const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";

/// The running stand-in.
pub struct Metadata {
    /// Its endpoint.
    pub url: String,
    failing: Arc<Mutex<Option<&'static str>>>,
    lifecycle: Arc<Mutex<Option<&'static str>>>,
    _server: JoinSet<()>,
}

impl Metadata {
    /// Serves this host name and these credentials, in us-east-1.
    pub async fn start(hostname: &str, session: &Session) -> Self {
        let now = Timestamp::now();
        let credentials = json!({
            "Code": "Success",
            "Type": "AWS-HMAC",
            "LastUpdated": now,
            "Expiration": now + SignedDuration::from_hours(6),
            "AccessKeyId": session.key_id,
            "SecretAccessKey": session.secret,
            "Token": session.token,
        });
        let paths = [
            ("local-hostname", hostname.to_owned()),
            ("placement/region", "us-east-1".to_owned()),
            ("iam/security-credentials/", "nodes".to_owned()),
            ("iam/security-credentials/nodes", credentials.to_string()),
        ];
        let failing = Arc::<Mutex<Option<&'static str>>>::default();
        let lifecycle = Arc::<Mutex<Option<&'static str>>>::default();
        let (fault, state) = (failing.clone(), lifecycle.clone());
        let read = async move |uri: Uri, headers: HeaderMap| {
            if headers.get("x-aws-ec2-metadata-token").is_none_or(|token| token != "lab-token") {
                return Err(StatusCode::UNAUTHORIZED);
            }
            if fault.lock().unwrap().is_some_and(|part| uri.path().contains(part)) {
                return Err(StatusCode::SERVICE_UNAVAILABLE);
            }
            let state = state.lock().unwrap().map(|state| ("autoscaling/target-lifecycle-state", state.to_owned()));
            let found = paths
                .into_iter()
                .chain(state)
                .find(|(path, _)| uri.path().strip_prefix("/latest/meta-data/") == Some(path));
            found.map(|(_, value)| value).ok_or(StatusCode::NOT_FOUND)
        };
        let token = async |headers: HeaderMap| ([(TTL_HEADER, headers[TTL_HEADER].clone())], "lab-token");
        let (url, server) = serve(Router::new().route("/latest/api/token", put(token)).fallback(read)).await;
        Self { url, failing, lifecycle, _server: server }
    }

    /// From now on, fails the paths that have this text, and no others.
    pub fn fail(&self, part: Option<&'static str>) {
        *self.failing.lock().unwrap() = part;
    }

    /// Sets the state that its group has in mind for it. At first there is none.
    pub fn set_lifecycle(&self, state: &'static str) {
        *self.lifecycle.lock().unwrap() = Some(state);
    }

    /// Leaves `command` no source of region or credentials but this stand-in.
    pub fn serve_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for variable in ["AWS_EC2_METADATA_DISABLED", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            command.env_remove(variable);
        }
        command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.url)
    }
}
