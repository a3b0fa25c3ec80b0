//! The controllers on a paused clock, with an API server in memory that is also a signer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use approver_core::Election;
use axum::Router;
use axum::body::Body;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Api, Client, Resource};
use parking_lot::{Mutex, MutexGuard};
use rcgen::{BasicConstraints, CertificateParams, CertificateSigningRequestParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Certificate;
use crate::context::Context;
use crate::reconcile::{Reconcile, Runner};

/// Far from the system's time, so that any use of that shows.
const START: Timestamp = Timestamp::constant(2_500_000_000, 0);

#[derive(Default)]
pub(crate) struct State {
    /// By path.
    objects: BTreeMap<String, Value>,
    /// The minute and path of each write, but for the Lease's.
    pub(crate) writes: Vec<(f64, String)>,
    /// Calls whose paths have this get a 500.
    pub(crate) failing: Option<&'static str>,
    /// Calls whose paths have this take 9 s.
    pub(crate) slow: Option<&'static str>,
    pub(crate) lifetime: Duration,
    /// The minute of each certificate.
    pub(crate) issued: Vec<f64>,
}

#[derive(Clone)]
pub(crate) struct Scene {
    start: Instant,
    state: Arc<Mutex<State>>,
    pub(crate) ca: Arc<CertifiedIssuer<'static, KeyPair>>,
}

impl Scene {
    pub(crate) fn new(lifetime: Duration) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = Arc::new(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());
        Self { start: Instant::now(), state: Arc::new(Mutex::new(State { lifetime, ..State::default() })), ca }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn minute(&self) -> f64 {
        self.start.elapsed().as_secs_f64() / 60.0
    }

    pub(crate) async fn at_minute(&self, minute: f64) {
        sleep_until(self.start + Duration::from_secs_f64(minute * 60.0)).await;
    }

    /// The whole minutes at which certificates were issued.
    pub(crate) fn issued(&self) -> Vec<f64> {
        self.state().issued.iter().map(|minute| minute.round()).collect()
    }

    pub(crate) fn sign(&self, request: &[u8]) -> Certificate {
        let mut request = CertificateSigningRequestParams::from_der(&request.into()).unwrap();
        let since_epoch = (START + self.start.elapsed()).as_duration().unsigned_abs();
        request.params.not_before = rcgen::date_time_ymd(1970, 1, 1) + since_epoch;
        request.params.not_after = request.params.not_before + self.state().lifetime;
        self.state().issued.push(self.minute());
        Certificate::from_der(request.signed_by(&self.ca).unwrap().der().to_vec()).unwrap()
    }

    pub(crate) fn put(&self, collection: &str, mut object: Value) {
        object["metadata"]["namespace"] = "access".into();
        object["metadata"]["uid"] = "uid".into();
        self.state().objects.insert(format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap()), object);
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        self.state().objects.get(path).cloned().unwrap_or_default()
    }

    /// Runs `reconciler` under an election, on an object with this spec, until `script` ends.
    pub(crate) async fn play<R>(&self, reconciler: R, spec: Value, script: impl Future<Output = ()>)
    where
        R: Reconcile<Object: Resource<Scope = k8s_openapi::NamespaceResourceScope>>,
    {
        let (scene, start) = (self.clone(), self.start);
        let router = Router::new().fallback(move |method, uri, body| scene.answer(method, uri, body));
        let client = Client::new(router, "access");
        self.put(&R::Object::plural(&()), json!({"metadata": {"name": "it"}, "spec": spec}));
        let election = Election::new(client.clone(), "access", "lease", "test");
        let clock = Arc::new(move || START + start.elapsed());
        let context = &Context { leadership: election.leadership(), clock, ..Context::new(client.clone()) };
        let (objects, sight, stop) = (Api::default_namespaced(client), &Default::default(), CancellationToken::new());
        let runner = Runner { reconciler: &reconciler, context, objects, sight };
        tokio::select! {
            () = runner.run(&stop) => unreachable!(),
            () = election.during(script) => {}
        }
    }

    async fn answer(self, method: Method, uri: Uri, body: String) -> Response {
        let path = uri.path().rsplit("/v1/").next().unwrap().rsplit("/access/").next().unwrap();
        let path = path.trim_start_matches("namespaces/access/");
        let State { failing, slow, .. } = *self.state();
        if method != Method::GET && !path.starts_with("leases") {
            self.state().writes.push((self.minute(), path.to_owned()));
        }
        if slow.is_some_and(|part| path.contains(part)) {
            sleep(Duration::from_secs(9)).await;
        }
        if failing.is_some_and(|part| path.contains(part)) {
            return refusal(StatusCode::INTERNAL_SERVER_ERROR);
        }
        if uri.query().is_some_and(|query| query.contains("watch=true")) {
            let quiet = stream::once(sleep(Duration::from_secs(30))).map(|()| Ok::<_, Infallible>(""));
            return Body::from_stream(quiet).into_response();
        }
        let mut object = serde_json::from_str::<Value>(&body).unwrap_or_default();
        let key = path.trim_end_matches("/status").trim_end_matches("/approval");
        match (method, key.contains('/')) {
            (Method::GET, false) => {
                object = json!({"metadata": {"resourceVersion": "1"}, "items": [self.get(&format!("{key}/it"))]})
            }
            (Method::GET, true) => object = self.get(key),
            (Method::DELETE, _) => object = self.state().objects.remove(key).unwrap_or_default(),
            (Method::PATCH, _) => object = self.approve(key, object["status"].take()),
            (_, is_named) => {
                (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = ("uid".into(), "1".into());
                let named = format!("{key}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
                self.state().objects.insert(if is_named { key.to_owned() } else { named }, object.clone());
            }
        }
        if object.is_null() { refusal(StatusCode::NOT_FOUND) } else { object.to_string().into_response() }
    }

    fn approve(&self, key: &str, status: Value) -> Value {
        let mut csr = self.get(key);
        let request = pem::parse(BASE64_STANDARD.decode(csr["spec"]["request"].as_str().unwrap()).unwrap()).unwrap();
        csr["status"] = status;
        csr["status"]["certificate"] =
            BASE64_STANDARD.encode(crate::certificate::bundle([&self.sign(request.contents())])).into();
        self.state().objects.insert(key.to_owned(), csr.clone());
        csr
    }
}

fn refusal(status: StatusCode) -> Response {
    let reason = status.canonical_reason().unwrap().replace(' ', "");
    (status, json!({"kind": "Status", "status": "Failure", "reason": reason, "code": status.as_u16()}).to_string())
        .into_response()
}
