//! What stands beside the list: the mark on a revoked machine's record, and the ConfigMap of an earlier chart.
//!
//! An approver that may not read the list goes by the marks. Each write here is a patch of single fields, so no
//! amount of other writes can make it conflict.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Resource};
use serde_json::{Map, Value, json};

use super::RevocationList;
use crate::cluster::{self, ApiError};
use crate::records::NodeIdentity;

const NAMESPACE: &str = "kube-system";

impl RevocationList {
    /// Marks a machine's record as revoked, unless it is so already or there is none.
    pub async fn mark(&self, machine: &str, now: Timestamp) -> Result<(), ApiError> {
        let stored = NodeIdentity::all(&self.0).get(machine).await?;
        if stored.is_none_or(|read| read.is_ok_and(|record| record.spec.revoked.is_some())) {
            return Ok(());
        }
        self.set_mark(machine, Some(now)).await
    }

    /// Takes the mark off a machine's record, and its certificates out of the [ConfigMap](Self::NAME).
    pub async fn unmark(&self, machine: &str) -> Result<(), ApiError> {
        let entries = self.fingerprints().await?.unwrap_or_default().into_iter();
        let own = entries.filter(|(_, value)| value.split(' ').next() == Some(machine));
        let removal = Map::from_iter(own.map(|(fingerprint, _)| (fingerprint, Value::Null)));
        if !removal.is_empty() {
            let maps = ConfigMap::url_path(&(), Some(NAMESPACE));
            self.patch("clear the ConfigMap of fingerprints", maps, Self::NAME, json!({"data": removal})).await?;
        }
        self.set_mark(machine, None).await
    }

    /// The entries of the [ConfigMap](Self::NAME), if it exists: by fingerprint, a machine's id and perhaps an expiry.
    pub async fn fingerprints(&self) -> Result<Option<BTreeMap<String, String>>, ApiError> {
        let maps = Api::<ConfigMap>::namespaced(self.0.clone(), NAMESPACE);
        let map = cluster::call("read the ConfigMap of fingerprints", maps.get_opt(Self::NAME)).await?;
        Ok(map.map(|map| map.data.unwrap_or_default()))
    }

    async fn set_mark(&self, machine: &str, revoked: Option<Timestamp>) -> Result<(), ApiError> {
        let records = NodeIdentity::url_path(&(), None);
        self.patch("write the record's mark", records, machine, json!({"spec": {"revoked": revoked}})).await
    }

    async fn patch(&self, action: &str, path: String, name: &str, change: Value) -> Result<(), ApiError> {
        let request = Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(change));
        match cluster::send(&self.0, cluster::CALL_DEADLINE, action, request).await {
            Err(error) if error.is_not_found() => Ok(()),
            patched => patched,
        }
    }
}
