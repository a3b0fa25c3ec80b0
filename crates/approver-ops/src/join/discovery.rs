//! kubeadm's discovery: learns the cluster from `cluster-info`, and believes it only if the token signed it and the
//! server has a pinned CA. The token is never sent from here.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use approver_core::Invalid;
use approver_core::text::{causes, list};
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http_body_util::{BodyExt, Limited};
use kube::config::{Cluster, Kubeconfig};
use reqwest::{Body, Certificate, ClientBuilder, Url, redirect};
use serde::Deserialize;

use crate::{Error, bad_input};

const DEADLINE: Duration = Duration::from_secs(10);
/// Twice what a ConfigMap can hold.
const MAX_BYTES: usize = 2 << 20;

/// A bootstrap token. No message quotes one.
#[derive(Clone)]
pub struct Token {
    id: String,
    secret: String,
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_part =
            |part: &str, length| part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
        match text.trim().split_once('.') {
            Some((id, secret)) if is_part(id, 6) && is_part(secret, 16) => {
                Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(Error::of(bad_input("the token is not like abcdef.0123456789abcdef"))),
        }
    }
}

impl Token {
    pub(super) fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// `jws` is a detached JSON Web Signature, which can only be HS256.
    fn has_signed(&self, content: &str, jws: &str) -> bool {
        let Some((header, signature)) = jws.split_once("..") else { return false };
        let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(content));
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        BASE64_URL_SAFE_NO_PAD.decode(signature).is_ok_and(|tag| hmac::verify(&key, signed.as_bytes(), &tag).is_ok())
    }
}

/// The SHA-256 of a CA's public key. It reads from `sha256:HEX`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin(String);

impl FromStr for Pin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pin = text.trim().to_ascii_lowercase();
        let is_sound = pin.strip_prefix("sha256:").is_some_and(|hex| hex::decode(hex).is_ok_and(|it| it.len() == 32));
        is_sound.then_some(Self(pin)).ok_or_else(|| Invalid::new(text, "sha256: and 64 hexadecimal digits"))
    }
}

impl Pin {
    fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        Some(Self(format!("sha256:{}", hex::encode(digest::digest(&digest::SHA256, parsed.public_key().raw)))))
    }
}

/// An API server's `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Endpoint(Url);

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = Url::parse(&format!("https://{text}/api/v1/namespaces/kube-public/configmaps/cluster-info")).ok();
        let url = url.filter(|_| has_port && !text.contains(['/', '@', '?', '#']));
        url.map(Self).ok_or_else(|| Invalid::new(text, "HOST:PORT, such as 10.0.0.10:6443"))
    }
}

pub(super) struct Discovery {
    pub(super) endpoint: Endpoint,
    pub(super) token: Token,
    pub(super) pins: Vec<Pin>,
}

pub(super) enum Failure {
    /// It is worth another try.
    Passing(String),
    Lasting(anyhow::Error),
}

#[derive(Deserialize)]
struct ConfigMap {
    data: HashMap<String, String>,
}

impl Discovery {
    /// The cluster's address and CAs, and nothing else of what the server said.
    pub(super) async fn cluster(&self) -> Result<Cluster, Failure> {
        let mut unverified = self.fetch(reqwest::Client::builder().tls_danger_accept_invalid_certs(true)).await?;
        let content = unverified.remove("kubeconfig").unwrap_or_default();
        let Some(jws) = unverified.get(&format!("jws-kubeconfig-{}", self.token.id)) else {
            let id = &self.token.id;
            return Err(Failure::Passing(format!(
                "cluster-info is not signed for the token {id}, which may have expired"
            )));
        };
        let (cluster, pinned) = self.check(&content, jws).map_err(Failure::Lasting)?;

        // Anyone with the token can sign, and anyone can copy the CA. Only the cluster has a certificate from it.
        let verified = self.fetch(reqwest::Client::builder().tls_certs_only(pinned)).await?;
        if verified.get("kubeconfig") != Some(&content) {
            return Err(Failure::Lasting(anyhow!("cluster-info differs when it is read from the verified server")));
        }
        Ok(cluster)
    }

    /// Also returns the CAs that are pinned. A forger could add their own beside those.
    fn check(&self, content: &str, jws: &str) -> Result<(Cluster, Vec<Certificate>)> {
        ensure!(
            self.token.has_signed(content, jws),
            "the signature of cluster-info is not this token's: the token is mistyped, or the server is not the cluster"
        );
        let clusters = Kubeconfig::from_yaml(content).ok().map(|it| <[_; 1]>::try_from(it.clusters));
        let cluster = clusters.and_then(|it| it.ok()?.into_iter().next()?.cluster);
        let Cluster { server, certificate_authority_data, .. } =
            cluster.context("cluster-info does not name one cluster")?;
        ensure!(server.as_ref().is_some_and(|it| it.starts_with("https://")), "cluster-info names no https:// server");

        let bundle = certificate_authority_data.as_ref().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let authorities = bundle.and_then(|bundle| pem::parse_many(bundle).ok()).unwrap_or_default();
        let with_pins =
            Vec::from_iter(authorities.iter().filter_map(|it| Some((Pin::of(it.contents())?, it.contents()))));
        let pinned = with_pins.iter().filter(|(pin, _)| self.pins.contains(pin));
        let pinned: Vec<Certificate> = pinned.map(|(_, der)| Certificate::from_der(der)).collect::<Result<_, _>>()?;
        ensure!(
            !pinned.is_empty(),
            "no CA in cluster-info has a pinned hash (it has {}): the hash is wrong, or the server is not the cluster",
            list(with_pins.iter().map(|(pin, _)| &pin.0))
        );
        Ok((Cluster { server, certificate_authority_data, ..Default::default() }, pinned))
    }

    async fn fetch(&self, client: ClientBuilder) -> Result<HashMap<String, String>, Failure> {
        let body = download(client.redirect(redirect::Policy::none()), &self.endpoint.0, "cluster-info").await?;
        let unlike = |_| Failure::Passing("could not read cluster-info: the answer is no ConfigMap".to_owned());
        serde_json::from_slice(&body).map(|map: ConfigMap| map.data).map_err(unlike)
    }
}

/// The error names the server alone, as the rest of a URL may be a secret.
pub(super) async fn download(client: ClientBuilder, url: &Url, what: &str) -> Result<Vec<u8>, Failure> {
    let read = async {
        let response = async { client.timeout(DEADLINE).build()?.get(url.clone()).send().await?.error_for_status() };
        let body = Body::from(response.await.map_err(reqwest::Error::without_url)?);
        let body = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| match error.downcast() {
            Ok(error) => reqwest::Error::without_url(*error).into(),
            Err(_) => anyhow!("it is over 2 MiB"),
        });
        anyhow::Ok(body?.to_bytes().into())
    };
    let server = url.origin().ascii_serialization();
    read.await.map_err(|error| Failure::Passing(format!("could not read {what}: {server}: {}", causes(error.as_ref()))))
}
