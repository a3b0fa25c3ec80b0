//! A loopback HTTP server in front of the API server, which can refuse or delay some calls and pass the rest.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::Client;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::Cluster;
use crate::aws::serve;

#[derive(Clone, Copy)]
struct Fault {
    method: &'static str,
    path_end: &'static str,
    /// With none, the call waits until the fault is lifted.
    refusal: Option<StatusCode>,
}

struct Shared {
    client: Client,
    fault: watch::Sender<Option<Fault>>,
    delayed: Notify,
    version: OnceLock<&'static str>,
    ended: watch::Sender<()>,
}

/// The running front.
pub struct Front {
    /// The path of a kubeconfig that leads to it.
    pub kubeconfig: String,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

impl Front {
    /// The seconds that each refusal asks its caller to wait.
    pub const RETRY_AFTER: u16 = 8;

    /// Starts passing calls on to `cluster`.
    pub async fn to(cluster: &Cluster) -> Self {
        Self::with(cluster, &cluster.account_kubeconfig("kube-approver").await).await
    }

    /// The same, with the rights of another kubeconfig than the approver's.
    pub async fn with(cluster: &Cluster, own: &str) -> Self {
        let client = Cluster::client(own).await;
        let shared = Arc::new(Shared {
            client,
            fault: Default::default(),
            delayed: Notify::new(),
            version: OnceLock::new(),
            ended: Default::default(),
        });
        let (url, server) = serve(Router::new().fallback(pass_on).with_state(shared.clone())).await;
        let through =
            std::fs::read_to_string(own).unwrap().replace(&format!("https://127.0.0.1:{}", cluster.port), &url);
        Self { kubeconfig: cluster.scratch.write("front.kubeconfig", through), shared, _server: server }
    }

    /// From now on, refuses the calls of one method whose path ends like this.
    pub fn refuse(&self, method: &'static str, path_end: &'static str, status: u16) {
        self.shared.fault.send_replace(Some(Fault { method, path_end, refusal: Some(status.try_into().unwrap()) }));
    }

    /// From now on, keeps such calls from the API server until it [recovers](Self::recover).
    pub fn delay(&self, method: &'static str, path_end: &'static str) {
        self.shared.fault.send_replace(Some(Fault { method, path_end, refusal: None }));
    }

    /// Waits until a call has been delayed.
    pub async fn has_delayed(&self) {
        self.shared.delayed.notified().await;
    }

    /// From now on, gives this as the API server's version.
    pub fn claim_version(&self, version: &'static str) {
        self.shared.version.set(version).unwrap();
    }

    /// Passes everything on again.
    pub fn recover(&self) {
        self.shared.fault.send_replace(None);
    }

    /// Ends the answers that are under way, such as those of watches.
    pub fn end_answers(&self) {
        self.shared.ended.send_replace(());
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let fault = shared.fault.borrow().filter(|it| head.method == it.method && head.uri.path().ends_with(it.path_end));
    if let Some(Fault { refusal, .. }) = fault {
        if let Some(status) = refusal {
            return (status, [(header::RETRY_AFTER, Front::RETRY_AFTER)], "as requested").into_response();
        }
        shared.delayed.notify_one();
        shared.fault.subscribe().wait_for(Option::is_none).await.unwrap();
    }
    if let Some(version) = shared.version.get().filter(|_| head.uri.path() == "/version") {
        let real = shared.client.apiserver_version().await.unwrap();
        return serde_json::to_string(&Info { git_version: version.to_string(), ..real }).unwrap().into_response();
    }
    head.headers.remove(header::HOST);
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let mut ended = shared.ended.subscribe();
    let Ok(response) = shared.client.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let until_ended = async move { ended.changed().await };
    response.map(|body| Body::from_stream(Body::new(body).into_data_stream().take_until(until_ended)))
}
