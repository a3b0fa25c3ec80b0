//! The names under which a node may register. The chart's registration policy refuses every other.
//!
//! A cluster with no such Role needs no tickets, and then nothing here writes or fails.

mod role;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::Role;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use self::role::Stored;
use crate::NodeName;
use crate::cluster::{ApiError, Event, Objects, Read, SlimNode, Watch, WatchStatus, call, despite_conflicts};

/// That of the Role, and of its binding.
pub(crate) const ROLE: &str = "kube-approver-tickets";
pub(crate) const NAMESPACE: &str = "kube-system";
const WRITE: &str = "write the tickets";
/// The least time from one write to the next, which takes all that has been asked for meanwhile.
const BETWEEN_WRITES: Duration = Duration::from_millis(105);
/// Time for the rest of a round's approvals to ask, which would otherwise all wait for the write after the first one's.
const GATHER: Duration = Duration::from_millis(5);
/// A change that is still not written after this is dropped, as its facts are getting old.
const CHANGE_LIFETIME: Duration = Duration::from_secs(15);

/// One cluster's tickets. Clones share them.
#[derive(Clone)]
pub(crate) struct Tickets(Arc<Shared>);

struct Shared {
    client: Client,
    /// While this is not current, each write reads the Role first.
    status: WatchStatus,
    state: Mutex<State>,
    /// Whoever is writing holds this.
    last_write: tokio::sync::Mutex<Option<Write>>,
}

#[derive(Default)]
struct State {
    /// `None` if there is no Role, or it has yet to be read.
    stored: Option<Stored>,
    /// A change stays here until its write has ended, so none is lost with a writer that is cancelled.
    changes: HashMap<NodeName, Change>,
    /// The number of the next write.
    next: u64,
}

#[derive(Clone, Copy)]
struct Change {
    has_ticket: bool,
    asked: Instant,
    /// The first write that can have it.
    write: u64,
}

struct Write {
    number: u64,
    began: Instant,
    outcome: Result<(), ApiError>,
}

impl State {
    fn with_changes(&self) -> Option<BTreeSet<NodeName>> {
        let mut names = self.stored.as_ref()?.names.clone();
        for (name, change) in self.changes.iter().filter(|(_, it)| it.asked.elapsed() < CHANGE_LIFETIME) {
            _ = if change.has_ticket { names.insert(name.clone()) } else { names.remove(name) };
        }
        Some(names)
    }

    /// The answer to our own write can overtake the watch's news of an earlier one, and the other way round.
    fn take_in(&mut self, new: Stored) {
        if self.stored.as_ref().is_none_or(|known| !new.is_before(known)) {
            self.stored = Some(new);
        }
    }
}

impl Tickets {
    pub(crate) fn of(client: &Client) -> Self {
        let (status, (state, last_write)) = (WatchStatus::new("the tickets"), Default::default());
        Self(Arc::new(Shared { client: client.clone(), status, state, last_write }))
    }

    /// Whether the cluster is known to need none.
    pub(crate) fn are_unused(&self) -> bool {
        self.0.status.is_current() && self.0.state.lock().stored.is_none()
    }

    pub(crate) fn are_in_sight(&self) -> bool {
        self.0.status.is_current() && self.0.state.lock().stored.is_some()
    }

    /// The names that have a ticket once what is under way is written, or `None` unless the Role is in sight.
    pub(crate) fn names(&self) -> Option<BTreeSet<NodeName>> {
        self.0.state.lock().with_changes().filter(|_| self.0.status.is_current())
    }

    /// Gives a name its ticket, or takes that away. It returns once the Role says so.
    pub(crate) async fn set(&self, name: &NodeName, has_ticket: bool) -> Result<(), ApiError> {
        let write = {
            let mut state = self.0.state.lock();
            let is_so = state.stored.as_ref().is_none_or(|it| it.names.contains(name) == has_ticket);
            if is_so && self.0.status.is_current() && !state.changes.contains_key(name) {
                return Ok(());
            }
            let write = state.next;
            state.changes.insert(name.clone(), Change { has_ticket, asked: Instant::now(), write });
            write
        };
        // Boxed, or every task that may come to approve would carry this large future.
        Box::pin(self.see_through(write)).await?;
        let lacks_it = has_ticket && self.0.state.lock().stored.iter().any(|it| !it.names.contains(name));
        if lacks_it { Err(ApiError::new(WRITE, None, "the Role has changed meanwhile")) } else { Ok(()) }
    }

    /// For a command, which watches no Nodes. It gives no ticket that a controller would only take away.
    pub(crate) async fn give_if_needed(&self, name: &NodeName) -> Result<(), ApiError> {
        match SlimNode::all(&self.0.client).get(name.as_str()).await?.map(SlimNode::from_read) {
            Some(node) if !node.keeps_its_ticket() => Ok(()),
            _ => self.set(name, true).await,
        }
    }

    /// Takes out whatever else somebody has put into the Role, such as a rule for every name.
    pub(crate) async fn mend(&self) -> Result<(), ApiError> {
        let write = Some(self.0.state.lock()).filter(|it| it.stored.iter().any(|it| !it.is_ours)).map(|it| it.next);
        match write {
            Some(write) => self.see_through(write).await,
            None => Ok(()),
        }
    }

    async fn see_through(&self, write: u64) -> Result<(), ApiError> {
        let gathered = Instant::now() + GATHER;
        let mut last = self.0.last_write.lock().await;
        match &*last {
            Some(last) if last.number >= write => return last.outcome.clone(),
            Some(last) => sleep_until(gathered.max(last.began + BETWEEN_WRITES)).await,
            None => {}
        }
        let (began, number) = (Instant::now(), {
            let mut state = self.0.state.lock();
            state.next += 1;
            state.next - 1
        });
        let mut is_known = self.0.status.is_current();
        let outcome = despite_conflicts(|| self.write(std::mem::take(&mut is_known))).await;
        self.0.state.lock().changes.retain(|_, change| change.write > number);
        *last = Some(Write { number, began, outcome: outcome.clone() });
        outcome
    }

    /// It names the version that it changes, so replicas and commands can share the Role.
    async fn write(&self, is_known: bool) -> Result<(), ApiError> {
        let (roles, state) = (self.roles(), &self.0.state);
        if !is_known {
            let read = match call("read the tickets", roles.get(ROLE)).await {
                Err(error) if error.is_out_of_reach() => None,
                role => Some(Stored::from(role?)),
            };
            match read {
                _ if !self.0.status.is_current() => state.lock().stored = read,
                Some(stored) => state.lock().take_in(stored),
                None => return Ok(()),
            }
        }
        let patch = {
            let state = state.lock();
            match state.stored.as_ref().zip(state.with_changes()) {
                Some((stored, names)) if names != stored.names || !stored.is_ours => {
                    json!({"metadata": {"resourceVersion": stored.version}, "rules": role::rules_for(&names)})
                }
                _ => return Ok(()),
            }
        };
        match call(WRITE, roles.patch(ROLE, &PatchParams::default(), &Patch::Merge(patch))).await {
            Err(error) if error.is_not_found() => {}
            role => state.lock().take_in(role?.into()),
        }
        Ok(())
    }

    /// Keeps the view current.
    pub(crate) async fn follow(&self) -> Infallible {
        let Shared { status, state, .. } = &*self.0;
        let role = Objects::of(self.roles()).fields(&format!("metadata.name={ROLE}"));
        let (mut watch, mut listed, mut has_warned) = (Watch::new(role, status).strict(), None, false);
        loop {
            let take = |event: Event<Role>| match event {
                Event::Listing => listed = None,
                Event::Listed(role) => listed = Read::ok(role).map(Stored::from),
                // After a restore of etcd its version may be an earlier one.
                Event::ListEnded => state.lock().stored = listed.take(),
                Event::Changed(role) => role.into_iter().for_each(|role| state.lock().take_in(role.into())),
                Event::Deleted(_) => state.lock().stored = None,
                Event::Synced => has_warned = false,
                Event::Failed(_) => {}
            };
            let error = watch.until(ApiError::is_out_of_reach, take).await;
            if error.is_forbidden() && !std::mem::replace(&mut has_warned, true) {
                warn!("no node is given a ticket to register: {}", error.with_remedy());
            }
            state.lock().stored = None;
            status.assume_current();
        }
    }

    fn roles(&self) -> Api<Role> {
        Api::namespaced(self.0.client.clone(), NAMESPACE)
    }
}
