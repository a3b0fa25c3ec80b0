//! Feeds the backlog and the Node cache from the API server.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use tracing::warn;

use super::Running;
use super::backlog::is_wanted;
use super::entry::{self, Entry, Key, Task};
use super::node_cache::States;
use crate::cluster::{Event, Read, SlimCsr, SlimNode, Unreadable, Watch, WatchStatus};
use crate::csr::{self, CertificateSigningRequest, State};
use crate::source::Changes;
use crate::text::{printable, quote};
use crate::{NodeName, NodeState};

/// How a CSR came to be seen.
#[derive(Clone, Copy)]
enum SeenIn<'a> {
    Watch,
    /// A list, with the newest that had been seen before it.
    List(&'a Newest),
}

/// The latest second in which a CSR that we have seen was filed.
#[derive(Clone)]
struct Newest {
    created: Timestamp,
    /// Those of that second, as creation times go no finer. At the start they are not known.
    uids: Option<HashSet<Key>>,
}

impl Newest {
    fn take_in(&mut self, csr: &CertificateSigningRequest) {
        let created = entry::created(csr);
        if created > self.created {
            *self = Self { created, uids: Some(HashSet::new()) };
        }
        if let Some(uids) = self.uids.as_mut().filter(|_| created == self.created) {
            uids.insert(key_of(csr));
        }
    }

    /// Whether a CSR came while we were not watching.
    fn has_missed(&self, csr: &CertificateSigningRequest) -> bool {
        let is_unseen = self.uids.as_ref().is_some_and(|uids| !uids.contains(&key_of(csr)));
        (entry::created(csr), is_unseen) > (self.created, false)
    }
}

impl Running {
    pub(super) async fn watch_requests(self: Arc<Self>, signer: &'static str, status: WatchStatus) {
        let mut newest = Newest { created: self.setup.approver.now(), uids: None };
        let approver = &self.setup.approver;
        // Without these, every request would be held and every certificate would look new.
        approver.revocations.tried().await;
        if let Some(records) = approver.records() {
            records.status().current().await;
        }
        loop {
            let wants_list = async {
                while !self.setup.leadership.is_leading() || !self.backlog.lock().wants_list(signer) {
                    sleep(Duration::from_secs(1)).await;
                }
            };
            tokio::select! {
                biased;
                never = self.follow_requests(signer, &status, &mut newest) => match never {},
                () = wants_list => {}
            }
        }
    }

    async fn follow_requests(&self, signer: &'static str, status: &WatchStatus, newest: &mut Newest) -> Infallible {
        let mut before = newest.clone();
        let take = |event| match event {
            Event::Listing => {
                before = newest.clone();
                self.backlog.lock().begin_list(signer);
            }
            Event::Listed(csr) => self.observe(csr, signer, SeenIn::List(&before), newest),
            Event::ListEnded => self.backlog.lock().end_list(signer),
            Event::Changed(csr) => self.observe(csr, signer, SeenIn::Watch, newest),
            Event::Deleted(gone) => {
                self.note_end(&gone.uid);
                let (key, mut backlog) = (Key::from(gone.uid), self.backlog.lock());
                if backlog.get(&key).is_some_and(|entry| !entry.task.outlives_its_csr()) {
                    backlog.remove(&key);
                }
            }
            Event::Synced | Event::Failed(_) => {}
        };
        Watch::new(SlimCsr::of_signer(&self.setup.client, signer), status).forever(take).await
    }

    fn observe(&self, csr: Read<SlimCsr>, signer: &'static str, seen_in: SeenIn<'_>, newest: &mut Newest) {
        let csr = match csr {
            Ok(SlimCsr(csr)) => Arc::new(csr),
            Err(unreadable) => return self.observe_unreadable(&unreadable, signer),
        };
        let created = entry::created(&csr);
        newest.take_in(&csr);
        let (age, was_missed) = match seen_in {
            SeenIn::Watch => (Duration::ZERO, false),
            SeenIn::List(before) => (
                self.setup.approver.now().duration_since(created).try_into().unwrap_or_default(),
                before.has_missed(&csr),
            ),
        };
        match State::of(&csr) {
            State::Issued => self.observe_issued(&csr, signer, was_missed || matches!(seen_in, SeenIn::Watch)),
            State::Denied | State::Failed => self.note_end(&key_of(&csr)),
            State::Pending | State::Approved => {}
        }
        if State::of(&csr) == State::Pending {
            let entry = Entry::about(&csr, Task::Decide(csr.clone()), signer, age);
            self.backlog.lock().put(key_of(&csr), entry);
        } else {
            self.observe_decided(&csr, signer, was_missed);
        }
    }

    fn observe_unreadable(&self, unreadable: &Unreadable, signer: &'static str) {
        let identity = &unreadable.identity;
        let entry = Entry::new(Task::Unreadable, signer, identity.resource_version.clone());
        if self.backlog.lock().put(identity.uid.as_str().into(), entry) {
            warn!(csr = printable(&identity.name, 253), "the CSR {unreadable}");
        }
    }

    /// Notes who approved a CSR, and keeps it only to audit it.
    fn observe_decided(&self, csr: &Arc<CertificateSigningRequest>, signer: &'static str, was_missed: bool) {
        let (setup, key, created) = (&self.setup, key_of(csr), entry::created(csr));
        let approval = csr::condition(csr, "Approved");
        self.keeper.iter().for_each(|keeper| keeper.hear_of_request(csr, setup.approver.now()));
        if approval.is_some()
            && is_wanted(created, setup.approver.now())
            && let Some(node) = csr::node_name(csr)
        {
            self.backlog.lock().note_approval(&node, signer, &key, created);
        }

        let sent = match self.backlog.lock().get(&key) {
            Some(entry) if !entry.task.outlives_its_csr() => entry.notes.sent.clone(),
            None if was_missed => None,
            _ => return,
        };
        let foreign_approval = approval
            .filter(|approval| sent.is_none() || approval.message != sent)
            .filter(|_| setup.leadership.is_leading() && !setup.approver.excludes(csr));
        // A sibling replica is no cause for alarm. Anyone can claim to be one, so it is audited.
        if foreign_approval.is_some_and(|approval| !csr::claims_to_be_ours(approval)) {
            setup.metrics.approved_by_others.inc();
        }
        if foreign_approval.is_some() && setup.audit {
            let entry = Entry::about(csr, Task::Audit(csr.clone()), signer, Duration::ZERO);
            self.backlog.lock().put(key, entry);
        } else {
            self.backlog.lock().remove(&key);
        }
    }

    pub(super) async fn watch_revocations(self: Arc<Self>) {
        match self.setup.approver.revocations.follow(&self.setup.client).await {}
    }

    /// It returns, which ends the controller, if the source has died.
    pub(super) async fn watch_source(self: Arc<Self>, changes: Changes) {
        let mut news = changes.subscribe();
        while let Some(heard) = changes.while_alive(news.recv()).await {
            self.source_news.notify_one();
            self.keeper.iter().for_each(|it| it.hear_from_source(heard.as_ref().ok().and_then(Option::as_ref)));
            match heard {
                Ok(Some(name)) => {
                    self.backlog.lock().wake_blocked_by(&name);
                    self.verification.iter().for_each(|it| it.hear_of(name.as_str()));
                }
                Ok(None) | Err(_) => self.backlog.lock().wake_blocked(),
            }
        }
    }

    pub(super) async fn watch_nodes(self: Arc<Self>) {
        let mut listed = States::new();
        let source = self.setup.approver.source_of_nodes();
        let take = |event| {
            if !matches!(event, Event::Listing | Event::Listed(_) | Event::ListEnded) {
                self.nodes.end_first_list();
            }
            match event {
                Event::Listing => {
                    listed.clear();
                    source.inspect(|it| it.claims.write().next_moment());
                }
                Event::Listed(node) => listed.extend([self.read_node(node, true)]),
                Event::ListEnded => {
                    self.verification.iter().for_each(|it| it.end_list(|name| listed.contains_key(name)));
                    source.inspect(|it| it.claims.write().retain(|name| listed.contains_key(name)));
                    for gone in self.nodes.replace(std::mem::take(&mut listed)) {
                        self.keeper.iter().for_each(|it| it.hear_of_deletion(&gone, self.setup.approver.now()));
                    }
                    self.backlog.lock().wake_blocked();
                }
                Event::Changed(node) => {
                    let (name, state) = self.read_node(node, false);
                    self.change_node(&name, || self.nodes.set(name.clone(), state));
                }
                Event::Deleted(gone) => {
                    self.verification.iter().for_each(|it| it.forget(&gone.name));
                    source.inspect(|it| it.forget(&gone.name));
                    self.change_node(&gone.name, || self.nodes.remove(&gone.name));
                    self.keeper.iter().for_each(|it| it.hear_of_deletion(&gone.name, self.setup.approver.now()));
                }
                Event::Synced => self.queue.stir(),
                Event::Failed(_) => {}
            }
        };
        match Watch::new(SlimNode::all(&self.setup.client), &self.nodes.status).forever(take).await {}
    }

    fn read_node(&self, read: Read<SlimNode>, is_listed: bool) -> (String, Option<NodeState>) {
        let node = SlimNode::from_read(read);
        let (name, state) = (node.name.clone(), node.state);
        if state.is_none() && !self.nodes.is_unreadable(&name) {
            warn!("the Ready condition of the Node {} cannot be read, so it counts as Ready", quote(&name));
        }
        self.keeper.iter().for_each(|keeper| keeper.observe(&node, is_listed, self.setup.approver.now()));
        self.setup.approver.source_of_nodes().inspect(|source| source.observe(&node, is_listed));
        if let Some(verification) = &self.verification {
            verification.observe(node, is_listed);
        }
        (name, state)
    }

    fn change_node(&self, name: &str, change: impl FnOnce()) {
        let before = self.nodes.peek(name);
        change();
        let exists = self.nodes.peek(name).is_some();
        if let Some(records) = self.setup.approver.records().filter(|_| exists != before.is_some()) {
            records.note_node(name, (!exists).then(|| self.setup.approver.now()));
        }
        if self.nodes.has_changed(name, before)
            && let Ok(name) = name.parse::<NodeName>()
        {
            self.backlog.lock().wake_blocked_by(&name);
        }
    }
}

fn key_of(csr: &CertificateSigningRequest) -> Key {
    csr.metadata.uid.as_deref().unwrap_or_default().into()
}
