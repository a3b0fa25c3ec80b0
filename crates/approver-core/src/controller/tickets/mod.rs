//! Keeps a ticket for each name under which an honest node may have to register, and for no other.
//!
//! ```text
//! an approval, a Node's deletion, news of a machine ─┐
//! the Role, the records, the source's list ─► survey ─┴─► queue ─► look: whose name is it? ─► the Role
//!                                                           ▲                 │
//!                                                           └──── rounds ◄────┘
//! ```
//!
//! Nothing but the Role is stored. A new leader finds the names again, and checks each one.

mod look;
mod notes;
mod survey;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::notes::{Note, Notes, is_recent};
use super::failing::Failing;
use crate::cluster::SlimNode;
use crate::csr::{self, CertificateSigningRequest};
use crate::queue::Queue;
use crate::records::{Certificate, Tickets};
use crate::request::authorship;
use crate::{Decision, Kind, NodeName, Reason};

pub(super) struct Keeper {
    tickets: Tickets,
    notes: Mutex<Notes>,
    queue: Queue<NodeName>,
    /// Whether the source's list has changed since the last survey.
    has_news: AtomicBool,
    pub(super) failing: Failing,
}

impl Keeper {
    pub(super) fn new(tickets: &Tickets) -> Self {
        let ((notes, queue, has_news), tickets) = (Default::default(), tickets.clone());
        Self { tickets, notes, queue, has_news, failing: Failing::new("a node may be unable to register") }
    }

    pub(super) fn has_given_any(&self) -> bool {
        self.notes.lock().given > 0
    }

    /// Notes that a node may want to register under a name, and has that looked into at once.
    fn want(&self, name: &NodeName, now: Timestamp, change: impl FnOnce(&mut Note)) {
        if !self.tickets.are_unused() {
            change(self.notes.lock().want(name, now));
            self.queue.add(name.clone(), 0);
        }
    }

    /// Takes in our own verdict, before it is written. A renewal that lacks only its Node is from a machine that may have
    /// no record, as after a restore of etcd.
    pub(super) fn hear_of_verdict(&self, decision: &Decision, now: Timestamp) {
        match (decision.joining(), &decision.node, &decision.objections[..]) {
            (Some(name), ..) => self.want(name, now, |note| {
                (note.proven, note.bootstrapped) = (Some(Instant::now()), Some(to_the_second(now)));
                note.machine.clone_from(&decision.instance);
            }),
            (_, Some(name), [only]) if only.reason() == Reason::NODE_MISSING => self.want(name, now, |_| {}),
            _ => {}
        }
    }

    /// Takes in a CSR that is no longer pending.
    pub(super) fn hear_of_request(&self, csr: &CertificateSigningRequest, now: Timestamp) {
        let Some(approval) = csr::condition(csr, "Approved").filter(|_| !self.tickets.are_unused()) else { return };
        let (kind, approved) = (Kind::of(csr), to_the_second(csr::approved_at(csr).min(now)));
        let is_vouched_for = kind != Some(Kind::Serving) && authorship::is_by_a_person(approval);
        if (is_vouched_for || kind == Some(Kind::Bootstrap))
            && is_recent(approved, now)
            && let Some(name) = csr::node_name(csr)
        {
            self.want(&name, now, |note| {
                note.bootstrapped = note.bootstrapped.max(Some(approved).filter(|_| kind == Some(Kind::Bootstrap)));
                if is_vouched_for && note.vouched.is_none_or(|(earlier, _)| earlier <= approved) {
                    note.vouched = Some((approved, Certificate::issued_in(csr).map(|it| it.sha256)));
                }
            });
        }
    }

    pub(super) fn observe(&self, node: &SlimNode, is_listed: bool, now: Timestamp) {
        let Ok(name) = node.name.parse() else { return };
        if !node.keeps_its_ticket() {
            self.notes.lock().standing.remove(&name);
        } else if self.notes.lock().standing.insert(name.clone()) && !is_listed {
            self.want(&name, now, |_| {});
        }
    }

    pub(super) fn hear_of_deletion(&self, node: &str, now: Timestamp) {
        let Ok(name) = node.parse() else { return };
        self.notes.lock().standing.remove(&name);
        self.want(&name, now, |note| (note.proven, note.refused_since) = (None, None));
    }

    /// Takes in that the source has news of a name, or with `None` of any.
    pub(super) fn hear_from_source(&self, name: Option<&NodeName>) {
        self.has_news.store(true, Relaxed);
        match name {
            Some(name) => self.notes.lock().names.get_mut(name).into_iter().for_each(|it| self.doubt(name, it)),
            None => self.doubt_each(|_| true),
        }
    }

    /// Takes in that these machines have ended, or have been made anew.
    pub(super) fn hear_of_machines(&self, machines: &HashSet<String>) {
        self.doubt_each(|note| note.machine.as_ref().is_some_and(|it| machines.contains(it)));
    }

    fn doubt_each(&self, is_it: impl Fn(&Note) -> bool) {
        self.notes.lock().names.iter_mut().filter(|(_, note)| is_it(note)).for_each(|(name, it)| self.doubt(name, it));
    }

    fn doubt(&self, name: &NodeName, note: &mut Note) {
        note.proven = None;
        if !note.is_resting {
            self.queue.add(name.clone(), 0);
        }
    }
}

/// As the API server gives a Node's creation time.
fn to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
