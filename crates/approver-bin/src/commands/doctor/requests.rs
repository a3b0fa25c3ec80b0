//! What the cluster's present requests show.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;

use approver_aws::Policy;
use approver_core::cluster::{Read, SlimCsr};
use approver_core::csr::{CertificateSigningRequest, State};
use approver_core::text::{list, quote};
use approver_core::{ApiError, Approver, Kind, NodeState, Reason, Verdict};
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, ResourceExt};

use super::finding::Finding;
use crate::commands::check::CONCURRENCY;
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
    policy: &Policy,
    is_shadow: bool,
) -> Result<Vec<Finding>, ApiError> {
    let judge = async |read: Read<SlimCsr>| {
        let Ok(SlimCsr(csr)) = read else { return Ok(None) };
        let decision = match (has_waited(&csr), arn(&csr).is_some_and(|arn| !policy.trusts(arn))) {
            (true, _) => approver.evaluate(&csr, nodes).await,
            (_, true) => approver.review(&csr, None).await,
            _ => return Ok(None),
        };
        Ok::<_, ApiError>(Some((csr, decision)).filter(|(_, decision)| decision.verdict != Verdict::Ignore))
    };
    let mut judged = pin!(SlimCsr::all(client).list().map_ok(judge).try_buffered(CONCURRENCY));
    let (mut waiting, mut roles) = (Waiting::default(), BTreeSet::new());
    while let Some(next) = judged.try_next().await? {
        let Some((csr, decision)) = next else { continue };
        roles.extend(arn(&csr).filter(|arn| !policy.trusts(arn)).map(role_of));
        let names = match (decision.verdict, decision.kind) {
            _ if !has_waited(&csr) => continue,
            (Verdict::Approve, Some(Kind::Serving)) if is_shadow => &mut waiting.unserved,
            (Verdict::Approve, _) => &mut waiting.sound,
            _ => waiting.refused.entry(decision.reason.code()).or_default(),
        };
        names.push(quote(&csr.name_any()));
    }
    Ok(waiting.findings().into_iter().chain(check_roles(&roles, policy)).collect())
}

fn has_waited(csr: &CertificateSigningRequest) -> bool {
    let age = csr.creation_timestamp().map(|time| Timestamp::now().duration_since(time.0));
    State::of(csr) == State::Pending && age.is_some_and(|age| age >= PATIENCE)
}

fn arn(csr: &CertificateSigningRequest) -> Option<&str> {
    Some(csr.spec.extra.as_ref()?.get(Kind::TOKEN_EXTRA)?.first()?)
}

/// A session's ARN, less the session's name.
fn role_of(arn: &str) -> String {
    quote(arn.rsplit_once('/').map_or(arn, |(role, _)| role))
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

fn check_roles(roles: &BTreeSet<String>, policy: &Policy) -> Option<Finding> {
    let message = format!("recent requests come from {}, which aws.nodeRoles does not list", list(roles));
    let fix = "add the role to aws.nodeRoles if it is your nodes' and trusts only EC2";
    // With no roles at all, a node's username and an instance username pass unchecked.
    let finding = if policy.node_roles.is_empty() { Finding::warning } else { Finding::problem };
    (!roles.is_empty()).then(|| finding("role", message, fix))
}
