//! What would happen to each existing Node at its next renewal and serving request.

use std::collections::HashMap;

use approver_core::Purpose;
use approver_core::cluster::SlimNode;
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::gate::Gate;
use approver_core::identity::Fingerprint;
use approver_core::text::list;
use approver_core::{Approver, Decision, Objection, Reason, Verdict};
use futures::future::OptionFuture;
use futures::{StreamExt, future, stream};
use rcgen::KeyPair;

use super::identities::Credentials;
use crate::finding::Finding;
use crate::nodes::Node;
use crate::sources::Support;
use crate::{CONCURRENCY, kubelet};

/// Each Node's requests are made up with a throwaway key, judged, and never filed.
pub(super) struct Forecast<'a> {
    pub(super) approver: &'a Approver,
    pub(super) key: &'a KeyPair,
    pub(super) source: &'a dyn Support,
    pub(super) credentials: Option<&'a Credentials>,
    pub(super) has_machines: bool,
    pub(super) gate: Option<&'a Gate>,
}

impl Forecast<'_> {
    pub(super) async fn of_all(&self, nodes: &[Node]) -> Vec<Finding> {
        let each: Vec<_> = stream::iter(nodes).map(|node| self.of(node)).buffered(CONCURRENCY).collect().await;
        let mut on_instance: HashMap<String, Vec<&str>> = HashMap::new();
        for (node, (instance, _)) in nodes.iter().zip(&each) {
            instance.iter().for_each(|id| on_instance.entry(id.clone()).or_default().push(&node.slim.name));
        }
        let with_instance = |(node, (instance, mut findings)): (&Node, (Option<String>, Vec<Finding>))| {
            findings.extend(instance.into_iter().flat_map(|id| check_alone(node, &id, &on_instance[&id])));
            findings
        };
        nodes.iter().zip(each).flat_map(with_instance).collect()
    }

    /// The Node's instance, if one is found, and the findings.
    async fn of(&self, node: &Node) -> (Option<String>, Vec<Finding>) {
        let SlimNode { name, state, addresses, .. } = &node.slim;
        let renewal = self.approver.judges_clients().then(|| self.judge(name, CLIENT_SIGNER, &[]));
        let asks_to_serve = self.approver.judges_serving() && !addresses.is_empty();
        let serving = asks_to_serve.then(|| self.judge(name, SERVING_SIGNER, addresses));
        let (renewal, serving) = future::join(OptionFuture::from(renewal), OptionFuture::from(serving)).await;

        let (mut instance, mut findings) = (None, Vec::new());
        for (what, decision) in [("renewal", renewal), ("serving", serving)] {
            findings.push(match decision {
                None => continue,
                Some(Ok(decision)) => {
                    instance = instance.or(decision.instance.clone());
                    let cause = format!("{what}: {} {}", decision.verdict, decision.reason);
                    self.describe(node, what == "renewal", decision).await.about(name, cause)
                }
                Some(Err(_)) => Finding::problem("node", "one of its addresses is not ASCII", "correct its addresses")
                    .about(name, what),
            });
        }
        if self.has_machines
            && let Some(lie) = self.approver.inspect(&node.slim).await
        {
            add_unverified(name, &lie, &mut findings);
        }
        if self.approver.judges_serving() && addresses.is_empty() {
            let message = "it has no addresses, so its kubelet asks for no certificate";
            findings
                .push(Finding::warning("node", message, "check the cloud controller manager").about(name, "serving"));
        }
        if state.is_none() {
            let fix = "check its clock, and who has written its status";
            let finding = Finding::warning("node", "its Ready condition cannot be read, so it counts as Ready", fix);
            findings.push(finding.about(name, "status"));
        }
        (instance, findings)
    }

    async fn judge(&self, node: &str, signer: &str, sans: &[String]) -> Result<Decision, rcgen::Error> {
        let mut csr = kubelet::request_by(node, signer, sans, self.key)?;
        let extra = |known: &Credentials| [(Fingerprint::EXTRA.to_owned(), vec![known.of(node).to_extra()])].into();
        csr.spec.extra = self.credentials.map(extra);
        // A renewal needs only that its own Node exists, which this one does.
        Ok(self.approver.judge(&csr, Purpose::Forecast).await)
    }

    async fn describe(&self, node: &Node, is_renewal: bool, decision: Decision) -> Finding {
        let Decision { verdict, reason, message, objections, .. } = decision;
        match verdict {
            Verdict::Ignore if is_renewal && node.needs_certificate => {
                let fix = "take it out of ignoreNodes and allow its instance, or give it another approver";
                if self.gate.is_some_and(|gate| gate.renews(&node.slim.name)) {
                    Finding::warning("node", format!("{message}, so only the built-in approver will renew it"), fix)
                } else {
                    Finding::problem("node", format!("{message}, and the built-in approver will not renew it"), fix)
                }
            }
            Verdict::Approve | Verdict::Ignore => Finding::ok("node", message),
            _ if reason == Reason::INSTANCE_NOT_FOUND => {
                let cause = objections.first().map_or(&*message, Objection::cause);
                Finding::problem("node", cause, self.why_unlisted(node).await)
            }
            _ if reason == Reason::REVOKED => {
                Finding::warning("node", message, "terminate it, and run `revoke --evict` on its name")
            }
            _ if [Reason::CREDENTIAL_UNKNOWN, Reason::CREDENTIAL_MISMATCH].contains(&reason) => Finding::problem(
                "node",
                "the instance that has this name has no unexpired certificate on record",
                "if its kubelet runs, `kube-approver adopt` it, or approve its next request by hand; \
                 if not, delete the Node",
            ),
            Verdict::Deny | Verdict::Hold => Finding::problem(
                "node",
                message,
                self.source.advice(reason, node, false).unwrap_or_else(|| fix(reason)),
            ),
        }
    }

    async fn why_unlisted(&self, node: &Node) -> String {
        let mut is_listed_by_id = false;
        if let Some((_, id)) = &node.provider {
            let serving = self.judge(id, SERVING_SIGNER, std::slice::from_ref(id)).await;
            let renewal = self.judge(id, CLIENT_SIGNER, &[]).await;
            is_listed_by_id = [serving, renewal].into_iter().flatten().any(|decision| decision.instance.is_some());
        }
        let innocent = self.source.advice(Reason::INSTANCE_NOT_FOUND, node, is_listed_by_id);
        let innocent = innocent.unwrap_or("delete the Node if its machine is gone");
        // Only a key keeps a Node Ready, and a thief writes whichever providerID looks innocent.
        if !node.slim.entry().1.ready {
            return innocent.to_owned();
        }
        format!(
            "if its machine is gone, someone has its stolen key: run `kube-approver revoke --evict` on the Node's name; \
             otherwise {innocent}"
        )
    }
}

fn check_alone(node: &Node, instance: &str, nodes_on_it: &[&str]) -> Option<Finding> {
    (nodes_on_it.len() > 1).then(|| {
        let message = format!("{instance} has the Nodes {}", list(nodes_on_it));
        Finding::problem("node", message, "delete the Node that its kubelet does not use, and find out who made it")
            .about(&node.slim.name, "several Nodes on one instance")
    })
}

/// A refusal that has the same cause only gains the reason.
fn add_unverified(name: &str, lie: &Objection, findings: &mut Vec<Finding>) {
    let refusal = findings.iter_mut().rfind(|it| it.is_problem());
    if let Some(refusal) = refusal.filter(|_| lie.reason() != Reason::FALSE_PROVIDER_ID) {
        refusal.message += &format!("; the Node counts as {}", lie.reason());
    } else {
        let fix = "find out who made the Node; unless it is left over from the name's last holder, `revoke --evict` it";
        findings.push(Finding::problem("node", lie.message(), fix).about(name, lie.reason()));
    }
}

fn fix(reason: Reason) -> &'static str {
    match reason {
        Reason::INSTANCE_NOT_ALLOWED => "add its group or instance profile to aws.allow",
        Reason::INSTANCE_AMBIGUOUS => "set --vpc-ids, or make the name unique",
        Reason::INSTANCE_NOT_ACTIVE => "put the instance back in service, or delete the Node",
        Reason::UNKNOWN_DOMAIN => "add the domain to --domains",
        Reason::SAN_NOT_OWNED | Reason::FORBIDDEN_SAN => {
            "remove that address from the Node, as with the kubelet's --node-ip or --hostname-override; \
             for a VPN's, see extraIpPrefixes"
        }
        Reason::SAN_RESERVED => "rename the node, or correct its --node-ip; if nobody meant that, `revoke --evict` it",
        Reason::ADDRESS_NOT_PRIMARY => "give its kubelet --node-ip, or drop --primary-addresses-only",
        Reason::NODE_NAME_NOT_ALLOWED => "widen --node-name-pattern",
        Reason::IP_NOT_ALLOWED => "widen --ip-prefixes",
        Reason::DNS_MISMATCH => "correct the DNS record, or drop --resolve-dns",
        Reason::UNAVAILABLE => "mend what failed, and run doctor again",
        _ => "see docs/reference/rules.md",
    }
}
