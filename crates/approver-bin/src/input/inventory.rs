//! What the AWS CLI prints, in each form that keeps all that the rules need.

use std::collections::HashMap;

use anyhow::Result;
use approver_aws::CliOutput;
use serde::de::IgnoredAny;

use super::Source;
use super::documents::Document;
use crate::exit::bad_input;

/// By a key that only their items have, the lists that `--query` can lift out of an answer.
const LISTS: [(&str, &str); 3] = [
    ("OwnerId", "Reservations"),
    ("LifecycleState", "AutoScalingInstances"),
    ("AutoScalingGroupName", "AutoScalingGroups"),
];

impl Source {
    pub(crate) fn cli_outputs(self) -> Result<Vec<CliOutput>> {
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
