//! `GetCallerIdentity`: presigned on the node, shown to STS by the approver, and asked of ourselves.

use std::sync::OnceLock;
use std::time::SystemTime;

use approver_core::Unavailable;
use approver_core::csr::{self, CertificateSigningRequest};
use approver_core::text::causes;
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_types::service_config::ServiceConfigKey;
use futures::FutureExt;
use http_body_util::{BodyExt, Limited};
use reqwest::Body;
use reqwest::redirect::Policy;
use serde::Deserialize;
use tokio::time::timeout;

use super::failure::{ATTEMPT_DEADLINE, Failure, Operation, WholeAnswers, check_whole};
use super::metrics::Metrics;
use super::service::{Budget, Service};
use crate::attestation::{self, MAX_AGE};
use crate::ids::is_account;
use crate::{Attestation, Caller, ClusterId};

const GET_CALLER_IDENTITY: Operation = Operation { service: "sts", name: "GetCallerIdentity" };
/// These calls cannot be batched, and count against STS's much larger quota.
const BUDGET: Budget = Budget { per_second: 50, burst: 100, in_flight: 16 };
const NO_ENDPOINT: &str = "there is no region, or it has no such STS endpoint";
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// Attaches to `csr` the proof that whoever holds `credentials` asks for it, in this cluster.
///
/// Nothing is sent. The STS host is signed too, so `config` must give one of the approver's
/// regions, and the same endpoint for it. The proof is good for 15 minutes.
pub fn attest(
    csr: &mut CertificateSigningRequest,
    cluster: &ClusterId,
    config: &SdkConfig,
    credentials: Credentials,
) -> Result<(), Unavailable> {
    let presign = || -> Result<String, Box<dyn std::error::Error>> {
        let headers = attestation::headers(cluster, &csr::sha256(csr).ok_or("the request is not PEM")?);
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(MAX_AGE.unsigned_abs());
        let identity = credentials.into();
        let region = config.region().ok_or("there is no region")?.as_ref();
        let params = SigningParams::builder().identity(&identity).region(region).name("sts").time(SystemTime::now());

        let call = "Action=GetCallerIdentity&Version=2011-06-15".to_owned();
        let url = format!("{}/?{call}", endpoint(config).ok_or(NO_ENDPOINT)?);
        let headers = headers.iter().map(|(name, value)| (*name, value.as_str()));
        let request = SignableRequest::new("GET", url, headers, SignableBody::Bytes(&[]))?;
        let (signed, _) = sign(request, &params.settings(settings).build()?.into())?.into_parts();
        Ok(form_urlencoded::Serializer::for_suffix(call, 0).extend_pairs(signed.params()).finish())
    };
    let query = presign().map_err(|error| Unavailable::new(format!("could not sign the attestation: {error}")))?;
    csr.metadata.annotations.get_or_insert_default().insert(Attestation::ANNOTATION.to_owned(), query);
    Ok(())
}

/// The account that `config`'s credentials belong to. This needs no permission.
pub async fn own_account(config: &SdkConfig) -> Result<String, Unavailable> {
    let ask = async {
        let sts = aws_sdk_sts::config::Builder::from(config).interceptor(WholeAnswers).build();
        let call = aws_sdk_sts::Client::from_conf(sts).get_caller_identity().send();
        let identity = timeout(ATTEMPT_DEADLINE, call).await.map_err(|_| Failure::TimedOut)??;
        identity.account.filter(|account| is_account(account)).ok_or(Failure::not_understood(200))
    };
    ask.await.map_err(|failure| failure.explain(GET_CALLER_IDENTITY))
}

/// An endpoint set in code, then `AWS_ENDPOINT_URL_STS` and its like, then what the SDK's rules give the region.
fn endpoint(config: &SdkConfig) -> Option<String> {
    let key =
        ServiceConfigKey::builder().service_id("STS").env("AWS_ENDPOINT_URL").profile("endpoint_url").build().ok();
    let for_sts = key
        .filter(|_| !config.get_origin("endpoint_url").is_client_config())
        .and_then(|key| config.service_config()?.load_config(key));
    if let Some(url) = for_sts.as_deref().or(config.endpoint_url()) {
        return Some(url.trim_end_matches('/').to_owned());
    }
    let params = Params::builder().region(config.region()?.as_ref());
    let params = params.set_use_fips(config.use_fips()).set_use_dual_stack(config.use_dual_stack()).build().ok()?;
    // The rules are a table, so their answer is ready at once.
    let resolved = DefaultResolver::new().resolve_endpoint(&params).now_or_never()?.ok()?;
    Some(resolved.url().to_owned())
}

pub(super) struct Sts {
    endpoint: Option<String>,
    /// Made at the first attestation, as it loads the system's roots.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    service: Service,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    get_caller_identity_result: Option<Identity>,
    error: Option<ReplyError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Identity {
    arn: String,
}

/// Its message is left unread: STS quotes the request there.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ReplyError {
    code: String,
}

impl Sts {
    pub(super) fn new(config: &SdkConfig, metrics: Metrics) -> Self {
        Self { endpoint: endpoint(config), http: OnceLock::new(), service: Service::new(&BUDGET, metrics) }
    }

    pub(super) async fn caller(&self, attestation: &Attestation) -> Result<Caller, Unavailable> {
        let mut permit = self.service.permit().await;
        let caller = self.service.call(&mut permit, GET_CALLER_IDENTITY, || self.ask(attestation)).await;
        caller.map_err(|failure| failure.explain(GET_CALLER_IDENTITY))
    }

    async fn ask(&self, attestation: &Attestation) -> Result<Caller, Failure> {
        let endpoint = self.endpoint.as_ref().ok_or_else(|| Failure::Lasting(NO_ENDPOINT.to_owned()))?;
        let http = self.http.get_or_init(|| reqwest::Client::builder().redirect(Policy::none()).build());
        let http = http.as_ref().map_err(|error| Failure::Lasting(causes(error)))?;
        let mut request = http.get(format!("{endpoint}/?{}", attestation.query()));
        for (name, value) in attestation.headers() {
            request = request.header(*name, value);
        }

        // The URL holds the proof.
        let passing = |error: reqwest::Error| Failure::Passing(causes(&error.without_url()));
        let response = request.send().await.map_err(passing)?;
        let status = response.status().as_u16();
        let body = Limited::new(Body::from(response), MAX_REPLY_BYTES).collect().await.map_err(|error| {
            error.downcast().map_or_else(|_| Failure::Lasting("its answer is too long".to_owned()), |it| passing(*it))
        })?;
        let body = body.to_bytes();
        let whole = check_whole(&body).ok().and_then(|()| quick_xml::de::from_reader(&body[..]).ok());
        let reply: Reply = whole.unwrap_or_default();
        let code = reply
            .error
            .map(|error| error.code)
            .filter(|code| code.len() <= 48 && code.bytes().all(|b| b.is_ascii_alphabetic()));
        match (status, reply.get_caller_identity_result, code) {
            (200, Some(identity), None) => Ok(Caller::Arn(identity.arn)),
            (_, _, Some(code)) if Failure::is_throttling(&code) => Err(Failure::Throttled),
            (429, ..) => Err(Failure::Throttled),
            (400..500, _, Some(code)) => Ok(Caller::Refused(code)),
            (300..400, ..) => Err(Failure::Lasting("it answered with a redirect, which is never followed".to_owned())),
            (status, ..) => Err(Failure::not_understood(status)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_is_the_regions_own_unless_one_is_set() {
        let in_region = |region| SdkConfig::builder().region(aws_config::Region::new(region));
        assert_eq!(endpoint(&in_region("eu-west-1").build()).unwrap(), "https://sts.eu-west-1.amazonaws.com");
        assert_eq!(endpoint(&in_region("cn-north-1").build()).unwrap(), "https://sts.cn-north-1.amazonaws.com.cn");
        assert_eq!(endpoint(&in_region("us-iso-east-1").build()).unwrap(), "https://sts.us-iso-east-1.c2s.ic.gov");
        assert_eq!(
            endpoint(&in_region("us-east-2").use_fips(true).build()).unwrap(),
            "https://sts-fips.us-east-2.amazonaws.com"
        );
        assert_eq!(
            endpoint(&in_region("eu-west-1").endpoint_url("http://127.0.0.1:1/").build()).unwrap(),
            "http://127.0.0.1:1"
        );
    }
}
