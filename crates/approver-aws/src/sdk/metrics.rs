//! The metrics of calls to AWS and of the cache in front of them.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::failure::Operation;
use crate::Freshness;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(super) struct Metrics {
    calls: Family<Labels, Counter>,
    /// Whose calls this handle counts. Empty where there is one account and region.
    place: Labels,
    duration: Histogram,
    lookups: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let duration = Histogram::new(exponential_buckets(0.01, 2.0, 10));
        Self { calls: Family::default(), place: Labels::new(), duration, lookups: Family::default() }
    }
}

impl Metrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("aws_requests", "Requests to AWS, retries included", self.calls.clone());
        registry.register("aws_request_duration_seconds", "Time that one request to AWS took", self.duration.clone());
        registry.register("cache_lookups", "Instance look-ups, by what the cache did", self.lookups.clone());
    }

    /// The same metrics, for the calls to one account in one region.
    pub(super) fn of(&self, account: Option<&str>, region: &str) -> Self {
        let place = vec![("account", account.unwrap_or("own").to_owned()), ("region", region.to_owned())];
        Self { place, ..self.clone() }
    }

    pub(super) fn count_call(&self, operation: Operation, outcome: &'static str, took: Duration) {
        let labels = [("operation", operation.name.to_owned()), ("outcome", outcome.to_owned())];
        self.calls.get_or_create(&[&labels, &self.place[..]].concat()).inc();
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
