//! Whether the cluster's requests come from IAM roles that the policy does not know.

use std::collections::BTreeSet;
use std::pin::pin;

use approver_aws::Policy;
use approver_core::cluster::SlimCsr;
use approver_core::text::{list, quote};
use approver_core::{Approver, Kind, Purpose, Verdict};
use futures::StreamExt;
use kube::Client;

use crate::finding::Finding;

pub(super) async fn check(client: &Client, approver: &Approver, policy: &Policy) -> Option<Finding> {
    let (mut csrs, mut roles) = (pin!(SlimCsr::all(client).list()), BTreeSet::new());
    while let Some(read) = csrs.next().await {
        let csr = match read {
            Ok(Ok(SlimCsr(csr))) => csr,
            Ok(Err(_unreadable)) => continue,
            Err(error) => return Some(Finding::problem("role", error, "mend that, and run doctor again")),
        };
        let session = csr.spec.extra.as_ref().and_then(|extra| extra.get(Kind::TOKEN_EXTRA)?.first());
        let Some(arn) = session.filter(|arn| !policy.trusts(arn)) else { continue };
        let role = quote(arn.rsplit_once('/').map_or(arn, |(role, _session)| role));
        if !roles.contains(&role) && approver.judge(&csr, Purpose::Forecast).await.verdict != Verdict::Ignore {
            roles.insert(role);
        }
    }
    let message = format!("recent requests come from {}, which aws.nodeRoles does not list", list(&roles));
    let fix = "add the role to aws.nodeRoles if it is your nodes' and trusts only EC2";
    // With no roles at all, a node's serving request passes, and only a bootstrap is held.
    let finding = if policy.node_roles.is_empty() { Finding::warning } else { Finding::problem };
    (!roles.is_empty()).then(|| finding("role", message, fix))
}
