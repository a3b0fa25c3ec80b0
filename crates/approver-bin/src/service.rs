//! What every long-running command has: probes, metrics, leader election and signals.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use approver_core::{Election, Invalid, Leadership};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::future::{self, Either};
use kube::Client;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub(crate) struct ServiceArgs {
    /// Act only while holding a Lease, so that replicas take turns
    #[arg(long)]
    pub(crate) leader_election: bool,

    /// The Lease's namespace [default: the pod's own, or the kubeconfig's]
    #[arg(long, value_name = "NAMESPACE")]
    pub(crate) leader_election_namespace: Option<String>,

    /// The Lease's name [default: kube-approver, or kube-approver-pki]
    #[arg(long, value_name = "NAME")]
    pub(crate) leader_election_id: Option<String>,

    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    metrics_bind_address: Bind,

    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    health_probe_bind_address: Bind,
}

#[derive(Clone, PartialEq, Eq)]
enum Bind {
    Nowhere,
    Everywhere(u16),
    At(String, u16),
}

impl FromStr for Bind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
            None if text == "0" => Ok(Self::Nowhere),
            Some(("", Ok(port))) => Ok(Self::Everywhere(port)),
            Some((host, Ok(port))) => Ok(Self::At(host.trim_matches(['[', ']']).to_owned(), port)),
            _ => Err(Invalid::new(text, "an address such as :8080 or 127.0.0.1:8080")),
        }
    }
}

impl Bind {
    async fn listen(&self, flag: &str) -> Result<Option<TcpListener>> {
        let (listener, port) = match *self {
            Self::Nowhere => return Ok(None),
            Self::At(ref host, port) => (TcpListener::bind((host.as_str(), port)).await, port),
            Self::Everywhere(port) => {
                let both = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
                (TcpListener::bind(&both[..]).await, port)
            }
        };
        listener.map(Some).with_context(|| format!("could not listen on port {port} ({flag})"))
    }
}

impl ServiceArgs {
    /// The election, if the flags ask for one, and the leadership to act under.
    pub(crate) fn election(&self, client: &Client, default_lease: &str) -> (Option<Election>, Leadership) {
        let election = self.leader_election.then(|| {
            let namespace = self.leader_election_namespace.as_deref().unwrap_or(client.default_namespace());
            Election::new(
                client.clone(),
                namespace,
                self.leader_election_id.as_deref().unwrap_or(default_lease),
                &replica(),
            )
        });
        let leadership = election.as_ref().map(Election::leadership).unwrap_or_default();
        (election, leadership)
    }

    /// Serves probes and metrics and campaigns while `work` runs. If a server dies, so does this.
    pub(crate) async fn host(
        &self,
        encode: impl Fn(&mut String) -> fmt::Result + Send + Sync + 'static,
        is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
        election: Option<Election>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let encode = Arc::new(encode);
        let metrics = Router::new().route("/metrics", get(move || future::ready(scrape(&*encode))));
        let readyz = move || {
            future::ready(if is_ready() {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "not synced\n")
            })
        };
        let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz));
        let routers = if self.metrics_bind_address == self.health_probe_bind_address {
            vec![("--metrics-bind-address", &self.metrics_bind_address, metrics.merge(probes))]
        } else {
            vec![
                ("--metrics-bind-address", &self.metrics_bind_address, metrics),
                ("--health-probe-bind-address", &self.health_probe_bind_address, probes),
            ]
        };

        let mut servers = JoinSet::new();
        for (flag, bind, router) in routers {
            if let Some(listener) = bind.listen(flag).await? {
                info!(address = %listener.local_addr()?, flag, "listening");
                servers.spawn(axum::serve(listener, router).into_future());
            }
        }
        let work = match election {
            Some(election) => Either::Left(election.during(work)),
            None => Either::Right(work),
        };
        tokio::select! {
            result = work => result,
            Some(_) = servers.join_next() => Err(anyhow!("a background task died: the HTTP server stopped")),
        }
    }
}

/// What a Lease calls this process.
pub(crate) fn replica() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "kube-approver".to_owned())
}

fn scrape(encode: impl Fn(&mut String) -> fmt::Result) -> Result<Response, StatusCode> {
    let mut text = String::new();
    encode(&mut text).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPENMETRICS)], text).into_response())
}

/// Resolves at SIGTERM or SIGINT, which are caught from this call on.
pub(crate) fn termination() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
