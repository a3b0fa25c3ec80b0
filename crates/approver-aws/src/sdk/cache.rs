//! A bounded cache whose entries age from when they were read, not from when they were stored.

use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::Freshness;

/// The oldest that facts may be when they are handed out, and so also a look-up's deadline.
pub(super) const MAX_AGE: Duration = Duration::from_secs(10);
/// In entries of the lightest kind: ten seconds of 50 nodes a second, by name and by id, and about 4 MiB.
const CAPACITY: u64 = 1024;

#[derive(Clone)]
pub(super) struct Dated<V> {
    pub(super) value: V,
    /// No later than when the oldest part of it was asked for.
    pub(super) read_at: Instant,
}

pub(super) struct Cache<K, V> {
    entries: moka::sync::Cache<K, Dated<V>>,
    max_age: Duration,
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// `weigh` says how many of the lightest entries a value counts as.
    pub(super) fn new(max_age: Duration, weigh: fn(&V) -> usize) -> Self {
        let entries = moka::sync::Cache::builder()
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(move |_, entry: &Dated<V>| weigh(&entry.value).try_into().unwrap_or(u32::MAX));
        Self { entries: entries.max_capacity(CAPACITY).time_to_live(max_age).build(), max_age }
    }

    pub(super) fn get(&self, key: &K, freshness: Freshness) -> Option<Dated<V>> {
        self.entries.get(key).filter(|entry| freshness == Freshness::Recent && entry.read_at.elapsed() < self.max_age)
    }

    pub(super) fn insert(&self, key: K, entry: Dated<V>) {
        self.entries.insert(key, entry);
    }

    pub(super) fn remove(&self, key: &K) {
        self.entries.invalidate(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_entry_ages_from_its_reading_and_never_serves_a_denial() {
        let (cache, read_at) = (Cache::new(Duration::from_secs(10), |_| 1), Instant::now());
        tokio::time::advance(Duration::from_secs(9)).await;
        cache.insert("key", Dated { value: 1, read_at });
        assert!(cache.get(&"key", Freshness::Recent).is_some());
        assert!(cache.get(&"key", Freshness::Now).is_none());

        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(cache.get(&"key", Freshness::Recent).is_none());
    }
}
