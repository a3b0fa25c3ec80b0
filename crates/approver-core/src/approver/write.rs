//! The one way out: the only place where a verdict is written to a CSR.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::judgement::VERDICT_LIFETIME;
use crate::cluster::{self, ApiError, Notice, too_slow};
use crate::records::NotRecorded;
use crate::request::authorship::signed;
use crate::{Approver, Decision, Reason, Verdict};

/// Short, because a client with `default_retry` sends a throttled write again until then, while the
/// facts behind it get older.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

/// Why a verdict is not in its CSR. It is never sent again: the request is judged afresh.
pub(crate) enum NotWritten {
    /// Its facts have aged or changed.
    Expired,
    /// Its record or its ticket could not be written.
    Unrecorded(ApiError),
    Failed(ApiError),
}

impl Approver {
    /// Writes an approval or a denial to exactly the version of the CSR that was judged. Any other decision has nothing
    /// to write.
    ///
    /// An approval goes on its machine's record first, and a bootstrap's name gets its ticket. Then `turn` is awaited, and what it gives is kept until the end.
    pub(crate) async fn write<T>(
        &self,
        client: &Client,
        judged: &CertificateSigningRequest,
        decision: &Decision,
        turn: impl Future<Output = Result<T, NotWritten>>,
    ) -> Result<(), NotWritten> {
        let type_ = match (decision.verdict, decision.approval) {
            (Verdict::Approve, Some(_)) => "Approved",
            (Verdict::Deny, _) => "Denied",
            _ => return Ok(()),
        };
        let expires = decision.write_by.ok_or(NotWritten::Expired)?;
        if decision.verdict == Verdict::Approve {
            tokio::try_join!(self.record(judged, decision, expires), self.give_ticket(decision, expires))?;
        }
        let crowded_out = |_| NotWritten::Failed(too_slow("write the verdicts before this one", VERDICT_LIFETIME));
        let _turn = timeout_at(expires, turn).await.map_err(crowded_out)??;
        if Instant::now() > expires {
            return Err(NotWritten::Expired);
        }
        patch(client, judged, type_, decision.reason, &decision.message).await.map_err(NotWritten::Failed)
    }

    async fn record(
        &self,
        judged: &CertificateSigningRequest,
        decision: &Decision,
        expires: Instant,
    ) -> Result<(), NotWritten> {
        let Some((records, grant)) = self.records().zip(decision.grant.as_ref()) else { return Ok(()) };
        match timeout_at(expires, Box::pin(records.expect(grant, judged, self.now()))).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(NotRecorded::Failed(error))) => Err(NotWritten::Unrecorded(error)),
            Ok(Err(NotRecorded::Changed)) => Err(NotWritten::Expired),
            Err(_) => Err(NotWritten::Unrecorded(too_slow("write a NodeIdentity", VERDICT_LIFETIME))),
        }
    }

    async fn give_ticket(&self, decision: &Decision, expires: Instant) -> Result<(), NotWritten> {
        let Some((tickets, node)) = self.tickets().zip(decision.joining()) else { return Ok(()) };
        let late = |_| too_slow("write the tickets", VERDICT_LIFETIME);
        timeout_at(expires, tickets.set(node, true)).await.map_err(late).flatten().map_err(NotWritten::Unrecorded)
    }
}

/// The Event that goes with a verdict, or with an audit of one.
pub(crate) fn notice(csr: &CertificateSigningRequest, reason: Reason, message: &str) -> Notice {
    Notice::new("kube-approver", csr, reason.code(), message).warning(reason != Reason::AUTO_APPROVED).once()
}

async fn patch(
    client: &Client,
    judged: &CertificateSigningRequest,
    type_: &str,
    reason: Reason,
    message: &str,
) -> Result<(), ApiError> {
    const ACTION: &str = "write a verdict to a CSR";
    // Without these the API server would apply the verdict to whatever has this name by now.
    let present = |field: Option<String>| field.filter(|value| !value.is_empty());
    let (Some(uid), Some(version)) = (present(judged.uid()), present(judged.resource_version())) else {
        return Err(ApiError::new(ACTION, None, "it has no uid or resourceVersion"));
    };

    let mut conditions = judged.status.as_ref().and_then(|status| status.conditions.clone()).unwrap_or_default();
    conditions.push(CertificateSigningRequestCondition {
        type_: type_.to_owned(),
        status: "True".to_owned(),
        reason: Some(reason.code().to_owned()),
        message: Some(signed(message)),
        last_update_time: Some(Time(Timestamp::now())),
        last_transition_time: None,
    });
    // A patch, because a replacement would also write back the labels and annotations of `judged`,
    // which the controller does not keep.
    let patch = Patch::Merge(json!({
        "metadata": {"uid": uid, "resourceVersion": version},
        "status": {"conditions": conditions},
    }));
    let csrs = Request::new(CertificateSigningRequest::url_path(&(), None));
    let request = csrs.patch_subresource("approval", &judged.name_any(), &PatchParams::default(), &patch);
    cluster::send(client, WRITE_DEADLINE, ACTION, request).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::testing::{Csr, no_nodes, verifier_fn};
    use crate::{Answer, Look, Purpose};

    /// Judges a CSR with this metadata, waits, and returns what is then sent to the API server.
    async fn sent(metadata: Value, purpose: Purpose<'_>, wait: Duration) -> Option<Value> {
        let seen = Arc::new(Mutex::new(None));
        let keep = seen.clone();
        let server = axum::Router::new().fallback(async move |body: String| *keep.lock() = body.parse().ok());
        let approver = Approver::new(verifier_fn(|_| Ok(Answer::proven(""))));
        let mut csr = Csr::bootstrap("a").build();
        csr.metadata = serde_json::from_value(metadata).unwrap();
        let decision = approver.judge(&csr, purpose).await;
        assert_eq!(decision.verdict, Verdict::Approve);
        tokio::time::advance(wait).await;
        let written = approver.write(&Client::new(server, "default"), &csr, &decision, async { Ok(()) }).await;
        assert_eq!(written.is_ok(), seen.lock().is_some());
        seen.lock().take()
    }

    fn stored() -> Value {
        json!({"name": "a", "uid": "u", "resourceVersion": "7"})
    }

    #[tokio::test(start_paused = true)]
    async fn a_verdict_names_the_version_that_was_judged_and_is_not_sent_without_one() {
        let (nodes, at_once) = (no_nodes(), Duration::ZERO);
        let verdict = Purpose::Verdict(&nodes, Look::First);
        let patch = sent(stored(), verdict, at_once).await.unwrap();
        assert_eq!(patch["metadata"], json!({"uid": "u", "resourceVersion": "7"}));
        for (field, value) in [("uid", Value::Null), ("uid", json!("")), ("resourceVersion", json!(""))] {
            let mut partial = stored();
            partial[field] = value;
            assert_eq!(sent(partial, verdict, at_once).await, None, "{field}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_verdict_that_has_aged_is_not_sent() {
        let nodes = no_nodes();
        for (age, is_sent) in [(VERDICT_LIFETIME, true), (VERDICT_LIFETIME + Duration::from_millis(1), false)] {
            assert_eq!(sent(stored(), Purpose::Verdict(&nodes, Look::First), age).await.is_some(), is_sent);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn what_was_judged_for_any_other_purpose_is_never_sent() {
        let nodes = no_nodes();
        for purpose in [
            Purpose::Forecast,
            Purpose::Audit(&nodes, Look::First),
            Purpose::Attribution(&nodes, Look::First),
            Purpose::Explanation(Some(&nodes)),
        ] {
            assert_eq!(sent(stored(), purpose, Duration::ZERO).await, None);
        }
    }
}
