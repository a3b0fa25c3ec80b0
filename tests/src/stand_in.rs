//! The API server in memory, on a loopback port with TLS, for where more clusters are needed than real ones would fit.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::serve::Listener;
use fakes::api_server::ApiServer;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::Ca;
use crate::cluster::kubeconfig;
use crate::outside_ca::acceptor;
use crate::proxy::background;

/// It takes any credential.
pub struct StandIn {
    /// What it serves.
    pub api: ApiServer,
    /// The text of a kubeconfig for it.
    pub kubeconfig: String,
    hangs: Arc<AtomicBool>,
    _server: JoinSet<()>,
}

impl StandIn {
    /// Starts one with a certificate of `ca`.
    pub async fn start(ca: &Ca) -> Self {
        let (tcp, root) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), ca.identity().certificate);
        let kubeconfig = kubeconfig(tcp.local_addr().unwrap().port(), &root, "any");
        let (api, hangs) = (ApiServer::default(), Arc::<AtomicBool>::default());
        let (served, is_hanging) = (api.clone(), hangs.clone());
        let answer = async move |method, uri, body| match is_hanging.load(Relaxed) {
            true => pending().await,
            false => served.answer(method, uri, body).await,
        };
        let mut tls = ServerConfig::clone(acceptor(&ca.loopback_server(), &root).config());
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let serve = axum::serve(Tls(tcp, Arc::new(tls).into()), Router::new().fallback(answer));
        Self { api, kubeconfig, hangs, _server: background(async { serve.await.unwrap() }) }
    }

    /// From now on it takes connections, and answers nothing.
    pub fn hang(&self) {
        self.hangs.store(true, Relaxed);
        self.api.silence_open_watches();
    }
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            let (tcp, _) = self.0.accept().await.unwrap();
            if let Ok(stream) = async { tcp.set_nodelay(true).and(self.1.accept(tcp).await) }.await {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
