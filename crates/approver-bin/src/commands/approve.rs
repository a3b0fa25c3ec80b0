//! `approve --node`: wait for one node's client CSR, put it through the rules, and approve it.

use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::text::parse_duration;
use approver_core::{NodeName, NotJoined, OneNode};
use tokio::time::timeout;

use crate::exit::{Outcome, bad_input, timed_out};
use crate::logging;
use crate::output::{self, Progress};
use crate::policy::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver approve --node ip-10-0-1-5.ec2.internal --allowed-asgs workers --timeout 10m

Exits 0 once the node has its certificate, 1 if it cannot get it, and 3 on time-out.")]
pub(crate) struct Args {
    /// The node's exact name
    #[arg(long, value_name = "NAME")]
    node: NodeName,

    /// How long to wait in all
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,

    /// If another approver denied a node-csr-* request that passes our rules, create it again, once
    #[arg(long)]
    replace_denied: bool,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let approver = args.policy.resolve()?.approver(&mut Default::default()).await?;
    if !approver.judges_clients() {
        return Err(bad_input(
            "approve is for client certificates, which --cloud none and --signers serving leave out",
        ));
    }
    let client = args.policy.cluster.deciding_client().await?;
    let job = OneNode::new(client, approver, args.node.clone()).replace_denied(args.replace_denied);
    let mut progress = Progress::default();
    logging::warnings_only();
    let finished = timeout(args.timeout, job.run(|status| progress.say(status))).await;
    match finished.map_err(|_| timed_out(args.timeout, progress.last()))? {
        Ok(done) => output::print(format!("{} {done}\n", args.node)).map(|()| Outcome::Yes),
        Err(NotJoined::Replaceable(why)) => bail!("{why}; --replace-denied would create it again"),
        Err(error) => Err(error.into()),
    }
}
