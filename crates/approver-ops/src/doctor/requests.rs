//! What the cluster's present requests show.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;

use approver_core::cluster::{Read, SlimCsr};
use approver_core::csr::{CertificateSigningRequest, State};
use approver_core::text::{list, quote};
use approver_core::{ApiError, Approver, Kind, NodeState, Reason, Verdict};
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, ResourceExt};

use crate::CONCURRENCY;
use crate::finding::Finding;
use crate::output::count;

const PATIENCE: SignedDuration = SignedDuration::from_mins(1);
const WHY: &str = "`kube-approver check --pending` says why";

/// The names of the requests that have waited too long, by what should become of them.
#[derive(Default)]
struct Waiting {
    sound: Vec<String>,
    /// Sound ones that only we would approve, and do not in a dry run.
    unserved: Vec<String>,
    refused: BTreeMap<&'static str, Vec<String>>,
}

pub(super) async fn check(
    client: &Client,
    approver: &Approver,
    nodes: &HashMap<String, NodeState>,
    now: Timestamp,
    is_shadow: bool,
) -> Result<Vec<Finding>, ApiError> {
    let judge = async |read: Read<SlimCsr>| match read {
        Ok(SlimCsr(csr)) if has_waited(&csr, now) => {
            Ok::<_, ApiError>(Some((approver.evaluate(&csr, nodes).await, csr)))
        }
        _ => Ok(None),
    };
    let mut judged = pin!(SlimCsr::all(client).list().map_ok(judge).try_buffered(CONCURRENCY));
    let mut waiting = Waiting::default();
    while let Some(next) = judged.try_next().await? {
        let Some((decision, csr)) = next else { continue };
        let names = match (decision.verdict, decision.kind) {
            (Verdict::Ignore, _) => continue,
            (Verdict::Approve, Some(Kind::Serving)) if is_shadow => &mut waiting.unserved,
            (Verdict::Approve, _) => &mut waiting.sound,
            _ => waiting.refused.entry(decision.reason.code()).or_default(),
        };
        names.push(quote(&csr.name_any()));
    }
    Ok(waiting.findings())
}

fn has_waited(csr: &CertificateSigningRequest, now: Timestamp) -> bool {
    let age = csr.creation_timestamp().map(|time| now.duration_since(time.0));
    State::of(csr) == State::Pending && age.is_some_and(|age| age >= PATIENCE)
}

impl Waiting {
    fn findings(self) -> Vec<Finding> {
        let describe = |names: &[String], noun: &str| {
            format!("{} pending for over a minute: {}", count(names.len(), noun), list(names))
        };
        let mut findings = vec![match &self.sound[..] {
            [] => Finding::ok("request", "no request that should have been approved is waiting"),
            names => {
                let fix = "see that an approver runs, on this policy, and read its log";
                Finding::problem("request", describe(names, "sound request"), fix)
            }
        }];
        if !self.unserved.is_empty() {
            let message = describe(&self.unserved, "sound serving request");
            findings.push(Finding::warning("request", message, "they will be approved when the dry run ends"));
        }
        for (reason, names) in self.refused {
            let message = format!("{reason}: {}", describe(&names, "request"));
            let finding = if reason == Reason::UNAVAILABLE.code() { Finding::problem } else { Finding::warning };
            findings.push(finding("request", message, WHY));
        }
        findings
    }
}
