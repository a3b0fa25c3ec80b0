//! Machines that take each other's names, a signer, and controllers that keep records of them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use approver_core::csr::State;
use approver_core::identity::{Fingerprint, NodeIdentitySpec, Records};
use approver_core::testing::Csr;
use approver_core::{
    Answer, Approver, Context, Controller, Election, Kind, Machine, Objection, Reason, Request, Unavailable, Verifier,
    async_trait,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair, SerialNumber};
use serde_json::json;

use crate::api_server::{ApiServer, CSRS, RECORDS};
use crate::scene::{Replica, Scene, not_listed, pass, wall_clock};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Proves the holder of a name. A bootstrap must come from the machine's own token, or from the shared one.
#[derive(Default)]
pub(crate) struct Machines {
    pub(crate) by_name: Mutex<HashMap<String, Machine>>,
    /// What is said of a name unless fresh facts are wanted.
    pub(crate) cached: Mutex<HashMap<String, Machine>>,
}

#[async_trait]
impl Verifier for Machines {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let cached = self.cached.lock().get(request.node().as_str()).filter(|_| !context.wants_fresh_facts()).cloned();
        let Some(mut machine) = cached.or_else(|| self.by_name.lock().get(request.node().as_str()).cloned()) else {
            return Ok(not_listed().into());
        };
        let (id, user) = (machine.instance.clone().unwrap_or_default(), request.requester().username());
        machine.has_weak_proof = user == "system:bootstrap:abcdef";
        if request.kind() == Kind::Bootstrap && user != id && !machine.has_weak_proof {
            return Ok(Answer::from(Objection::hold(Reason::REQUESTER_NOT_PROVEN, "").lasting()).about(machine));
        }
        Ok(Answer::proven(id).about(machine))
    }

    async fn is_gone(&self, id: &str) -> Result<bool, Unavailable> {
        Ok(!self.by_name.lock().values().any(|machine| machine.instance.as_deref() == Some(id)))
    }
}

pub(crate) struct Fleet {
    pub(crate) scene: Scene,
    pub(crate) machines: Arc<Machines>,
    filed: Mutex<u32>,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        Self { scene: Scene::new(), machines: Arc::default(), filed: Mutex::default() }
    }

    pub(crate) fn now(&self) -> Timestamp {
        wall_clock(self.scene.start)
    }

    /// Gives `name` to a machine that starts now, in place of any other.
    pub(crate) fn launch(&self, id: &str, name: &str) {
        let mut machine = Machine::named(id);
        machine.started = Some(self.now());
        self.machines.by_name.lock().insert(name.to_owned(), machine);
    }

    pub(crate) fn controller(&self, api: &ApiServer, records: Records) -> Controller {
        let start = self.scene.start;
        let approver = Approver::new(self.machines.clone()).clock(move || wall_clock(start));
        Controller::new(api.client(), approver.record_identities(records))
    }

    pub(crate) async fn run(&self) -> Replica {
        self.run_on(&self.scene.api, false).await
    }

    pub(crate) async fn run_on(&self, api: &ApiServer, is_elected: bool) -> Replica {
        // So that what was launched before this is older than the records.
        pass(0.01).await;
        let controller = self.controller(api, Records::of(&api.client()));
        let election = is_elected.then(|| Election::new(api.client(), "default", "lease", "replica"));
        let leadership = election.as_ref().map(Election::leadership).unwrap_or_default();
        Replica::start(controller.leadership(leadership), election).await
    }

    pub(crate) fn file(&self, csr: Csr) -> String {
        let mut filed = self.filed.lock();
        *filed += 1;
        self.scene.file(&format!("csr-{filed}"), csr);
        format!("csr-{filed}")
    }

    /// Files a request, and returns its name and, a moment later, its state or the reason of its latest Event.
    pub(crate) async fn ask(&self, csr: Csr) -> (String, String) {
        let name = self.file(csr);
        pass(0.2).await;
        (name.clone(), self.fate(&name))
    }

    pub(crate) fn fate(&self, name: &str) -> String {
        let state = self.scene.state(name);
        let store = self.scene.api.store();
        let event = store.all(crate::api_server::EVENTS).find(|event| event["involvedObject"]["name"] == name);
        event
            .filter(|_| state != "Approved")
            .map_or(state.clone(), |it| format!("{state} {}", it["reason"].as_str().unwrap()))
    }

    /// Issues a certificate that lasts a day, if the CSR is approved and has none.
    pub(crate) fn sign(&self, name: &str) -> Option<Fingerprint> {
        static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate().unwrap());
        let mut store = self.scene.api.store();
        let mut csr = store.get(CSRS, name)?;
        (State::of(&serde_json::from_value(csr.clone()).unwrap()) == State::Approved).then_some(())?;

        let mut params = CertificateParams::default();
        params.serial_number = Some(SerialNumber::from_slice(name.as_bytes()));
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + (self.now() + DAY).as_duration().unsigned_abs();
        let certificate = params.self_signed(&*KEY).unwrap();
        csr["status"]["certificate"] = json!(ByteString(certificate.pem().into_bytes()));
        store.put(CSRS, csr);
        Some(Fingerprint::of(certificate.der()))
    }

    /// Sees a request through to its certificate, and gives that a moment to be recorded.
    pub(crate) async fn get(&self, csr: Csr) -> Fingerprint {
        let (name, fate) = self.ask(csr).await;
        let certificate = self.sign(&name).unwrap_or_else(|| panic!("{name} is {fate}"));
        pass(0.2).await;
        certificate
    }

    pub(crate) fn record(&self, id: &str) -> Option<NodeIdentitySpec> {
        Some(serde_json::from_value(self.scene.api.store().get(RECORDS, id)?["spec"].take()).unwrap())
    }

    pub(crate) fn has(&self, id: &str, certificate: Fingerprint) -> bool {
        self.record(id).is_some_and(|record| record.certificates.iter().any(|it| it.sha256 == certificate))
    }
}

pub(crate) fn bootstrap(id: &str, name: &str) -> Csr {
    Csr::bootstrap(name).by(id, ["system:bootstrappers"])
}

pub(crate) fn renewal(name: &str, key: Fingerprint) -> Csr {
    Csr::renewal(name).extra(Fingerprint::EXTRA, &key.to_extra())
}

pub(crate) fn serving(name: &str, key: Fingerprint) -> Csr {
    Csr::serving(name, [name]).extra(Fingerprint::EXTRA, &key.to_extra())
}
