//! The control plane's flags. Only one that runs as pods, as kubeadm's does, shows them.

use approver_core::cluster::Objects;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::{Api, Client};
use serde::Deserialize;

use super::finding::Finding;

#[derive(Deserialize)]
struct StaticPod {
    spec: PodSpec,
}

/// Whether each pod of `component` has one of `wanted` in a flag that takes a list, if any pod is seen.
pub(super) async fn all_have(client: &Client, component: &str, flag: &str, wanted: &[&str]) -> Option<bool> {
    let has_it = |pod: StaticPod| {
        let containers = pod.spec.containers.iter();
        let words = Vec::from_iter(containers.flat_map(|it| it.command.iter().chain(&it.args).flatten()));
        let joined = words.iter().filter_map(|word| word.strip_prefix(flag)?.strip_prefix('='));
        let apart = words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1].as_str());
        joined.chain(apart).flat_map(|names| names.split(',')).any(|name| wanted.contains(&name))
    };
    let pods = Objects::of(Api::<Pod>::namespaced(client.clone(), "kube-system"));
    let each = pods.labels(&format!("component={component}")).list().map_ok(|pod| pod.is_ok_and(has_it));
    let each: Vec<bool> = each.try_collect().await.ok()?;
    (!each.is_empty()).then(|| !each.contains(&false))
}

pub(super) async fn check_node_restriction(client: &Client) -> Option<Finding> {
    Some(if all_have(client, "kube-apiserver", "--enable-admission-plugins", &["NodeRestriction"]).await? {
        Finding::ok("admission", "every kube-apiserver pod has NodeRestriction on")
    } else {
        Finding::problem(
            "admission",
            "a kube-apiserver pod has NodeRestriction off, so any node can change or delete any other's Node",
            "give it --enable-admission-plugins=NodeRestriction",
        )
    })
}
