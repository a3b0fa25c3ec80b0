//! Whether a record can be written. A right is not enough: admission may refuse the write, or keep it waiting.

use std::time::Duration;

use approver_core::identity::{NodeIdentity, NodeIdentitySpec};
use approver_core::{ApiError, cluster};
use kube::api::PostParams;
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::timeout;

use super::rights::Subject;
use crate::finding::Finding;

/// The time that the approver has for an approval and its record.
const PATIENCE: Duration = Duration::from_secs(5);

/// Tries the two writes as dry runs, as the approver's service account where that is known.
pub(super) async fn check(
    client: &Client,
    subject: &Subject<'_>,
    stored: Option<&NodeIdentity>,
) -> Result<Vec<Finding>, ApiError> {
    // The check of its rights has said so.
    if !subject.may_write_records(client).await? {
        return Ok(Vec::new());
    }
    let Some(impersonation) = subject.as_record_writer(client).await? else {
        let message = "no write of a record was tried, as you may neither make one nor impersonate the approver";
        return Ok(vec![Finding::warning("identity", message, "run doctor as a cluster admin")]);
    };
    let (records, trial) =
        (Request::new(NodeIdentity::url_path(&(), None)), PostParams { dry_run: true, ..Default::default() });
    let mut new =
        NodeIdentity::new("doctor.trial", stored.map_or_else(NodeIdentitySpec::default, |it| it.spec.clone()));
    new.spec.certificates.clear();
    let body = |record: &NodeIdentity| json!(record).to_string().into_bytes();
    let writes =
        [Some(records.create(&trial, body(&new))), stored.map(|it| records.replace(&it.name_any(), &trial, body(it)))];

    for request in writes.into_iter().flatten() {
        let write = async {
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            request.headers_mut().extend(impersonation.clone());
            client.request_text(request).await
        };
        let cause = match timeout(PATIENCE, cluster::call("write a NodeIdentity", write)).await {
            Ok(Ok(_)) => continue,
            // The approver has written or deleted it since it was read.
            Ok(Err(error)) if error.is_conflict() || error.is_not_found() => continue,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("a write of a NodeIdentity got no answer in {} s", PATIENCE.as_secs()),
        };
        let fix = "let the approver write nodeidentities past every admission policy and webhook";
        return Ok(vec![Finding::problem("identity", format!("no node can join or renew: {cause}"), fix)]);
    }
    Ok(Vec::new())
}
