//! The Secrets that the Node authorizer lets a node read: those of its pods, and of their persistent volumes.

use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::Result;
use approver_core::cluster::Objects;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

use super::exposed::Exposed;
use super::node::{Bound, PodId};

/// The fields, at any depth of a spec, that refer to a Secret which a kubelet reads.
const REFERENCES: [&str; 7] = [
    "secret",
    "secretRef",
    "secretKeyRef",
    "imagePullSecrets",
    "nodePublishSecretRef",
    "nodeStageSecretRef",
    "nodeExpandSecretRef",
];

#[derive(Deserialize)]
struct Volume {
    spec: Value,
}

/// What a node that has these pods could read.
pub(super) async fn readable_through(client: &Client, pods: &[Bound]) -> Result<Exposed> {
    let (mut secrets, mut service_accounts, mut claims) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for Bound { metadata: PodId { namespace, name: pod, .. }, spec } in pods {
        gather(spec, namespace, &mut secrets);
        service_accounts.extend(spec["serviceAccountName"].as_str().map(|name| format!("{namespace}/{name}")));
        for volume in spec["volumes"].as_array().into_iter().flatten() {
            let ephemeral = volume.get("ephemeral").and(volume["name"].as_str()).map(|it| format!("{pod}-{it}"));
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned).or(ephemeral);
            claims.extend(claim.map(|claim| (namespace.clone(), claim)));
        }
    }
    if !claims.is_empty() {
        let mut volumes = pin!(Objects::<Volume>::of(Api::<PersistentVolume>::all(client.clone())).list());
        while let Some(Volume { spec }) = volumes.try_next().await?.transpose()? {
            let [namespace, claim] =
                ["namespace", "name"].map(|key| spec["claimRef"][key].as_str().unwrap_or_default());
            if claims.contains(&(namespace.to_owned(), claim.to_owned())) {
                gather(&spec, namespace, &mut secrets);
            }
        }
    }
    Ok(Exposed { secrets, service_accounts })
}

fn gather(part: &Value, namespace: &str, secrets: &mut BTreeSet<String>) {
    let mut add = |name: &Value, own: &Value| {
        secrets.extend(name.as_str().map(|name| format!("{}/{name}", own.as_str().unwrap_or(namespace))));
    };
    add(&part["secretName"], &part["secretNamespace"]);
    for reference in REFERENCES.map(|key| &part[key]) {
        let each = reference.as_array().map_or(std::slice::from_ref(reference), Vec::as_slice);
        each.iter().for_each(|it| add(&it["name"], &it["namespace"]));
    }
    let fields = part.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(part.as_array().into_iter().flatten()).for_each(|inner| gather(inner, namespace, secrets));
}
