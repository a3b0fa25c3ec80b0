//! Keeps new pods off a Node whose machine was seen to end. That machine's key could keep it Ready for good, and no cloud
//! controller deletes a Node that is Ready.
//!
//! One that is not Ready is tainted too, or a thief would only have to wait until the source forgets the machine.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use serde_json::json;
use tokio::time::timeout;
use tracing::info;

use super::{LOOKS_AT_ONCE, Running, Verification};
use crate::cluster::{self, ApiError, SlimNode, Taints};
use crate::queue::Backoff;
use crate::rules::registration::Tenancy;
use crate::{Look, NodeName};

/// Between rounds, unless the source has been asked anew. Its first delays are for a round that has left something undone.
const BETWEEN_ROUNDS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(20));

impl Running {
    pub(in crate::controller) async fn keep_taints(self: Arc<Self>) {
        let Some(verification) = self.verification.as_ref().filter(|_| !self.setup.dry_run) else {
            return std::future::pending().await;
        };
        let (mut ends, mut failures) = (self.ends.subscribe(), None::<u32>);
        loop {
            _ = timeout(BETWEEN_ROUNDS.delay(failures.unwrap_or(u32::MAX)), ends.changed()).await;
            let ended = ends.borrow_and_update().clone();
            let each = stream::iter(self.suspects(verification, &ended))
                .map(|(node, machine)| self.settle_taint(verification, node, machine, &ended))
                .buffer_unordered(LOOKS_AT_ONCE);
            let is_done = each.fold(true, async |all, is_done| all && is_done).await;
            failures = (!is_done).then(|| failures.map_or(0, |count| count.saturating_add(1)));
        }
    }

    /// The Nodes that have the taint or may be due for it, each with the machine that it was last known to be of.
    fn suspects(&self, verification: &Verification, ended: &HashSet<String>) -> Vec<(Arc<SlimNode>, Option<String>)> {
        let approver = &self.setup.approver;
        // From the best word to the node's own, by which it can harm only itself.
        let machine_of = |node: &SlimNode, former: Option<&String>| {
            (node.verified_machine().map(str::to_owned))
                .or_else(|| Some(approver.records()?.latest_named(&node.name)?.machine.clone()))
                .or_else(|| former.cloned())
                .or_else(|| approver.source()?.machine_with_provider_id(node.provider_id.as_deref()?))
        };
        let table = verification.table.lock();
        let nodes = table.all().filter(|(node, _)| self.may_decide() && (node.taints.have_ours() || !ended.is_empty()));
        let nodes = nodes.map(|(node, former)| (node.clone(), machine_of(node, former)));
        // One that has ended and is tainted still needs a look, as a successor may have taken its name.
        nodes
            .filter(|(node, own)| node.taints.have_ours() || own.as_ref().is_some_and(|it| ended.contains(it)))
            .collect()
    }

    /// Returns whether nothing is left to do.
    async fn settle_taint(
        &self,
        verification: &Verification,
        node: Arc<SlimNode>,
        machine: Option<String>,
        ended: &HashSet<String>,
    ) -> bool {
        let name = node.name.parse::<NodeName>().ok().filter(|it| self.setup.approver.scope.check_node(it).is_ok());
        let Some(name) = name else { return true };
        let tenancy = Box::pin(self.tenancy(&name, Look::Again)).await;
        if let Tenancy::Failed(cause) = &tenancy {
            verification.failing.fail(cause);
            return false;
        }
        if tenancy.taints(machine.as_deref(), ended) != Some(!node.taints.have_ours()) || !self.may_decide() {
            return true;
        }
        match self.toggle_taint(&node).await {
            Ok(()) if node.taints.have_ours() => {
                info!(node = node.name, "is no longer tainted, as a live machine has its name")
            }
            Ok(()) => info!(node = node.name, instance = machine, "is tainted, as its machine has ended"),
            Err(error) if error.is_not_found() => {}
            // Most likely its taints have changed since they were read.
            Err(error) if error.is_invalid() => return false,
            Err(error) => {
                verification.failing.fail(&error.with_remedy());
                return false;
            }
        }
        true
    }

    /// A JSON patch changes one item of the list, and needs no version, which a node could keep out of date by writing.
    async fn toggle_taint(&self, node: &SlimNode) -> Result<(), ApiError> {
        let ours = json!({"key": Taints::KEY, "effect": Taints::EFFECT});
        let step = |op: &str, path: &str, value| json!({"op": op, "path": path, "value": value});
        let mut patch = vec![step("test", "/metadata/uid", json!(node.uid))];
        match node.taints {
            Taints::None => {
                patch.extend([step("test", "/spec/taints", json!(null)), step("add", "/spec/taints", json!([ours]))]);
            }
            Taints::OnlyOthers => patch.push(step("add", "/spec/taints/-", ours)),
            Taints::OursAt(place) => patch.extend([
                step("test", &format!("/spec/taints/{place}/key"), json!(Taints::KEY)),
                json!({"op": "remove", "path": format!("/spec/taints/{place}")}),
            ]),
        }
        let request = http::Request::patch(format!("{}/{}", Node::url_path(&(), None), node.name))
            .header("Content-Type", "application/json-patch+json")
            .body(json!(patch).to_string().into_bytes())
            .map_err(kube::core::request::Error::BuildRequest);
        let _permit = self.label_writers.acquire().await;
        cluster::send(&self.setup.client, cluster::CALL_DEADLINE, "taint a Node", request).await
    }
}
