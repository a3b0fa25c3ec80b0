//! `identities`: which instance has which certificates?

use std::pin::pin;

use anyhow::{Result, bail};
use approver_core::Kind;
use approver_core::identity::{Certificate, NodeIdentity, NodeIdentitySpec, Standing};
use approver_core::text::quote;
use futures::TryStreamExt;
use kube::{Client, ResourceExt};
use serde::Serialize;
use tracing::warn;

use crate::connect::TargetArgs;
use crate::exit::Outcome;
use crate::output::OutputArgs;

const HEADINGS: [&str; 9] = ["INSTANCE", "NODE", "GROUP", "PROOF", "STATE", "KIND", "EXPIRES", "SERIAL", "SHA256"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver identities
  kube-approver identities ip-10-0-1-5.ec2.internal -o json

It needs no AWS, and exits 1 if it is given something that no record has.")]
pub(crate) struct Args {
    /// Only the records that have this
    #[arg(value_name = "NODE|INSTANCE|SERIAL|FINGERPRINT")]
    sought: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    cluster: TargetArgs,
}

#[derive(Serialize)]
struct Row {
    instance: String,
    #[serde(flatten)]
    record: NodeIdentitySpec,
    #[serde(flatten)]
    standing: Standing,
    /// The last four columns, for each certificate.
    #[serde(skip)]
    cells: Vec<[String; 4]>,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let found = search(&args.cluster.client().await?, args.sought.as_deref()).await?;
    args.output.print(&Vec::from_iter(found.into_iter().map(Row::new)), HEADINGS, Row::lines)?;
    Ok(Outcome::Yes)
}

/// The records that answer to `sought`, of which there is at least one; or else all.
async fn search(client: &Client, sought: Option<&str>) -> Result<Vec<NodeIdentity>> {
    let (mut listed, mut found) = (pin!(NodeIdentity::all(client).list()), Vec::new());
    loop {
        match listed.try_next().await {
            Ok(Some(Ok(record))) => {
                found.extend(Some(record).filter(|it| sought.is_none_or(|text| it.answers_to(text))))
            }
            Ok(Some(Err(unreadable))) => warn!("the NodeIdentity {unreadable}"),
            Ok(None) => break,
            Err(error) if error.is_not_found() => bail!("this cluster keeps no records: it has no CRD for them"),
            Err(error) => return Err(error.into()),
        }
    }
    match sought {
        Some(text) if found.is_empty() => bail!(
            "no record has {}; a node that joined before recording began is on none \
             until it next asks for a certificate",
            quote(text)
        ),
        _ => Ok(found),
    }
}

impl Row {
    fn new(record: NodeIdentity) -> Self {
        let cells = |it: &Certificate| {
            let [expires, serial] =
                [it.not_after.map(|time| time.to_string()), it.serial.clone()].map(|cell| cell.unwrap_or("-".into()));
            [it.kind.map_or("seen in use", Kind::as_str).to_owned(), expires, serial, it.sha256.to_string()]
        };
        let mut cells = Vec::from_iter(record.spec.certificates.iter().map(cells));
        cells.extend(
            record.spec.awaited.iter().map(|it| [it.kind.as_str(), "-", "-", "not seen issued"].map(String::from)),
        );
        Self { instance: record.name_any(), standing: record.standing(), record: record.spec, cells }
    }

    /// One for each certificate, so that `grep` finds its instance.
    fn lines(&self) -> Vec<[&str; 9]> {
        let NodeIdentitySpec { node, origin, revoked, retired, .. } = &self.record;
        let present = if self.standing.open { "open" } else { "current" };
        let state = revoked.map(|_| "revoked").or(retired.map(|_| "retired")).unwrap_or(present);
        let [group, proof] = [&origin.group, &origin.proof].map(|cell| cell.as_deref().unwrap_or("-"));
        let cells = self.cells.iter().map(|cells| cells.each_ref().map(String::as_str));
        (cells.chain(self.cells.is_empty().then_some(["-"; 4])))
            .map(|[kind, expires, serial, sha256]| {
                [&self.instance, node, group, proof, state, kind, expires, serial, sha256]
            })
            .collect()
    }
}
