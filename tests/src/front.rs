//! A loopback HTTP server in front of the API server, which can refuse some calls and pass the rest.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use kube::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Cluster;
use crate::aws::serve;

struct Refusal {
    method: &'static str,
    path_end: &'static str,
    status: StatusCode,
}

struct Shared {
    /// With the approver's own rights.
    client: Client,
    refusal: Mutex<Option<Refusal>>,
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
        let own = cluster.account_kubeconfig("kube-approver").await;
        let client = Cluster::client(&own).await;
        let shared = Arc::new(Shared { client, refusal: Mutex::default(), ended: watch::Sender::new(()) });
        let (url, server) = serve(Router::new().fallback(pass_on).with_state(shared.clone())).await;
        let through =
            std::fs::read_to_string(own).unwrap().replace(&format!("https://127.0.0.1:{}", cluster.port), &url);
        Self { kubeconfig: cluster.scratch.write("front.kubeconfig", through), shared, _server: server }
    }

    /// From now on, refuses the calls of one method whose path ends like this.
    pub fn refuse(&self, method: &'static str, path_end: &'static str, status: u16) {
        *self.shared.refusal.lock().unwrap() = Some(Refusal { method, path_end, status: status.try_into().unwrap() });
    }

    /// Passes everything on again.
    pub fn recover(&self) {
        *self.shared.refusal.lock().unwrap() = None;
    }

    /// Ends the answers that are under way, such as those of watches.
    pub fn end_answers(&self) {
        self.shared.ended.send_replace(());
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    if let Some(Refusal { method, path_end, status }) = *shared.refusal.lock().unwrap()
        && head.method == method
        && head.uri.path().ends_with(path_end)
    {
        return (status, [(header::RETRY_AFTER, Front::RETRY_AFTER)], "as requested").into_response();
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
