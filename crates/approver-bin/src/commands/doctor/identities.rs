//! Whether the records can be read, and whether revoking has any effect.

use std::collections::HashMap;

use approver_core::ApiError;
use approver_core::cluster::{self, Objects};
use approver_core::identity::{Fingerprint, NodeIdentity, RevocationList};
use approver_core::text::{list, quote};
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::IgnoredAny;

use super::finding::Finding;
use crate::commands::revoke::NOT_ENFORCED;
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

/// The findings, and the nodes' credentials where the API server tells of them.
pub(super) async fn check(client: &Client) -> Result<(Vec<Finding>, Option<Credentials>), ApiError> {
    let (mut findings, mut records) = (Vec::new(), Vec::new());
    for read in NodeIdentity::all(client).list().try_collect::<Vec<_>>().await? {
        match read {
            Ok(record) => records.push(record),
            Err(why) => {
                findings.push(Finding::problem("identity", format!("the NodeIdentity {why}"), "mend or delete it"))
            }
        }
    }
    let version = cluster::call("read the version", client.apiserver_version()).await?;
    if version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < FIRST_WITH_FINGERPRINTS) {
        let message = format!(
            "Kubernetes {} does not say which certificate a request was made with, so the identity rule stands aside, \
             and `revoke` stops no writes",
            quote(&version.git_version)
        );
        findings.push(Finding::warning("identity", message, "upgrade to 1.32; certificates are recorded meanwhile"));
        return Ok((findings, None));
    }
    findings.push(Finding::ok("identity", format!("{} on record", count(records.len(), "instance"))));
    findings.extend(check_revocations(client, &records).await?);

    records.sort_by_key(|record| record.spec.joined);
    let newest = |it: &NodeIdentity| Some((it.spec.node.clone(), it.spec.live(Timestamp::now()).next_back()?.sha256));
    Ok((findings, Some(Credentials(records.iter().filter_map(newest).collect()))))
}

async fn check_revocations(client: &Client, records: &[NodeIdentity]) -> Result<Vec<Finding>, ApiError> {
    const NAME: &str = RevocationList::NAME;
    let (revocations, mut findings) = (RevocationList::of(client), Vec::new());
    let mut problem = |message: String, fix: &str| findings.push(Finding::problem("revocation", message, fix));

    let is_installed = exists::<ValidatingAdmissionPolicy>(client).await?
        && exists::<ValidatingAdmissionPolicyBinding>(client).await?;
    if !is_installed {
        problem(format!("the policy {NAME} or its binding is missing, so `revoke` stops no writes"), NOT_ENFORCED);
    }
    let entries = revocations.read().await?.unwrap_or_else(|| {
        problem(format!("the ConfigMap {NAME} is missing"), &format!("kubectl -n kube-system create configmap {NAME}"));
        Default::default()
    });
    let is_sound = |key: &&String| key.parse().is_ok_and(|read: Fingerprint| read.to_string() == **key);
    let damaged = Vec::from_iter(entries.keys().filter(|key| !is_sound(key)).map(|key| quote(key)));
    if !damaged.is_empty() {
        problem(format!("the ConfigMap {NAME} has keys that are no fingerprints: {}", list(damaged)), "remove them");
    }

    let revoked = Vec::from_iter(records.iter().filter(|record| record.spec.revoked.is_some()));
    let mut to_try = None;
    for record in &revoked {
        let live = record.spec.live(Timestamp::now()).map(|it| it.sha256);
        let (listed, unlisted): (Vec<_>, Vec<_>) = live.partition(|it| entries.contains_key(&it.to_string()));
        to_try = to_try.or(listed.first().map(|certificate| (&record.spec.node, *certificate)));
        if !unlisted.is_empty() {
            let (id, certificates) = (record.name_any(), count(unlisted.len(), "certificate"));
            problem(
                format!("{id} is revoked, with {certificates} not on the list"),
                &format!("kube-approver revoke {id}"),
            );
        }
    }
    if let Some((node, certificate)) = to_try.filter(|_| is_installed)
        && !revocations.refuses(node, certificate).await?
    {
        problem("the API server takes writes from a certificate that is on the list".to_owned(), NOT_ENFORCED);
    }
    if findings.is_empty() {
        let message =
            format!("{} revoked, and {} listed", count(revoked.len(), "instance"), count(entries.len(), "certificate"));
        findings.push(Finding::ok("revocation", message));
    }
    Ok(findings)
}

async fn exists<K: Resource<DynamicType = ()>>(client: &Client) -> Result<bool, ApiError> {
    Ok(Objects::<IgnoredAny>::of(Api::<K>::all(client.clone())).get(RevocationList::NAME).await?.is_some())
}
