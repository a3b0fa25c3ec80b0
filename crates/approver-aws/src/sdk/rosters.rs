//! Whole groups, read at once when batches of 50 cannot keep up with a backlog.
//!
//! This is only a short cut. A group's listing leaves out its warm pool and ages quickly, so an
//! instance that is not here as `InService` or `Pending*` is asked about in the usual way.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::cache::Dated;
use crate::{Freshness, InstanceId, Membership};

/// Leaves a look-up time to finish within its own limit.
const MAX_AGE: Duration = Duration::from_secs(8);

/// Each group's members with their lifecycle states: none while it is being read, or if that failed.
#[derive(Default)]
pub(super) struct Rosters(Mutex<HashMap<String, Dated<HashMap<InstanceId, String>>>>);

impl Rosters {
    pub(super) fn get(&self, id: &InstanceId, freshness: Freshness) -> Option<Dated<Membership>> {
        self.current().iter().filter(|_| freshness == Freshness::Recent).find_map(|(group, roster)| {
            let lifecycle =
                roster.value.get(id).filter(|state| *state == "InService" || state.starts_with("Pending"))?;
            Some(Dated { value: Membership::new(group, lifecycle), read_at: roster.read_at })
        })
    }

    /// Whether the caller should now read `group`, as nobody has lately.
    pub(super) fn claim(&self, group: &str) -> Option<Instant> {
        let (mut rosters, read_at) = (self.current(), Instant::now());
        (!rosters.contains_key(group)).then(|| {
            rosters.insert(group.to_owned(), Dated { value: HashMap::new(), read_at });
            read_at
        })
    }

    pub(super) fn fill(&self, group: String, members: Dated<HashMap<InstanceId, String>>) {
        self.current().insert(group, members);
    }

    fn current(&self) -> MutexGuard<'_, HashMap<String, Dated<HashMap<InstanceId, String>>>> {
        let mut rosters = self.0.lock();
        rosters.retain(|_, roster| roster.read_at.elapsed() < MAX_AGE);
        rosters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_roster_answers_only_for_active_members_while_it_is_recent() {
        let (rosters, [active, warm]) =
            (Rosters::default(), ["i-00000001", "i-00000002"].map(|id| id.parse::<InstanceId>().unwrap()));
        let read_at = rosters.claim("workers").unwrap();
        assert_eq!(rosters.claim("workers"), None);
        let value = [(active.clone(), "InService".into()), (warm.clone(), "Warmed:Running".into())].into();
        rosters.fill("workers".into(), Dated { value, read_at });

        assert_eq!(rosters.get(&active, Freshness::Recent).unwrap().value, Membership::new("workers", "InService"));
        assert!(rosters.get(&active, Freshness::Now).is_none() && rosters.get(&warm, Freshness::Recent).is_none());
        tokio::time::advance(MAX_AGE).await;
        assert!(rosters.get(&active, Freshness::Recent).is_none() && rosters.claim("workers").is_some());
    }
}
