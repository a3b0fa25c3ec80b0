//! Whether a dead machine's key can register a Node, and whether an honest node can.

use approver_core::gate::Registration;
use approver_core::text::{list, quote};
use approver_core::{ApiError, Pattern};
use kube::Client;

use super::rights::Subject;
use crate::Config;
use crate::finding::Finding;
use crate::rights::{OURS, RBAC, Right, may_a_node};

const CHECK: &str = "registration";
const POLICY: &str = Registration::POLICY;

pub(super) async fn check(
    client: &Client,
    registration: &Registration,
    subject: &Subject<'_>,
    config: &Config,
) -> Result<Vec<Finding>, ApiError> {
    let restore = "upgrade the chart, which restores it";
    let passes_over = match registration {
        Registration::Ticketed { passes_over } => passes_over,
        Registration::Blocked(cause) => {
            let message = format!("the policy {POLICY} lets no node register, as {cause}");
            return Ok(vec![Finding::problem(CHECK, message, restore)]);
        }
        Registration::Open { flaw: Some(flaw) } => {
            let message = format!("the policy {POLICY} may keep nothing out: {flaw}");
            return Ok(vec![Finding::warning(CHECK, message, format!("delete it, and {restore}"))]);
        }
        _ => return Ok(Vec::new()),
    };
    if !config.judges_clients() || subject.is_dry_run {
        let message = format!("the policy {POLICY} refuses a node that has no ticket, and this approver gives none");
        return Ok(vec![Finding::problem(CHECK, message, "let it decide client requests, or delete that policy")]);
    }

    let to_register = Right::to("use", OURS, "registrations").within("kube-system");
    let on_the_role = |verb| Right::to(verb, RBAC, "roles").named(Registration::ROLE).within("kube-system");
    let needed = ["get", "list", "watch", "patch"].map(on_the_role).into_iter().chain([to_register]);
    let mut findings = subject.lacks(client, needed).await?;
    // No Node can have that name, so only a grant of every name covers it.
    if may_a_node(client, to_register.named("-")).await? {
        let fix = "find the binding that gives system:nodes `use` on registrations.kube-approver.io, and delete it";
        findings.push(Finding::problem(CHECK, "every node has a ticket to register, a dead machine's too", fix));
    }
    let beyond = |some: &[Pattern], others: &[Pattern]| {
        let beyond = Vec::from_iter(some.iter().filter(|it| !others.contains(it)).map(|it| quote(&it.to_string())));
        (!beyond.is_empty()).then(|| list(beyond))
    };
    if let Some(patterns) = beyond(passes_over, &config.ignore_nodes) {
        let message = format!("the policy {POLICY} passes over {patterns}, which is not ignored");
        findings.push(Finding::problem(CHECK, message, "upgrade the chart, with this policy's ignoreNodes"));
    }
    if let Some(patterns) = beyond(&config.ignore_nodes, passes_over) {
        let message = format!(
            "the policy {POLICY} does not pass over {patterns}, so such a node registers only within an hour of its \
             approval or of its Node's deletion"
        );
        findings.push(Finding::warning(CHECK, message, "give the chart that pattern in config.ignoreNodes"));
    }
    if !findings.iter().any(Finding::is_problem) {
        findings.push(Finding::ok(CHECK, format!("the policy {POLICY} refuses a node that has no ticket")));
    }
    Ok(findings)
}
