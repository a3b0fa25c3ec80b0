//! `doctor`: is this installation sound?

mod aws;
mod bypass;
mod nodes;
mod rights;

use std::fmt::Display;

use anyhow::Result;
use approver_core::ApiError;
use serde::Serialize;

use crate::config::Cloud;
use crate::exit::Outcome;
use crate::kubelet;
use crate::output::OutputArgs;
use crate::policy::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver doctor --config config.yaml --service-account kube-system:kube-approver

Run it as a cluster admin, with the approver's AWS identity. It writes nothing, and exits 1 on any problem.")]
pub(crate) struct Args {
    /// Check this service account's rights instead of your own
    #[arg(long, value_name = "NAMESPACE:NAME")]
    service_account: Option<rights::Account>,

    /// The name of the approver's Lease
    #[arg(long, default_value = "kube-approver", value_name = "NAME")]
    leader_election_id: String,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
enum Status {
    Ok,
    Warning,
    Problem,
}

impl From<Status> for &'static str {
    fn from(status: Status) -> Self {
        match status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Problem => "problem",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, status: Status::Ok, message: message.to_string(), fix: None }
    }

    fn warning(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { check, status: Status::Warning, message: message.to_string(), fix: Some(fix.to_string()) }
    }

    fn problem(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Problem, ..Self::warning(check, message, fix) }
    }

    fn is_problem(&self) -> bool {
        self.status == Status::Problem
    }
}

/// What could not be checked is not known to be sound.
fn or_problem(check: &'static str, findings: Result<Vec<Finding>, ApiError>) -> Vec<Finding> {
    findings.unwrap_or_else(|error| {
        let fix = if error.is_refusal() {
            "run doctor as a cluster admin"
        } else {
            "check the kubeconfig and the API server"
        };
        vec![Finding::problem(check, error, fix)]
    })
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let mut policy = args.policy.resolve()?;
    let client = args.policy.cluster.client().await?;
    let on_aws = policy.config.cloud == Cloud::Aws;

    let rights = rights::check(&client, args.service_account.as_ref(), &args.leader_election_id, &policy.config);
    let mut findings = or_problem("rbac", rights.await);
    let mut can_judge = true;
    if policy.config.judges_clients() {
        findings.extend(or_problem("bypass", bypass::check(&client).await));
    }
    if on_aws {
        can_judge = aws::check(&mut policy, &mut findings).await;
    }
    if can_judge {
        let approver = policy.approver(&mut Default::default()).await?;
        findings.extend(or_problem("node", nodes::check(&client, &approver, &kubelet::new_key()?).await));
    } else {
        findings.push(Finding::warning(
            "node",
            "no Node was checked, as AWS cannot be read",
            "mend the above and run doctor again",
        ));
    }

    args.output.print(&findings, ["STATUS", "CHECK", "FINDING"], |finding| {
        let fix = finding.fix.as_deref().map(|fix| ["", "  fix", fix]);
        [[finding.status.into(), finding.check, &finding.message]].into_iter().chain(fix).collect()
    })?;
    Ok(if findings.iter().any(Finding::is_problem) { Outcome::No } else { Outcome::Yes })
}
