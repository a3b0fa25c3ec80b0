//! The API server at the other end of a client, and the certificate that it shows.

use std::fmt;
use std::sync::Arc;

use http::Uri;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use kube::{Client, Config};
use tokio::io::AsyncWriteExt;
use tower::{BoxError, Service, ServiceExt};

use super::call::{ApiError, call};
use crate::text::printable;

const ACTION: &str = "read the API server's certificate";

/// How to reach an API server, without the credentials.
///
/// A [`client`](super::client) puts an `Arc` of this into each response's extensions, so that an approver can learn the
/// names in that server's certificate. A client with a stack of its own must do the same.
#[derive(derive_more::Debug)]
#[debug("{}", self)]
pub struct Server(Config);

impl Server {
    /// The one that `config` is for.
    pub fn of(config: &Config) -> Arc<Self> {
        let mut config = config.clone();
        config.auth_info = AuthInfo::default();
        Arc::new(Self(config))
    }

    /// The DER of the certificate that a client's server shows now. Over plain HTTP there is none.
    pub(crate) async fn certificate(client: &Client) -> Result<Option<Vec<u8>>, ApiError> {
        let ask = async {
            let request = http::Request::get("/version").body(Body::empty()).map_err(kube::Error::HttpError)?;
            let (head, body) = client.send(request).await?.into_parts();
            body.collect_bytes().await?;
            let unknown = || "make the client with approver_core::cluster::deciding_client".into();
            let server = head.extensions.get::<Arc<Self>>().ok_or_else(unknown).map_err(kube::Error::Service)?;
            server.connect().await.map_err(kube::Error::Service)
        };
        call(ACTION, ask).await
    }

    /// kube shows nobody its own connections, so this makes another in the same way.
    async fn connect(&self) -> Result<Option<Vec<u8>>, BoxError> {
        let (config, mut tcp) = (&self.0, HttpConnector::new());
        tcp.enforce_http(false);
        match config.proxy_url.clone() {
            _ if config.cluster_url.scheme_str() != Some("https") => Ok(None),
            None => self.shake_hands(tcp).await,
            Some(proxy) if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) => {
                self.shake_hands(SocksV5::new(proxy, tcp)).await
            }
            Some(proxy) => {
                let parsed = Matcher::builder().all(proxy.to_string()).build().intercept(&config.cluster_url);
                let password = parsed.and_then(|proxy| proxy.basic_auth().cloned());
                let tunnel = Tunnel::new(proxy, config.rustls_https_connector_with_connector(tcp)?);
                self.shake_hands(password.into_iter().fold(tunnel, Tunnel::with_auth)).await
            }
        }
    }

    async fn shake_hands<C>(&self, way: C) -> Result<Option<Vec<u8>>, BoxError>
    where
        C: Service<Uri, Future: Send + 'static, Error: Into<BoxError>>,
        C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    {
        let stream = self.0.rustls_https_connector_with_connector(way)?.oneshot(self.0.cluster_url.clone()).await?;
        let MaybeHttpsStream::Https(stream) = stream else { return Ok(None) };
        let mut stream = stream.into_inner();
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
        _ = stream.shutdown().await;
        Ok(Some(shown.ok_or("it showed none")?))
    }
}

/// Its address and that of any proxy, without any password that their URLs have.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |url: &Uri| {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            printable(&format!("{}{port}", url.host().unwrap_or_default()), 260)
        };
        f.write_str(&address(&self.0.cluster_url))?;
        self.0.proxy_url.iter().try_for_each(|proxy| write!(f, " (proxy {})", address(proxy)))
    }
}
