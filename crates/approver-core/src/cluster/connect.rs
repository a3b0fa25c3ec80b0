//! A client with the settings that a controller needs.

use std::time::Duration;

use kube::client::ClientBuilder;
use kube::{Client, Config};
use tower::layer::layer_fn;

use super::answers::Answers;
use super::call::{CALL_DEADLINE, SILENCE_LIMIT};
use super::server::Server;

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
    let server = Server::of(&config);
    let answers = layer_fn(|inner| Answers { inner, server: server.clone() });
    Ok(ClientBuilder::try_from(config)?.with_layer(&answers).build())
}
