//! The records' CRD, for an approver that runs with no chart.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Resource};
use tracing::info;

use crate::cluster::{self, ApiError};

/// The chart's own file. Its metadata lets a later release of the chart take the CRD over.
const DEFINITION: &str = include_str!("nodeidentities.yaml");

/// It is no error if somebody else has just done so.
pub(super) async fn create(client: &Client) -> Result<(), ApiError> {
    let request = http::Request::post(CustomResourceDefinition::url_path(&(), None))
        .header("Content-Type", "application/yaml")
        .body(DEFINITION.into())
        .map_err(kube::core::request::Error::BuildRequest);
    match cluster::send(client, cluster::CALL_DEADLINE, "create the CRD of NodeIdentity", request).await {
        Err(error) if error.is_conflict() => Ok(()),
        created => created.inspect(|()| info!("created the CRD of NodeIdentity")),
    }
}
