//! `revoke --list`.

use anyhow::Result;
use approver_core::identity::{NodeIdentity, Revocation, RevocationList};
use approver_ops::revoke::all_records;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::exit::Outcome;
use crate::output::OutputArgs;

const HEADINGS: [&str; 6] = ["NODE", "INSTANCE", "REVOKED", "BY", "EXPIRES", "REASON"];

/// What is not known is null, as all of a damaged note is.
#[derive(Serialize)]
struct Row {
    node: String,
    instances: Vec<String>,
    revoked: Option<Timestamp>,
    by: Option<String>,
    reason: Option<String>,
    expires: Option<Timestamp>,
    #[serde(skip)]
    cells: [String; 6],
}

pub(super) async fn print(client: &Client, output: &OutputArgs) -> Result<Outcome> {
    let (entries, records) = (RevocationList::of(client).entries().await?, all_records(client).await);
    let rows = Vec::from_iter(entries.iter().map(|entry| Row::new(entry, &records)));
    output.print(&rows, HEADINGS, |row| vec![row.cells.each_ref().map(String::as_str)])?;
    Ok(Outcome::Yes)
}

impl Row {
    fn new(entry: &Revocation, records: &[NodeIdentity]) -> Self {
        let (node, instances, note) = (entry.node.to_string(), entry.machines().to_vec(), entry.note.clone());
        let (revoked, expires) = (note.as_ref().map(|note| note.at), entry.last_expiry(records));
        let (by, reason) = note.map(|note| (note.by, note.reason)).unzip();
        let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.0}")).unwrap_or_default();
        let why = reason.clone().unwrap_or_else(|| "(its note is damaged)".to_owned());
        let cells =
            [node.clone(), instances.join(","), time(revoked), by.clone().unwrap_or_default(), time(expires), why];
        let cells = cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell });
        Self { node, instances, revoked, by, reason, expires, cells }
    }
}
