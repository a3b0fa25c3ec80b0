//! A map to lists, most of which have one item.

use std::collections::HashMap;
use std::hash::Hash;

pub(crate) struct Several<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for Several<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> Several<K, V> {
    pub(crate) fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn add(&mut self, key: K, value: V) {
        self.0.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    pub(crate) fn remove(&mut self, key: &K, is_it: impl Fn(&V) -> bool) {
        if let Some(values) = self.0.get_mut(key) {
            values.retain(|value| !is_it(value));
            if values.is_empty() {
                self.0.remove(key);
            }
        }
    }
}
