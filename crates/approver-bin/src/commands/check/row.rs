//! What `check` prints of one CSR.

use approver_core::cluster::Unreadable;
use approver_core::csr::{CertificateSigningRequest, State};
use approver_core::{Decision, Kind, Objection, Unavailable, Verdict};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

pub(super) const HEADINGS: [&str; 9] =
    ["NAME", "STATE", "VERDICT", "REASON", "KIND", "NODE", "INSTANCE", "AGE", "MESSAGE"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    name: String,
    #[serde(flatten)]
    outcome: Finding,
    state: String,
    kind: Option<&'static str>,
    node: Option<String>,
    instance: Option<String>,
    age_seconds: Option<i64>,
    /// The same, as the table has it.
    #[serde(skip)]
    age: Option<String>,
    objections: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    verdict: &'static str,
    reason: &'static str,
    message: String,
}

impl From<&Objection> for Finding {
    fn from(it: &Objection) -> Self {
        Self { verdict: it.verdict().as_str(), reason: it.reason().code(), message: it.message().to_owned() }
    }
}

impl Row {
    pub(super) fn new(csr: &CertificateSigningRequest, decision: Decision) -> Self {
        let Decision { verdict, reason, message, kind, node, instance, objections, .. } = decision;
        let age_seconds = csr.creation_timestamp().map(|time| Timestamp::now().duration_since(time.0).as_secs().max(0));
        Self {
            name: csr.name_any(),
            outcome: Finding { verdict: verdict.as_str(), reason: reason.code(), message },
            state: State::of(csr).to_string(),
            kind: kind.map(Kind::as_str),
            node: node.map(|node| node.to_string()),
            instance,
            age_seconds,
            age: age_seconds.map(short),
            objections: objections.iter().map(Finding::from).collect(),
        }
    }

    pub(super) fn unreadable(unreadable: Unreadable) -> Self {
        let objection = Objection::from(Unavailable::new(unreadable.to_string()));
        Self {
            name: unreadable.identity.name,
            outcome: Finding::from(&objection),
            state: "Unknown".to_owned(),
            kind: None,
            node: None,
            instance: None,
            age_seconds: None,
            age: None,
            objections: vec![Finding::from(&objection)],
        }
    }

    pub(super) fn passes(&self) -> bool {
        [Verdict::Approve, Verdict::Ignore].map(Verdict::as_str).contains(&self.outcome.verdict)
    }

    /// One line for the verdict, and one for each weaker objection.
    pub(super) fn lines(&self) -> Vec<[&str; 9]> {
        let Self { name, state, outcome: Finding { verdict, reason, message }, .. } = self;
        let details = [self.kind, self.node.as_deref(), self.instance.as_deref(), self.age.as_deref()];
        let [kind, node, instance, age] = details.map(|detail| detail.unwrap_or("-"));
        let weaker =
            self.objections.iter().skip(1).map(|it| ["", "", it.verdict, it.reason, "", "", "", "", &it.message]);
        [[name, state, *verdict, reason, kind, node, instance, age, message]].into_iter().chain(weaker).collect()
    }
}

/// In the largest unit of which there are two.
fn short(seconds: i64) -> String {
    let mut units = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter();
    let (size, unit) = units.find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
