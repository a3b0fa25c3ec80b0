//! What a revoked node could read, kept so that it outlasts the node's pods and the command's output.
//!
//! Each name has a ConfigMap, which no node can write. The revocation list has no room for this.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use approver_core::identity::Fingerprint;
use approver_core::{ApiError, NodeName, cluster};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};

/// Each as `namespace/name`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Exposed {
    pub secrets: BTreeSet<String>,
    /// Those of its pods, whose tokens it could get.
    pub service_accounts: BTreeSet<String>,
}

impl Exposed {
    /// What has been stored for a name.
    pub async fn read(client: &Client, node: &NodeName) -> Result<Self, ApiError> {
        Ok(Self::of(&get(client, node).await?))
    }

    /// Adds this to what is stored, and returns all of that.
    pub(super) async fn store(&self, client: &Client, node: &NodeName) -> Result<Self, ApiError> {
        const ACTION: &str = "store which Secrets it could read";
        cluster::despite_conflicts(|| async {
            let mut map = get(client, node).await?;
            let mut all = Self::of(&map);
            all.extend(self.clone());
            if all == Self::of(&map) {
                return Ok(all);
            }
            let lines = |names: &BTreeSet<String>| String::from_iter(names.iter().map(|name| format!("{name}\n")));
            let data = [
                ("node", node.to_string()),
                ("secrets", lines(&all.secrets)),
                ("serviceAccounts", lines(&all.service_accounts)),
            ];
            map.data = Some(BTreeMap::from(data.map(|(key, text)| (key.to_owned(), text))));
            map.labels_mut().insert("app.kubernetes.io/managed-by".to_owned(), "kube-approver".to_owned());
            let written = match map.metadata.name.replace(name_for(node)) {
                Some(name) => cluster::call(ACTION, maps(client).replace(&name, &PostParams::default(), &map)).await,
                None => cluster::call(ACTION, maps(client).create(&PostParams::default(), &map)).await,
            };
            written.map(|_| all)
        })
        .await
    }

    pub(super) async fn forget(client: &Client, node: &NodeName) -> Result<(), ApiError> {
        let (maps, name, params) = (maps(client), name_for(node), DeleteParams::default());
        match cluster::call("delete the list of its Secrets", maps.delete(&name, &params)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn extend(&mut self, more: Self) {
        self.secrets.extend(more.secrets);
        self.service_accounts.extend(more.service_accounts);
    }

    fn of(map: &ConfigMap) -> Self {
        let lines = |key: &str| {
            map.data.iter().flat_map(|data| data.get(key)).flat_map(|it| it.lines()).map(str::to_owned).collect()
        };
        Self { secrets: lines("secrets"), service_accounts: lines("serviceAccounts") }
    }
}

fn maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), "kube-system")
}

/// A node's name can be as long as a ConfigMap's.
fn name_for(node: &NodeName) -> String {
    format!("kube-approver-exposed-{:.20}", Fingerprint::of(node.as_str().as_bytes()))
}

async fn get(client: &Client, node: &NodeName) -> Result<ConfigMap, ApiError> {
    Ok(cluster::call("read the list of its Secrets", maps(client).get_opt(&name_for(node))).await?.unwrap_or_default())
}
