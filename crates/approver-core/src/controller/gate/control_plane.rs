//! The control plane's flags. Only one that runs as pods, as kubeadm's does, shows them.

use std::collections::HashSet;

use futures::{TryStreamExt, future};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};
use serde::Deserialize;

use crate::ApiError;
use crate::cluster::{Identity, Objects};

/// NodeRestriction keeps a kubelet from giving itself this label.
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const APPROVER: [&str; 2] = ["csrapproving", "certificatesigningrequest-approving-controller"];

/// What the pods of one part of the control plane say of one setting. Any node can make a mirror pod, so only those on
/// control-plane Nodes count.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Setting {
    /// Whether any pod has it.
    pub some_have_it: bool,
    /// Whether any pod lacks it.
    pub some_lack_it: bool,
    /// Whether there are control-plane Nodes, and each shows a pod.
    pub is_seen_on_all: bool,
}

/// Each pod's Node, and whether the pod has the setting.
struct Claims(HashSet<(String, bool)>);

#[derive(Deserialize)]
struct StaticPod {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Deserialize)]
struct Named {
    metadata: Identity,
}

impl Setting {
    /// Reads the pods of `kube-system` that have this value of the label `component`. `has_it` is given the items of a
    /// flag that takes a list, in their order.
    pub async fn read(
        client: &Client,
        component: &str,
        flag: &str,
        has_it: fn(&[&str]) -> bool,
    ) -> Result<Self, ApiError> {
        Claims::read(client, component, flag, has_it).await?.verify(client).await
    }
}

impl Claims {
    async fn read(client: &Client, component: &str, flag: &str, has_it: fn(&[&str]) -> bool) -> Result<Self, ApiError> {
        let pods = Objects::<StaticPod>::of(Api::<Pod>::namespaced(client.clone(), "kube-system"));
        let claim = |StaticPod { spec }: StaticPod| (spec.node_name.clone(), has_it(&spec.items(flag)));
        let pods = pods.labels(&format!("component={component}")).list();
        Ok(Self(pods.try_filter_map(|pod| future::ok(pod.ok().map(claim))).try_collect().await?))
    }

    async fn verify(&self, client: &Client) -> Result<Setting, ApiError> {
        let nodes = Objects::<Named>::of(Api::<Node>::all(client.clone())).labels(CONTROL_PLANE).list();
        let claims = nodes.map_ok(|node| {
            let name = node.map_or_else(|it| it.identity, |it| it.metadata).name;
            [true, false].map(|has_it| self.0.contains(&(name.clone(), has_it)))
        });
        let claims: Vec<[bool; 2]> = claims.try_collect().await?;
        Ok(Setting {
            some_have_it: claims.iter().any(|[on, _]| *on),
            some_lack_it: claims.iter().any(|[_, off]| *off),
            is_seen_on_all: !claims.is_empty() && claims.iter().all(|[on, off]| *on || *off),
        })
    }

    /// Spares the API server a search of all Nodes where no pod claims the setting.
    async fn weigh_if_any(&self, client: &Client) -> Result<Setting, ApiError> {
        if self.0.iter().any(|(_, has_it)| *has_it) { self.verify(client).await } else { Ok(Setting::default()) }
    }
}

impl Spec {
    fn items(&self, flag: &str) -> Vec<&str> {
        let words = Vec::from_iter(self.containers.iter().flat_map(|it| it.command.iter().chain(&it.args)));
        let value = |at: usize| match words[at].strip_prefix(flag)? {
            "" => words.get(at + 1).map(|next| next.as_str()),
            rest => rest.strip_prefix('='),
        };
        (0..words.len()).filter_map(value).flat_map(|items| items.split(',')).collect()
    }
}

pub(super) async fn is_approver_off(client: &Client) -> Result<bool, ApiError> {
    let claims = Claims::read(client, "kube-controller-manager", "--controllers", |it| !runs_approver(it)).await?;
    let switch = claims.weigh_if_any(client).await?;
    Ok(switch.is_seen_on_all && !switch.some_lack_it)
}

pub(super) async fn are_policies_disabled(client: &Client) -> Result<bool, ApiError> {
    let disables = |plugins: &[&str]| plugins.contains(&"ValidatingAdmissionPolicy");
    let claims = Claims::read(client, "kube-apiserver", "--disable-admission-plugins", disables).await?;
    Ok(claims.weigh_if_any(client).await?.some_have_it)
}

/// The first mention of a controller counts, and with none, any `*` does.
fn runs_approver(controllers: &[&str]) -> bool {
    match controllers.iter().find(|it| APPROVER.contains(&it.strip_prefix('-').unwrap_or(it))) {
        Some(mention) => !mention.starts_with('-'),
        None => controllers.is_empty() || controllers.contains(&"*"),
    }
}
