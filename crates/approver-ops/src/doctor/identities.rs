//! Whether the records can be read, and whether they have the keys that nodes will ask with.

use std::collections::{BTreeSet, HashMap};

use approver_core::cluster::{self, Read};
use approver_core::identity::{Certificate, Fingerprint, NodeIdentity, Records};
use approver_core::text::{list, quote};
use approver_core::{ApiError, Kind, NodeState};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use crate::finding::Finding;
use crate::output::count;

/// The first minor version of Kubernetes that says which certificate a request was made with.
const FIRST_WITH_FINGERPRINTS: u32 = 32;
/// A kubelet has renewed by this share of its certificate's life.
const RENEWED_BY: f64 = 0.9;

/// The certificate that each node is most likely to make its next request with.
pub(super) struct Credentials(HashMap<String, Option<Fingerprint>>);

impl Credentials {
    /// A node with none on record has one that the records do not know.
    pub(super) fn of(&self, node: &str) -> Fingerprint {
        self.0.get(node).copied().flatten().unwrap_or_default()
    }
}

/// The records, from the earliest to join; a finding for each one that cannot be read; and whether there is a CRD.
pub(super) async fn read(view: &Records) -> Result<(Vec<NodeIdentity>, Vec<Finding>, bool), ApiError> {
    let (mut records, mut findings) = (Vec::new(), Vec::new());
    let take = |read: Read<NodeIdentity>| match read {
        Ok(record) => records.push(record),
        Err(why) => findings.push(Finding::problem("identity", format!("the NodeIdentity {why}"), "mend or delete it")),
    };
    let is_defined = view.load(take).await?;
    records.sort_by_key(|record| record.spec.joined);
    Ok((records, findings, is_defined))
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
    // A name's latest record comes last, and so counts.
    let newest = |it: &NodeIdentity| {
        let (standing, mut live) = (it.standing(), it.spec.live(Timestamp::now()).map(|it| it.sha256));
        (it.spec.node.clone(), live.rfind(|certificate| !standing.has_outlived(*certificate)))
    };
    let finding = Finding::ok("identity", format!("{} on record", count(records.len(), "instance")));
    Ok((finding, Some(Credentials(records.iter().map(newest).collect()))))
}

/// The Nodes that seem to use a certificate which is not on record, and whose next requests would then be held.
pub(super) async fn check_keys(
    client: &Client,
    records: &[NodeIdentity],
    nodes: &HashMap<String, NodeState>,
) -> Result<Vec<Finding>, ApiError> {
    let latest: HashMap<&str, &NodeIdentity> = records.iter().map(|it| (&*it.spec.node, it)).collect();
    let holders = records.iter().filter(|it| latest[&*it.spec.node].name_any() == it.name_any());
    let mut findings = Vec::new();
    for record in holders.filter(|it| nodes.contains_key(&it.spec.node) && it.spec.revoked.is_none()) {
        let (node, id, standing) = (&record.spec.node, record.name_any(), record.standing());
        let mut live = record.spec.live(Timestamp::now()).peekable();
        let (cause, message) = if standing.open {
            continue;
        } else if standing.unseen.is_some() || has_lost_one(client, record).await? {
            (
                "a certificate was never seen",
                format!("a request of {id} was approved, and deleted before it was on record"),
            )
        } else if live.peek().is_some() && live.all(is_past_renewal) {
            ("past renewal", format!("every certificate of {id} on record is, so its kubelet may have a later one"))
        } else {
            continue;
        };
        findings.push(
            Finding::problem("identity", message, "if its kubelet runs, `kube-approver adopt` it").about(node, cause),
        );
    }
    Ok(findings)
}

/// An earlier machine's key acts as the Node of its name, and no check of that Node can tell.
pub(super) fn check_reused_names(records: &[NodeIdentity], nodes: &HashMap<String, NodeState>) -> Option<Finding> {
    let latest: HashMap<&str, &NodeIdentity> = records.iter().map(|it| (&*it.spec.node, it)).collect();
    let earlier = records.iter().filter(|it| latest[&*it.spec.node].name_any() != it.name_any());
    let valid =
        earlier.filter(|it| nodes.contains_key(&it.spec.node) && it.spec.live(Timestamp::now()).next().is_some());
    let names = BTreeSet::from_iter(valid.map(|it| &it.spec.node));
    let message = format!(
        "an earlier machine's certificate is still valid for the name of {}: {}",
        count(names.len(), "Node"),
        list(&names)
    );
    let fix = "name nodes by instance id, or shorten kube-controller-manager's --cluster-signing-duration";
    (!names.is_empty()).then(|| Finding::warning("identity", message, fix))
}

async fn has_lost_one(client: &Client, record: &NodeIdentity) -> Result<bool, ApiError> {
    let latest = record.spec.awaited.iter().rfind(|it| it.kind != Kind::Serving);
    let is_recorded = |name: &String| record.spec.certificates.iter().any(|it| it.csr.as_ref() == Some(name));
    match latest.filter(|it| !is_recorded(&it.csr)) {
        Some(awaited) => awaited.is_lost(client).await,
        None => Ok(false),
    }
}

fn is_past_renewal(certificate: &Certificate) -> bool {
    certificate.not_before.zip(certificate.not_after).is_some_and(|(start, end)| {
        Timestamp::now().duration_since(start).as_secs_f64() > RENEWED_BY * end.duration_since(start).as_secs_f64()
    })
}
