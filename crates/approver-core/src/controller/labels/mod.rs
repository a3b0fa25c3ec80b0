//! Checks each Node against the source, keeps its labels and its [taint](taints), and reports one that lies.
//!
//! ```text
//! a Node or its machine changes ─┐
//! a slow pass over all of them ──┴─► the queue's last lane ─► look ─► labels, Event, gauge
//! ```

mod keys;
mod table;
mod taints;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use self::table::{Mismatch, NodeTable};
use super::Running;
use super::entry::Key;
use super::events::Topic;
use super::failing::Failing;
use crate::cluster::{self, ApiError, SlimNode};
use crate::queue::{Lane, Owner, Work};
use crate::rules::verified::{GRACE, Inspection, SECOND_LOOK};
use crate::source::Source;
use crate::{Approver, Look, Objection, Reason};

/// As many as fill a call to EC2, which with two to Auto Scaling makes 1.5 calls a second.
pub(super) const LOOKS_AT_ONCE: usize = 100;
const BETWEEN_STEPS: Duration = Duration::from_millis(1900);
/// The least time from the start of one pass to that of the next.
const PASS: Duration = Duration::from_secs(30);
/// Sets a Node's key apart from a CSR's.
const KEY_PREFIX: &str = "node/";

type Labels = BTreeMap<String, String>;

pub(super) struct Verification {
    table: Mutex<NodeTable>,
    failing: Failing,
}

impl Verification {
    pub(super) fn new(approver: &Approver) -> Self {
        Self {
            table: Mutex::new(NodeTable::new(approver.source().map(Source::node_label_keys).unwrap_or_default())),
            failing: Failing::new("Nodes cannot be verified, and their labels stay as they are"),
        }
    }

    pub(super) fn has_nodes(&self) -> bool {
        !self.table.lock().is_empty()
    }

    pub(super) fn observe(&self, node: SlimNode, is_listed: bool) {
        self.table.lock().put(node, is_listed);
    }

    pub(super) fn end_list(&self, exists: impl Fn(&str) -> bool) {
        let mut table = self.table.lock();
        table.retain(exists);
        table.begin_pass();
    }

    pub(super) fn forget(&self, name: &str) {
        self.table.lock().remove(name);
    }

    pub(super) fn hear_of(&self, name: &str) {
        self.table.lock().touch(name);
    }
}

impl Running {
    /// Queues what is due once a second, in step with the rounds of requests, whose calls it then shares.
    pub(super) async fn schedule_looks(self: Arc<Self>) {
        let Some(verification) = &self.verification else { return std::future::pending().await };
        let (mut pass_began, mut last_step, mut revoked) = (Instant::now(), None::<Instant>, Arc::default());
        loop {
            sleep_until(self.rounds.for_age(Duration::ZERO)).await;
            let (mut table, is_deciding) = (verification.table.lock(), self.may_decide());
            self.setup.metrics.node_checks_failing.set(Some(verification.failing.gauge()));
            for reason in [Reason::NO_MACHINE, Reason::FALSE_PROVIDER_ID, Reason::FALSE_ADDRESS] {
                self.setup.metrics.observe_unverified(reason, if is_deciding { table.unverified(reason) } else { 0 });
            }
            if !is_deciding || !self.setup.readiness.is_ready() {
                continue;
            }
            if let Some(now) = self.setup.approver.revocations.get().ok().filter(|now| !Arc::ptr_eq(now, &revoked)) {
                now.keys().chain(revoked.keys()).for_each(|name| table.touch(name.as_str()));
                revoked = now;
            }
            if !table.is_in_a_pass() && pass_began.elapsed() >= PASS {
                pass_began = Instant::now();
                table.begin_pass();
            }
            let key = |name: &str| Key::from(format!("{KEY_PREFIX}{name}"));
            table.changed().for_each(|name| self.queue.add_to(Lane::Idle, key(name), Owner::default(), 1));
            // #[gamma::skip(relational.ge_to_gt, relational.lt_to_le, reason = "one instant, and a tuned threshold")]
            if last_step.is_none_or(|at| at.elapsed() >= BETWEEN_STEPS)
                && self.queue.ready_in(Lane::Idle) < LOOKS_AT_ONCE
            {
                let step = table.next_of_the_pass(LOOKS_AT_ONCE);
                step.iter().for_each(|name| self.queue.add_to(Lane::Idle, key(name), Owner::default(), -1));
                last_step = (!step.is_empty()).then(Instant::now);
            }
        }
    }

    /// No look starts while a new request waits for its turn. Cancelling this loses nothing.
    pub(super) async fn next_look(&self) -> Work<Key> {
        let is_free = || self.may_decide() && self.queue.ready_in(Lane::First) + self.queue.ready_in(Lane::Soon) == 0;
        let soon = || Err(Some(self.rounds.for_age(Duration::ZERO)));
        self.queue.wait_for(|| if is_free() { self.queue.try_next(&[Lane::Idle]) } else { soon() }).await
    }

    pub(super) async fn look_at_node(self: Arc<Self>, work: Work<Key>) {
        let Some(verification @ Verification { table, .. }) = &self.verification else { return };
        let Some((node, was_ready)) = table.lock().take(&work.key()[KEY_PREFIX.len()..]) else { return };
        let Some((inspection, copied)) = self.setup.approver.inspect_at(&node, Look::Again).await else { return };
        let lasted = self.track_mismatch(&mut table.lock(), &node, &inspection, was_ready);
        let mut wanted = inspection.labels(lasted);
        wanted.iter_mut().for_each(|labels| labels.retain(|key, _| table.lock().owns(key) && !copied.contains(key)));
        if let Inspection::Failed(cause) = &inspection {
            verification.failing.fail(cause);
        }
        let mut present = table.lock().labels_of(&node);
        present.retain(|key, _| !copied.contains(key));
        let retry_after = match wanted.filter(|wanted| *wanted != present && !self.setup.dry_run && self.may_decide()) {
            Some(wanted) => self.relabel(&node, present, &wanted).await.err().map(|error| {
                verification.failing.fail(&error.with_remedy());
                error.retry_after()
            }),
            None => (inspection.tells_nothing() && present.is_empty()).then_some(Duration::ZERO),
        };
        let steps = [SECOND_LOOK, GRACE].into_iter().filter(|_| inspection.mismatch().is_some());
        if let Some(wait) = retry_after {
            work.until_round(self.rounds.for_failure(GRACE).max(Instant::now() + wait), Lane::Idle);
        } else if let Some(wait) = steps.filter_map(|step| step.checked_sub(lasted)).find(|wait| !wait.is_zero()) {
            work.until_round(self.rounds.first_after(wait), Lane::Idle);
        }
    }

    /// Keeps the time of a mismatch, and reports it once that is up. Returns how long it has lasted.
    fn track_mismatch(
        &self,
        table: &mut NodeTable,
        node: &SlimNode,
        inspection: &Inspection,
        was_ready: bool,
    ) -> Duration {
        let name = node.name.as_str();
        if let Inspection::Verified { left_out, .. } = inspection {
            // #[gamma::skip(relational.lt_to_le, reason = "it only bounds memory")]
            for label in
                left_out.iter().filter(|label| table.unfit.len() < 1000 && table.unfit.insert((*label).clone()))
            {
                warn!(node = name, "{label} is left out, as no label can hold that value");
            }
        }
        let Some(reason) = inspection.mismatch() else {
            if let Some(mismatch) = table.mismatches.get_mut(name).filter(|_| !inspection.tells_nothing()) {
                if mismatch.reported.take().is_some() {
                    info!(node = name, "is no longer reported as unverified");
                }
                if mismatch.reason != Reason::FALSE_ADDRESS || !mismatch.forgive(true) {
                    table.mismatches.remove(name);
                }
            }
            return Duration::ZERO;
        };
        let new = Mismatch { reason, since: Instant::now(), reported: None, deleted: None, mended: None };
        let mismatch = table.mismatches.entry(name.into()).or_insert_with(|| new.clone());
        if mismatch.reason != reason {
            *mismatch = new;
        } else if mismatch.mended.is_some() {
            mismatch.forgive(false);
        }
        let lasted = mismatch.since.elapsed();
        if let Some(finding) = inspection.finding(was_ready).filter(|_| inspection.is_due(lasted))
            && mismatch.reported.as_ref() != Some(&node.uid)
            && self.report_node(node, &finding)
        {
            mismatch.reported = Some(node.uid.clone());
        }
        table.settle(name);
        lasted
    }

    /// Returns whether it did. Without room for the Event, a later look does.
    fn report_node(&self, node: &SlimNode, finding: &Objection) -> bool {
        let notice = node.notice(finding.reason().code(), finding.message());
        let is_told = self.setup.dry_run || self.outbox.offer(Topic::Violation, &Arc::new(notice.once()));
        if is_told {
            let dry_run = self.setup.dry_run.then_some(true);
            error!(
                node = node.name,
                reason = finding.reason().code(),
                dry_run,
                "the Node is not verified: {}",
                finding.message()
            );
        }
        is_told
    }

    /// The uid keeps this from a Node that was registered since. No version is named, as every heartbeat makes another.
    async fn relabel(&self, node: &SlimNode, present: Labels, wanted: &Labels) -> Result<(), ApiError> {
        let mut labels = Map::from_iter(present.into_keys().map(|key| (key, Value::Null)));
        labels.extend(wanted.iter().map(|(key, value)| (key.clone(), json!(value))));
        let patch = Patch::Merge(json!({"metadata": {"uid": node.uid, "labels": labels}}));
        let request = Request::new(Node::url_path(&(), None)).patch(&node.name, &PatchParams::default(), &patch);
        let _permit = self.label_writers.acquire().await;
        match cluster::send(&self.setup.client, cluster::CALL_DEADLINE, "label a Node", request).await {
            Ok(()) if wanted.is_empty() => info!(node = node.name, "its labels are taken off"),
            Ok(()) => info!(node = node.name, "is verified and labelled"),
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
