//! Whether a success from before the job began is the present machine's. Names are reused, and an earlier machine
//! leaves its CSRs and its Node behind.

use kube::ResourceExt;

use super::OneNode;
use crate::csr::CertificateSigningRequest;
use crate::records::{Certificate, Record};
use crate::source::Host;
use crate::{Decision, Kind, Look, NodeState, Nodes, Requester};

impl OneNode {
    /// For an issued CSR whose `decision` is an approval.
    pub(super) async fn is_of_the_present_machine(&self, csr: &CertificateSigningRequest, decision: &Decision) -> bool {
        let (filed, certificate) = (csr.creation_timestamp().map(|time| time.0), Certificate::issued_in(csr));
        if let Some((records, certificate)) = self.approver.records().zip(certificate)
            && let Some(holder) = records.holder(certificate.sha256)
            && (Some(&holder.machine) != decision.instance.as_ref()
                || (certificate.is_client() && holder.standing.has_outlived(certificate.sha256)))
        {
            return false;
        }
        let own_token = decision.grant.as_ref().and_then(|grant| grant.token.as_deref());
        match decision.first_start {
            _ if !self.issued_before.iter().flatten().any(|uid| csr.uid().as_ref() == Some(uid)) => true,
            _ if own_token.is_some() && own_token == Requester::of(csr).token_id() => true,
            Some(launched) => filed.is_some_and(|filed| filed.as_second() >= launched.as_second()),
            // Nothing dates the machine, so only a kubelet that runs can show it. That asks to serve after it registers.
            None => self.own_node().await.is_some_and(|node| {
                let is_heard = node.last_heartbeat.is_some_and(|heard| heard.as_second() > self.began.as_second());
                (node.ready || is_heard) && (decision.kind != Some(Kind::Serving) || node.created <= filed)
            }),
        }
    }

    /// The Node of its name, unless that may be left over from another machine.
    pub(super) async fn own_node(&self) -> Option<NodeState> {
        let node = self.client.get(&self.node).await.ok()??;
        let (_, facts) = self.approver.look_up(&self.node, Look::First).await;
        let is_found = facts.who.host.is_ok() || facts.who.proof.is_ok();
        let is_older = (facts.who.host().and_then(Host::first_start).zip(node.last_heartbeat.or(node.created)))
            .is_some_and(|(launched, heard)| heard.as_second() < launched.as_second());
        let is_anothers = facts.view().is_some_and(|(view, _)| {
            let has_joined = view.own.as_deref().is_some_and(|own: &Record| own.spec.has_client_certificate());
            view.is_remade() || (!has_joined && !view.rivals.is_empty())
        });
        (is_found && !is_older && !is_anothers).then_some(node)
    }
}
