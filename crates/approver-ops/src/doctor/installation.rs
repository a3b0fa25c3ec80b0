//! Whether the deployed approver is at work, and on the config that we were given.

use std::time::Duration;

use approver_core::ApiError;
use approver_core::cluster::Objects;
use approver_core::text::{causes, list, quote};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::Config;
use crate::deployed::{Deployed, Installation};
use crate::finding::Finding;

/// A leader renews every 2 s.
const THREE_RENEWALS: Duration = Duration::from_secs(6);
/// A ready replica waits 15 s for the Lease of one that was killed.
pub(super) const A_TAKEOVER: Duration = Duration::from_secs(20);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
struct Held {
    spec: Term,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    holder_identity: String,
    renew_time: Option<String>,
}

pub(super) async fn check(client: &Client, deployed: &Deployed) -> Result<Vec<Finding>, ApiError> {
    let (Deployed { installations: all, passed_over }, mut findings) = (deployed, Vec::new());
    if !passed_over.is_empty() {
        let message = format!("passed over, as its account may approve no kubelet's CSR: {}", list(passed_over));
        findings.push(Finding::warning("approver", message, "if that is your approver, grant it the chart's rights"));
    }
    if all.is_empty() {
        let message = "the chart is not installed, so it is not known whether an approver runs";
        findings.push(Finding::warning("approver", message, "install it, unless kube-approver runs elsewhere"));
    }
    if let Err(several) = Installation::choose(all) {
        findings.push(Finding::warning("approver", several, "remove any that is left over: the widest policy wins"));
    }
    for installation in all {
        findings.push(check_at_work(client, installation).await?);
        let Installation { workload, namespace, pods, .. } = installation;
        if pods.all > pods.updated {
            let message = format!("{installation} still has pods of an older revision");
            let fix = format!("kubectl -n {namespace} rollout status {workload}");
            findings.push(Finding::problem("approver", message, fix));
        }
    }
    Ok(findings)
}

async fn check_at_work(client: &Client, installation: &Installation) -> Result<Finding, ApiError> {
    let Installation { workload, namespace, pods, run, .. } = installation;
    let ready = format!("{} of {} pods ready", pods.ready, pods.all);
    let fix = format!("kubectl -n {namespace} describe {workload}, and read its pods' logs");
    Ok(if run.leader_election && !run.dry_run {
        let patience = if pods.ready == 0 { THREE_RENEWALS } else { A_TAKEOVER };
        match leader(client, installation.lease(), patience).await? {
            Some(leader) => Finding::ok("approver", format!("{installation} is led by {} ({ready})", quote(&leader))),
            None => Finding::problem("approver", format!("no replica of {installation} leads ({ready})"), fix),
        }
    } else if pods.ready == 0 {
        Finding::problem("approver", format!("no replica of {installation} is ready"), fix)
    } else {
        let role = if run.dry_run { "is a dry run, and approves nothing" } else { "decides with no election" };
        Finding::ok("approver", format!("{installation} {role} ({ready})"))
    })
}

/// Whoever is seen to renew the Lease. That takes no trust in this machine's clock.
pub(super) async fn leader(
    client: &Client,
    (namespace, name): (&str, &str),
    patience: Duration,
) -> Result<Option<String>, ApiError> {
    let leases = Objects::<Held>::of(Api::<Lease>::namespaced(client.clone(), namespace));
    let read = async || Ok::<_, ApiError>(leases.get(name).await?.and_then(Result::ok).map(|lease| lease.spec));
    let (first, started) = (read().await?.unwrap_or_default(), Instant::now());
    while started.elapsed() < patience {
        sleep(BETWEEN_LOOKS).await;
        if let Some(term) = read().await?.filter(|term| *term != first && !term.holder_identity.is_empty()) {
            return Ok(Some(term.holder_identity));
        }
    }
    Ok(None)
}

pub(super) async fn compare(client: &Client, installation: &Installation, given: &Config) -> Finding {
    let fix = "run doctor with no policy to check the deployed one";
    match installation.config(client).await.map(|deployed| deployed.differences(given)) {
        Ok(keys) if keys.is_empty() => Finding::ok("config", format!("{installation} has this policy")),
        Ok(keys) => {
            Finding::warning("config", format!("{installation} differs from this policy in {}", list(keys)), fix)
        }
        Err(error) => Finding::warning("config", causes(error.as_ref()), "compare it with this policy by hand"),
    }
}
