//! Reads which names and addresses are spoken for: those by which clients reach the API servers, and the Nodes' own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::config::Kubeconfig;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use x509_parser::parse_x509_certificate;

use crate::cluster::{ApiError, Objects, Recent, Server, SlimNode};
use crate::records::sans_of;
use crate::rules::reserved::ControlPlaneNode;
use crate::source::Reserved;
use crate::{NodeName, San, Unavailable};

/// An API server that restarts leaves its EndpointSlice for a while, and a load balancer shows us one of several.
const REMEMBERED: Duration = Duration::from_hours(1);

/// One cluster's reserved names.
pub(crate) struct Reservations {
    client: Client,
    latest: Recent<Result<Arc<[Reserved]>, Unavailable>>,
    last_seen: Mutex<HashMap<Reserved, Instant>>,
    reporters: Recent<Result<Arc<Reporters>, Unavailable>>,
}

/// The names of the Nodes that report each address.
type Reporters = HashMap<San, Vec<String>>;

impl Reservations {
    pub(super) fn of(client: &Client) -> Self {
        Self {
            client: client.clone(),
            latest: Recent::default(),
            last_seen: Mutex::default(),
            reporters: Recent::default(),
        }
    }

    /// What is reserved by a reading of at most this age, with what has yet to lapse. If any part of that reading
    /// failed, nothing is known.
    pub(crate) async fn get(&self, age: Duration) -> Result<Arc<[Reserved]>, Unavailable> {
        self.latest.get(age, async || self.read().await.map_err(out_of_sight)).await
    }

    /// By a list of one name, as the approver has no right to `get` Nodes.
    pub(super) async fn control_plane_node(&self, name: &NodeName) -> Result<Option<ControlPlaneNode>, Unavailable> {
        let named = Objects::of(Api::<Node>::all(self.client.clone())).fields(&format!("metadata.name={name}"));
        let nodes: Vec<_> = named.list().map_ok(SlimNode::from_read).try_collect().await.map_err(out_of_sight)?;
        Ok(nodes.into_iter().find(SlimNode::is_control_plane).map(|slim| ControlPlaneNode {
            created: slim.state.and_then(|state| state.created),
            reports: slim.addresses.iter().chain([&slim.name]).map(|text| San::parse(text)).collect(),
        }))
    }

    /// By a list of all the Nodes that is of at most this age.
    pub(super) async fn reporters(&self, age: Duration) -> Result<Arc<Reporters>, Unavailable> {
        let add = async |mut found: Reporters, node: SlimNode| {
            for address in node.addresses.iter().map(|text| San::parse(text)).filter(|san| san.address().is_some()) {
                found.entry(address).or_default().push(node.name.clone());
            }
            Ok(found)
        };
        let nodes = SlimNode::all(&self.client).list().map_ok(SlimNode::from_read);
        self.reporters.get(age, async || Ok(nodes.try_fold(Reporters::new(), add).await?.into())).await
    }

    async fn read(&self) -> Result<Arc<[Reserved]>, ApiError> {
        let client = &self.client;
        // Each is awaited, so that of several failures the same one is told each time.
        let found = tokio::join!(certificate(client), cluster_info(client), endpoints(client), services(client));
        let found: Vec<_> = <[_; 4]>::from(found).into_iter().collect::<Result<_, _>>()?;
        let mut last_seen = self.last_seen.lock();
        last_seen.extend(found.into_iter().flatten().map(|it| (it, Instant::now())));
        last_seen.retain(|_, at| at.elapsed() < REMEMBERED);
        let mut all = Vec::from_iter(last_seen.keys().cloned());
        // So that a message gives the same cause each time.
        all.sort_by_key(|it| it.why);
        Ok(all.into())
    }
}

fn out_of_sight(error: ApiError) -> Unavailable {
    Unavailable::new(format!("the reserved names are out of sight: {}", error.with_remedy()))
}

fn unreadable(what: &str, cause: impl ToString) -> ApiError {
    ApiError::new(&format!("read {what}"), None, &cause.to_string())
}

async fn certificate(client: &Client) -> Result<Vec<Reserved>, ApiError> {
    let Some(der) = Server::certificate(client).await? else { return Ok(Vec::new()) };
    let sans = parse_x509_certificate(&der).ok().and_then(|(_, parsed)| sans_of(&parsed));
    let sans = sans.ok_or_else(|| unreadable("the API server's certificate", "it does not parse"))?;
    Ok(sans.iter().map(|san| Reserved::host(san, "it is in the API server's certificate")).collect())
}

async fn cluster_info(client: &Client) -> Result<Vec<Reserved>, ApiError> {
    const WHAT: &str = "kube-public/cluster-info";
    let stored = one(Api::<ConfigMap>::namespaced(client.clone(), "kube-public"), "cluster-info").await?;
    let Some(text) = stored["data"]["kubeconfig"].as_str() else { return Ok(Vec::new()) };
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| unreadable(WHAT, "its kubeconfig does not parse"))?;
    let reserve = |server: String| {
        let server: http::Uri = server.trim().parse().map_err(|error| unreadable(WHAT, error))?;
        Ok(Reserved::host(server.host().unwrap_or_default(), "it is the server in kube-public/cluster-info"))
    };
    kubeconfig.clusters.into_iter().filter_map(|it| it.cluster?.server).map(reserve).collect()
}

async fn endpoints(client: &Client) -> Result<Vec<Reserved>, ApiError> {
    let slices = Objects::<EndpointSlice>::of(Api::<EndpointSlice>::namespaced(client.clone(), "default"));
    let slices = all(slices.labels("kubernetes.io/service-name=kubernetes")).await?.unwrap_or_default();
    let addresses = slices.into_iter().flat_map(|slice| slice.endpoints).flat_map(|it| it.addresses);
    Ok(addresses.map(|it| Reserved::host(&it, "it is an API server's, by the kubernetes EndpointSlices")).collect())
}

/// The Service's own addresses, and the Services' ranges where the cluster tells those, as it does from 1.33.
async fn services(client: &Client) -> Result<Vec<Reserved>, ApiError> {
    let service = one(Api::<Service>::namespaced(client.clone(), "default"), "kubernetes").await?;
    let own = texts(&service["spec"]["clusterIPs"]).map(|it| Reserved::host(it, "it is of the Service kubernetes"));
    let mut reserved = Vec::from_iter(own);
    for version in ["v1", "v1beta1"] {
        let path = format!("/apis/networking.k8s.io/{version}/servicecidrs");
        let Some(stored) = all(Objects::<Value>::at(client.clone(), path)).await? else { continue };
        for range in stored.iter().flat_map(|it| texts(&it["spec"]["cidrs"])) {
            let range = range.parse().map_err(|invalid: crate::Invalid| unreadable("a ServiceCIDR", invalid))?;
            reserved.push(Reserved::range(range, "it is within a ServiceCIDR"));
        }
        break;
    }
    Ok(reserved)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// An object that does not exist is null.
async fn one<K: kube::Resource<DynamicType = ()>>(api: Api<K>, name: &str) -> Result<Value, ApiError> {
    Ok(Objects::of(api).get(name).await?.transpose().map_err(|why| unreadable(name, why))?.unwrap_or_default())
}

/// `None` if the cluster does not serve them.
async fn all<T: DeserializeOwned>(objects: Objects<T>) -> Result<Option<Vec<T>>, ApiError> {
    let each = objects.list().and_then(async |read| read.map_err(|why| unreadable("a reserved name", why)));
    match each.try_collect().await {
        Err(error) if error.is_not_found() => Ok(None),
        listed => listed.map(Some),
    }
}
