//! The ways in which a revoked machine could still get a certificate under another name.

use anyhow::Result;
use approver_core::gate::Gate;
use approver_core::text::causes;
use kube::Client;

use crate::deployed::{Deployed, ReadFlags};
use crate::doctor::Subject;
use crate::fleet::{self, Owner};

const SO: &str = "so the machine could bootstrap under another name until you stop it";

/// A warning for each. `is_marked` says whether every revoked machine has a record that says so.
pub(super) async fn find(client: &Client, is_marked: bool, read_flags: ReadFlags) -> Vec<String> {
    let (gate, blind) = tokio::join!(open_gate(client), blind_approver(client, is_marked, read_flags));
    let warning = |found: Result<Option<String>>| {
        found.unwrap_or_else(|error| {
            Some(format!("it is not known whether the gate is shut: {}", causes(error.as_ref())))
        })
    };
    [gate, blind].into_iter().filter_map(warning).collect()
}

async fn open_gate(client: &Client) -> Result<Option<String>> {
    let is_open = Gate::read(client).await?.lets_join();
    Ok(is_open.then(|| format!("the gate is open: the built-in approver approves bootstraps, {SO}; run `doctor`")))
}

async fn blind_approver(client: &Client, is_marked: bool, read_flags: ReadFlags) -> Result<Option<String>> {
    let installations = Deployed::read(client, read_flags).await?.installations;
    let mut deciding = installations.iter().filter(|it| !it.run.dry_run).peekable();
    // A fleet's approver is an admin here.
    if deciding.peek().is_none() && !matches!(fleet::Gate::read(client).await?.owner(), Owner::Fleet(_)) {
        return Ok(Some(format!(
            "no approver of the chart decides here, and another may not see this revocation, {SO}"
        )));
    }
    for installation in deciding {
        let sees = Subject::new(None, None, Some(installation)).sees_revocations(client).await?
            || (is_marked && installation.config(client).await?.records_identities());
        if !sees {
            return Ok(Some(format!("{installation} cannot see this revocation, {SO}; upgrade the chart")));
        }
    }
    Ok(None)
}
