//! `revoke`: stop one instance's certificates.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use approver_core::identity::{Fingerprint, RevocationList, Revoked};
use approver_core::text::{list, quote};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::identities;
use crate::connect::ClusterArgs;
use crate::exit::{Outcome, bad_input};
use crate::output::{self, count};

/// An API server learns of the list from a watch.
const TO_TAKE_EFFECT: Duration = Duration::from_secs(10);

pub(super) const NOT_ENFORCED: &str = "install the chart's ValidatingAdmissionPolicy, which needs Kubernetes 1.32 to \
    have effect; if its binding was ever deleted, restart the API servers";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver revoke i-0123456789abcdef0
  kube-approver revoke i-0123456789abcdef0 --undo

Run it as a cluster admin. It needs no AWS. A revoked certificate can still read what its node may read.")]
pub(crate) struct Args {
    /// The instance, or its node name, or one of its certificates
    #[arg(value_name = "NODE|INSTANCE|FINGERPRINT")]
    sought: String,

    /// Restore it
    #[arg(long)]
    undo: bool,

    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let (client, now) = (args.cluster.client().await?, Timestamp::now());
    let found = identities::search(&client, Some(&args.sought)).await?;
    let named = found.iter().find(|record| record.name_any() == args.sought);
    let Some(record) = named.or(found.first().filter(|_| found.len() == 1)) else {
        let each = list(found.iter().map(|it| format!("{} (joined {:.0})", it.name_any(), it.spec.joined)));
        return Err(bad_input(format!("{} has been several instances, so name one: {each}", quote(&args.sought))));
    };
    let (who, revocations) =
        (format!("{}, node {},", record.name_any(), quote(&record.spec.node)), RevocationList::of(&client));

    if args.dry_run {
        let (verb, live) =
            (if args.undo { "restore" } else { "revoke" }, count(record.spec.live(now).count(), "certificate"));
        output::print(format!("would {verb} {who} with {live}; nothing was written\n"))?;
    } else if args.undo {
        revocations.restore(record, now).await?;
        await_effect(&revocations, &record.spec.node, record.spec.live(now).next().map(|it| it.sha256), false).await?;
        output::print(format!("{who} is restored\n"))?;
    } else {
        let Revoked { listed, unseen, .. } = revocations.revoke(record, now).await?;
        output::print(format!(
            "{who} is revoked: its requests are held, and {} listed\n",
            count(listed.len(), "certificate")
        ))?;
        if unseen > 0 {
            warn!(
                "of {} no certificate was seen; if `doctor` finds one later, run this again",
                count(unseen, "approval")
            );
        }
        if await_effect(&revocations, &record.spec.node, listed.first().copied(), true).await? {
            output::print(
                "The API server refuses their writes. They can still read what the node may, its pods' Secrets too.\n",
            )?;
        }
    }
    Ok(Outcome::Yes)
}

/// Waits until the API server does as the list says. Returns false if there is no certificate to try.
async fn await_effect(
    revocations: &RevocationList,
    node: &str,
    tried: Option<Fingerprint>,
    is_listed: bool,
) -> Result<bool> {
    let (Some(tried), started) = (tried, Instant::now()) else { return Ok(false) };
    while revocations.refuses(node, tried).await.context("the list is written, and its effect is not confirmed")?
        != is_listed
    {
        if started.elapsed() > TO_TAKE_EFFECT {
            bail!("the list is written, and the API server does not follow it: {NOT_ENFORCED}");
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(true)
}
