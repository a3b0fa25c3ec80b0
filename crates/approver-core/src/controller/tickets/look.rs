//! One look at one name: whether it needs a ticket and has earned one, and when to look again.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;
use tracing::info;

use super::Keeper;
use super::notes::{Note, is_recent};
use crate::controller::{LOOKS_IN_A_ROUND, Running};
use crate::queue::{Lane, Work};
use crate::rules::registration::Tenancy;
use crate::{Look, NodeName};

/// Between looks at a name that has a ticket, and as much again for each so many tickets, which makes 50 looks a second.
const PERIOD: Duration = Duration::from_secs(30);
const TICKETS_IN_A_PERIOD: usize = 1500;
/// Between looks at a name that is refused: the longest of these that it has been refused for, as a source that omits a
/// machine mostly does so for a moment.
const WHILE_REFUSED: [Duration; 4] =
    [Duration::from_secs(5), Duration::from_secs(30), Duration::from_mins(2), Duration::from_mins(10)];

impl Running {
    /// Serves one lane, so that no round keeps a Node that has just been deleted waiting.
    pub(in crate::controller) async fn look_at_tickets(self: Arc<Self>, keeper: Arc<Keeper>, lane: Lane) {
        let attempt = || match self.may_keep_tickets(&keeper) {
            true => keeper.queue.try_next(&[lane]),
            false => Err(Some(self.rounds.for_age(Duration::ZERO))),
        };
        let look = if lane == Lane::First { Look::First } else { Look::Again };
        let names = stream::repeat(()).then(|()| keeper.queue.wait_for(&attempt));
        names.for_each_concurrent(LOOKS_IN_A_ROUND, |work| self.look_at_ticket(&keeper, work, look)).await;
    }

    /// Until the CSRs have been listed, it is not known whom a person has vouched for.
    pub(super) fn may_keep_tickets(&self, keeper: &Keeper) -> bool {
        self.may_decide() && self.setup.readiness.is_ready() && keeper.tickets.are_in_sight()
    }

    async fn look_at_ticket(&self, keeper: &Keeper, work: Work<NodeName>, look: Look) {
        let (name, approver) = (work.key(), &self.setup.approver);
        let is_needed = || keeper.notes.lock().needs_ticket(name, self.nodes.peek(name.as_str()), approver.now());
        let is_proven = || keeper.notes.lock().names.get(name).is_some_and(|note| self.is_proven(note));
        let is_ignored = approver.scope.check_node(name).is_err();
        let tenancy = match is_needed() && !is_proven() && !is_ignored {
            true => Some(Box::pin(self.tenancy(name, look)).await),
            false => None,
        };
        if !self.may_keep_tickets(keeper) {
            return work.until_round(Instant::now(), Lane::First);
        }
        // An approval that has come meanwhile knows better than that.
        let (is_needed, tenancy) = (is_needed(), tenancy.filter(|_| !is_proven()));
        let Some(note) = keeper.notes.lock().names.get(name).cloned() else { return };
        let has_ticket = match &tenancy {
            _ if !is_needed => Some(false),
            Some(tenancy) => tenancy.earns_a_ticket(self.is_vouched_for(&note)),
            // The policy passes over these, unless the chart was not told of them.
            None if is_ignored => Some(is_recent(note.wanted, approver.now())),
            None => self.is_proven(&note).then_some(true),
        };
        if let Some(Tenancy::Failed(cause)) = &tenancy {
            keeper.failing.fail(cause);
        }
        let is_settled = match has_ticket {
            Some(has_ticket) => keeper.set(name, has_ticket, is_needed).await,
            None => false,
        };
        if let Some(round) = self.note_look(keeper, name, tenancy.as_ref(), is_settled.then_some(is_needed)) {
            work.until_round(round, Lane::Revisit);
        }
    }

    /// An approval stands for a look. It may rest on a cache, and so be of a machine that has ended.
    fn is_proven(&self, note: &Note) -> bool {
        note.proven.is_some_and(|at| at.elapsed() < PERIOD)
            && note.machine.as_ref().is_none_or(|machine| !self.ended_machines().contains(machine))
    }

    /// A person's word lasts an hour, or until the machine that it was given for is seen to end.
    fn is_vouched_for(&self, note: &Note) -> bool {
        note.vouched.is_some_and(|(approved, certificate)| {
            let holder = self.setup.approver.records().zip(certificate).and_then(|(records, it)| records.holder(it));
            is_recent(approved, self.setup.approver.now())
                && holder.is_none_or(|holder| !self.ended_machines().contains(&holder.machine))
        })
    }

    /// `is_needed` is `None` after a look that has settled nothing. Returns when the next is due, if any is.
    fn note_look(
        &self,
        keeper: &Keeper,
        name: &NodeName,
        tenancy: Option<&Tenancy>,
        is_needed: Option<bool>,
    ) -> Option<Instant> {
        let mut notes = keeper.notes.lock();
        let periods = u32::try_from(1 + notes.given / TICKETS_IN_A_PERIOD).unwrap_or(u32::MAX);
        let note = notes.names.get_mut(name)?;
        if let Some(is_needed) = is_needed {
            // An approval stands or falls with its own machine.
            if let Some(tenancy) = tenancy.filter(|_| !self.is_proven(note)) {
                (note.proven, note.machine) = (None, tenancy.machine().map(str::to_owned));
            }
            let is_refused = is_needed && !note.has_ticket;
            note.refused_since = is_refused.then(|| note.refused_since.unwrap_or_else(Instant::now));
            (note.is_resting, note.failing_since) = (!is_needed, None);
        }
        Some(match (is_needed, note.refused_since) {
            (Some(false), _) => return None,
            (_, Some(since)) if !note.has_ticket => {
                let period = WHILE_REFUSED.into_iter().rfind(|period| *period <= since.elapsed());
                self.rounds.next(period.unwrap_or(WHILE_REFUSED[0]))
            }
            (Some(true), _) => self.rounds.next(PERIOD.saturating_mul(periods)),
            (None, _) => self.rounds.for_failure(note.failing_since.get_or_insert_with(Instant::now).elapsed()),
        })
    }
}

impl Keeper {
    /// Returns whether the Role now says so.
    async fn set(&self, name: &NodeName, has_ticket: bool, is_needed: bool) -> bool {
        let note = |has_ticket| {
            let mut notes = self.notes.lock();
            let note = notes.names.get_mut(name);
            note.map(|note| (std::mem::replace(&mut note.has_ticket, has_ticket), note.proven.is_some()))
        };
        let (had_ticket, is_joining) = note(has_ticket).unwrap_or_default();
        if let Err(error) = self.tickets.set(name, has_ticket).await {
            self.failing.fail(&error.with_remedy());
            note(had_ticket);
            self.notes.lock().names.get_mut(name).into_iter().for_each(|note| note.refused_since = None);
            return false;
        }
        match has_ticket {
            _ if has_ticket == had_ticket || is_joining || !is_needed => {}
            true => info!(node = name.as_str(), "may register"),
            false => info!(node = name.as_str(), "may no longer register"),
        }
        true
    }
}
