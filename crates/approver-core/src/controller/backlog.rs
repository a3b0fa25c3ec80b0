//! The CSRs that still need something from us, in bounded memory, with the queue over them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tracing::warn;

use super::LOOKS_IN_A_ROUND;
use super::entry::{Entry, Filing, HEAVY_BYTES, Key, Name, Notes, Task};
use super::rounds::{NEW, RESYNC, WANTED};
use crate::csr::CLIENT_SIGNER;
use crate::queue::{Lane, Queue, Work};
use crate::{Look, NodeName, Reason};

/// About 20,000 requests of the usual size.
pub(super) const MAX_BYTES: usize = 48 << 20;
/// The most to have in work in one lane. Parsed, a request takes several times its size.
const MAX_BYTES_IN_WORK: usize = 4 << 20;
/// A kubelet whose renewal was denied files the next within about half a minute.
const ASKS_AGAIN: Duration = Duration::from_mins(2);

/// The right to work on one entry, until it is given to [`Backlog::finish`].
pub(super) struct Turn {
    pub(super) key: Key,
    pub(super) lane: Lane,
    pub(super) look: Look,
    pub(super) task: Task,
    pub(super) signer: &'static str,
    pub(super) filing: Filing,
    version: String,
    work: Work<Key>,
}

/// How a turn ended.
pub(super) enum Next {
    /// Look again in this round.
    At(Instant),
    /// The same, or as soon as there is news of this name, from its Node or from the source.
    AtOrOnChange(Instant, NodeName),
    /// A write failed. Try again then, or as much later as the queue's rate limit says.
    Retry(Instant),
    /// The entry rests with a task that needs no turn.
    Rest(Task),
    Forget,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) pending: usize,
    pub(super) oldest: Option<Timestamp>,
    pub(super) due: usize,
    pub(super) ignored: usize,
    pub(super) unreadable: usize,
    pub(super) waiting_nodes: usize,
    /// By node, the reason for which a renewal is still refused.
    pub(super) refused_renewals: HashMap<Name, Reason>,
}

/// What is known of one signer's last list.
#[derive(Default)]
struct Listing {
    ended: Option<Instant>,
    /// Whether anything has been dropped since it began, for want of memory or of the leadership.
    is_incomplete: bool,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Boxed, as a table that grows is half empty and needs its old copy beside it.
    entries: HashMap<Key, Box<Entry>>,
    pub(super) queue: Queue<Key>,
    /// The sum of the entries' `Task::bytes`.
    bytes: usize,
    /// The same for the turns of each lane that are not finished.
    bytes_in_work: [usize; Lane::ALL.len()],
    /// How many entries have ever waited for a round.
    holds: usize,
    /// Exactly the entries that have a `blocker`.
    blocked: BTreeSet<(NodeName, Key)>,
    /// When each node's newest approved request was filed. Nobody waits for one from before that.
    approved: HashMap<(Name, &'static str), Filing>,
    /// Each node's last renewal that was denied: when that was, when it was filed, and why.
    denied: HashMap<Name, (Instant, Filing, Reason)>,
    listings: HashMap<&'static str, Listing>,
}

impl Backlog {
    /// Stores a CSR, and asks for a look if it is new or has changed. Returns whether it is either.
    pub(super) fn put(&mut self, key: Key, entry: Entry) -> bool {
        if let Some(known) = self.entries.get_mut(&key) {
            known.listed = true;
            if known.version == entry.version {
                return false;
            }
        }
        match entry.task.lane() {
            // A requester's newest goes first, so that a pile of old requests on a shared token keeps no new node waiting.
            Some(lane) => self.queue.add_to(lane, key.clone(), entry.requester, entry.created.as_second()),
            None => self.queue.remove(&key),
        }
        self.bytes += entry.task.bytes();
        if let Some(known) = self.entries.get_mut(&key) {
            self.bytes -= known.task.bytes();
            known.update(entry);
        } else {
            self.entries.insert(key, Box::new(entry));
        }
        if self.bytes > MAX_BYTES {
            self.shed();
        }
        true
    }

    pub(super) fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).map(Box::as_ref)
    }

    /// Whether its CSR is still as it was when the turn began.
    pub(super) fn is_unchanged(&self, turn: &Turn) -> bool {
        self.get(&turn.key).is_some_and(|entry| entry.version == turn.version)
    }

    pub(super) fn notes(&mut self, key: &str) -> Option<&mut Notes> {
        self.entries.get_mut(key).map(|entry| &mut entry.notes)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.set_blocker(key, None);
        self.queue.remove(key);
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.task.bytes());
    }

    /// The next turn of a lane, or else when the next round is.
    pub(super) fn start(&mut self, lane: Lane) -> Result<Turn, Option<Instant>> {
        if self.bytes_in_work[lane as usize] > MAX_BYTES_IN_WORK {
            return Err(None);
        }
        let work = self.queue.try_next(&[lane])?;
        let key = work.key().clone();
        let entry = self.entries.get(&key).ok_or(None)?;
        self.bytes_in_work[lane as usize] += entry.task.bytes();
        // A look that failed has taught nothing.
        let is_unknown =
            lane == Lane::First || (matches!(lane, Lane::Soon | Lane::Retry) && entry.notes.failing_since.is_some());
        let look = if is_unknown { Look::First } else { Look::Again };
        Ok(Turn {
            lane,
            look,
            task: entry.task.clone(),
            signer: entry.signer,
            filing: entry.filing(),
            version: entry.version.clone(),
            key,
            work,
        })
    }

    pub(super) fn finish(&mut self, Turn { key, lane, task, version, work, .. }: Turn, next: Next) {
        self.bytes_in_work[lane as usize] -= task.bytes();
        self.set_blocker(&key, None);
        let again_at = match (next, self.entries.get_mut(&key).filter(|entry| entry.version == version)) {
            // It is gone, or has changed and gets a first look again.
            (_, None) => None,
            (Next::At(round), _) => Some(round),
            (Next::Retry(due), _) => return work.retry_at(due),
            (Next::AtOrOnChange(round, node), _) => {
                self.set_blocker(&key, Some(node));
                Some(round)
            }
            (Next::Rest(task), Some(entry)) => {
                self.bytes = self.bytes + task.bytes() - entry.task.bytes();
                entry.task = task;
                None
            }
            (Next::Forget, _) => {
                self.remove(&key);
                None
            }
        };
        if let Some(round) = again_at {
            work.until_round(round, self.lane_of_rounds(&key));
        }
    }

    /// No more are in the quick lane than it has room for, so each of them is in every round.
    fn lane_of_rounds(&mut self, key: &Key) -> Lane {
        let Some(entry) = self.entries.get_mut(key) else { return Lane::Revisit };
        let number = *entry.notes.hold_number.get_or_insert_with(|| {
            self.holds += 1;
            self.holds
        });
        if entry.age() < NEW && self.holds - number < LOOKS_IN_A_ROUND { Lane::Soon } else { Lane::Revisit }
    }

    /// Wakes what this Node holds.
    pub(super) fn wake_blocked_by(&mut self, node: &NodeName) {
        let held = self.blocked.range((node.clone(), Key::default())..).take_while(|(name, _)| name == node);
        held.for_each(|(_, key)| self.queue.wake(key));
    }

    /// Wakes what any Node holds.
    pub(super) fn wake_blocked(&mut self) {
        self.blocked.iter().for_each(|(_, key)| self.queue.wake(key));
    }

    fn set_blocker(&mut self, key: &Key, node: Option<NodeName>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some(previous) = std::mem::replace(&mut entry.blocker, node.clone()) {
            self.blocked.remove(&(previous, key.clone()));
        }
        self.blocked.extend(node.map(|node| (node, key.clone())));
    }

    pub(super) fn note_approval(&mut self, node: &NodeName, signer: &'static str, key: &str, created: Timestamp) {
        // One that we never saw pending counts as the first of its second.
        let filing = (created, self.get(key).map_or(0, |entry| entry.first_version));
        let newest = self.approved.entry((node.into(), signer)).or_insert(filing);
        *newest = filing.max(*newest);
    }

    pub(super) fn note_denied_renewal(&mut self, node: &NodeName, filing: Filing, reason: Reason) {
        self.denied.insert(node.into(), (Instant::now(), filing, reason));
    }

    pub(super) fn begin_list(&mut self, signer: &'static str) {
        self.listings.insert(signer, Listing::default());
        self.entries.values_mut().filter(|entry| entry.signer == signer).for_each(|entry| entry.listed = false);
    }

    /// Drops what was deleted while the watch was down.
    pub(super) fn end_list(&mut self, signer: &'static str) {
        self.listings.entry(signer).or_default().ended = Some(Instant::now());
        let is_gone = |entry: &Entry| !entry.listed && entry.signer == signer && !entry.task.outlives_its_csr();
        let gone: Vec<Key> = self.entries.iter().filter(|(_, it)| is_gone(it)).map(|(key, _)| key.clone()).collect();
        gone.iter().for_each(|key| self.remove(key));
    }

    pub(super) fn list_again(&mut self, signer: &'static str) {
        self.listings.entry(signer).or_default().is_incomplete = true;
    }

    /// Whether it is time to list again for what was dropped: as soon as there is room, or at the resync.
    pub(super) fn wants_list(&self, signer: &str) -> bool {
        let incomplete = self.listings.get(signer).filter(|listing| listing.is_incomplete);
        let ended = incomplete.and_then(|listing| listing.ended);
        ended.is_some_and(|at| self.bytes < MAX_BYTES / 2 || at.elapsed() >= RESYNC)
    }

    /// Frees an eighth of the memory, at the cost of whoever has the most. Of each requester's
    /// entries it keeps the light before the heavy, then those that have had no look, then the newest.
    fn shed(&mut self) {
        let mut entries: Vec<(usize, &Key, &Entry)> = self.entries.iter().map(|(key, it)| (0, key, &**it)).collect();
        entries.sort_by_cached_key(|(_, _, it)| {
            (it.requester, it.task.bytes() > HEAVY_BYTES, !it.notes.logged.is_empty(), Reverse(it.created))
        });
        for own in entries.chunk_by_mut(|(_, _, one), (_, _, other)| one.requester == other.requester) {
            let mut share = 0;
            for (share_with_it, _, entry) in own {
                share += entry.task.bytes();
                *share_with_it = share;
            }
        }
        entries.sort_unstable_by_key(|(share, ..)| Reverse(*share));

        let (mut left, mut shed) = (self.bytes, Vec::new());
        for (_, key, entry) in entries {
            if left <= MAX_BYTES / 8 * 7 {
                break;
            }
            left -= entry.task.bytes();
            self.listings.entry(entry.signer).or_default().is_incomplete = true;
            shed.push(key.clone());
        }
        shed.iter().for_each(|key| self.remove(key));
        warn!(
            "pending CSRs take over {} MiB, so {} of the requesters with the most are put off until the next list",
            MAX_BYTES >> 20,
            shed.len()
        );
    }

    pub(super) fn summarize(&mut self, now: Timestamp) -> Summary {
        self.approved.retain(|_, (created, _)| is_wanted(*created, now));
        let (mut summary, mut waiting) = (
            Summary { due: self.queue.depth().saturating_sub(self.queue.ready_in(Lane::Idle)), ..Default::default() },
            HashSet::new(),
        );
        let is_newest = |name: Name, signer: &'static str, filing: Filing| {
            self.approved.get(&(name, signer)).is_none_or(|approved| *approved < filing)
        };
        self.denied
            .retain(|name, (at, filing, _)| at.elapsed() < ASKS_AGAIN && is_newest(*name, CLIENT_SIGNER, *filing));
        summary.refused_renewals.extend(self.denied.iter().map(|(name, (.., reason))| (*name, *reason)));
        for entry in self.entries.values() {
            match entry.task {
                Task::Decide(_) => {
                    summary.pending += 1;
                    summary.oldest = summary.oldest.into_iter().chain([entry.created]).min();
                    let is_awaited =
                        |name: &Name| entry.age() < WANTED && is_newest(*name, entry.signer, entry.filing());
                    let node = entry.notes.held_for.filter(is_awaited);
                    waiting.extend(node);
                    summary.refused_renewals.extend(node.zip(entry.notes.renewal_held_as));
                }
                Task::Ignored => summary.ignored += 1,
                Task::Unreadable => summary.unreadable += 1,
                Task::Audit(_) | Task::Record(_) | Task::Announce(..) | Task::Concluded => {}
            }
        }
        Summary { waiting_nodes: waiting.len(), ..summary }
    }
}

/// Whether a kubelet could still be waiting for a request that was filed then.
pub(super) fn is_wanted(created: Timestamp, now: Timestamp) -> bool {
    now.duration_since(created).as_secs_f64() < WANTED.as_secs_f64()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::csr::SERVING_SIGNER;
    use crate::testing::Csr;

    fn put(backlog: &mut Backlog, key: &str, csr: Csr, signer: &'static str) -> Key {
        let csr = Arc::new(csr.build());
        backlog.put(key.into(), Entry::about(&csr, Task::Decide(csr.clone()), signer, Duration::ZERO));
        key.into()
    }

    #[test]
    fn nothing_is_kept_of_a_removed_request() {
        let mut backlog = Backlog::default();
        let key = put(&mut backlog, "1", Csr::bootstrap("a"), CLIENT_SIGNER);
        let turn = backlog.start(Lane::First).unwrap();
        backlog.finish(turn, Next::AtOrOnChange(Instant::now() + RESYNC, "a".parse().unwrap()));

        backlog.remove(&key);

        assert!(backlog.entries.is_empty() && backlog.blocked.is_empty() && backlog.queue.is_idle());
        assert_eq!(backlog.bytes, 0);
    }

    #[test]
    fn a_list_drops_only_its_own_signers_missing_requests() {
        let mut backlog = Backlog::default();
        let gone = put(&mut backlog, "gone", Csr::bootstrap("a"), CLIENT_SIGNER);
        let serving = put(&mut backlog, "serving", Csr::serving("a", ["a"]), SERVING_SIGNER);
        put(&mut backlog, "kept", Csr::bootstrap("b"), CLIENT_SIGNER);

        backlog.begin_list(CLIENT_SIGNER);
        backlog.begin_list(SERVING_SIGNER);
        let kept = put(&mut backlog, "kept", Csr::bootstrap("b"), CLIENT_SIGNER);
        backlog.end_list(CLIENT_SIGNER);

        assert_eq!([gone, serving, kept].map(|key| backlog.get(&key).is_some()), [false, true, true]);
    }

    #[test]
    fn only_a_few_large_requests_are_in_work_at_once() {
        let (mut backlog, large) = (Backlog::default(), Csr::bootstrap("a").request(vec![0; 400_000]));
        (0..9).for_each(|n| _ = put(&mut backlog, &n.to_string(), large.clone(), CLIENT_SIGNER));
        let mut turns = Vec::from_iter(std::iter::from_fn(|| backlog.start(Lane::First).ok()));
        assert_eq!(turns.len(), 4);
        backlog.finish(turns.remove(0), Next::Forget);
        assert!(backlog.start(Lane::First).is_ok());
    }

    #[test]
    fn only_the_newest_holds_are_in_the_quick_lane_and_those_that_failed_are_asked_about_as_new() {
        let (mut backlog, csr) = (Backlog::default(), Csr::bootstrap("a"));
        (0..LOOKS_IN_A_ROUND + 10).for_each(|n| _ = put(&mut backlog, &n.to_string(), csr.clone(), CLIENT_SIGNER));
        let round = |backlog: &mut Backlog, lane| {
            let turns = Vec::from_iter(std::iter::from_fn(|| backlog.start(lane).ok()));
            let as_new = turns.iter().filter(|turn| turn.look == Look::First).count();
            (turns.into_iter().map(|turn| backlog.finish(turn, Next::At(Instant::now()))).count(), as_new)
        };
        round(&mut backlog, Lane::First);
        round(&mut backlog, Lane::Soon);
        backlog.notes("100").unwrap().failing_since = Some(Instant::now());
        assert_eq!([Lane::Soon, Lane::Revisit].map(|lane| round(&mut backlog, lane)), [(LOOKS_IN_A_ROUND, 1), (10, 0)]);
    }

    #[test]
    fn a_flood_stays_within_the_bound_and_loses_only_its_own_heavy_requests() {
        let mut backlog = Backlog::default();
        let heavy = Csr::bootstrap("a").annotation("kube-approver.io/x", &"x".repeat(250_000));
        let others = put(&mut backlog, "another's", heavy.clone().by_node("a"), CLIENT_SIGNER);
        let light = put(&mut backlog, "light", Csr::bootstrap("a"), CLIENT_SIGNER);
        for n in 0..1000 {
            put(&mut backlog, &n.to_string(), heavy.clone(), CLIENT_SIGNER);
            assert!(backlog.bytes <= MAX_BYTES && backlog.entries.len() <= 2 + MAX_BYTES / 250_000);
        }
        assert!(backlog.get(&others).is_some() && backlog.get(&light).is_some());
    }
}
