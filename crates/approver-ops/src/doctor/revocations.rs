//! Whether what was revoked is stopped.

use std::collections::BTreeSet;

use approver_core::identity::{NodeIdentity, Revocation, RevocationList};
use approver_core::text::{list, quote};
use approver_core::{ApiError, cluster};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use super::rights::Subject;
use crate::finding::Finding;
use crate::output::count;

pub(crate) const NOT_FOLLOWED: &str =
    "the API server does not follow it; check that its admission plugin ValidatingAdmissionPolicy is on";
const CHECK: &str = "revocation";
/// The first minor version of Kubernetes that has ValidatingAdmissionPolicies.
const FIRST_WITH_POLICIES: u32 = 30;

pub(super) async fn check(
    client: &Client,
    subject: &Subject<'_>,
    records: &[NodeIdentity],
) -> Result<Vec<Finding>, ApiError> {
    let version = cluster::call("read the version", client.apiserver_version()).await?;
    if super::is_before(&version, FIRST_WITH_POLICIES) {
        let message = format!(
            "Kubernetes {} has no admission policies, so `revoke` stops no writes, and holds only recorded instances",
            quote(&version.git_version)
        );
        return Ok(vec![Finding::warning(CHECK, message, "upgrade to 1.30")]);
    }
    let revocations = RevocationList::of(client);
    let entries = revocations.entries().await?;
    let mut findings = Vec::from_iter(check_effect(&revocations, &entries).await?);
    findings.extend(entries.iter().flat_map(|entry| check_entry(entry, records)));
    findings.extend(check_earlier(&revocations, &entries, records).await?);
    if !findings.iter().any(Finding::is_problem) {
        findings.push(Finding::ok(CHECK, format!("{} revoked", count(entries.len(), "name"))));
    }
    if !subject.sees_revocations(client).await? {
        let message = format!(
            "{subject} may not list and watch the policy {}, so it holds only the revoked instances that have records",
            RevocationList::POLICY
        );
        findings.push(Finding::warning(CHECK, message, "upgrade the chart or the manifests, which grant that"));
    }
    Ok(findings)
}

async fn check_effect(revocations: &RevocationList, entries: &[Revocation]) -> Result<Option<Finding>, ApiError> {
    let first = entries.first().map(|entry| &entry.node);
    Ok(if !revocations.is_intact().await? {
        let message = format!("the policy {} or its binding is missing or was edited", RevocationList::POLICY);
        let fix = match first {
            Some(node) => format!("kube-approver revoke {node}, which writes both again"),
            None => format!("kubectl delete validatingadmissionpolicy {}", RevocationList::POLICY),
        };
        Some(Finding::problem(CHECK, message, fix))
    } else if let Some(node) = first
        && !revocations.refuses(node, None).await?
    {
        Some(Finding::problem(CHECK, format!("{node} is on the list, and can write"), NOT_FOLLOWED))
    } else {
        None
    })
}

fn check_entry(entry: &Revocation, records: &[NodeIdentity]) -> Option<Finding> {
    let node = &entry.node;
    if entry.note.is_none() {
        let message = format!("the note beside {node} is damaged; the name is refused all the same");
        return Some(Finding::problem(CHECK, message, format!("kube-approver revoke {node} --reason TEXT")));
    }
    let end = entry.last_expiry(records).filter(|end| *end < Timestamp::now())?;
    let message = format!("{node} is revoked, and its last certificate on record expired at {end:.0}");
    Some(Finding::warning(CHECK, message, format!("if it can have no other, kube-approver revoke --undo {node}")))
}

/// The machines that were revoked by fingerprint, or whose names have left the list by another way than `--undo`.
async fn check_earlier(
    revocations: &RevocationList,
    entries: &[Revocation],
    records: &[NodeIdentity],
) -> Result<Vec<Finding>, ApiError> {
    let is_listed = |record: &NodeIdentity| entries.iter().any(|entry| entry.node.as_str() == record.spec.node);
    let unlisted = |record: &NodeIdentity| {
        let (id, node) = (record.name_any(), quote(&record.spec.node));
        let message =
            format!("{id} is marked as revoked, and its name {node} is not on the list, so its key can write");
        Finding::problem(CHECK, message, format!("kube-approver revoke {id}"))
    };
    let marked = || records.iter().filter(|record| record.spec.revoked.is_some());
    let mut findings = Vec::from_iter(marked().filter(|record| !is_listed(record)).map(unlisted));

    let old = revocations.fingerprints().await?.unwrap_or_default();
    let mut unmarked = BTreeSet::from_iter(old.values().filter_map(|value| value.split(' ').next()));
    unmarked.retain(|id| marked().all(|record| record.name_any() != *id));
    if !unmarked.is_empty() {
        let (name, ids) = (RevocationList::NAME, list(unmarked.into_iter().map(quote)));
        let message = format!("the ConfigMap {name} has fingerprints of {ids}, which no record marks as revoked");
        findings.push(Finding::warning(CHECK, message, "revoke each by its node name, and then delete the ConfigMap"));
    }
    Ok(findings)
}
