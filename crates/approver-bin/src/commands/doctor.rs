//! `doctor`: can nodes join and renew now, and does anything get past the approver?

use std::collections::BTreeSet;

use anyhow::Result;
use approver_ops::Config;
use approver_ops::deployed::{Deployed, Installation};
use approver_ops::doctor::{self, Finding, InFleet, Options, ServiceAccount, Status, grouped};
use approver_ops::output::count;
use kube::Client;

use super::run_flags;
use crate::commands::deployed::Access;
use crate::exit::Outcome;
use crate::output::{self, OutputArgs};
use crate::policy::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver doctor                         # the approver that is deployed
  kube-approver doctor --config config.yaml    # what this config would do
  kube-approver doctor --cluster team-a/prod   # one Cluster of a fleet

Run it as a cluster admin, with the approver's AWS identity. It writes nothing, and exits 1 on any problem.")]
pub(crate) struct Args {
    /// The service account whose rights to check [default: the deployed approver's, or else your own rights]
    #[arg(long, value_name = "NAMESPACE:NAME")]
    service_account: Option<ServiceAccount>,

    /// The name of the approver's Lease [default: the deployed approver's, or else kube-approver]
    #[arg(long, value_name = "NAME")]
    leader_election_id: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let findings = match fleets_alone(&args.policy).await {
        Some((management, fleets)) => doctor::examine_fleets(&management, &fleets).await?,
        None => examine(&args).await?,
    };
    print(&findings, &args.output)?;
    Ok(if findings.iter().any(Finding::is_problem) { Outcome::No } else { Outcome::Yes })
}

/// The fleets of a cluster that has no approver for itself, unless a policy or a Cluster is named.
async fn fleets_alone(args: &PolicyArgs) -> Option<(Client, Vec<(Installation, Config)>)> {
    (!args.is_given() && args.cluster.cluster.is_none()).then_some(())?;
    let client = args.cluster.client().await.ok()?;
    let fleets = Deployed::fleets(&client, run_flags::read_flags).await.ok().filter(|it| !it.is_empty())?;
    let own = Deployed::read(&client, run_flags::read_flags).await.ok()?;
    own.installations.is_empty().then_some((client, fleets))
}

async fn examine(Args { service_account, leader_election_id, policy: args, .. }: &Args) -> Result<Vec<Finding>> {
    let (whole, mut options) = (args.whole_policy(Access::Reads).await?, Options::default());
    (options.service_account, options.lease) = (service_account.clone(), leader_election_id.clone());
    options.read_flags = Some(run_flags::read_flags);
    options.compares_policies = args.is_given();
    if let Some(name) = args.cluster.cluster.clone() {
        options.fleet =
            Some(InFleet { management: args.cluster.own.client().await?, name, config: whole.config().clone() });
    }
    let policy = args.narrow(whole).await?;
    Ok(doctor::examine(args.cluster.config().await?, &policy, &options).await?)
}

fn print(findings: &[Finding], output: &OutputArgs) -> Result<()> {
    let rows = if output.is_table() { &grouped(findings) } else { findings };
    output.print(rows, ["STATUS", "CHECK", "FINDING"], |finding| {
        let fix = finding.fix.as_deref().map(|fix| ["", "  fix", fix]);
        [[finding.status.as_str(), finding.check, &finding.message]].into_iter().chain(fix).collect()
    })?;
    if !output.is_table() {
        return Ok(());
    }
    let [problems, warnings] =
        [Status::Problem, Status::Warning].map(|status| rows.iter().filter(|it| it.status == status).count());
    let nodes = BTreeSet::from_iter(findings.iter().filter_map(|it| it.node.as_ref())).len();
    let counts = [(problems, "problem"), (warnings, "warning"), (nodes, "Node")].map(|(n, noun)| count(n, noun));
    output::print(format!("\n{} and {}; {} checked.\n", counts[0], counts[1], counts[2]))
}
