//! `lift`: give a fleet's cluster back to the built-in approver, with no approver running.

use anyhow::{Result, bail};
use approver_ops::fleet::{Gate, Mode, Owner};
use approver_ops::output::count;

use crate::connect::TargetArgs;
use crate::exit::Outcome;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver lift --cluster team-a/prod
  kube-approver lift --kubeconfig prod.conf    # when the management cluster is lost

It deletes the held client requests first, and keeps records and revocations. While the fleet runs, label the Cluster \
off instead.")]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: TargetArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let client = args.cluster.client().await?;
    let gate = Gate::read(&client).await?;
    let said = match gate.owner() {
        Owner::Nobody => "this cluster has no gate".to_owned(),
        Owner::Another => bail!("no fleet made this cluster's gate, so it is left; roll back the release that has it"),
        Owner::Fleet(cluster) => format!(
            "the gate of {cluster} is lifted, after the deletion of {}; a fleet shuts it again while its label {} is enforce",
            count(gate.lift(&client).await?, "held client request"),
            Mode::LABEL
        ),
    };
    output::print(said + "\n").map(|()| Outcome::Yes)
}
