//! `approve --node`: wait for one node's CSR, put it through the rules, and approve it.

use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::text::parse_duration;
use approver_core::{NodeName, NotJoined, OneNode};
use approver_ops::output::Progress;
use approver_ops::{bad_input, connect, timed_out};
use tokio::time::{Instant, timeout_at};

use crate::commands::deployed::Access;
use crate::exit::Outcome;
use crate::output;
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

    /// Then do the same for its serving certificate
    #[arg(long)]
    serving: bool,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let policy = args.policy.or_deployed(Access::Writes).await?;
    let approver = args.policy.approver(&policy, &mut Default::default()).await?;
    if args.serving && !approver.judges_serving() {
        return Err(bad_input("--serving is for serving certificates, which --signers client leaves out"));
    }
    if !args.serving && !approver.judges_clients() {
        return Err(bad_input(
            "approve is for client certificates, which --cloud none and --signers serving leave out; give --serving",
        ));
    }
    let client = connect::deciding_client(args.policy.cluster.config().await?)?;
    let job = || OneNode::new(client.clone(), approver.clone(), args.node.clone());
    let jobs = [
        approver.judges_clients().then(|| job().replace_denied(args.replace_denied)),
        args.serving.then(|| job().serving()),
    ];

    let (mut progress, deadline) = (Progress::new(|status| eprintln!("{status}")), Instant::now() + args.timeout);
    for job in jobs.into_iter().flatten() {
        let finished = timeout_at(deadline, job.run(|status| progress.say(status))).await;
        match finished.map_err(|_| timed_out(args.timeout, progress.last()))? {
            Ok(done) => output::print(format!("{} {done}\n", args.node))?,
            Err(NotJoined::Replaceable(why)) => bail!("{why}; --replace-denied would create it again"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Outcome::Yes)
}
