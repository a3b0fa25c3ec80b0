//! kubeadm's discovery: learns the cluster from `cluster-info`, and believes it only if the token signed it and the
//! server has a pinned CA. The token is never sent from here.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use approver_core::Invalid;
use approver_core::text::causes;
use http_body_util::{BodyExt, Limited};
use kube::config::Cluster;
use reqwest::{Body, Certificate, ClientBuilder, Url, redirect};

use super::cluster_info::{ClusterInfo, Pin};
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

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// It is worth another try.
    #[error("{0}")]
    Passing(String),
    #[error(transparent)]
    Lasting(anyhow::Error),
}

impl Discovery {
    /// The cluster's address and CAs, and nothing else of what the server said.
    pub(super) async fn cluster(&self) -> Result<Cluster, Failure> {
        let unverified = self.fetch(reqwest::Client::builder().tls_danger_accept_invalid_certs(true)).await?;
        let Token { id, secret } = &self.token;
        let Some(signature) = unverified.signature(id) else {
            return Err(Failure::Passing(format!(
                "cluster-info is not signed for the token {id}, which may have expired"
            )));
        };
        let (cluster, pinned) = unverified.check(signature, secret, &self.pins).map_err(Failure::Lasting)?;
        let pinned: Result<Vec<Certificate>, _> = pinned.iter().map(|der| Certificate::from_der(der)).collect();
        let pinned = pinned.map_err(|error| Failure::Lasting(error.into()))?;

        // Anyone with the token can sign, and anyone can copy the CA. Only the cluster has a certificate from it.
        let verified = self.fetch(reqwest::Client::builder().tls_certs_only(pinned)).await?;
        if verified.kubeconfig() != unverified.kubeconfig() {
            return Err(Failure::Lasting(anyhow!("cluster-info differs when it is read from the verified server")));
        }
        Ok(cluster)
    }

    async fn fetch(&self, client: ClientBuilder) -> Result<ClusterInfo, Failure> {
        let body = download(client.redirect(redirect::Policy::none()), &self.endpoint.0, "cluster-info").await?;
        let unlike = |_| Failure::Passing("could not read cluster-info: the answer is no ConfigMap".to_owned());
        serde_json::from_slice(&body).map_err(unlike)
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
