//! Where each key is. Plain data: the time is passed in, and nothing here waits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use tokio::time::Instant;

/// Why a key is ready, from the most pressing. A worker may serve one lane alone, so that none keeps another out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    First,
    /// A revisit of one of the last few that came, which no pile of older ones may delay.
    Soon,
    Revisit,
    /// The only lane that needs a token.
    Retry,
    /// Work for which nobody is waiting.
    Background,
    /// Work that gives way to all else.
    Idle,
}

impl Lane {
    pub(crate) const ALL: [Self; 6] =
        [Self::First, Self::Soon, Self::Revisit, Self::Retry, Self::Background, Self::Idle];
}

/// Whose a key is. A lane serves owners in turn, so however many keys one has, another's next is behind only one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner(pub(crate) u64);

/// The owner, then the highest rank, then arrival.
type ReadyOrder = (Owner, Reverse<i64>, u64);
/// Due time, then arrival.
type DelayOrder = (Instant, u64);

#[derive(Clone, Copy)]
enum Place {
    Ready(Lane, ReadyOrder),
    Delayed(Lane, DelayOrder),
    /// Handed out. What is asked for meanwhile waits until the work is finished.
    Working(Meanwhile),
}

#[derive(Clone, Copy, Default)]
struct Meanwhile {
    again: Option<Lane>,
    is_woken: bool,
    is_removed: bool,
}

/// What a key keeps wherever it is.
#[derive(Clone, Copy)]
struct Ticket {
    owner: Owner,
    rank: i64,
    failures: u32,
}

/// How a piece of work ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Done,
    RetryAt(Instant),
    RevisitAt(Instant),
    /// It gives up its rank, so that an owner's longest waiting key goes first.
    RoundAt(Instant, Lane),
}

struct Line<K> {
    ready: BTreeMap<ReadyOrder, K>,
    last_served: Owner,
}

pub(super) struct State<K> {
    /// Every key that is ready, delayed or in work, and no other.
    entries: HashMap<K, (Ticket, Place)>,
    /// Exactly the keys whose place is `Ready`, in that lane and under that order.
    lines: [Line<K>; Lane::ALL.len()],
    /// Exactly the keys whose place is `Delayed`, under that order.
    delayed: BTreeMap<DelayOrder, K>,
    arrivals: u64,
}

impl<K: Clone + Eq + Hash> State<K> {
    pub(super) fn new() -> Self {
        let lines = Lane::ALL.map(|_| Line { ready: BTreeMap::new(), last_served: Owner::default() });
        Self { entries: HashMap::new(), lines, delayed: BTreeMap::new(), arrivals: 0 }
    }

    pub(super) fn ready_in(&self, lane: Lane) -> usize {
        self.lines[lane as usize].ready.len()
    }

    pub(super) fn tracked(&self) -> usize {
        self.entries.len()
    }

    /// Makes `key` ready in `lane`, unless it already stands at least as well.
    pub(super) fn enqueue(&mut self, key: K, owner: Owner, rank: i64, lane: Lane) {
        let failures = match self.entries.get_mut(&key) {
            None => 0,
            Some((ticket, Place::Working(Meanwhile { again, .. }))) => {
                (*again, ticket.rank) = (Some(again.map_or(lane, |asked| asked.min(lane))), rank);
                return;
            }
            Some((_, Place::Ready(current, _))) if *current <= lane => return,
            Some((ticket, _)) => ticket.failures,
        };
        self.remove(&key);
        self.make_ready(key, Ticket { owner, rank, failures }, lane);
    }

    /// Cuts short the delay that a key is in, or that its present work ends with.
    pub(super) fn wake(&mut self, key: &K) {
        match self.entries.get_mut(key) {
            Some((_, Place::Working(meanwhile))) => meanwhile.is_woken = true,
            Some(&mut (ticket, Place::Delayed(lane, order))) => {
                self.delayed.remove(&order);
                self.make_ready(key.clone(), ticket, lane);
            }
            Some((_, Place::Ready(..))) | None => {}
        }
    }

    pub(super) fn release_retries(&mut self) {
        for key in std::mem::take(&mut self.lines[Lane::Retry as usize].ready).into_values() {
            if let Some(&(ticket, _)) = self.entries.get(&key) {
                self.make_ready(key, ticket, Lane::Revisit);
            }
        }
    }

    pub(super) fn remove(&mut self, key: &K) {
        match self.entries.get_mut(key) {
            Some((_, Place::Ready(lane, order))) => self.lines[*lane as usize].ready.remove(order),
            Some((_, Place::Delayed(_, order))) => self.delayed.remove(order),
            Some((_, Place::Working(meanwhile))) => {
                return *meanwhile = Meanwhile { is_removed: true, ..Meanwhile::default() };
            }
            None => return,
        };
        self.entries.remove(key);
    }

    /// Makes ready what is due, and says when the next delay ends.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        while let Some(next) = self.delayed.first_entry() {
            let (due, _) = *next.key();
            if due > now {
                return Some(due);
            }
            let key = next.remove();
            self.wake(&key);
        }
        None
    }

    /// Hands out the next key of a lane, with the number of its failures so far.
    pub(super) fn start(&mut self, lane: Lane) -> Option<(K, u32)> {
        let Line { ready, last_served } = &mut self.lines[lane as usize];
        let after = (*last_served, Reverse(i64::MIN), u64::MAX);
        let (&order, _) = ready.range(after..).next().or(ready.first_key_value())?;
        *last_served = order.0;
        let key = ready.remove(&order)?;
        let (ticket, place) = self.entries.get_mut(&key)?;
        *place = Place::Working(Meanwhile::default());
        Some((key, ticket.failures))
    }

    pub(super) fn finish(&mut self, key: K, ending: Ending) {
        let Some((ticket, Place::Working(meanwhile))) = self.entries.remove(&key) else { return };
        let ending = if meanwhile.is_removed { Ending::Done } else { ending };
        let failures = if matches!(ending, Ending::RetryAt(_)) { ticket.failures.saturating_add(1) } else { 0 };
        let ticket = Ticket { failures, ..ticket };
        let (due, lane, ticket) = match (meanwhile.again, ending) {
            (Some(lane), _) => return self.make_ready(key, ticket, lane),
            (None, Ending::Done) => return,
            (None, Ending::RetryAt(due)) => (due, Lane::Retry, ticket),
            (None, Ending::RevisitAt(due)) => (due, Lane::Revisit, ticket),
            (None, Ending::RoundAt(due, lane)) => (due, lane, Ticket { rank: 0, ..ticket }),
        };
        if meanwhile.is_woken {
            return self.make_ready(key, ticket, lane);
        }
        let order = (due, self.arrive());
        self.delayed.insert(order, key.clone());
        self.entries.insert(key, (ticket, Place::Delayed(lane, order)));
    }

    fn make_ready(&mut self, key: K, ticket: Ticket, lane: Lane) {
        let order = (ticket.owner, Reverse(ticket.rank), self.arrive());
        self.lines[lane as usize].ready.insert(order, key.clone());
        self.entries.insert(key, (ticket, Place::Ready(lane, order)));
    }

    fn arrive(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn drain(state: &mut State<&str>, lane: Lane) -> String {
        std::iter::from_fn(|| Some(state.start(lane)?.0)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn owners_take_turns_each_with_its_highest_rank_and_in_a_round_its_longest_waiting() {
        let (mut state, now) = (State::new(), Instant::now());
        for (key, owner, rank) in [("a1", 1, 1), ("a2", 1, 2), ("a3", 1, 3), ("b1", 2, 1)] {
            state.enqueue(key, Owner(owner), rank, Lane::First);
        }
        assert_eq!(drain(&mut state, Lane::First), "a3 b1 a2 a1");

        let round = now + Duration::from_secs(1);
        ["a1", "a2", "a3", "b1"].into_iter().for_each(|key| state.finish(key, Ending::RoundAt(round, Lane::Revisit)));
        assert_eq!((state.advance(now), state.ready_in(Lane::Revisit)), (Some(round), 0));
        state.advance(round);
        assert_eq!(drain(&mut state, Lane::Revisit), "a1 b1 a2 a3");
    }

    #[test]
    fn what_happens_to_a_key_in_work_takes_effect_when_it_is_finished() {
        let (mut state, far) = (State::new(), Instant::now() + Duration::from_secs(99));
        let keys = ["changed", "woken", "removed"];
        keys.into_iter().for_each(|key| state.enqueue(key, Owner(1), 0, Lane::First));
        drain(&mut state, Lane::First);

        state.enqueue("changed", Owner(1), 0, Lane::First);
        state.remove(&"removed");
        keys.iter().for_each(|key| state.wake(key));
        assert_eq!(Lane::ALL.map(|lane| state.ready_in(lane)), [0; 6]);

        keys.into_iter().for_each(|key| state.finish(key, Ending::RoundAt(far, Lane::Revisit)));
        assert_eq!([Lane::First, Lane::Revisit].map(|lane| drain(&mut state, lane)), ["changed", "woken"]);
        keys.into_iter().for_each(|key| state.finish(key, Ending::Done));
        assert_eq!((state.tracked(), state.delayed.len()), (0, 0));
    }
}
