//! A client with the settings that a controller needs, whose failures to connect say to what.

use std::time::Duration;

use kube::client::ClientBuilder;
use kube::{Client, Config};
use tower::BoxError;
use tower::util::MapErrLayer;

use super::call::{CALL_DEADLINE, SILENCE_LIMIT};
use crate::text::{causes, printable};

/// Just inside a call's deadline, whose error could not name the server.
const CONNECT_DEADLINE: Duration = CALL_DEADLINE.saturating_sub(Duration::from_millis(500));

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
    let way = match &config.proxy_url {
        Some(proxy) => format!("{} (proxy {})", address(&config.cluster_url), address(proxy)),
        None => address(&config.cluster_url),
    };
    let explain = move |error: BoxError| -> BoxError {
        let cause = causes(&*error);
        format!("{way}: {cause}{}", advice(&cause)).into()
    };
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapErrLayer::new(explain)).build())
}

/// Without any password that the URL has.
fn address(url: &http::Uri) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    printable(&format!("{}{port}", url.host().unwrap_or_default()), 260)
}

/// kubectl trusts a server's certificate that is itself given as the authority, and rustls does not.
fn advice(cause: &str) -> &'static str {
    if ["UnknownIssuer", "CaUsedAsEndEntity"].iter().any(|it| cause.contains(it)) {
        "; the kubeconfig's certificate-authority must be the CA that signed the server's certificate, \
         and not that certificate itself"
    } else {
        ""
    }
}
