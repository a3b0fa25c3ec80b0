//! The end of a record: retired when its name is no longer its own, and deleted a while later.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use tracing::info;

use super::{NodeIdentity, NotRecorded, Records};
use crate::cluster::{self, ApiError};
use crate::records::Record;
use crate::{NodeName, Unavailable};

/// The time between sweeps, and that which a new machine has to register its Node.
const PERIOD: Duration = Duration::from_mins(5);
/// How long the deletion of its Node lets a machine join again on a shared token.
pub(crate) const TO_REINSTALL: SignedDuration = SignedDuration::from_hours(1);
/// So many look-ups share a verifier's calls.
const ASKED_AT_ONCE: usize = 128;

impl Records {
    pub(crate) fn sweep_period(&self) -> Duration {
        PERIOD.min(self.retention)
    }

    /// Takes in that a Node has been deleted, or has come. A judgement knows that before the record does.
    pub(crate) fn note_node(&self, name: &str, deleted: Option<Timestamp>) {
        let mut changes = self.shared.node_changes.lock();
        match self.latest_named(name) {
            Some(record) if deleted.is_some() || record.spec.retired.is_some() => changes.insert(name.into(), deleted),
            _ => changes.remove(name),
        };
    }

    /// Retires the records of those Nodes, or takes that back. What this misses, a sweep finds.
    pub(crate) async fn write_node_changes(&self, now: Timestamp) -> Result<(), ApiError> {
        let changes = &self.shared.node_changes;
        let noted = changes.lock().clone();
        for (name, deleted) in noted {
            let stands = || changes.lock().get(&name) == Some(&deleted);
            if let Some(record) = self.latest_named(&name) {
                let retire = |it: &mut Record| it.spec.retired = if stands() { deleted } else { it.spec.retired };
                if let Err(NotRecorded::Failed(error)) = self.change(&record.machine, now, retire).await {
                    return Err(error);
                }
            }
            changes.lock().retain(|own, at| (own, *at) != (&name, deleted));
        }
        Ok(())
    }

    /// For a name that has joined since.
    pub(crate) fn forget_node_change(&self, name: &NodeName) {
        self.shared.node_changes.lock().remove(name.as_str());
    }

    /// For a replica that does not write them.
    pub(crate) fn forget_old_node_changes(&self, now: Timestamp) {
        self.shared.node_changes.lock().retain(|_, at| at.is_some_and(|at| now.duration_since(at) < TO_REINSTALL));
    }

    /// Whether a machine's Node was deleted or never came, and `adopt` has not just given it the time to register.
    pub(crate) fn has_lost_its_node(&self, machine: &str, now: Timestamp) -> bool {
        let Some(record) = self.of_machine(machine) else { return false };
        let since = record.spec.retired.or_else(|| *self.shared.node_changes.lock().get(&record.spec.node)?);
        let adopted = record.standing.adopted.filter(|at| now.duration_since(*at) < TO_REINSTALL);
        since > adopted
    }

    /// That of the last machine to take a name.
    pub(crate) fn latest_named(&self, name: &str) -> Option<Arc<Record>> {
        self.shared.index.read().names.get(name)?.iter().max_by_key(|it| it.spec.joined).cloned()
    }

    /// Takes each record a step towards its end, or back. `has_node` gives `None` once this replica should stop.
    pub(crate) async fn sweep<F: Future<Output = Result<bool, Unavailable>>>(
        &self,
        clock: impl Fn() -> Timestamp,
        has_node: impl Fn(&str) -> Option<bool>,
        is_gone: impl Fn(Arc<Record>) -> F,
    ) -> Vec<Unavailable> {
        let all = Vec::from_iter(self.shared.index.read().machines.values().cloned());
        let mut latest: HashMap<&str, Timestamp> = HashMap::new();
        for Record { spec, .. } in all.iter().map(Arc::as_ref).filter(|it| it.spec.has_client_certificate()) {
            let joined = latest.entry(&spec.node).or_insert(spec.joined);
            *joined = spec.joined.max(*joined);
        }

        let (mut failures, mut to_ask_about) = (Vec::new(), Vec::new());
        for record in &all {
            let Record { spec, .. } = &**record;
            let Some(has_node) = has_node(&spec.node) else { return failures };
            let has_name = has_node && latest.get(&*spec.node).is_none_or(|joined| *joined <= spec.joined);
            let now = clock();
            // #[gamma::skip(relational.ge_to_gt, reason = "one instant")]
            let has_passed = |span: Duration, since: Timestamp| {
                Duration::try_from(now.duration_since(since)).is_ok_and(|passed| passed >= span)
            };
            let step = match spec.retired {
                Some(_) if has_name => self.retire(record, None, now).await,
                None if !has_name && has_passed(self.sweep_period(), spec.joined) => {
                    self.retire(record, Some(now), now).await
                }
                Some(retired) if has_passed(self.retention, retired) && spec.revoked.is_none() => {
                    // A machine that is only stopped will come back with its certificate, and must not come back open.
                    if record.may_be_in_use(now) || record.standing.is_violated() {
                        to_ask_about.push(record);
                        continue;
                    }
                    self.delete(record).await
                }
                _ => continue,
            };
            failures.extend(step.err().map(Unavailable::from));
        }

        for batch in to_ask_about.chunks(ASKED_AT_ONCE) {
            for (record, is_gone) in batch.iter().zip(join_all(batch.iter().map(|it| is_gone(Arc::clone(it)))).await) {
                match is_gone {
                    _ if has_node(&record.spec.node).is_none() => return failures,
                    Ok(true) => failures.extend(self.delete(record).await.err().map(Unavailable::from)),
                    Ok(false) => {}
                    Err(failure) => failures.push(failure),
                }
            }
        }
        failures
    }

    async fn retire(&self, record: &Record, since: Option<Timestamp>, now: Timestamp) -> Result<(), ApiError> {
        match self.change(&record.machine, now, |it| it.spec.retired = since).await {
            Err(NotRecorded::Failed(error)) => Err(error),
            Ok(_) | Err(NotRecorded::Changed) => Ok(()),
        }
    }

    async fn delete(&self, Record { machine, version, spec, .. }: &Record) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: None, resource_version: Some(version.clone()) };
        let (api, params) = (Api::<NodeIdentity>::all(self.client()?.clone()), DeleteParams::default());
        match cluster::call("delete a NodeIdentity", api.delete(machine, &params.preconditions(unchanged))).await {
            Ok(_) => info!(instance = machine, node = spec.node, "deleted its record, at the end of the retention"),
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
