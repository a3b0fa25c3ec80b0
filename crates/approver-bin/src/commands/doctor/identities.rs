//! Whether the records can be read, and what they foretell.

use std::collections::HashMap;

use approver_core::ApiError;
use approver_core::cluster;
use approver_core::identity::{Fingerprint, NodeIdentity};
use approver_core::text::quote;
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::Client;

use super::finding::Finding;
use crate::output::count;

/// The first minor version of Kubernetes that says which certificate a request was made with.
const FIRST_WITH_FINGERPRINTS: u32 = 32;

/// The certificate that each node is most likely to make its next request with.
pub(super) struct Credentials(HashMap<String, Fingerprint>);

impl Credentials {
    /// A node with none on record has one that the records do not know.
    pub(super) fn of(&self, node: &str) -> Fingerprint {
        self.0.get(node).copied().unwrap_or_default()
    }
}

/// The records, from the earliest to join, and a finding for each one that cannot be read.
pub(super) async fn read(client: &Client) -> Result<(Vec<NodeIdentity>, Vec<Finding>), ApiError> {
    let (mut records, mut findings) = (Vec::new(), Vec::new());
    for read in NodeIdentity::all(client).list().try_collect::<Vec<_>>().await? {
        match read {
            Ok(record) => records.push(record),
            Err(why) => {
                findings.push(Finding::problem("identity", format!("the NodeIdentity {why}"), "mend or delete it"))
            }
        }
    }
    records.sort_by_key(|record| record.spec.joined);
    Ok((records, findings))
}

/// The finding, and the nodes' credentials where the API server tells of them.
pub(super) async fn check(
    client: &Client,
    records: &[NodeIdentity],
) -> Result<(Finding, Option<Credentials>), ApiError> {
    let version = cluster::call("read the version", client.apiserver_version()).await?;
    if super::is_before(&version, FIRST_WITH_FINGERPRINTS) {
        let message = format!(
            "Kubernetes {} does not say which certificate a request was made with, so the identity rule stands aside",
            quote(&version.git_version)
        );
        return Ok((
            Finding::warning("identity", message, "upgrade to 1.32; certificates are recorded meanwhile"),
            None,
        ));
    }
    let newest = |it: &NodeIdentity| Some((it.spec.node.clone(), it.spec.live(Timestamp::now()).next_back()?.sha256));
    let finding = Finding::ok("identity", format!("{} on record", count(records.len(), "instance")));
    Ok((finding, Some(Credentials(records.iter().filter_map(newest).collect()))))
}
