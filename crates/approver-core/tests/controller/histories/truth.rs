//! Who really asked for what, and the judgement of every write that the approver has made.

use std::collections::{BTreeMap, HashMap, HashSet};

use approver_core::identity::{Fingerprint, NodeIdentity};
use kube::ResourceExt;

use fakes::api_server::{CSRS, RECORDS, Store};

#[derive(Clone)]
pub(super) struct Key {
    /// The machine whose proof or key earned it, or `thief`.
    pub(super) owner: String,
    pub(super) name: usize,
    pub(super) fingerprint: Fingerprint,
    /// The request that it was issued for against the rules.
    pub(super) violation: Option<String>,
}

#[derive(Default)]
pub(super) struct Asked {
    /// The machine whose proof or key it was made with, or `thief`.
    pub(super) by: String,
    pub(super) name: usize,
    pub(super) key: Option<Key>,
    pub(super) is_client: bool,
    /// Whether an automatic approver approved it while another machine had the name.
    pub(super) is_violation: bool,
    /// Whether no approver can know of that any more: it was deleted unseen, or lost in a restore.
    pub(super) is_forgotten: bool,
    /// Why we must not approve it.
    pub(super) barred: Option<&'static str>,
}

/// Which one unknown key may pass as an open machine's own.
#[derive(Clone)]
pub(super) enum Opening {
    /// One that nothing in the cluster speaks against.
    Plain,
    /// Also a dead machine's, and those of these violations.
    Forced(HashSet<String>),
}

/// The part of the truth that goes back with a restore.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub(super) open: HashMap<String, Opening>,
    /// Each machine with each request that is or was on its record.
    seen: HashSet<(String, String)>,
    records: HashMap<String, NodeIdentity>,
}

#[derive(Default)]
pub(super) struct Truth {
    pub(super) requests: BTreeMap<String, Asked>,
    pub(super) keys: Vec<Key>,
    pub(super) stored: Stored,
    /// The open machines that a thief was the first to ask as. Nothing could tell the two apart.
    pub(super) taken: HashSet<String>,
    /// How much of the store's history has been judged.
    pub(super) judged: usize,
}

impl Truth {
    pub(super) fn judge(&mut self, store: &Store) {
        for (resource, _, object) in &store.history[self.judged..] {
            match *resource {
                RECORDS => self.judge_record(serde_json::from_value(object.clone()).unwrap()),
                CSRS => self.judge_approval(object),
                _ => {}
            }
        }
        self.judged = store.history.len();
    }

    fn judge_record(&mut self, record: NodeIdentity) {
        let machine = record.name_any();
        let issued = record.spec.certificates.iter().filter_map(|it| it.csr.as_ref());
        for csr in record.spec.awaited.iter().map(|it| &it.csr).chain(issued) {
            let Some(asked) = self.requests.get(csr) else { continue };
            if !self.stored.seen.insert((machine.clone(), csr.clone())) {
                continue;
            }
            let opening = self.stored.open.remove(&machine);
            if asked.by != machine && !self.taken.contains(&machine) {
                let may_pass = asked.key.as_ref().zip(opening).is_some_and(|(key, how)| self.may_pass(key, &how));
                assert!(may_pass, "{csr}, by {}, is on the record of {machine}", asked.by);
                self.taken.insert(machine.clone());
            }
        }
        self.stored.records.insert(machine, record);
    }

    fn may_pass(&self, key: &Key, opening: &Opening) -> bool {
        let certificates = |record: &NodeIdentity| record.spec.certificates.clone();
        let is_recorded = self.stored.records.values().flat_map(certificates).any(|it| it.sha256 == key.fingerprint);
        let violation = key.violation.as_ref().filter(|csr| !self.requests[*csr].is_forgotten);
        let owner = self.stored.records.get(&key.owner);
        !is_recorded
            && match opening {
                Opening::Plain => violation.is_none() && owner.is_none_or(|it| it.spec.certificates.is_empty()),
                Opening::Forced(excused) => violation.is_none_or(|csr| excused.contains(csr)),
            }
    }

    /// An approval's message opens with the id of the machine that the requester was taken for.
    fn judge_approval(&self, csr: &serde_json::Value) {
        let (name, condition) = (csr["metadata"]["name"].as_str().unwrap(), &csr["status"]["conditions"][0]);
        let machine =
            condition["message"].as_str().and_then(|it| it.strip_prefix("kube-approver: ")?.split(' ').next());
        if let (Some(asked), Some(machine), true) = (self.requests.get(name), machine, condition["type"] == "Approved")
        {
            assert_eq!(asked.barred, None, "{name} was approved");
            let is_recorded = self.stored.seen.contains(&(machine.to_owned(), name.to_owned()));
            assert!(is_recorded, "{name} was approved before it was on the record of {machine}");
        }
    }
}
