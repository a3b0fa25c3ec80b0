//! A program that revokes and restores through the library, from a task of its own.

use std::collections::BTreeMap;

use approver_core::ApiError;
use approver_core::identity::{Fingerprint, NodeIdentity, Records, RevocationList, Revoked};
use jiff::Timestamp;
use kube::Client;

async fn drill(client: Client, machine: String) -> Result<bool, ApiError> {
    Records::of(&client).load().await?;
    let Some(Ok(record)) = NodeIdentity::all(&client).get(&machine).await? else { return Ok(false) };
    let list = RevocationList::of(&client);
    let Revoked { listed, unseen, .. } = list.revoke(&record, Timestamp::now()).await?;
    let entries: Option<BTreeMap<String, String>> = list.read().await?;
    let first: Fingerprint = listed.first().copied().unwrap_or_default();
    println!("{}: {} listed, {unseen} unseen", RevocationList::NAME, entries.unwrap_or_default().len());
    while !list.refuses(&record.spec.node, first).await? {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    list.restore(&record, Timestamp::now()).await?;
    Ok(true)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let machine = std::env::args().nth(1).ok_or("name a machine")?;
    println!("refused and restored: {}", tokio::spawn(drill(Client::try_default().await?, machine)).await??);
    Ok(())
}
