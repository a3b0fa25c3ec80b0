//! The controller's metrics. Every label value is `'static`, so none comes from a requester.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::backlog::Summary;
use crate::{Decision, Kind, Reason, Verdict};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Default)]
pub(super) struct Metrics {
    decisions: Family<Labels<3>, Counter>,
    decision_duration: Durations,
    pending: Gauge,
    oldest_pending: Gauge,
    queue_depth: Gauge,
    pub(super) retries: Counter,
    pub(super) approved_by_others: Counter,
    audit_violations: Family<Labels<1>, Counter>,
    leader: Gauge,
    synced: Gauge,
    unreadable: Family<Labels<1>, Gauge>,
    ignored_pending: Gauge,
    waiting_nodes: Gauge,
    refused_renewals: Family<Labels<1>, Gauge>,
    /// Every reason that gauge has had, so that it can go back to zero.
    renewal_reasons: Mutex<HashSet<Reason>>,
    last_refusal: Family<Labels<2>, Gauge>,
    last_violation: Family<Labels<1>, Gauge>,
    unverified_nodes: Family<Labels<1>, Gauge>,
    pub(super) disputed_nodes: OptionalGauge,
    pub(super) revoked_nodes: OptionalGauge,
    pub(super) gate_open: OptionalGauge,
    pub(super) registration_open: OptionalGauge,
    pub(super) tickets_failing: OptionalGauge,
    pub(super) reserved_synced: OptionalGauge,
    pub(super) node_checks_failing: OptionalGauge,
}

struct Durations(Histogram);

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.005, 2.0, 13)))
    }
}

impl Metrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("decisions", "Verdicts, once for each CSR and reason", self.decisions.clone());
        registry.register(
            "decision_duration_seconds",
            "Time to judge a CSR and write the verdict",
            self.decision_duration.0.clone(),
        );
        registry.register("pending_requests", "Kubelet CSRs that wait for a verdict", self.pending.clone());
        registry.register("oldest_pending_seconds", "Age of the oldest of them", self.oldest_pending.clone());
        registry.register("queue_depth", "CSRs that are due and wait for their turn", self.queue_depth.clone());
        registry.register("queue_retries", "Looks that left a CSR for a later round", self.retries.clone());
        registry.register(
            "approved_by_others",
            "Kubelet CSRs that another approver approved",
            self.approved_by_others.clone(),
        );
        registry.register(
            "audit_violations",
            "Approvals by others that these rules refuse",
            self.audit_violations.clone(),
        );
        registry.register("leader", "1 while this replica decides", self.leader.clone());
        registry.register("synced", "1 while every watch is current", self.synced.clone());
        registry.register("unreadable_objects", "Objects that do not parse", self.unreadable.clone());
        registry.register(
            "ignored_pending_requests",
            "Pending kubelet CSRs that are left to someone else",
            self.ignored_pending.clone(),
        );
        registry.register(
            "waiting_nodes",
            "Node names whose newest request is held and still wanted",
            self.waiting_nodes.clone(),
        );
        registry.register("revoked_nodes", "Node names on the revocation list", self.revoked_nodes.clone());
        registry.register("refused_renewals", "Nodes whose renewal is still refused", self.refused_renewals.clone());
        registry.register("unverified_nodes", "Nodes that disagree with the source", self.unverified_nodes.clone());
        registry.register("disputed_nodes", "Nodes that report what another does", self.disputed_nodes.clone());
        registry.register("gate_open", "1 while the built-in approver could approve a node", self.gate_open.clone());
        registry.register(
            "registration_open",
            "1 while a node needs no ticket to register",
            self.registration_open.clone(),
        );
        registry.register("tickets_failing", "1 while a node may be unable to register", self.tickets_failing.clone());
        registry.register("reserved_synced", "1 while the reserved names are in sight", self.reserved_synced.clone());
        registry.register(
            "node_checks_failing",
            "1 while Nodes cannot be verified or labelled",
            self.node_checks_failing.clone(),
        );
        // A counter cannot tell an alert of its first event, nor of one that brings it back to its value before a restart.
        registry.register(
            "last_refusal_timestamp_seconds",
            "When a request was last held or denied",
            self.last_refusal.clone(),
        );
        registry.register(
            "last_audit_violation_timestamp_seconds",
            "When an approval by others last broke a rule",
            self.last_violation.clone(),
        );
    }

    pub(super) fn observe_duration(&self, duration: Duration) {
        self.decision_duration.0.observe(duration.as_secs_f64());
    }

    pub(super) fn count(&self, decision: &Decision, now: Timestamp) {
        let (kind, reason) = (("kind", decision.kind.map_or("", Kind::as_str)), ("reason", decision.reason.code()));
        self.decisions.get_or_create(&[kind, ("verdict", decision.verdict.as_str()), reason]).inc();
        if matches!(decision.verdict, Verdict::Hold | Verdict::Deny) {
            self.last_refusal.get_or_create(&[kind, reason]).set(now.as_second());
        }
    }

    pub(super) fn count_violation(&self, reason: Reason, now: Timestamp) {
        let labels = [("reason", reason.code())];
        self.audit_violations.get_or_create(&labels).inc();
        self.last_violation.get_or_create(&labels).set(now.as_second());
    }

    pub(super) fn observe_unverified(&self, reason: Reason, nodes: usize) {
        self.unverified_nodes.get_or_create(&[("reason", reason.code())]).set(gauge(nodes));
    }

    pub(super) fn observe_replica(&self, leading: bool, synced: bool) {
        self.leader.set(leading.into());
        self.synced.set(synced.into());
    }

    pub(super) fn observe_cluster(&self, backlog: &Summary, unreadable_nodes: usize, now: Timestamp) {
        self.pending.set(gauge(backlog.pending));
        self.queue_depth.set(gauge(backlog.due));
        self.ignored_pending.set(gauge(backlog.ignored));
        self.waiting_nodes.set(gauge(backlog.waiting_nodes));
        let mut reasons = self.renewal_reasons.lock();
        reasons.extend(backlog.refused_renewals.values());
        for reason in reasons.iter() {
            let nodes = backlog.refused_renewals.values().filter(|own| *own == reason).count();
            self.refused_renewals.get_or_create(&[("reason", reason.code())]).set(gauge(nodes));
        }
        self.oldest_pending.set(backlog.oldest.map_or(0, |oldest| now.duration_since(oldest).as_secs().max(0)));
        self.observe_unreadable("certificatesigningrequests", backlog.unreadable);
        self.observe_unreadable("nodes", unreadable_nodes);
    }

    pub(super) fn observe_unreadable(&self, resource: &'static str, count: usize) {
        self.unreadable.get_or_create(&[("resource", resource)]).set(gauge(count));
    }
}

/// A gauge that has no sample while its value is not known, as a zero would be false.
#[derive(Clone, Debug, Default)]
pub(super) struct OptionalGauge(Arc<Mutex<Option<i64>>>);

impl OptionalGauge {
    pub(super) fn set(&self, count: Option<usize>) {
        *self.0.lock() = count.map(gauge);
    }
}

impl EncodeMetric for OptionalGauge {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        self.0.lock().map_or(Ok(()), |value| encoder.encode_gauge(&value))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

fn gauge(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
