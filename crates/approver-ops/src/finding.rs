//! What `doctor` found.

use std::fmt::Display;

use approver_core::text::list;
use serde::Serialize;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It is as it should be.
    Ok,
    /// It may be a mistake, or could not be told.
    Warning,
    /// It keeps an honest node out, or lets another in.
    Problem,
}

impl Status {
    /// The word used in tables and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

/// The outcome of one check. Escape its text before you show it.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The check's name, such as `rbac`.
    pub check: &'static str,
    /// How much it matters.
    pub status: Status,
    /// What was found.
    pub message: String,
    /// What to do, unless it is ok.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The Node that it is about, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What it has in common with the same finding about other Nodes.
    #[serde(skip)]
    cause: String,
}

impl Finding {
    pub(crate) fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, status: Status::Ok, message: message.to_string(), fix: None, node: None, cause: String::new() }
    }

    pub(crate) fn warning(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warning, fix: Some(fix.to_string()), ..Self::ok(check, message) }
    }

    pub(crate) fn problem(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Problem, ..Self::warning(check, message, fix) }
    }

    /// Puts a Node's name and a cause before the message.
    pub(crate) fn about(self, node: &str, cause: impl Display) -> Self {
        let message = format!("{node}: {cause}: {}", self.message);
        Self { message, node: Some(node.to_owned()), cause: cause.to_string(), ..self }
    }

    /// Makes a problem a warning, with another fix.
    pub(crate) fn excused(self, fix: &str) -> Self {
        if self.is_problem() { Self::warning(self.check, self.message, fix) } else { self }
    }

    /// Whether its status is that.
    pub fn is_problem(&self) -> bool {
        self.status == Status::Problem
    }

    fn is_like(&self, other: &Self) -> bool {
        self.node.is_some() && (self.status, &self.cause, &self.fix) == (other.status, &other.cause, &other.fix)
    }
}

/// Makes one finding of those about all the Nodes that have the same cause.
pub fn grouped(findings: &[Finding]) -> Vec<Finding> {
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
