//! Histories of launches, joins, rotations, thefts, crashes and clean-ups, against a model of who holds which key.

use std::collections::HashMap;
use std::time::Duration;

use approver_core::identity::Fingerprint;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::api_server::{CSRS, Fault, RECORDS};
use crate::fleet::{Fleet, bootstrap, renewal, serving};
use crate::scene::{Replica, pass};

const NAMES: [&str; 2] = ["a", "b"];

#[derive(Clone, Debug)]
enum Step {
    /// A new machine takes this name. The last one's keys are stolen, and keep its Node Ready.
    Launch(usize),
    Rebuild(usize),
    Rotate(usize),
    Serve(usize),
    Steal(Index, bool),
    Sign,
    /// The issued CSRs are deleted.
    CleanUp,
    Kill(usize),
    Start(usize),
    /// Writes take this long, so that a kill can fall between them.
    Slow(u64),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let one = || 0..2_usize;
    prop_oneof![
        3 => one().prop_map(Step::Launch),
        1 => one().prop_map(Step::Rebuild),
        3 => one().prop_map(Step::Rotate),
        2 => one().prop_map(Step::Serve),
        4 => (any::<Index>(), any::<bool>()).prop_map(|(key, serves)| Step::Steal(key, serves)),
        5 => Just(Step::Sign),
        2 => Just(Step::CleanUp),
        3 => one().prop_map(Step::Kill),
        2 => one().prop_map(Step::Start),
        1 => (0..400_u64).prop_map(Step::Slow),
        6 => (1..900_u64).prop_map(Step::Wait),
    ]
}

#[derive(Default)]
struct Kubelet {
    id: String,
    key: Option<Fingerprint>,
    /// Its client request that has no certificate yet.
    waits_for: Option<String>,
    serving_requests: Vec<String>,
    /// A certificate of its own was deleted before it was on record, so any unknown key may be that one.
    has_lost_one: bool,
    /// And a thief's was taken for it. Nothing could tell the two apart.
    was_taken_for: bool,
}

struct Key {
    owner: String,
    name: usize,
    fingerprint: Fingerprint,
}

struct Asked {
    /// The machine whose key or token asked.
    by: String,
    name: usize,
    is_client: bool,
    key_was_on_record: bool,
    certificate: Option<Fingerprint>,
}

struct World {
    fleet: Fleet,
    replicas: [Option<Replica>; 2],
    kubelets: [Kubelet; 2],
    keys: Vec<Key>,
    requests: HashMap<String, Asked>,
    launches: u32,
}

impl World {
    /// Both names start with a node from before recording began.
    async fn new() -> Self {
        let (fleet, mut keys) = (Fleet::new(), Vec::new());
        let kubelets = [0, 1].map(|name| {
            let (id, fingerprint) = (format!("old-{name}"), Fingerprint::of(&[name as u8]));
            fleet.launch(&id, NAMES[name]);
            fleet.scene.node(NAMES[name], true);
            keys.push(Key { owner: id.clone(), name, fingerprint });
            Kubelet { id, key: Some(fingerprint), ..Default::default() }
        });
        let replicas = [Some(fleet.run().await), None];
        // Until there is a record, the start of recording is in no store.
        fleet.launch("first", "c");
        fleet.get(bootstrap("first", "c")).await;
        Self { fleet, replicas, kubelets, keys, requests: HashMap::new(), launches: 0 }
    }

    fn file(&mut self, by: &str, name: usize, key: Option<Fingerprint>, is_client: bool) -> String {
        let csr = self.fleet.file(match key {
            None => bootstrap(by, NAMES[name]),
            Some(key) if is_client => renewal(NAMES[name], key),
            Some(key) => serving(NAMES[name], key),
        });
        let key_was_on_record = key.is_some_and(|key| self.fleet.has(by, key));
        self.requests
            .insert(csr.clone(), Asked { by: by.to_owned(), name, is_client, key_was_on_record, certificate: None });
        csr
    }

    fn rotate(&mut self, name: usize) {
        let Kubelet { id, key, waits_for: None, .. } = &self.kubelets[name] else { return };
        self.kubelets[name].waits_for = Some(self.file(&id.clone(), name, *key, true));
    }

    async fn take(&mut self, step: Step) {
        match step {
            Step::Launch(name) => {
                self.launches += 1;
                let id = format!("new-{}", self.launches);
                let old = std::mem::replace(&mut self.kubelets[name], Kubelet { id: id.clone(), ..Default::default() });
                self.fleet.launch(&id, NAMES[name]);
                // With no record of whose it is, a Ready Node blocks as it always has.
                if self.fleet.record(&old.id).is_none() {
                    self.fleet.scene.node(NAMES[name], false);
                }
                self.rotate(name);
            }
            Step::Rebuild(name) => {
                let kubelet = &mut self.kubelets[name];
                (kubelet.key, kubelet.waits_for, kubelet.serving_requests) = Default::default();
                self.fleet.scene.node(NAMES[name], false);
                self.rotate(name);
            }
            Step::Rotate(name) => self.rotate(name),
            Step::Serve(name) => {
                let Kubelet { id, key: Some(key), .. } = &self.kubelets[name] else { return };
                let csr = self.file(&id.clone(), name, Some(*key), false);
                self.kubelets[name].serving_requests.push(csr);
            }
            Step::Steal(which, serves) => {
                let stolen = Vec::from_iter(self.keys.iter().filter(|key| key.owner != self.kubelets[key.name].id));
                let Some(Key { owner, name, fingerprint }) = stolen.get(which.index(stolen.len().max(1))) else {
                    return;
                };
                self.file(&owner.clone(), *name, Some(*fingerprint), !serves);
            }
            Step::Sign => self.sign(),
            Step::CleanUp => self.clean_up(),
            Step::Kill(replica) => self.replicas[replica] = None,
            Step::Start(replica) => self.replicas[replica] = Some(self.fleet.run().await),
            Step::Slow(millis) => [("put", RECORDS), ("get", RECORDS), ("patch", CSRS)]
                .into_iter()
                .for_each(|(verb, of)| self.fleet.scene.api.fail(verb, of, Fault::Slow(Duration::from_millis(millis)))),
            Step::Wait(millis) => pass(millis as f64 / 1000.0).await,
        }
    }

    /// The verifier's message is the id of the machine that it took the requester for.
    fn approved_as(&self, csr: &str) -> String {
        let stored = self.fleet.scene.api.store().get(CSRS, csr).unwrap();
        stored["status"]["conditions"][0]["message"].as_str().unwrap().replace("kube-approver: ", "")
    }

    fn sign(&mut self) {
        let mut names = Vec::from_iter(self.requests.keys().cloned());
        names.sort();
        for csr in names {
            let Some(fingerprint) = self.fleet.sign(&csr) else { continue };
            let (taken_for, asked) = (self.approved_as(&csr), self.requests.get_mut(&csr).unwrap());
            let kubelet = &mut self.kubelets[asked.name];
            if taken_for != asked.by {
                assert!(!asked.key_was_on_record, "{}'s recorded key passed as {taken_for}", asked.by);
                assert!(kubelet.id != taken_for || kubelet.has_lost_one, "{}'s key passed as {taken_for}", asked.by);
                kubelet.was_taken_for |= kubelet.id == taken_for;
            }
            asked.certificate = Some(fingerprint);
            if asked.is_client {
                self.keys.push(Key { owner: taken_for, name: asked.name, fingerprint });
            }
            kubelet.serving_requests.retain(|own| *own != csr);
            if kubelet.waits_for.take_if(|own| *own == csr).is_some() {
                kubelet.key = Some(fingerprint);
                self.fleet.scene.node(NAMES[asked.name], true);
            }
        }
    }

    fn clean_up(&mut self) {
        let issued = Vec::from_iter(self.requests.extract_if(|_, asked| asked.certificate.is_some()));
        for (csr, asked) in issued {
            let (owner, kubelet) = (self.approved_as(&csr), &mut self.kubelets[asked.name]);
            kubelet.has_lost_one |=
                asked.is_client && kubelet.id == owner && !self.fleet.has(&owner, asked.certificate.unwrap());
            self.fleet.scene.api.store().delete(CSRS, &csr);
        }
    }

    async fn ends_well(mut self) {
        self.fleet.scene.api.recover();
        self.take(Step::Start(0)).await;
        for round in 0..4 {
            pass(25.0).await;
            self.sign();
            (0..2).filter(|_| round == 1).for_each(|name| self.rotate(name));
        }
        for Kubelet { id, waits_for, serving_requests, key, was_taken_for, .. } in &self.kubelets {
            let waiting = Vec::from_iter(waits_for.iter().chain(serving_requests).map(|csr| self.fleet.fate(csr)));
            assert!(*was_taken_for || waiting.is_empty(), "{id} is stranded: {waiting:?}");
            assert!(*was_taken_for || self.fleet.has(id, key.unwrap()), "{id}'s certificate is on no record");
        }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn properties_no_key_passes_as_another_machines_and_no_honest_node_is_stranded(
        steps in prop::collection::vec(step(), 1..60)
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let mut world = World::new().await;
            for step in steps {
                world.take(step).await;
            }
            world.ends_well().await;
        });
    }
}
