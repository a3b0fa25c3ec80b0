//! A client with the settings that a controller needs.

use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{ClientBuilder, ConfigExt};
use kube::{Client, Config};
use tower::layer::layer_fn;
use tower::{BoxError, ServiceBuilder};

use super::answers::Answers;
use super::call::{CALL_DEADLINE, SILENCE_LIMIT};
use super::server::Server;

/// Just inside a call's deadline, whose error could not name the server.
const CONNECT_DEADLINE: Duration = CALL_DEADLINE.saturating_sub(Duration::from_millis(500));
/// Between pings, and for an answer to one. A connection that has died silently is dropped before a Lease runs out.
const PING: Duration = Duration::from_secs(4);

/// A client for a [`Controller`](crate::Controller), or for anything else that writes verdicts.
///
/// It repeats no call by itself, as a verdict that was throttled must be judged again before it is sent again. It also
/// drops the idle connections that have died, each of which would cost a call its deadline.
pub fn deciding_client(mut config: Config) -> kube::Result<Client> {
    config.default_retry = false;
    client(config)
}

/// The same, but it keeps `config`'s own setting for repeating a call that was throttled.
pub fn client(mut config: Config) -> kube::Result<Client> {
    (config.read_timeout, config.reset_reader_on_write) = (Some(SILENCE_LIMIT), true);
    config.connect_timeout = Some(CONNECT_DEADLINE);
    let server = Server::of(&config);
    let answers = layer_fn(|inner| Answers { inner, server: server.clone() });
    Ok(ClientBuilder::try_from(config)?.with_layer(&answers).build())
}

/// A [`deciding_client`] for one of many clusters. It makes all its calls on one connection of HTTP/2, where kube's
/// client has a connection for each watch and each call at once, which is most of a small cluster's memory.
///
/// Through a proxy, it is kube's client after all.
pub fn multiplexing_client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return deciding_client(config);
    }
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_only();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|error| kube::Error::Service(BoxError::from(error)))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut tcp = legacy::connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
    connector.set_connect_timeout(Some(CONNECT_DEADLINE));
    connector.set_read_timeout(Some(SILENCE_LIMIT));
    connector.set_reset_reader_on_write(true);

    let mut pool = legacy::Client::builder(TokioExecutor::new());
    pool.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    pool.http2_keep_alive_interval(PING).http2_keep_alive_timeout(PING);
    let inner = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.build(connector));
    Ok(Client::new(Answers { inner, server: Server::of(&config) }, config.default_namespace))
}
