//! The protocol of Kyma's Connector Service.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::authority::{Authority, Issued, Terms};
use super::http::{Https, bad_reply, decode, server_url};
use crate::certificate::to_pem;
use crate::subject::Subject;
use crate::{Certificate, Error};

pub(super) struct Connector;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SigningInfo {
    csr_url: String,
    api: Api,
    certificate: Wanted,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Api {
    info_url: String,
}

#[derive(Deserialize)]
struct ManagementInfo {
    urls: Urls,
    certificate: Wanted,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Urls {
    renew_cert_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Wanted {
    subject: String,
    key_algorithm: String,
}

/// Each is base64 of PEM text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signed {
    crt: String,
    client_crt: String,
    ca_crt: String,
}

impl Wanted {
    fn terms(self, https: &Https, submit_url: &str, management_url: &str) -> Result<Terms, Error> {
        let rsa_bits = self
            .key_algorithm
            .strip_prefix("rsa")
            .and_then(|bits| bits.parse().ok())
            .filter(|bits| [2048, 3072, 4096].contains(bits));
        Ok(Terms {
            subject: Subject::parse(&self.subject)
                .map_err(|_| bad_reply("the server's subject is malformed; expected O=a,OU=b,L=c,ST=d,C=DE,CN=e"))?,
            sans: None,
            rsa_bits: rsa_bits
                .ok_or_else(|| bad_reply("the server's key-algorithm is not rsa2048, rsa3072 or rsa4096"))?,
            submit_url: https.follow(submit_url)?.into(),
            // Its host is checked when it is used. The token is spent by now, and the spec can be mended later.
            management_url: server_url(management_url)?.into(),
        })
    }
}

#[async_trait]
impl Authority for Connector {
    async fn first_terms(&self, https: &Https) -> Result<Terms, Error> {
        let mut url = https.base.clone();
        url.query_pairs_mut().extend_pairs(https.token.iter().map(|token| ("token", token)));
        let info: SigningInfo = https.json(https.client.get(url)).await?;
        info.certificate.terms(https, &info.csr_url, &info.api.info_url)
    }

    async fn next_terms(&self, https: &Https, management_url: &str, _: &Certificate) -> Result<Terms, Error> {
        let info: ManagementInfo = https.json(https.client.get(https.follow(management_url)?)).await?;
        info.certificate.terms(https, &info.urls.renew_cert_url, management_url)
    }

    async fn submit(&self, https: &Https, terms: &Terms, request: &[u8]) -> Result<Issued, Error> {
        let body = json!({"csr": BASE64_STANDARD.encode(to_pem("CERTIFICATE REQUEST", request))});
        let signed: Signed = https.json(https.client.post(https.follow(&terms.submit_url)?).json(&body)).await?;
        let read = |field: &str, text: &str| {
            Certificate::from_pem(&decode(field, text.as_bytes())?)
                .map_err(|error| bad_reply(format!("{field}: {error}")))
        };
        let mut certificates = read("clientCrt", &signed.client_crt)?;
        certificates.extend(read("crt", &signed.crt)?.into_iter().filter(|certificate| certificate.is_ca));
        Ok(Issued { certificates, authorities: read("caCrt", &signed.ca_crt)? })
    }
}
