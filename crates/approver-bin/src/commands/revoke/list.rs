//! `revoke --list`.

use std::collections::BTreeSet;

use anyhow::Result;
use approver_core::identity::{NodeIdentity, Revocation, RevocationList};
use approver_ops::revoke::{Exposed, all_records};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::exit::Outcome;
use crate::output::OutputArgs;

const HEADINGS: [&str; 6] = ["NODE", "INSTANCE", "REVOKED", "BY", "EXPIRES", "REASON"];

/// What is not known is null, as all of a damaged note is.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: String,
    instances: Vec<String>,
    revoked: Option<Timestamp>,
    by: Option<String>,
    reason: Option<String>,
    expires: Option<Timestamp>,
    secrets: BTreeSet<String>,
    service_accounts: BTreeSet<String>,
    #[serde(skip)]
    cells: [String; 6],
}

pub(super) async fn print(client: &Client, output: &OutputArgs) -> Result<Outcome> {
    let (entries, records) = (RevocationList::of(client).entries().await?, all_records(client).await);
    let row =
        async |entry: &Revocation| anyhow::Ok(Row::new(entry, &records, Exposed::read(client, &entry.node).await?));
    let rows: Vec<Row> = stream::iter(&entries).map(row).buffered(16).try_collect().await?;
    output.print(&rows, HEADINGS, Row::lines)?;
    Ok(Outcome::Yes)
}

impl Row {
    fn new(entry: &Revocation, records: &[NodeIdentity], Exposed { secrets, service_accounts }: Exposed) -> Self {
        let (node, instances, note) = (entry.node.to_string(), entry.machines().to_vec(), entry.note.clone());
        let (revoked, expires) = (note.as_ref().map(|note| note.at), entry.last_expiry(records));
        let (by, reason) = note.map(|note| (note.by, note.reason)).unzip();
        let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.0}")).unwrap_or_default();
        let why = reason.clone().unwrap_or_else(|| "(its note is damaged)".to_owned());
        let cells =
            [node.clone(), instances.join(","), time(revoked), by.clone().unwrap_or_default(), time(expires), why];
        let cells = cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell });
        Self { node, instances, revoked, by, reason, expires, secrets, service_accounts, cells }
    }

    /// What it could read stands below it, in the last column, which has the room.
    fn lines(&self) -> Vec<[&str; 6]> {
        let exposed = [("  Secret", &self.secrets), ("  account", &self.service_accounts)].into_iter();
        let exposed = exposed.flat_map(|(kind, names)| names.iter().map(move |name| [kind, "", "", "", "", name]));
        [self.cells.each_ref().map(String::as_str)].into_iter().chain(exposed).collect()
    }
}
