//! The controllers on a paused clock, with an API server in memory that is also a signer.

use std::sync::Arc;
use std::time::Duration;

use approver_core::Election;
use approver_core::cluster::WatchStatus;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fakes::api_server::{ApiServer, CSRS, LEASES};
use jiff::Timestamp;
use kube::{Api, Resource};
use parking_lot::{Mutex, MutexGuard};
use rcgen::{BasicConstraints, CertificateParams, CertificateSigningRequestParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Certificate;
use crate::context::Context;
use crate::reconcile::{Reconcile, Runner};

/// Far from the system's time, so that any use of that shows.
const START: Timestamp = Timestamp::constant(2_500_000_000, 0);

#[derive(Default)]
pub(crate) struct State {
    /// The minute and resource of each write, but for the Lease's.
    pub(crate) writes: Vec<(f64, String)>,
    pub(crate) lifetime: Duration,
    /// The minute of each certificate.
    pub(crate) issued: Vec<f64>,
}

#[derive(Clone)]
pub(crate) struct Scene {
    pub(crate) api: ApiServer,
    start: Instant,
    state: Arc<Mutex<State>>,
    pub(crate) ca: Arc<CertifiedIssuer<'static, KeyPair>>,
}

impl Scene {
    pub(crate) fn new(lifetime: Duration) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = Arc::new(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());
        Self {
            api: ApiServer::default(),
            start: Instant::now(),
            state: Arc::new(Mutex::new(State { lifetime, ..State::default() })),
            ca,
        }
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

    pub(crate) fn put(&self, resource: &'static str, mut object: Value) {
        object["metadata"]["namespace"] = "access".into();
        object["metadata"]["uid"] = "uid".into();
        self.api.store().put(resource, object);
    }

    pub(crate) fn get(&self, resource: &'static str, name: &str) -> Value {
        self.api.store().get(resource, name).unwrap_or_default()
    }

    /// Runs `reconciler` under an election, on an object with this spec, until `script` ends.
    pub(crate) async fn play<R>(&self, reconciler: R, spec: Value, script: impl Future<Output = ()>)
    where
        R: Reconcile<Object: Resource<Scope = k8s_openapi::NamespaceResourceScope>>,
    {
        let (scene, start, client) = (self.clone(), self.start, self.api.client());
        self.api.after_each_call(move |store, verb, resource, name| {
            if ["put", "patch", "delete"].contains(&verb) && resource != LEASES {
                scene.state().writes.push((scene.minute(), resource.to_owned()));
            }
            if (verb, resource) == ("patch", CSRS) {
                store.put(CSRS, scene.issue(store.get(CSRS, name).unwrap()));
            }
        });
        self.put(R::Object::plural(&()).into_owned().leak(), json!({"metadata": {"name": "it"}, "spec": spec}));
        let election = Election::new(client.clone(), "access", "lease", "test");
        let clock = Arc::new(move || START + start.elapsed());
        let context = &Context { leadership: election.leadership(), clock, ..Context::new(client.clone()) };
        let (objects, status, stop) =
            (Api::namespaced(client, "access"), &WatchStatus::new("objects"), CancellationToken::new());
        let runner = Runner { reconciler: &reconciler, context, objects, status };
        tokio::select! {
            () = runner.run(&stop) => unreachable!(),
            () = election.during(script) => {}
        }
    }

    fn issue(&self, mut csr: Value) -> Value {
        let request = pem::parse(BASE64_STANDARD.decode(csr["spec"]["request"].as_str().unwrap()).unwrap()).unwrap();
        csr["status"]["certificate"] =
            BASE64_STANDARD.encode(crate::certificate::bundle([&self.sign(request.contents())])).into();
        csr
    }
}
