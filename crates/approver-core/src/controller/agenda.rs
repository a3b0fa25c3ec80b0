//! Whose turn it is. Plain data: the time is passed in, and nothing here waits.
//!
//! A lane serves its requesters in turn, so however many requests one of them has, another's next request is behind
//! only one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

/// A CSR's uid, so that one re-created under an old name shares nothing with the old one.
pub(super) type Key = Arc<str>;

/// Stands for a username with its groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requester(pub(super) u64);

/// The requester, a rank within its requests of which the lowest goes first, and arrival.
type Order = (Requester, i64, u64);

/// Each has room of its own, so that none keeps another out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    First,
    /// The rounds of the last few that came, as a join that is ahead of its facts.
    Soon,
    /// The rounds of all else, however much has piled up.
    Again,
    /// Certificates to put on record, for which no node is waiting.
    Issued,
}

impl Lane {
    pub(super) const COUNT: usize = 4;
}

#[derive(Default)]
struct Line {
    due: BTreeMap<Order, Key>,
    last_served: Requester,
}

impl Line {
    fn pop(&mut self) -> Option<Key> {
        let after = (self.last_served, i64::MAX, u64::MAX);
        let (&order, _) = self.due.range(after..).next().or(self.due.first_key_value())?;
        self.last_served = order.0;
        self.due.remove(&order)
    }
}

#[derive(Clone, Copy)]
enum Place {
    Due(Lane, Order),
    Later((Instant, u64)),
    /// What is asked for meanwhile waits until the work is finished.
    Working(Meanwhile),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meanwhile {
    Nothing,
    Woken,
    Changed(Lane, i64),
    Removed,
}

#[derive(Default)]
pub(super) struct Agenda {
    /// Every key that is due, waits for a round or is in work, and no other.
    places: HashMap<Key, (Requester, Place)>,
    lines: [Line; Lane::COUNT],
    later: BTreeMap<(Instant, u64), (Lane, Key)>,
    arrivals: u64,
}

impl Agenda {
    /// Asks for a turn for a key that is new or has changed. A requester's newest goes first, so
    /// that a pile of old requests on a shared token does not keep a new node waiting.
    pub(super) fn add(&mut self, key: Key, requester: Requester, lane: Lane, created: i64) {
        if let Some((_, Place::Working(meanwhile))) = self.places.get_mut(&key) {
            *meanwhile = Meanwhile::Changed(lane, created);
        } else {
            self.remove(&key);
            self.make_due(key, requester, lane, created.saturating_neg());
        }
    }

    /// Cuts short a key's wait for its round.
    pub(super) fn wake(&mut self, key: &Key) {
        match self.places.get_mut(key) {
            Some((_, Place::Working(meanwhile @ Meanwhile::Nothing))) => *meanwhile = Meanwhile::Woken,
            Some(&mut (requester, Place::Later(when))) => {
                let lane = self.later.remove(&when).map_or(Lane::Again, |(lane, _)| lane);
                self.make_due(key.clone(), requester, lane, 0);
            }
            _ => {}
        }
    }

    pub(super) fn remove(&mut self, key: &Key) {
        match self.places.get_mut(key) {
            Some((_, Place::Working(meanwhile))) => return *meanwhile = Meanwhile::Removed,
            Some(&mut (_, Place::Due(lane, order))) => _ = self.lines[lane as usize].due.remove(&order),
            Some((_, Place::Later(when))) => _ = self.later.remove(when),
            None => return,
        }
        self.places.remove(key);
    }

    /// Makes due the keys whose round has come, and says when the next round is.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        while let Some(next) = self.later.first_entry() {
            let (at, _) = *next.key();
            if at > now {
                return Some(at);
            }
            let (lane, key) = next.remove();
            if let Some(&(requester, _)) = self.places.get(&key) {
                self.make_due(key, requester, lane, 0);
            }
        }
        None
    }

    /// Hands out the next key of a lane. It is not handed out again before it is finished.
    pub(super) fn start(&mut self, lane: Lane) -> Option<Key> {
        let key = self.lines[lane as usize].pop()?;
        self.places.get_mut(&key)?.1 = Place::Working(Meanwhile::Nothing);
        Some(key)
    }

    /// Ends the work on a key, which comes back in the round and lane of `again`, if at all.
    pub(super) fn finish(&mut self, key: Key, again: Option<(Instant, Lane)>) {
        let Some((requester, Place::Working(meanwhile))) = self.places.remove(&key) else { return };
        match (meanwhile, again) {
            (Meanwhile::Changed(lane, created), _) => self.add(key, requester, lane, created),
            (Meanwhile::Removed, _) | (_, None) => {}
            (Meanwhile::Woken, Some((_, lane))) => self.make_due(key, requester, lane, 0),
            (Meanwhile::Nothing, Some((at, lane))) => {
                let when = (at, self.arrive());
                self.later.insert(when, (lane, key.clone()));
                self.places.insert(key, (requester, Place::Later(when)));
            }
        }
    }

    pub(super) fn due(&self) -> usize {
        self.lines.iter().map(|line| line.due.len()).sum()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty() && self.later.is_empty() && self.due() == 0
    }

    fn make_due(&mut self, key: Key, requester: Requester, lane: Lane, rank: i64) {
        let order = (requester, rank, self.arrive());
        self.lines[lane as usize].due.insert(order, key.clone());
        self.places.insert(key, (requester, Place::Due(lane, order)));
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

    fn drain(agenda: &mut Agenda, lane: Lane) -> String {
        std::iter::from_fn(|| agenda.start(lane)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn requesters_take_turns_each_with_its_newest_request_and_then_its_longest_waiting() {
        let (mut agenda, now) = (Agenda::default(), Instant::now());
        for (key, requester, created) in [("a1", 1, 1), ("a2", 1, 2), ("a3", 1, 3), ("b1", 2, 1)] {
            agenda.add(key.into(), Requester(requester), Lane::First, created);
        }
        assert_eq!(drain(&mut agenda, Lane::First), "a3 b1 a2 a1");

        for key in ["a1", "a2", "a3", "b1"] {
            agenda.finish(key.into(), Some((now + Duration::from_secs(1), Lane::Again)));
        }
        assert_eq!((agenda.advance(now), agenda.due()), (Some(now + Duration::from_secs(1)), 0));
        agenda.advance(now + Duration::from_secs(1));
        assert_eq!(drain(&mut agenda, Lane::Again), "a1 b1 a2 a3");
    }

    #[test]
    fn what_happens_to_a_key_in_work_takes_effect_when_it_is_finished() {
        let (mut agenda, far) = (Agenda::default(), Instant::now() + Duration::from_secs(99));
        let keys = ["changed", "woken", "removed"].map(Key::from);
        keys.iter().for_each(|key| agenda.add(key.clone(), Requester(1), Lane::First, 0));
        drain(&mut agenda, Lane::First);

        agenda.add(keys[0].clone(), Requester(1), Lane::First, 0);
        agenda.remove(&keys[2]);
        keys.iter().for_each(|key| agenda.wake(key));
        assert_eq!(agenda.due(), 0);

        keys.iter().for_each(|key| agenda.finish(key.clone(), Some((far, Lane::Again))));
        assert_eq!([Lane::First, Lane::Again].map(|lane| drain(&mut agenda, lane)), ["changed", "woken"]);
        keys.iter().for_each(|key| agenda.finish(key.clone(), None));
        assert!(agenda.is_empty());
    }
}
