//! Machines that take each other's names, a signer, and controllers that keep records of them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use approver_core::csr::State;
use approver_core::identity::Origin;
use approver_core::identity::{
    Fingerprint, NodeIdentity, NodeIdentitySpec, Note, Records, Revocation, RevocationList, Standing,
};
use approver_core::source::{self, Admission, Binding, Fate, Found, Gap, Host, Place};
use approver_core::testing::Csr;
use approver_core::{Approver, Context, Controller, Election, NodeName, Objection, Request, Unavailable, async_trait};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair, SerialNumber};
use serde_json::json;

use crate::common::{TOKEN, host};
use crate::scene::{Replica, Scene, not_listed, pass, wall_clock};
use fakes::api_server::{ApiServer, CSRS, RECORDS};

const DAY: SignedDuration = SignedDuration::from_hours(24);

const PROOF: &str = "kube-approver.io/proof";
/// Those of every certificate.
pub(crate) const SANS: [&str; 3] = ["host.example", "192.0.2.1", "2001:db8::1"];

#[derive(Clone, Default)]
pub(crate) struct Machine {
    pub(crate) id: String,
    pub(crate) account: Option<String>,
    pub(crate) started: Option<Timestamp>,
    pub(crate) is_refused: bool,
}

impl Machine {
    pub(crate) fn named(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }
}

#[derive(Default)]
pub(crate) struct Machines {
    pub(crate) by_name: Mutex<HashMap<String, Machine>>,
    /// What is said of a name unless fresh facts are wanted.
    pub(crate) cached: Mutex<HashMap<String, Machine>>,
    pub(crate) is_down: Mutex<bool>,
    /// The ids of those that were seen to end.
    pub(crate) ended: Mutex<HashSet<String>>,
    /// Whether the source tells its names without being asked about each.
    pub(crate) are_listed: Mutex<bool>,
    /// How long it takes to say whether a machine is gone.
    pub(crate) fate_latency: Mutex<f64>,
    pub(crate) looks: Mutex<usize>,
}

/// Proves the holder of a name, which also answers to `<name>.alias`. A bootstrap must come from the machine's own
/// token, or from the shared one.
pub(crate) struct Source {
    machines: Arc<Machines>,
    /// Between reading the facts and answering.
    pub(crate) latency: Mutex<f64>,
}

#[async_trait]
impl source::Source for Source {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        let (name, Machines { by_name, cached, is_down, looks, .. }) =
            (request.node().as_str().trim_end_matches(".alias"), &*self.machines);
        *looks.lock() += 1;
        if *is_down.lock() {
            return Err(Unavailable::new("down"));
        }
        let cached = cached.lock().get(name).filter(|_| !context.wants_fresh_facts).cloned();
        let (machine, latency) = (cached.or_else(|| by_name.lock().get(name).cloned()), *self.latency.lock());
        if latency > 0.0 {
            pass(latency).await;
        }
        let Some(Machine { id, account, started, is_refused }) = machine else {
            return Ok(Found::Nothing(Gap::new(not_listed().reason(), "")));
        };
        let binding = match self.replayable_proof(request).as_deref().unwrap_or(request.requester().username()) {
            "system:bootstrap:abcdef" => Binding::SharedToken { window: Duration::MAX },
            user if user == id => Binding::Proven(TOKEN),
            _ => Binding::None("not its token".to_owned()),
        };
        let place = Place { account, ..Place::default() };
        let mut host = Host { place, started, binding, ..host(&id, &[name, &format!("{name}.alias")]) };
        if is_refused {
            host.admission = Admission::Refused("not allowed".to_owned());
        }
        Ok(Found::ByName(vec![host]))
    }

    async fn fate(&self, id: &str, _: &Origin) -> Result<Fate, Unavailable> {
        let latency = *self.machines.fate_latency.lock();
        if latency > 0.0 {
            pass(latency).await;
        }
        Ok(if self.machines.by_name.lock().values().any(|machine| machine.id == id) { Fate::Alive } else { Fate::Gone })
    }

    async fn ended(&self) -> Result<HashSet<String>, Unavailable> {
        if *self.machines.is_down.lock() {
            Err(Unavailable::new("down"))
        } else {
            Ok(self.machines.ended.lock().clone())
        }
    }

    fn listed(&self) -> Vec<Vec<NodeName>> {
        let names = |name: &String| Vec::from([name, &format!("{name}.alias")].map(|it| it.parse().unwrap()));
        self.machines.by_name.lock().keys().filter(|_| *self.machines.are_listed.lock()).map(names).collect()
    }

    fn replayable_proof(&self, request: &Request) -> Option<String> {
        request.annotation(PROOF).map(str::to_owned)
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
    pub(crate) fn launch(&self, id: &str, name: &str) -> Machine {
        let machine = Machine { account: Some("own".to_owned()), started: Some(self.now()), ..Machine::named(id) };
        self.put(machine.clone(), name);
        machine
    }

    pub(crate) fn put(&self, machine: Machine, name: &str) {
        self.machines.by_name.lock().insert(name.to_owned(), machine);
    }

    /// Takes a name's machine away, and has the source say that it has ended.
    pub(crate) fn terminate(&self, name: &str) {
        let machine = self.machines.by_name.lock().remove(name).unwrap();
        self.machines.ended.lock().insert(machine.id);
    }

    pub(crate) fn source(&self) -> Arc<Source> {
        Arc::new(Source { machines: self.machines.clone(), latency: Mutex::default() })
    }

    pub(crate) fn approver(&self, source: Arc<Source>) -> Approver {
        let start = self.scene.start;
        Approver::new(source).clock(move || wall_clock(start))
    }

    pub(crate) fn controller(&self, api: &ApiServer, records: Records) -> Controller {
        Controller::new(api.client(), self.approver(self.source()).record_identities(records))
    }

    /// It audits.
    pub(crate) async fn run_with(&self, api: &ApiServer, source: Arc<Source>) -> Replica {
        pass(0.01).await;
        let approver = self.approver(source).record_identities(Records::of(&api.client()));
        Replica::start(Controller::new(api.client(), approver).audit(true), None).await
    }

    pub(crate) async fn adopt(&self, name: &str, force: bool) -> Result<String, Objection> {
        self.command(self.source()).await.adopt(&name.parse().unwrap(), "ana", force).await
    }

    /// As a command has it: with the records and the revocations as they are now, and no watch.
    pub(crate) async fn command(&self, source: Arc<Source>) -> Approver {
        let client = self.scene.api.client();
        let approver = self.approver(source).record_identities(Records::of(&client)).in_cluster(&client);
        approver.load_records().await.unwrap();
        approver
    }

    pub(crate) async fn run_without_records(&self) -> Replica {
        Replica::start(Controller::new(self.scene.api.client(), self.approver(self.source())), None).await
    }

    /// Lists a name, and marks no record.
    pub(crate) async fn revoke(&self, name: &str, machine: Option<&str>) {
        let mut note = Note::default();
        note.machines.extend(machine.map(str::to_owned));
        let entry = Revocation::new(name.parse().unwrap(), note);
        RevocationList::of(&self.scene.api.client()).add(&[entry]).await.unwrap();
        pass(0.1).await;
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
        let event = store.all(fakes::api_server::EVENTS).find(|event| event["involvedObject"]["name"] == name);
        event
            .filter(|_| state != "Approved")
            .map_or(state.clone(), |it| format!("{state} {}", it["reason"].as_str().unwrap()))
    }

    /// As a [`State`], or `Gone`.
    pub(crate) fn state(&self, name: &str) -> String {
        let csr = self.scene.api.store().get(CSRS, name);
        csr.map_or("Gone".to_owned(), |csr| State::of(&serde_json::from_value(csr).unwrap()).to_string())
    }

    /// Has the signer refuse an approved CSR.
    pub(crate) fn fail(&self, name: &str) {
        let mut store = self.scene.api.store();
        let mut csr = store.get(CSRS, name).unwrap();
        csr["status"]["conditions"].as_array_mut().unwrap().push(json!({"type": "Failed", "status": "True"}));
        store.put(CSRS, csr);
    }

    /// Issues a certificate that lasts a day, if the CSR is approved and has none.
    pub(crate) fn sign(&self, name: &str) -> Option<Fingerprint> {
        static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate().unwrap());
        self.sign_for(name, &KEY)
    }

    /// The same, as if the request had been for this key.
    pub(crate) fn sign_for(&self, name: &str, key: &KeyPair) -> Option<Fingerprint> {
        let mut store = self.scene.api.store();
        let mut csr = store.get(CSRS, name)?;
        (State::of(&serde_json::from_value(csr.clone()).unwrap()) == State::Approved).then_some(())?;

        let mut params = CertificateParams::new(SANS.map(str::to_owned)).unwrap();
        params.serial_number = Some(SerialNumber::from_slice(name.as_bytes()));
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + self.now().as_duration().unsigned_abs();
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + (self.now() + DAY).as_duration().unsigned_abs();
        let certificate = params.self_signed(key).unwrap();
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

    pub(crate) fn standing(&self, id: &str) -> Standing {
        let stored = self.scene.api.store().get(RECORDS, id);
        stored.map(|it| serde_json::from_value::<NodeIdentity>(it).unwrap().standing()).unwrap_or_default()
    }

    pub(crate) fn has(&self, id: &str, certificate: Fingerprint) -> bool {
        self.record(id).is_some_and(|record| record.certificates.iter().any(|it| it.sha256 == certificate))
    }
}

pub(crate) fn bootstrap(id: &str, name: &str) -> Csr {
    Csr::bootstrap(name).by(id, ["system:bootstrappers"])
}

/// On the shared token, with a proof that anyone could copy.
pub(crate) fn attested(id: &str, name: &str) -> Csr {
    Csr::bootstrap(name).annotation(PROOF, id)
}

pub(crate) fn renewal(name: &str, key: Fingerprint) -> Csr {
    Csr::renewal(name).extra(Fingerprint::EXTRA, &key.to_extra())
}

pub(crate) fn serving(name: &str, key: Fingerprint) -> Csr {
    Csr::serving(name, [name]).extra(Fingerprint::EXTRA, &key.to_extra())
}
