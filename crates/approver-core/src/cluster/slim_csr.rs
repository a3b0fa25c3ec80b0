//! A CSR, read only for the fields that judging needs.
//!
//! The rest is most of their size, and holds times that their authors choose. The API server stores
//! those up to the end of the year 9999, which is later than a [`Timestamp`] goes.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequestCondition, CertificateSigningRequestSpec, CertificateSigningRequestStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use serde::Deserialize;

use super::Objects;
use crate::request::csr::{ANNOTATION_PREFIX, CertificateSigningRequest};
use crate::request::pkcs10::{MAX_PEM_BYTES, OVERSIZED};

/// A CSR with no labels, no managed fields and only our own annotations. Of a request that is too
/// large to be read it keeps just that fact.
#[derive(Debug, Deserialize)]
#[serde(from = "WireCsr")]
pub struct SlimCsr(pub CertificateSigningRequest);

impl SlimCsr {
    /// The cluster's CSRs.
    pub fn all(client: &Client) -> Objects<Self> {
        Objects::of(Api::<CertificateSigningRequest>::all(client.clone()))
    }

    /// Those of one signer. Field selectors have no OR.
    pub fn of_signer(client: &Client, signer: &str) -> Objects<Self> {
        Self::all(client).fields(&format!("spec.signerName={signer}"))
    }
}

#[derive(Deserialize)]
struct WireCsr {
    metadata: Option<CsrMetadata>,
    spec: Option<CertificateSigningRequestSpec>,
    status: Option<CsrStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsrMetadata {
    name: Option<String>,
    generate_name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct CsrStatus {
    certificate: Option<ByteString>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    message: Option<String>,
    last_update_time: Option<String>,
    last_transition_time: Option<String>,
}

impl From<WireCsr> for SlimCsr {
    fn from(WireCsr { metadata, spec, status }: WireCsr) -> Self {
        let CsrMetadata { name, generate_name, uid, resource_version, creation_timestamp, annotations } =
            metadata.unwrap_or_default();
        let (mut spec, mut annotations) = (spec.unwrap_or_default(), annotations.unwrap_or_default());
        if spec.request.0.len() > MAX_PEM_BYTES {
            spec.request.0 = OVERSIZED.to_vec();
            annotations.clear();
        }
        annotations.retain(|key, _| key.starts_with(ANNOTATION_PREFIX));
        let annotations = Some(annotations).filter(|annotations| !annotations.is_empty());
        let metadata = ObjectMeta {
            name,
            generate_name,
            uid,
            resource_version,
            creation_timestamp,
            annotations,
            ..Default::default()
        };
        let status = status.map(|CsrStatus { certificate, conditions }| CertificateSigningRequestStatus {
            certificate,
            conditions: conditions.map(|conditions| conditions.into_iter().map(Into::into).collect()),
        });
        Self(CertificateSigningRequest { metadata, spec, status })
    }
}

impl From<Condition> for CertificateSigningRequestCondition {
    fn from(Condition { r#type, status, reason, message, last_update_time, last_transition_time }: Condition) -> Self {
        // No rule reads these, and the API server fills in those that a write leaves out.
        let time = |text: Option<String>| text?.parse().ok().map(Time);
        let (last_update_time, last_transition_time) = (time(last_update_time), time(last_transition_time));
        Self { type_: r#type, status, reason, message, last_update_time, last_transition_time }
    }
}
