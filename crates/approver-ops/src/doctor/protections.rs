//! What is protected, and what is not. `doctor` opens with this.

use approver_core::Signers;
use approver_core::gate::Gate;

use crate::finding::Finding;
use crate::{Cloud, Policy};

/// What the other checks have found out.
#[derive(Default)]
pub(super) struct Situation {
    pub(super) gate: Option<Gate>,
    /// Whether only a dry run is installed.
    pub(super) is_shadow: bool,
    /// Whether the records can be read, and the API server says which certificate a request was made with.
    pub(super) knows_keys: bool,
    /// Whether the registration policy is in force, with nothing amiss.
    pub(super) has_tickets: bool,
}

/// Why something is not protected, and what to do.
type Gap = (&'static str, &'static str);

pub(super) fn describe(policy: &Policy, situation: &Situation) -> [Finding; 5] {
    let (config, Situation { gate, is_shadow, knows_keys, has_tickets }) = (policy.config(), situation);
    let shadow =
        is_shadow.then_some(("only a dry run is installed", "end the dry run, once nothing below is a problem"));
    let no_source = (config.cloud == Cloud::None).then_some(("cloud is none", "name a source of identity in cloud"));
    let no_clients = no_source.or((!config.judges_clients()).then_some(("signers is serving", "remove signers")));
    let bypassed = |lets: fn(&Gate) -> bool| match gate {
        Some(gate) => {
            lets(gate).then_some(("Kubernetes' own approver is on", "install the chart, with exclusive unset"))
        }
        None => Some(("it is not known whether Kubernetes' own approver is on", "see the check bypass")),
    };
    let renewals = no_clients.or(shadow).or(bypassed(Gate::lets_renew));
    let no_serving = (config.signers == Signers::Client).then_some(("signers is client", "remove signers"));
    let no_records = (!config.records_identities()).then_some(("recordIdentities is false", "remove that setting"));
    let no_keys = (!knows_keys).then_some(("the records cannot tell keys apart", "see the check identity"));
    let no_tickets = (!has_tickets).then_some((
        "the policy kube-approver-registration is not in force",
        "install the chart, with exclusive unset, and see the check registration",
    ));
    let no_labels = (!config.verifies_nodes()).then_some(("verifyNodes is false", "remove that setting"));

    let proof = format!("a new node needs {}", policy.source.proofs());
    let serving = match config.cloud {
        Cloud::None => "a node gets only what its Node was the first to report, and nothing of the API server's",
        _ => "a node gets only its machine's names and addresses, and none of the API server's",
    };
    let mut joins = row("joins", no_clients.or(shadow).or(bypassed(Gate::lets_join)), &proof);
    if joins.fix.is_some() && config.judges_clients() {
        joins.message += &format!("; once they are, {proof}");
    }
    [
        joins,
        row("renewals", renewals, "only a live machine that the policy admits renews"),
        row("serving certificates", no_serving.or(shadow), serving),
        row(
            "dead keys",
            no_clients.or(no_records).or(renewals).or(no_keys).or(no_tickets),
            "the key of a machine that is gone gets no certificate, and registers no Node",
        ),
        row(
            "labels",
            no_source.or(no_labels).or(shadow),
            "each Node is checked, and gets labels that no kubelet can set",
        ),
    ]
}

fn row(what: &str, gap: Option<Gap>, promise: &str) -> Finding {
    match gap {
        None => Finding::ok("protection", format!("{what}: protected, as {promise}")),
        Some((why, fix)) => Finding::warning("protection", format!("{what}: NOT protected, as {why}"), fix),
    }
}
