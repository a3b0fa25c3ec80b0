//! The one place where a verdict is written to a CSR.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{self, ApiError, Notice, too_slow};
use crate::records::NotRecorded;
use crate::request::authorship::signed;
use crate::rules::decision::Approval;
use crate::{Approver, Decision, Reason, Verdict};

/// A verdict that cannot be sent within this time is thrown away, as its facts are getting old.
const VERDICT_LIFETIME: Duration = Duration::from_secs(5);
/// Short, because a client with `default_retry` sends a throttled write again until then, while the
/// facts behind it get older.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

/// An approval or a denial that was reached a moment ago.
pub(crate) struct Conclusion<'a> {
    pub(crate) decision: &'a Decision,
    pub(crate) ruling: Ruling,
    pub(crate) expires: Instant,
}

/// What a conclusion writes.
#[derive(Clone, Copy)]
pub(crate) enum Ruling {
    Approved(Approval),
    Denied,
}

/// Why a verdict is not in its CSR. It is never sent again: the request is judged afresh.
pub(crate) enum NotWritten {
    /// Its facts have aged or changed.
    Expired,
    Unrecorded(ApiError),
    Failed(ApiError),
}

impl NotWritten {
    /// For a verdict that aged while the writes before it went unanswered.
    pub(crate) fn crowded_out() -> Self {
        Self::Failed(too_slow("write the verdicts before this one", VERDICT_LIFETIME))
    }
}

impl<'a> Conclusion<'a> {
    /// Call this as soon as the decision is made. A hold or an ignore has nothing to write.
    pub(crate) fn of(decision: &'a Decision) -> Option<Self> {
        let ruling = match decision.verdict {
            Verdict::Approve => Ruling::Approved(decision.approval?),
            Verdict::Deny => Ruling::Denied,
            Verdict::Hold | Verdict::Ignore => return None,
        };
        Some(Self { decision, ruling, expires: Instant::now() + VERDICT_LIFETIME })
    }

    /// Puts an approval on its machine's record, where there are records. That comes before its write.
    pub(crate) async fn record(
        self,
        approver: &Approver,
        judged: &CertificateSigningRequest,
    ) -> Result<Recorded<'a>, NotWritten> {
        if let (Verdict::Approve, Some(records), Some(grant)) =
            (self.decision.verdict, approver.records(), &self.decision.grant)
        {
            match timeout_at(self.expires, Box::pin(records.expect(grant, judged, approver.now()))).await {
                Ok(Ok(())) => {}
                Ok(Err(NotRecorded::Failed(error))) => return Err(NotWritten::Unrecorded(error)),
                Ok(Err(NotRecorded::Changed)) => return Err(NotWritten::Expired),
                Err(_) => return Err(NotWritten::Unrecorded(too_slow("write a NodeIdentity", VERDICT_LIFETIME))),
            }
        }
        Ok(Recorded(self))
    }
}

/// A conclusion that is ready to be written.
pub(crate) struct Recorded<'a>(Conclusion<'a>);

impl Recorded<'_> {
    pub(crate) async fn write(self, client: &Client, judged: &CertificateSigningRequest) -> Result<(), NotWritten> {
        let Conclusion { decision: Decision { reason, message, .. }, ruling, expires } = self.0;
        if Instant::now() > expires {
            return Err(NotWritten::Expired);
        }
        let type_ = match ruling {
            Ruling::Approved(_) => "Approved",
            Ruling::Denied => "Denied",
        };
        write(client, judged, type_, *reason, message).await.map_err(NotWritten::Failed)
    }
}

/// The Event that goes with a verdict, or with an audit of one.
pub(crate) fn notice(csr: &CertificateSigningRequest, reason: Reason, message: &str) -> Notice {
    Notice::new("kube-approver", csr, reason.code(), message).warning(reason != Reason::AUTO_APPROVED).once()
}

/// Approves exactly the version of the CSR that was judged, on your own word. It applies no rule, and no
/// [`Controller`](crate::Controller) or [`OneNode`](crate::OneNode) calls it.
///
/// If it has changed or been replaced since, the error [is a conflict](ApiError::is_conflict):
/// read it again and judge it again.
pub async fn approve(client: &Client, judged: &CertificateSigningRequest, message: &str) -> Result<(), ApiError> {
    write(client, judged, "Approved", Reason::AUTO_APPROVED, message).await
}

async fn write(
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

#[tokio::test(start_paused = true)]
async fn a_verdict_that_has_aged_is_not_sent() {
    let (client, csr) = (Client::new(axum::Router::new(), "default"), CertificateSigningRequest::default());
    let approver = Approver::new(crate::testing::verifier_fn(|_| Ok(crate::Answer::proven(""))));
    let decision = approver.review(&crate::testing::Csr::bootstrap("a").build(), None).await;
    for (age, has_aged) in [(VERDICT_LIFETIME, false), (VERDICT_LIFETIME + Duration::from_millis(1), true)] {
        let recorded = Recorded(Conclusion::of(&decision).unwrap());
        tokio::time::advance(age).await;
        assert_eq!(matches!(recorded.write(&client, &csr).await, Err(NotWritten::Expired)), has_aged);
    }
}
