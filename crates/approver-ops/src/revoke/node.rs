//! A revoked node's Node and pods. It has had the run of both, so only a few fields of each are read.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::cluster::{self, Objects, SlimNode};
use approver_core::{ApiError, NodeName};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::AT_ONCE;

const SWEEPS: usize = 20;
/// Long enough for a pod that a controller was just making to show.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(500);

pub(super) async fn get(client: &Client, name: &NodeName) -> Result<Option<SlimNode>> {
    Ok(SlimNode::all(client).get(name.as_str()).await?.transpose()?)
}

pub(super) async fn set_cordon(client: &Client, name: &NodeName, is_cordoned: bool) -> Result<(), ApiError> {
    let nodes = Request::new(core::Node::url_path(&(), None));
    let change = json!({"spec": {"unschedulable": is_cordoned}});
    send(client, "set the Node's cordon", patch(&nodes, name.as_str(), change)).await
}

/// The pods that are bound to a name, in every namespace.
pub(super) async fn pods(client: &Client, name: &NodeName) -> Result<Vec<Bound>> {
    let pods = Objects::of(Api::<Pod>::all(client.clone())).fields(&format!("spec.nodeName={name}"));
    pods.list().map(|read| Ok(read??)).try_collect().await
}

#[derive(Deserialize)]
pub(super) struct Bound {
    pub(super) metadata: PodId,
    pub(super) spec: Value,
}

#[derive(Deserialize)]
pub(super) struct PodId {
    pub(super) namespace: String,
    pub(super) name: String,
    uid: String,
}

/// Deletes the Node, so that nothing more is scheduled to it, and then its pods. Returns how many those were.
///
/// No pod is deleted before `note` has taken it in. Nor is the Node, as Kubernetes then deletes the pods by itself.
pub(super) async fn evict(
    client: &Client,
    name: &NodeName,
    mut note: impl AsyncFnMut(&[Bound]) -> Result<()>,
) -> Result<usize> {
    let (mut seen, mut was_clear, mut failure) = (BTreeSet::new(), false, None);
    for _ in 0..SWEEPS {
        let (node, pods) = (get(client, name).await?, pods(client, name).await?);
        note(&pods).await?;
        if let Some(node) = &node {
            let nodes = Request::new(core::Node::url_path(&(), None));
            failure = remove(client, &nodes, name.as_str(), &node.uid).await.err().or(failure);
        }
        let is_clear = node.is_none() && pods.is_empty();
        if is_clear && was_clear {
            return Ok(seen.len());
        }
        seen.extend(pods.iter().map(|pod| pod.metadata.uid.clone()));
        let remove_pod = async |Bound { metadata: PodId { namespace, name, uid }, .. }| {
            remove(client, &Request::new(Pod::url_path(&(), Some(&namespace))), &name, &uid).await
        };
        let ends: Vec<_> = stream::iter(pods).map(remove_pod).buffer_unordered(AT_ONCE).collect().await;
        (failure, was_clear) = (ends.into_iter().find_map(Result::err).or(failure), is_clear);
        sleep(BETWEEN_SWEEPS).await;
    }
    let cause = failure.map_or_else(|| "something keeps making them".to_owned(), |error| error.to_string());
    bail!("{name} still has its Node or a pod: {cause}")
}

/// Deletes one object, whatever finalizers it has, and never another that has taken its name.
async fn remove(client: &Client, of: &Request, name: &str, uid: &str) -> Result<(), ApiError> {
    let release = patch(of, name, json!({"metadata": {"uid": uid, "finalizers": null}}));
    let released = send(client, "remove the finalizers", release).await;
    let own = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
    let deletion = of.delete(name, &DeleteParams::background().grace_period(0).preconditions(own));
    send(client, "delete the Node or a pod", deletion).await.and(released)
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

fn patch(of: &Request, name: &str, change: Value) -> Built {
    of.patch(name, &PatchParams::default(), &Patch::Merge(change))
}

/// What is gone needs no change. The answer is not parsed.
async fn send(client: &Client, action: &str, request: Built) -> Result<(), ApiError> {
    match cluster::call(action, async { client.request_text(request.map_err(kube::Error::BuildRequest)?).await }).await
    {
        Err(error) if error.is_not_found() => Ok(()),
        sent => sent.map(drop),
    }
}
