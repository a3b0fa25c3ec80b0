//! Machines, thieves, admins and replicas, which do what a history says.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use approver_core::Reason;
use approver_core::identity::{Fingerprint, RevocationList};
use approver_core::testing::Csr;

use super::Step;
use super::registering::VERSIONS;
use super::truth::{Asked, Key, Opening, Stored, Truth};
use crate::fleet::Machine;
use crate::fleet::{Fleet, Source, attested, bootstrap, renewal, serving};
use crate::scene::{Replica, pass};
use fakes::api_server::{ApiServer, Backup, CSRS, EVENTS, Fault, RECORDS};

pub(super) const NAMES: [&str; 2] = ["a", "b"];
/// Longer than the slowest replica takes over a request.
pub(super) const A_WHILE: f64 = 25.0;

#[derive(Default)]
pub(super) struct Kubelet {
    pub(super) id: String,
    machine: Machine,
    pub(super) key: Option<Key>,
    /// Its client request that has no certificate yet.
    waits_for: Option<String>,
    serving_requests: Vec<String>,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) kubelet: Kubelet,
    stopped: Option<Kubelet>,
    pub(super) is_revoked: bool,
    /// Whether something has happened after which the manual has an admin run `adopt`.
    pub(super) may_need_adopting: bool,
}

pub(super) struct Host {
    link: ApiServer,
    source: Arc<Source>,
    pub(super) replica: Option<Replica>,
}

pub(super) struct World {
    pub(super) fleet: Fleet,
    pub(super) hosts: [Host; 2],
    pub(super) slots: [Slot; 2],
    truth: Truth,
    backup: (Backup, Stored),
    /// The requests that share one proof.
    copies: Vec<Vec<String>>,
    /// The serving certificates that only one replica can have logged.
    served: Vec<Fingerprint>,
    has_had_two_replicas: bool,
    launches: u32,
}

impl World {
    /// Both names start with a node from before recording began.
    pub(super) async fn new() -> Self {
        let (fleet, mut truth) = (Fleet::new(), Truth::default());
        fleet.scene.empty_role();
        let slots = [0, 1].map(|name| {
            let id = format!("old-{name}");
            let key = Key { owner: id.clone(), name, fingerprint: Fingerprint::of(id.as_bytes()), violation: None };
            fleet.scene.node_of(NAMES[name], VERSIONS[name]);
            truth.keys.push(key.clone());
            truth.stored.open.insert(id.clone(), Opening::Plain);
            let machine = fleet.launch(&id, NAMES[name]);
            Slot { kubelet: Kubelet { id, machine, key: Some(key), ..Default::default() }, ..Default::default() }
        });
        let hosts = [0, 1].map(|_| Host { link: fleet.scene.api.other_link(), source: fleet.source(), replica: None });
        let backup = Default::default();
        let (copies, served) = Default::default();
        let mut world =
            Self { fleet, hosts, slots, truth, backup, copies, served, has_had_two_replicas: false, launches: 0 };
        world.start(0).await;
        // Until there is a record, the start of recording is in no store.
        world.fleet.launch("first", "c");
        world.fleet.get(bootstrap("first", "c")).await;
        world.take(Step::Backup).await;
        world
    }

    pub(super) async fn take(&mut self, step: Step) {
        match step {
            Step::Launch(name) => {
                self.launch(name);
                self.rotate(name);
            }
            Step::LaunchAndCopy(name) => self.launch_and_copy(name),
            Step::Return(name, doubles) => {
                self.bring_back(name);
                if doubles {
                    self.second_identity(name).await;
                }
            }
            Step::Rebuild(name) => {
                let kubelet = &mut self.slots[name].kubelet;
                (kubelet.key, kubelet.waits_for, kubelet.serving_requests) = Default::default();
                self.report(name, false);
                self.rotate(name);
            }
            Step::End(name, is_deleted_first) => {
                self.end(name, is_deleted_first).await;
                self.launch(name);
                self.rotate(name);
            }
            Step::DeleteNode(name) => self.delete_node(name),
            Step::EmptyRole => self.empty_role(),
            Step::Outage(seconds) => self.outage(seconds).await,
            Step::Rotate(name) => self.rotate(name),
            Step::Serve(name, count) => (0..count).for_each(|_| _ = self.serve(name)),
            Step::Omit(name) => self.omit(name).await,
            Step::SecondIdentity(name) => self.second_identity(name).await,
            Step::Steal { key, serves, is_encoded_anew } => {
                let stolen =
                    Vec::from_iter(self.truth.keys.iter().filter(|key| key.owner != self.slots[key.name].kubelet.id));
                let Some(mut key) = stolen.get(key.index(stolen.len().max(1))).copied().cloned() else { return };
                if is_encoded_anew {
                    key.fingerprint =
                        Fingerprint::of(format!("{}{}", key.fingerprint, self.truth.requests.len()).as_bytes());
                }
                self.ask_with(key, !serves);
            }
            Step::Intrude(name) => {
                let csr = self.file(bootstrap("thief", NAMES[name]), "thief", name, None, true);
                self.auto_approve(&csr);
                self.sign();
            }
            Step::AutoApprove => self.in_state("Pending").iter().for_each(|csr| self.auto_approve(csr)),
            Step::Sign => self.sign(),
            Step::CatchUp => {
                pass(1.0).await;
                self.sign();
                pass(1.0).await;
            }
            Step::Lose(fails) => self.lose(fails),
            Step::CleanUp => self.clean_up(),
            Step::Kill(host) => self.kill(host),
            Step::Start(host) => self.start(host).await,
            Step::Slow(host, writes, source) => {
                let Host { link, source: own, .. } = &self.hosts[host];
                for (verb, of) in [("put", RECORDS), ("get", RECORDS), ("patch", CSRS)] {
                    link.fail(verb, of, Fault::Slow(Duration::from_millis(writes)));
                }
                *own.latency.lock() = source as f64 / 1000.0;
            }
            Step::Silence(name) => self.silence(name).await,
            Step::Backup => self.backup = (self.fleet.scene.api.store().backup(), self.truth.stored.clone()),
            Step::Restore => self.restore().await,
            Step::Adopt(name, force) => _ = self.adopt(name, force).await,
            Step::Revoke(name) => self.revoke(name).await,
            Step::Undo(name) => self.undo(name).await,
            Step::Wait(millis) => pass(millis as f64 / 1000.0).await,
        }
        self.judge();
    }

    fn judge(&mut self) {
        self.register();
        self.truth.judge(&self.fleet.scene.api.store());
        for copies in &self.copies {
            let store = self.fleet.scene.api.store();
            let conditions =
                copies.iter().filter_map(|csr| store.get(CSRS, csr)?["status"]["conditions"].as_array().cloned());
            let ours = conditions.filter(|all| matches!(&all[..], [only] if only["message"] != "by hand"));
            assert!(ours.count() <= 2, "copies were approved: {copies:?}");
        }
        for kubelet in self.slots.iter().map(|slot| &slot.kubelet).filter(|it| !self.is_misfiled(it)) {
            for csr in kubelet.waits_for.iter().chain(&kubelet.serving_requests) {
                assert_ne!(self.fleet.state(csr), "Denied", "{}'s own request", kubelet.id);
            }
        }
    }

    /// Whether an open machine has taken its key for its own, as the truth allows. It must then join again.
    fn is_misfiled(&self, Kubelet { id, key, .. }: &Kubelet) -> bool {
        let has_it = |other: &String| key.as_ref().is_some_and(|key| self.fleet.has(other, key.fingerprint));
        self.truth.taken.iter().any(|other| other != id && has_it(other))
    }

    fn in_state(&self, state: &str) -> Vec<String> {
        self.truth.requests.keys().filter(|csr| self.fleet.state(csr) == state).cloned().collect()
    }

    fn file(&mut self, csr: Csr, by: &str, name: usize, key: Option<Key>, is_client: bool) -> String {
        let (csr, barred) = (self.fleet.file(csr), self.slots[name].is_revoked.then_some("its name is revoked"));
        self.truth
            .requests
            .insert(csr.clone(), Asked { by: by.to_owned(), name, key, is_client, barred, ..Default::default() });
        csr
    }

    fn ask_with(&mut self, key: Key, is_client: bool) -> String {
        let csr = if is_client { renewal } else { serving }(NAMES[key.name], key.fingerprint);
        self.file(csr, &key.owner.clone(), key.name, Some(key), is_client)
    }

    fn rotate(&mut self, name: usize) {
        let Kubelet { id, key, waits_for: None, .. } = &self.slots[name].kubelet else { return };
        self.slots[name].kubelet.waits_for = Some(match (id.clone(), key.clone()) {
            (_, Some(key)) => self.ask_with(key, true),
            (id, None) => self.file(bootstrap(&id, NAMES[name]), &id, name, None, true),
        });
    }

    fn serve(&mut self, name: usize) -> Option<String> {
        let csr = self.ask_with(self.slots[name].kubelet.key.clone()?, false);
        self.slots[name].kubelet.serving_requests.push(csr.clone());
        Some(csr)
    }

    fn replace(&mut self, name: usize, next: Kubelet) {
        let last = std::mem::replace(&mut self.slots[name].kubelet, next);
        // With no record of whose it is, a Ready Node blocks as it always has.
        if self.fleet.record(&last.id).is_none() {
            self.report(name, false);
        }
        self.slots[name].stopped = Some(Kubelet { waits_for: None, serving_requests: Vec::new(), ..last });
    }

    fn launch(&mut self, name: usize) {
        self.launches += 1;
        let id = format!("new-{}", self.launches);
        self.replace(name, Kubelet { machine: self.fleet.launch(&id, NAMES[name]), id, ..Default::default() });
    }

    fn launch_and_copy(&mut self, name: usize) {
        self.launch(name);
        self.report(name, false);
        let id = self.slots[name].kubelet.id.clone();
        let request = attested(&id, NAMES[name]);
        let filed = Vec::from_iter((0..5).map(|_| self.file(request.clone(), &id, name, None, true)));
        self.slots[name].kubelet.waits_for = Some(filed[0].clone());
        self.copies.push(filed);
    }

    fn bring_back(&mut self, name: usize) {
        let Some(back) = self.slots[name].stopped.take() else { return };
        if self.fleet.machines.ended.lock().contains(&back.id) {
            return;
        }
        self.fleet.put(back.machine.clone(), NAMES[name]);
        let has_key = back.key.is_some();
        // It is closed while its stand-in's key is about.
        self.slots[name].may_need_adopting |= self.truth.stored.open.contains_key(&back.id);
        self.replace(name, back);
        self.report(name, has_key);
        if !has_key {
            self.rotate(name);
        }
    }

    async fn omit(&mut self, name: usize) {
        pass(A_WHILE).await;
        let Kubelet { id, machine, key: Some(key), waits_for: None, serving_requests } = &self.slots[name].kubelet
        else {
            return;
        };
        if !self.fleet.has(id, key.fingerprint) || !serving_requests.is_empty() {
            return;
        }
        let (own, mut twin) = (machine.clone(), machine.clone());
        (twin.id, twin.account, twin.started) = ("twin".into(), Some("other".into()), Some(self.fleet.now()));
        self.fleet.put(twin, NAMES[name]);
        self.rotate(name);
        pass(3.0).await;
        self.fleet.put(own, NAMES[name]);
    }

    async fn second_identity(&mut self, name: usize) {
        let Kubelet { id, key: Some(key), .. } = &self.slots[name].kubelet else { return };
        let (id, is_recorded) = (id.clone(), self.fleet.has(id, key.fingerprint));
        if is_recorded && self.has_node(name) {
            let csr = self.file(bootstrap(&id, NAMES[name]), &id, name, None, true);
            self.try_in_vain(&csr, "its own Node is Ready").await;
        }
    }

    async fn try_in_vain(&mut self, csr: &str, why: &'static str) {
        self.truth.requests.get_mut(csr).unwrap().barred = Some(why);
        pass(A_WHILE).await;
        self.fleet.scene.api.store().delete(CSRS, csr);
    }

    fn auto_approve(&mut self, csr: &str) {
        self.fleet.scene.approve_as(csr, "AutoApproved");
        let asked = self.truth.requests.get_mut(csr).unwrap();
        let slot = &mut self.slots[asked.name];
        asked.is_violation = asked.by != slot.kubelet.id;
        slot.may_need_adopting = true;
    }

    fn sign(&mut self) {
        for csr in self.in_state("Approved") {
            let (fingerprint, asked) = (self.fleet.sign(&csr).unwrap(), &self.truth.requests[&csr]);
            let violation = asked.is_violation.then(|| csr.clone());
            let key = Key { owner: asked.by.clone(), name: asked.name, fingerprint, violation };
            let slot = &mut self.slots[asked.name];
            slot.kubelet.serving_requests.retain(|own| *own != csr);
            let may_need_adopting = slot.may_need_adopting;
            if slot.kubelet.waits_for.take_if(|own| *own == csr).is_some() {
                slot.kubelet.key = Some(key.clone());
                self.report(asked.name, true);
            }
            if asked.is_client {
                self.truth.keys.push(key);
            } else if !may_need_adopting {
                self.served.push(fingerprint);
            }
        }
    }

    fn lose(&mut self, fails: bool) {
        for csr in self.in_state("Approved") {
            if fails {
                self.fleet.fail(&csr);
            } else {
                self.fleet.scene.api.store().delete(CSRS, &csr);
            }
        }
        self.ask_again();
    }

    /// A kubelet whose request is gone or has failed files another.
    fn ask_again(&mut self) {
        for name in 0..2 {
            let (kubelet, fleet) = (&mut self.slots[name].kubelet, &self.fleet);
            let is_open = |csr: &String| ["Pending", "Approved"].contains(&&*fleet.state(csr));
            kubelet.serving_requests.retain(is_open);
            if kubelet.waits_for.take_if(|csr| !is_open(csr)).is_some() {
                self.rotate(name);
            }
        }
    }

    fn clean_up(&mut self) {
        self.in_state("Issued").iter().for_each(|csr| _ = self.fleet.scene.api.store().delete(CSRS, csr));
        if self.hosts.iter().all(|host| host.replica.is_none()) {
            self.forget_what_is_deleted();
        }
    }

    fn kill(&mut self, host: usize) {
        if self.hosts[host].replica.take().is_some() {
            self.forget_deleted_nodes();
            self.forget_what_is_deleted();
        }
    }

    /// What is in neither a CSR nor a record is only in the memory of the replicas that saw it.
    fn forget_what_is_deleted(&mut self) {
        for csr in self.in_state("Gone") {
            let asked = self.truth.requests.get_mut(&csr).unwrap();
            let holder = self.fleet.standing(&self.slots[asked.name].kubelet.id);
            asked.is_forgotten |= !holder.is_violated();
        }
        for slot in &mut self.slots {
            let is_lost = |it: &Kubelet| {
                it.key.as_ref().is_some_and(|key| {
                    key.fingerprint != Fingerprint::of(it.id.as_bytes()) && !self.fleet.has(&it.id, key.fingerprint)
                })
            };
            slot.may_need_adopting |= is_lost(&slot.kubelet) || slot.stopped.as_ref().is_some_and(is_lost);
        }
    }

    async fn start(&mut self, host: usize) {
        self.hosts[host].replica = None;
        self.forget_deleted_nodes();
        self.forget_what_is_deleted();
        self.has_had_two_replicas |= self.hosts[1 - host].replica.is_some();
        let Host { link, source, replica } = &mut self.hosts[host];
        *replica = Some(self.fleet.run_with(link, source.clone()).await);
    }

    async fn silence(&mut self, name: usize) {
        let (slot, is_running) = (&self.slots[name], self.hosts.iter().any(|host| host.replica.is_some()));
        let is_recorded =
            slot.kubelet.key.as_ref().is_some_and(|key| self.fleet.has(&slot.kubelet.id, key.fingerprint));
        if !is_running
            || !is_recorded
            || slot.is_revoked
            || self.fleet.record(&slot.kubelet.id).unwrap().revoked.is_some()
        {
            return;
        }
        self.hosts.iter().for_each(|host| host.link.fail("put", RECORDS, Fault::Slow(Duration::from_secs(10))));
        let csr = self.serve(name).unwrap();
        pass(A_WHILE).await;
        let is_told = self
            .fleet
            .scene
            .api
            .store()
            .all(EVENTS)
            .any(|event| event["involvedObject"]["name"] == *csr && event["reason"] == Reason::UNAVAILABLE.code());
        assert!(is_told, "nothing says why {csr} waits");
        self.hosts.iter().for_each(|host| host.link.recover());
    }

    async fn restore(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.replica = None);
        self.fleet.scene.api.store().restore(&self.backup.0);
        (self.truth.stored, self.truth.judged) = (self.backup.1.clone(), self.fleet.scene.api.store().history.len());
        self.truth.requests.values_mut().for_each(|asked| (asked.is_forgotten, asked.barred) = (true, None));
        (self.copies, self.served) = Default::default();
        let listed = RevocationList::of(&self.fleet.scene.api.client()).entries().await.unwrap();
        for (at, name) in NAMES.into_iter().enumerate() {
            let slot = &mut self.slots[at];
            (slot.is_revoked, slot.may_need_adopting) = (listed.iter().any(|it| it.node.as_str() == name), true);
            self.report(at, self.slots[at].kubelet.key.is_some());
        }
        self.ask_again();
        self.start(0).await;
    }

    async fn adopt(&mut self, name: usize, force: bool) -> bool {
        // A person takes a moment.
        pass(1.5).await;
        self.judge();
        let is_adopted = self.fleet.adopt(NAMES[name], force).await.is_ok();
        assert!(!(is_adopted && self.slots[name].is_revoked), "a revoked machine was adopted");
        if is_adopted {
            let violations = self.truth.requests.iter().filter(|(_, asked)| asked.is_violation);
            let excused = HashSet::from_iter(violations.map(|(csr, _)| csr.clone()));
            let (open, id) = (&mut self.truth.stored.open, self.slots[name].kubelet.id.clone());
            // What an earlier `--force` excused stays excused.
            let was_forced = self.fleet.standing(&id).excused || matches!(open.get(&id), Some(Opening::Forced(_)));
            open.insert(id, if force || was_forced { Opening::Forced(excused) } else { Opening::Plain });
        }
        pass(1.5).await;
        is_adopted
    }

    async fn revoke(&mut self, name: usize) {
        let id = self.slots[name].kubelet.id.clone();
        self.fleet.revoke(NAMES[name], self.fleet.record(&id).map(|_| &*id)).await;
        self.slots[name].is_revoked = true;
        self.report(name, false);
        let csr = self.file(bootstrap(&id, &format!("{}.alias", NAMES[name])), &id, name, None, true);
        self.try_in_vain(&csr, "its machine is revoked").await;
        self.report(name, self.slots[name].kubelet.key.is_some());
    }

    async fn undo(&mut self, name: usize) {
        self.judge();
        self.truth.requests.values_mut().filter(|asked| asked.name == name).for_each(|asked| asked.barred = None);
        RevocationList::of(&self.fleet.scene.api.client()).remove(&NAMES[name].parse().unwrap(), None).await.unwrap();
        self.slots[name].is_revoked = false;
    }

    async fn settle(&mut self) {
        for _ in 0..3 {
            pass(70.0).await;
            self.take(Step::Sign).await;
        }
    }

    /// With the faults over and the manual followed, every kubelet gets what it asks for.
    pub(super) async fn ends_well(mut self) {
        for host in 0..2 {
            self.take(Step::Slow(host, 0, 0)).await;
            self.take(Step::Undo(host)).await;
        }
        if self.hosts[0].replica.is_none() {
            self.start(0).await;
        }
        self.settle().await;
        self.take(Step::Start(0)).await;
        for name in 0..2 {
            self.mend(name).await;
            self.rotate(name);
        }
        self.settle().await;
        pass(70.0).await;
        self.judge();

        for Slot { kubelet: Kubelet { id, waits_for, serving_requests, key, .. }, .. } in &self.slots {
            let waiting = Vec::from_iter(waits_for.iter().chain(serving_requests).map(|csr| self.fleet.fate(csr)));
            assert!(waiting.is_empty(), "{id} is stranded: {waiting:?}");
            assert!(self.fleet.has(id, key.as_ref().unwrap().fingerprint), "{id}'s certificate is on no record");
        }
        self.check_records();
        self.each_can_register().await;
    }

    /// The admin deletes what thieves have pending, and adopts a node only where the manual says to.
    async fn mend(&mut self, name: usize) {
        if self.is_misfiled(&self.slots[name].kubelet) {
            (self.slots[name].kubelet.key, self.slots[name].may_need_adopting) = (None, true);
        }
        let Slot { kubelet, may_need_adopting, .. } = &mut self.slots[name];
        if !*may_need_adopting && !self.truth.taken.contains(&kubelet.id) {
            return;
        }
        (kubelet.waits_for, kubelet.serving_requests) = Default::default();
        self.report(name, self.slots[name].kubelet.key.is_some());
        for csr in self.in_state("Pending").iter().filter(|csr| self.truth.requests[*csr].name == name) {
            self.fleet.scene.api.store().delete(CSRS, csr);
        }
        pass(70.0).await;
        assert!(self.adopt(name, false).await || self.adopt(name, true).await, "it cannot be adopted");
    }

    fn check_records(&self) {
        let store = self.fleet.scene.api.store();
        let awaited = store.all(RECORDS).flat_map(|it| it["spec"]["awaited"].as_array().cloned().unwrap_or_default());
        let awaited = Vec::from_iter(awaited.map(|it| it["csr"].as_str().unwrap().to_owned()));
        drop(store);
        for csr in awaited {
            assert_eq!(self.fleet.state(&csr), "Pending", "{csr} stays awaited");
        }
        for certificate in self.served.iter().filter(|_| !self.has_had_two_replicas) {
            assert!(self.fleet.scene.logged(&certificate.to_string()) <= 1, "a certificate was logged twice");
        }
    }
}
