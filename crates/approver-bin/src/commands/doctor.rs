//! `doctor`: can nodes join and renew now, and does anything get past the approver?

use std::collections::BTreeSet;

use anyhow::Result;
use approver_ops::doctor::{self, Finding, Options, ServiceAccount, Status, grouped};
use approver_ops::output::count;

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
    let (policy, mut options) = (args.policy.or_deployed(Access::Reads).await?, Options::default());
    (options.service_account, options.lease) = (args.service_account, args.leader_election_id);
    options.read_flags = Some(run_flags::read_flags);
    options.compares_policies = args.policy.is_given();
    let findings = doctor::examine(args.policy.cluster.config().await?, &policy, &options).await?;
    print(&findings, &args.output)?;
    Ok(if findings.iter().any(Finding::is_problem) { Outcome::No } else { Outcome::Yes })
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
