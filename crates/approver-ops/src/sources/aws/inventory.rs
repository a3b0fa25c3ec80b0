//! What the AWS CLI prints, in each form that keeps all that the rules need.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use approver_aws::{Allow, CliOutput, Policy, StaticInventory};
use approver_core::text::{list, quote};
use serde::de::IgnoredAny;

use crate::bad_input;
use crate::input::{Document, Input};

/// By a key that only their items have, the lists that `--query` can lift out of an answer.
const LISTS: [(&str, &str); 3] = [
    ("OwnerId", "Reservations"),
    ("LifecycleState", "AutoScalingInstances"),
    ("AutoScalingGroupName", "AutoScalingGroups"),
];

/// The inventory in some files, and any notes on them.
pub(super) fn read(paths: &[PathBuf], policy: &Policy) -> Result<(StaticInventory, Vec<String>)> {
    let mut outputs: Vec<CliOutput> = Vec::new();
    for path in paths {
        outputs.extend(Input::read(path)?.cli_outputs()?);
    }
    // A missing file would look like instances that are in no group, and give a wrong reason.
    let (allow, mut notes) = (&policy.allow, Vec::new());
    let missing = |command: &str| bad_input(format!("--inventory also needs the output of `aws {command}`"));
    if !outputs.iter().any(CliOutput::has_instances) {
        return Err(missing("ec2 describe-instances"));
    }
    if allow.iter().all(Allow::needs_group) && !outputs.iter().any(CliOutput::has_memberships) {
        return Err(missing("autoscaling describe-auto-scaling-instances"));
    }
    if allow.iter().any(|entry| !entry.asg_tags.is_empty()) && !outputs.iter().any(CliOutput::has_group_tags) {
        notes.push("asgTags match nothing without the output of `aws autoscaling describe-auto-scaling-groups`".into());
    }
    notes.extend(check_accounts(&outputs, policy)?);
    Ok((outputs.into_iter().collect(), notes))
}

/// Offline, whichever account the config does not list stands for the approver's own.
fn check_accounts(outputs: &[CliOutput], policy: &Policy) -> Result<Option<String>> {
    let ids = outputs.iter().flat_map(CliOutput::accounts);
    let unlisted = BTreeSet::from_iter(ids.filter(|id| policy.is_own_account(id)));
    if unlisted.len() > 1 {
        let ids = list(unlisted.into_iter().map(quote));
        let flaw = format!("--inventory has the accounts {ids}, and only one can be the approver's own");
        if !policy.accounts.is_empty() {
            return Err(bad_input(format!("{flaw}; add the others to aws.accounts, or leave their files out")));
        }
        return Ok(Some(format!("{flaw}; each is judged as if it were")));
    }
    Ok(None)
}

impl Input {
    fn cli_outputs(self) -> Result<Vec<CliOutput>> {
        let mut outputs = Vec::new();
        let mut add = |document: &Document<'_>| {
            let is_array = document.json.starts_with('[');
            let mut add_item = |item: &Document<'_>| read_item(item).map(|output| outputs.push(output));
            if !is_array || document.each_item(document.json, &mut add_item)? == 0 {
                outputs.push(read_page(document)?);
            }
            Ok(())
        };
        self.documents().and_then(|documents| documents.each(&mut add)).map_err(|error| {
            bad_input(format!(
                "{error}; save it with `--output json` and no `--query`, \
                 and give describe-instances `--include-managed-resources`"
            ))
        })?;
        Ok(outputs)
    }
}

/// An array is a list out of one answer, or else the pages that `--output yaml-stream` prints.
fn read_item(item: &Document<'_>) -> Result<CliOutput> {
    let keys: HashMap<&str, IgnoredAny> = serde_json::from_str(item.json).unwrap_or_default();
    match LISTS.into_iter().find(|(key, _)| keys.contains_key(key)) {
        Some((_, list)) => item.reads_as(&format!(r#"{{"{list}":[{}]}}"#, item.json)).parse(),
        None => read_page(item),
    }
}

fn read_page(page: &Document<'_>) -> Result<CliOutput> {
    let output = page.json.starts_with('{').then(|| page.parse::<CliOutput>()).transpose()?;
    let output = output.filter(|output| output.has_instances() || output.has_memberships());
    output.ok_or_else(|| page.error("it has no Reservations, AutoScalingInstances or AutoScalingGroups"))
}
