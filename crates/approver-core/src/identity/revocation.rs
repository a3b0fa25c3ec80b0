//! The list of certificates whose writes the API server refuses.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::api::PostParams;
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::records::outcome;
use super::{Certificate, Fingerprint, NodeIdentity, NodeIdentitySpec, NotRecorded, Records};
use crate::cluster::{self, ApiError};
use crate::request::{NODE_USER_PREFIX, NODES_GROUP};
use crate::rules::identity::Outcome;

/// A ConfigMap of fingerprints, which the chart's ValidatingAdmissionPolicy reads. Each one's value is the machine's id
/// and, where that is known, the certificate's expiry.
///
/// It acts with its client's rights, which the approver's own service account lacks.
pub struct RevocationList(Client);

/// A machine that was revoked.
#[derive(Debug)]
#[non_exhaustive]
pub struct Revoked {
    /// Its certificates that are now on the list.
    pub listed: Vec<Fingerprint>,
    /// How many of its approvals have certificates that were never seen, and so are not.
    pub unseen: usize,
}

impl fmt::Debug for RevocationList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RevocationList").finish_non_exhaustive()
    }
}

impl RevocationList {
    /// The name of the ConfigMap, which is in `kube-system`, and of the policy and its binding.
    pub const NAME: &str = "kube-approver-revoked";

    /// That of this cluster.
    pub fn of(client: &Client) -> Self {
        Self(client.clone())
    }

    /// Its entries, or `None` if the ConfigMap is missing.
    pub async fn read(&self) -> Result<Option<BTreeMap<String, String>>, ApiError> {
        Ok(self.get().await?.map(|map| map.data.unwrap_or_default()))
    }

    /// Makes the approver hold this machine's requests, and then lists its live certificates.
    pub async fn revoke(&self, record: &NodeIdentity, now: Timestamp) -> Result<Revoked, ApiError> {
        let machine = record.name_any();
        // From this write on nothing more is approved for it, so what the record then has is all that there is.
        let mut record = self.mark(&machine, now, |spec| spec.revoked = spec.revoked.or(Some(now))).await?;
        for awaited in record.spec.awaited.clone() {
            if let Outcome::Issued(certificate) = outcome(&self.0, &awaited).await? {
                record.spec.add(*certificate, Some(&awaited.uid));
            }
        }
        let entry = |it: &Certificate| {
            (it.sha256.to_string(), it.not_after.map_or_else(|| machine.clone(), |end| format!("{machine} {end}")))
        };
        self.edit(now, |entries| entries.extend(record.spec.live(now).map(entry))).await?;
        let listed = record.spec.live(now).map(|it| it.sha256).collect();
        Ok(Revoked { listed, unseen: record.spec.awaited_clients().count() })
    }

    /// Takes this machine's certificates off the list, and lets its requests be judged again.
    pub async fn restore(&self, record: &NodeIdentity, now: Timestamp) -> Result<(), ApiError> {
        let machine = record.name_any();
        self.edit(now, |entries| entries.retain(|_, value| value.split(' ').next() != Some(&machine))).await?;
        self.mark(&machine, now, |spec| spec.revoked = None).await.map(drop)
    }

    /// Whether the API server refuses a write by `node` with this certificate. It tries one as a dry run, which takes
    /// the right to impersonate.
    pub async fn refuses(&self, node: &str, certificate: Fingerprint) -> Result<bool, ApiError> {
        const ACTION: &str = "try a write as the node";
        let event = json!({"metadata": {"generateName": "trial-"}, "involvedObject": {"kind": "Node", "name": node}});
        let trial = PostParams { dry_run: true, ..Default::default() };
        let request =
            Request::new(Event::url_path(&(), Some("default"))).create(&trial, Vec::new()).and_then(|empty| {
                (http::Request::post(empty.uri()).header("Content-Type", "application/json"))
                    .header("Impersonate-User", format!("{NODE_USER_PREFIX}{node}"))
                    .header("Impersonate-Group", NODES_GROUP)
                    .header(
                        format!("Impersonate-Extra-{}", Fingerprint::EXTRA.replace('/', "%2F")),
                        certificate.to_extra(),
                    )
                    .body(event.to_string().into_bytes())
                    .map_err(kube::core::request::Error::BuildRequest)
            });
        match cluster::send(&self.0, cluster::CALL_DEADLINE, ACTION, request).await {
            Ok(()) => Ok(false),
            Err(error) if error.to_string().contains(&format!("ValidatingAdmissionPolicy '{}'", Self::NAME)) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    async fn mark(
        &self,
        machine: &str,
        now: Timestamp,
        change: impl Fn(&mut NodeIdentitySpec),
    ) -> Result<NodeIdentity, ApiError> {
        Records::of(&self.0).change(machine, now, change).await.map_err(|not_recorded| match not_recorded {
            NotRecorded::Failed(error) => error,
            NotRecorded::Changed => ApiError::new("mark the record", Some(409), "it is gone or keeps changing"),
        })
    }

    fn maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.0.clone(), "kube-system")
    }

    async fn get(&self) -> Result<Option<ConfigMap>, ApiError> {
        cluster::call("read the revocation list", self.maps().get_opt(Self::NAME)).await
    }

    /// Also makes the ConfigMap if it is missing, and drops the entries that have expired.
    async fn edit(&self, now: Timestamp, change: impl Fn(&mut BTreeMap<String, String>)) -> Result<(), ApiError> {
        const ACTION: &str = "write the revocation list";
        let has_expired =
            |value: &str| value.split(' ').nth(1).is_some_and(|end| end.parse().is_ok_and(|end: Timestamp| end < now));
        let (maps, params) = (self.maps(), PostParams::default());
        let mut conflicts = 0..8;
        loop {
            let mut map = self.get().await?.unwrap_or_default();
            let entries = map.data.get_or_insert_default();
            entries.retain(|_, value| !has_expired(value));
            change(entries);
            let written = match map.metadata.name.replace(Self::NAME.to_owned()) {
                None => cluster::call(ACTION, maps.create(&params, &map)).await,
                Some(_) => cluster::call(ACTION, maps.replace(Self::NAME, &params, &map)).await,
            };
            match written {
                Err(error) if error.is_conflict() && conflicts.next().is_some() => {}
                ended => return ended.map(drop),
            }
        }
    }
}
