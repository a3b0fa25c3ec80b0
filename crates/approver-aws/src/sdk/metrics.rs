//! The metrics of calls to AWS and of the cache in front of them.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::failure::Operation;
use crate::Freshness;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub(super) struct Metrics {
    calls: Family<Labels<2>, Counter>,
    duration: Histogram,
    lookups: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let duration = Histogram::new(exponential_buckets(0.01, 2.0, 10));
        Self { calls: Family::default(), duration, lookups: Family::default() }
    }
}

impl Metrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("aws_requests", "Requests to AWS, retries included", self.calls.clone());
        registry.register("aws_request_duration_seconds", "Time that one request to AWS took", self.duration.clone());
        registry.register("cache_lookups", "Instance look-ups, by what the cache did", self.lookups.clone());
    }

    pub(super) fn count_call(&self, operation: Operation, outcome: &'static str, took: Duration) {
        self.calls.get_or_create(&[("operation", operation.name), ("outcome", outcome)]).inc();
        self.duration.observe(took.as_secs_f64());
    }

    pub(super) fn count_lookup(&self, freshness: Freshness, hit: bool) {
        let result = match freshness {
            Freshness::Now => "bypass",
            Freshness::Recent if hit => "hit",
            Freshness::Recent => "miss",
        };
        self.lookups.get_or_create(&[("result", result)]).inc();
    }
}
