//! What `kubectl get machines,kubeadmconfigs -o yaml` prints.

use std::path::PathBuf;

use anyhow::Result;
use approver_cluster_api::Snapshot;

use crate::bad_input;
use crate::input::{Document, Input, Object};

const HOW: &str = "save it with `kubectl get machines,kubeadmconfigs -o yaml`";

/// The objects in some files, and any notes on them.
pub(super) fn read(paths: &[PathBuf]) -> Result<(Snapshot, Vec<String>)> {
    let mut snapshot = Snapshot::default();
    let mut add = |document: &Document<'_>, object: Object<'_>| {
        // Other projects have kinds of these names.
        let is_of = |group: &str| object.api_version.is_none_or(|it| it.split('/').next() == Some(group));
        match object.kind {
            "Machine" if is_of("cluster.x-k8s.io") => snapshot.machines.push(document.parse()?),
            "MachinePool" if is_of("cluster.x-k8s.io") => snapshot.machine_pools.push(document.parse()?),
            "Cluster" if is_of("cluster.x-k8s.io") => snapshot.clusters.push(document.parse()?),
            "KubeadmConfig" if is_of("bootstrap.cluster.x-k8s.io") => snapshot.kubeadm_configs.push(document.parse()?),
            "KubeadmConfigTemplate" if is_of("bootstrap.cluster.x-k8s.io") => {
                snapshot.templates.push(document.parse()?)
            }
            "KubeadmControlPlane" if is_of("controlplane.cluster.x-k8s.io") => {
                snapshot.templates.push(document.parse()?)
            }
            "" => return Err(document.error(format!("it is not a Kubernetes object; {HOW}"))),
            _ => {}
        }
        Ok(())
    };
    for path in paths {
        Input::read(path)?.documents()?.each(|document| document.each_object("", &mut add).map(drop))?;
    }
    if snapshot.machines.is_empty() && snapshot.machine_pools.is_empty() {
        return Err(bad_input(format!("--inventory has no Machine of Cluster API; {HOW}")));
    }
    let note = snapshot
        .kubeadm_configs
        .is_empty()
        .then_some("--inventory has no KubeadmConfig, so every token counts as shared");
    Ok((snapshot, note.into_iter().map(str::to_owned).collect()))
}
