//! Just enough HTTPS for one request on each connection, with a real check of client certificates.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::Identity;

pub(super) struct Request {
    /// The last part of the path.
    pub(super) step: String,
    pub(super) query: String,
    pub(super) headers: HashMap<String, String>,
    pub(super) body: Vec<u8>,
    /// The client's certificate, if it showed one. A bad one fails the handshake.
    pub(super) peer: Option<Vec<u8>>,
}

/// A status, more header lines, and a body.
pub(super) struct Reply(pub(super) u16, pub(super) &'static str, pub(super) String);

pub(crate) fn acceptor(own: &Identity, client_root: &str) -> TlsAcceptor {
    let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(client_root.as_bytes()).unwrap()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated()
        .build()
        .unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients);
    let (certificate, key) =
        (CertificateDer::from_pem_slice(own.certificate.as_bytes()), PrivateKeyDer::from_pem_slice(own.key.as_bytes()));
    Arc::new(config.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap()).into()
}

/// Where `handle` gives no reply, the client is left waiting until it gives up.
pub(super) async fn serve(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    handle: impl FnOnce(&Request) -> Option<Reply>,
) -> io::Result<()> {
    let stream = acceptor.accept(stream).await?;
    let peer = stream.get_ref().1.peer_certificates().map(|chain| chain[0].to_vec());
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let target = head.split(' ').nth(1).unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers: HashMap<String, String> = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await?;

    let request =
        Request { step: path.rsplit('/').next().unwrap().to_owned(), query: query.to_owned(), headers, body, peer };
    let Some(Reply(status, headers, body)) = handle(&request) else { return stream.read_u8().await.map(drop) };
    let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes()).await?;
    stream.shutdown().await
}
