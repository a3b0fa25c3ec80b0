//! What would happen to each existing Node at its next renewal and serving request.

use approver_aws::reason;
use approver_core::cluster::SlimNode;
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::{ApiError, Approver, Reason, Verdict};
use futures::future::OptionFuture;
use futures::{TryStreamExt, future};
use kube::Client;
use rcgen::KeyPair;

use super::Finding;
use crate::commands::check::CONCURRENCY;
use crate::kubelet;

/// Each Node's requests are made up with a throwaway key, judged, and never filed.
pub(super) async fn check(client: &Client, approver: &Approver, key: &KeyPair) -> Result<Vec<Finding>, ApiError> {
    let forecast = Forecast { approver, key };
    let findings = SlimNode::all(client).list().map_ok(async |read| Ok(forecast.of(SlimNode::from_read(read)).await));
    findings.try_buffered(CONCURRENCY).try_concat().await
}

struct Forecast<'a> {
    approver: &'a Approver,
    key: &'a KeyPair,
}

impl Forecast<'_> {
    async fn of(&self, node: SlimNode) -> Vec<Finding> {
        let renewal =
            self.approver.judges_clients().then(|| self.judge(&node.name, "renewal", CLIENT_SIGNER, Vec::new()));
        let serving = self.approver.judges_serving().then(|| self.serving(&node));
        let (renewal, serving) = future::join(OptionFuture::from(renewal), OptionFuture::from(serving)).await;
        let unreadable = node.state.is_none().then(|| {
            let message = format!("{}: its Ready condition cannot be read, so it counts as Ready", node.name);
            Finding::warning("node", message, "check its clock, and who has written its status")
        });
        [renewal, serving, unreadable].into_iter().flatten().collect()
    }

    async fn serving(&self, SlimNode { name, addresses, .. }: &SlimNode) -> Finding {
        if addresses.is_empty() {
            let message = format!("{name}: serving: it has no addresses, so its kubelet asks for no certificate");
            return Finding::warning("node", message, "check the cloud controller manager");
        }
        self.judge(name, "serving", SERVING_SIGNER, addresses.clone()).await
    }

    async fn judge(&self, node: &str, what: &str, signer: &str, sans: Vec<String>) -> Finding {
        let Ok(mut csr) = kubelet::request(signer, node, sans, self.key) else {
            let message = format!("{node}: one of its addresses is not ASCII");
            return Finding::problem("node", message, "correct the Node's status.addresses");
        };
        csr.spec.username = Some(format!("system:node:{node}"));
        csr.spec.groups = Some(vec!["system:nodes".to_owned()]);
        // A renewal needs only that its own Node exists, which this one does.
        let decision = self.approver.review(&csr, None).await;
        let message = format!("{node}: {what}: {} {}: {}", decision.verdict, decision.reason, decision.message);
        match decision.verdict {
            Verdict::Approve | Verdict::Ignore => Finding::ok("node", message),
            Verdict::Deny | Verdict::Hold => Finding::problem("node", message, fix(decision.reason)),
        }
    }
}

fn fix(reason: Reason) -> &'static str {
    match reason {
        reason::INSTANCE_NOT_FOUND => {
            "delete the Node if its instance is gone; \
             otherwise check --region, --vpc-ids and --node-name-tag, or list it in ignoreNodes"
        }
        reason::INSTANCE_NOT_ALLOWED => "add its group or instance profile to aws.allow",
        reason::INSTANCE_AMBIGUOUS => "set --vpc-ids, or make the name unique",
        reason::INSTANCE_NOT_ACTIVE => "put the instance back in service, or delete the Node",
        Reason::UNKNOWN_DOMAIN => "add the domain to --domains",
        Reason::SAN_NOT_OWNED | Reason::FORBIDDEN_SAN => {
            "remove that address from the Node, as with the kubelet's --node-ip or --hostname-override"
        }
        Reason::ADDRESS_NOT_PRIMARY => "give its kubelet --node-ip, or drop --primary-addresses-only",
        Reason::NODE_NAME_NOT_ALLOWED => "widen --node-name-pattern",
        Reason::IP_NOT_ALLOWED => "widen --ip-prefixes",
        Reason::DNS_MISMATCH => "correct the DNS record, or drop --resolve-dns",
        Reason::UNAVAILABLE => "mend what failed, and run doctor again",
        _ => "see docs/troubleshooting.md",
    }
}
