//! Finds the names that no event tells of, and forgets those that nothing speaks for any more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Keeper;
use super::notes::is_recent;
use crate::controller::Running;
use crate::csr::CLIENT_SIGNER;
use crate::queue::{Lane, Owner};
use crate::records::Listed;
use crate::source::Source;
use crate::{NodeName, cluster};

/// Between comparisons with the Role.
const TICK: Duration = Duration::from_millis(500);
/// Between searches of the records and the source's list, unless that has news.
const PERIOD: Duration = Duration::from_secs(10);

impl Running {
    pub(in crate::controller) async fn watch_tickets(self: Arc<Self>, keeper: Arc<Keeper>) {
        tokio::select! {
            never = keeper.tickets.follow() => match never {},
            () = self.find_own_node(&keeper) => {}
            () = self.survey(&keeper) => {}
        }
    }

    async fn find_own_node(&self, keeper: &Keeper) {
        while !keeper.tickets.are_in_sight() {
            sleep(TICK).await;
        }
        let own = loop {
            match cluster::own_node(&self.setup.client).await {
                Ok(own) => break own,
                Err(error) => sleep(error.retry_after().max(PERIOD)).await,
            }
        };
        keeper.notes.lock().own_node = own.and_then(|name| name.parse().ok());
        keeper.has_news.store(true, Relaxed);
        std::future::pending().await
    }

    async fn survey(&self, keeper: &Keeper) {
        let (mut searched, mut revoked, mut were_unused) = (None::<Instant>, Listed::default(), false);
        loop {
            sleep(TICK).await;
            self.setup.metrics.tickets_failing.set(Some(keeper.failing.gauge()));
            were_unused |= keeper.tickets.are_unused();
            // The approvals of the last hour went unnoted.
            if keeper.tickets.are_in_sight() && std::mem::take(&mut were_unused) {
                self.backlog.lock().list_again(CLIENT_SIGNER);
            }
            let is_keeping = self.may_keep_tickets(keeper);
            if is_keeping {
                self.compare(keeper, &mut revoked);
                keeper.tickets.mend().await.unwrap_or_else(|error| keeper.failing.fail(&error.with_remedy()));
            }
            if (is_keeping && keeper.has_news.swap(false, Relaxed)) || searched.is_none_or(|at| at.elapsed() >= PERIOD)
            {
                searched = Some(Instant::now());
                if is_keeping {
                    self.search(keeper);
                }
                self.forget(keeper, is_keeping);
            }
            keeper.has_news.fetch_or(!is_keeping, Relaxed);
        }
    }

    /// Queues the names that somebody else has changed in the Role or on the revocation list, and the tickets that have
    /// been used.
    fn compare(&self, keeper: &Keeper, revoked: &mut Listed) {
        let (now, mut notes) = (self.setup.approver.now(), keeper.notes.lock());
        let Some(tickets) = keeper.tickets.names() else { return };
        for name in notes.compare(&tickets, now) {
            keeper.queue.add_to(Lane::Revisit, name, Owner::default(), 0);
        }
        for name in tickets.iter().filter(|name| !notes.needs_ticket(name, self.nodes.peek(name.as_str()), now)) {
            keeper.queue.add(name.clone(), 0);
        }
        if let Some(listed) = self.setup.approver.revocations.get().ok().filter(|it| !Arc::ptr_eq(it, revoked)) {
            for name in listed.keys().chain(revoked.keys()).filter(|it| listed.get(it) != revoked.get(it)) {
                keeper.doubt(name, notes.want(name, now));
            }
            *revoked = listed;
        }
    }

    /// The Nodes that keep their tickets, and the machines that have no Node.
    fn search(&self, keeper: &Keeper) {
        let (approver, lacks_node) = (&self.setup.approver, |name: &str| self.nodes.peek(name).is_none());
        let listed = approver.source().map(Source::listed).unwrap_or_default().into_iter();
        let listed = listed.filter(|names| names.iter().all(|name| lacks_node(name.as_str()))).flatten();
        let recorded = approver.records().map(|records| records.names_in_use(approver.now(), lacks_node));
        let (now, mut notes) = (approver.now(), keeper.notes.lock());
        let standing: Vec<NodeName> = notes.own_node.iter().chain(&notes.standing).cloned().collect();
        for name in standing.into_iter().chain(listed).chain(recorded.into_iter().flatten()) {
            let is_queued = notes.names.get(&name).is_some_and(|note| !note.is_resting);
            notes.want(&name, now);
            if !is_queued {
                keeper.queue.add_to(Lane::Revisit, name, Owner::default(), 0);
            }
        }
    }

    /// Only the leader waits to see a ticket taken away.
    fn forget(&self, keeper: &Keeper, is_keeping: bool) {
        let (now, are_unused) = (self.setup.approver.now(), keeper.tickets.are_unused());
        keeper.notes.lock().names.retain(|name, note| {
            let is_wanted = is_recent(note.wanted, now) && !(note.is_resting && note.vouched.is_none());
            let is_kept = !are_unused && (is_wanted || (note.has_ticket && is_keeping));
            if !is_kept {
                keeper.queue.remove(name);
            }
            is_kept
        });
    }
}
