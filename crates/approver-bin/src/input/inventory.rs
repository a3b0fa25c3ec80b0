//! What the AWS CLI prints, in each form that keeps all that the rules need.

use anyhow::Result;
use approver_aws::CliOutput;
use serde_json::Value;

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
    pub(crate) fn cli_outputs(&self) -> Result<Vec<CliOutput>> {
        let read = || self.documents()?.into_iter().flat_map(pages).map(|page| read_page(&page)).collect::<Result<_>>();
        read().map_err(|error| {
            bad_input(format!(
                "{error}; save it with `--output json` and no `--query`, \
                 and give describe-instances `--include-managed-resources`"
            ))
        })
    }
}

/// An array is a list out of one answer, or else the pages that `--output yaml-stream` prints.
fn pages(mut document: Document<'_>) -> Vec<Document<'_>> {
    if let Some((_, list)) = LISTS.into_iter().find(|(key, _)| document.value[0].get(key).is_some()) {
        document.value = Value::from_iter([(list, document.value.take())]);
    }
    match document.value.as_array_mut().map(std::mem::take) {
        Some(items) if !items.is_empty() => document.items(items).collect(),
        _ => vec![document],
    }
}

fn read_page(page: &Document<'_>) -> Result<CliOutput> {
    let output = page.value.is_object().then(|| page.parse::<CliOutput>()).transpose()?;
    let output = output.filter(|output| output.has_instances() || output.has_memberships());
    output.ok_or_else(|| page.error("it has no Reservations, AutoScalingInstances or AutoScalingGroups"))
}
