//! Remembers which keys of `nodeLabels` may be on Nodes, so that one which leaves the config also leaves them.
//!
//! A kubelet could change any such note on its own Node. This one is on a Lease that nobody holds, as the right to
//! create a ConfigMap in `kube-system` would be a much larger one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::{Running, Verification};
use crate::cluster::{ApiError, call};
use crate::request::labels::NodeLabels;

const LEASE: &str = "kube-approver-labels";
/// The keys, with spaces between them.
const ANNOTATION: &str = "kube-approver.io/label-keys";
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);

impl Running {
    pub(in crate::controller) async fn keep_label_keys(self: Arc<Self>) {
        let Some(verification) = self.verification.as_ref().filter(|_| !self.setup.dry_run) else {
            return std::future::pending().await;
        };
        // What the Lease has, as long as this replica leads.
        let mut noted = None;
        loop {
            if !self.may_decide() {
                noted = None;
            } else if noted.as_ref().is_none_or(|noted| *noted != verification.table.lock().keys_in_use()) {
                match self.note_label_keys(verification).await {
                    Ok(keys) => noted = Some(keys),
                    Err(error) => {
                        verification.failing.fail(&error.with_remedy());
                        sleep(error.retry_after().max(AFTER_A_FAILURE)).await;
                    }
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn note_label_keys(&self, Verification { table, .. }: &Verification) -> Result<BTreeSet<String>, ApiError> {
        const ACTION: &str = "note the keys of nodeLabels";
        let leases = Api::<Lease>::namespaced(self.setup.client.clone(), "kube-system");
        let mut lease = call(ACTION, leases.get_opt(LEASE)).await?.unwrap_or_default();
        let stored = lease.annotations().get(ANNOTATION).into_iter().flat_map(|keys| keys.split(' '));
        let stored = BTreeSet::from_iter(stored.filter(|key| NodeLabels::may_have(key)).map(str::to_owned));
        let keys = {
            let mut table = table.lock();
            table.set_former_keys(&stored);
            table.keys_in_use()
        };
        if keys != stored {
            lease.annotations_mut().insert(ANNOTATION.to_owned(), Vec::from_iter(keys.clone()).join(" "));
            match lease.metadata.name.replace(LEASE.to_owned()) {
                Some(_) => call(ACTION, leases.replace(LEASE, &PostParams::default(), &lease)).await?,
                None => call(ACTION, leases.create(&PostParams::default(), &lease)).await?,
            };
        }
        table.lock().set_former_keys(&keys);
        Ok(keys)
    }
}
