//! What `doctor` found, and how it is printed.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::Result;
use approver_core::text::list;
use serde::Serialize;

use crate::output::{self, OutputArgs, count};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub(super) enum Status {
    Ok,
    Warning,
    Problem,
}

impl From<Status> for &'static str {
    fn from(status: Status) -> Self {
        match status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Problem => "problem",
        }
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    /// What it has in common with the same finding about other Nodes.
    #[serde(skip)]
    cause: String,
}

impl Finding {
    pub(super) fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, status: Status::Ok, message: message.to_string(), fix: None, node: None, cause: String::new() }
    }

    pub(super) fn warning(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warning, fix: Some(fix.to_string()), ..Self::ok(check, message) }
    }

    pub(super) fn problem(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Problem, ..Self::warning(check, message, fix) }
    }

    /// Puts a Node's name and a cause before the message.
    pub(super) fn about(self, node: &str, cause: impl Display) -> Self {
        let message = format!("{node}: {cause}: {}", self.message);
        Self { message, node: Some(node.to_owned()), cause: cause.to_string(), ..self }
    }

    /// Makes a problem a warning, with another fix.
    pub(super) fn excused(self, fix: &str) -> Self {
        if self.is_problem() { Self::warning(self.check, self.message, fix) } else { self }
    }

    pub(super) fn is_problem(&self) -> bool {
        self.status == Status::Problem
    }

    fn is_like(&self, other: &Self) -> bool {
        self.node.is_some() && (self.status, &self.cause, &self.fix) == (other.status, &other.cause, &other.fix)
    }
}

pub(super) fn print(findings: &[Finding], output: &OutputArgs) -> Result<()> {
    let rows = if output.is_table() { &grouped(findings) } else { findings };
    output.print(rows, ["STATUS", "CHECK", "FINDING"], |finding| {
        let fix = finding.fix.as_deref().map(|fix| ["", "  fix", fix]);
        [[finding.status.into(), finding.check, &finding.message]].into_iter().chain(fix).collect()
    })?;
    if !output.is_table() {
        return Ok(());
    }
    let [problems, warnings] =
        [Status::Problem, Status::Warning].map(|status| rows.iter().filter(|it| it.status == status).count());
    let nodes = BTreeSet::from_iter(findings.iter().filter_map(|it| it.node.as_ref())).len();
    let counts = [(problems, "problem"), (warnings, "warning"), (nodes, "Node")].map(|(n, noun)| count(n, noun));
    output::print(format!("\n{} and {}; {} checked.\n", counts[0], counts[1], counts[2]))
}

/// One row for all the Nodes that have the same cause.
fn grouped(findings: &[Finding]) -> Vec<Finding> {
    let mut groups: Vec<(&Finding, Vec<&str>)> = Vec::new();
    for finding in findings {
        match groups.iter_mut().find(|(first, _)| first.is_like(finding)) {
            Some((_, nodes)) => nodes.extend(finding.node.as_deref()),
            None => groups.push((finding, Vec::from_iter(finding.node.as_deref()))),
        }
    }
    let row = |(first, nodes): (&Finding, Vec<&str>)| {
        let message = match (nodes.len(), first.status) {
            (0 | 1, _) => first.message.clone(),
            (n, Status::Ok) => format!("{n} Nodes: {}", first.cause),
            (n, _) => format!("{n} Nodes ({}), such as {}", list(&nodes), first.message),
        };
        Finding { message, ..first.clone() }
    };
    groups.into_iter().map(row).collect()
}
