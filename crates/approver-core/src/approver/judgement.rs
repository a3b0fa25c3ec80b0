//! The one way in: a CSR, and why it is judged.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Approver;
use super::inquiry::Inquiry;
use crate::request::csr::{self, CertificateSigningRequest};
use crate::rules::registration::{self, Tenancy};
use crate::rules::{self, Facts, scope};
use crate::{Decision, Kind, Look, NodeName, Nodes, Request, Verdict};

/// A verdict that cannot be sent within this time is thrown away, as its facts are getting old.
pub(super) const VERDICT_LIFETIME: Duration = Duration::from_secs(5);

/// Why a CSR is judged. Only the decision of [`Verdict`](Self::Verdict) is ever written.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "Nodes need have none")]
pub enum Purpose<'a> {
    /// To decide it now, by every rule.
    Verdict(&'a dyn Nodes, Look),
    /// To learn what a node that is running would get. The Node rule is left out.
    Forecast,
    /// To check someone else's approval. The Node rule is left out, as the node may have registered on that very
    /// certificate.
    Audit(&'a dyn Nodes, Look),
    /// To learn whose its certificate is. That is an audit at the time of its filing.
    Attribution(&'a dyn Nodes, Look),
    /// To tell a person why it stands as it does. Every check is asked, even after a denial. An approved CSR is judged
    /// as for an attribution, and the message says what was left out.
    Explanation(Option<&'a dyn Nodes>),
}

impl Approver {
    /// Judges a CSR as if it were pending, and writes nothing.
    pub async fn judge(&self, csr: &CertificateSigningRequest, purpose: Purpose<'_>) -> Decision {
        let mut decision = match rules::admit(csr, &self.scope, self.max_expiration) {
            Ok(request) => self.decide(csr, &request, purpose).await,
            Err(objections) => Decision::not_admitted(csr, objections),
        };
        if self.no_deny && decision.verdict == Verdict::Deny {
            decision.verdict = Verdict::Hold;
        }
        decision.write_by = matches!(purpose, Purpose::Verdict(..)).then(|| Instant::now() + VERDICT_LIFETIME);
        decision
    }

    /// [Judges](Self::judge) a CSR for a verdict. One that is decided already is ignored.
    pub async fn evaluate(&self, csr: &CertificateSigningRequest, nodes: &dyn Nodes) -> Decision {
        match scope::check_pending(csr) {
            None => self.judge(csr, Purpose::Verdict(nodes, Look::First)).await,
            Some(decided) => Decision::not_admitted(csr, vec![decided]),
        }
    }

    async fn decide(&self, csr: &CertificateSigningRequest, request: &Request, purpose: Purpose<'_>) -> Decision {
        let is_explanation = matches!(purpose, Purpose::Explanation(_));
        let (nodes, look, applies_node_rule, is_as_filed) = match purpose {
            Purpose::Verdict(nodes, look) => (Some(nodes), look, true, false),
            Purpose::Forecast => (None, Look::First, false, false),
            Purpose::Audit(nodes, look) => (Some(nodes), look, false, false),
            Purpose::Attribution(nodes, look) => (Some(nodes), look, false, true),
            Purpose::Explanation(nodes) if csr::condition(csr, "Approved").is_some() => {
                (nodes, Look::First, false, true)
            }
            Purpose::Explanation(nodes) => (nodes, Look::First, nodes.is_some(), false),
        };
        let mut inquiry = Inquiry::new(self, request, look);
        (inquiry.nodes, inquiry.applies_node_rule, inquiry.asks_every_check) =
            (nodes, applies_node_rule, is_explanation);
        inquiry.context.now = request.created().filter(|_| is_as_filed).unwrap_or(inquiry.context.now);

        let facts = inquiry.finish().await;
        let mut decision = Decision::on(request, &facts);
        if is_explanation && decision.verdict == Verdict::Approve {
            if !applies_node_rule && request.kind() != Kind::Serving {
                let why = if is_as_filed { "it is approved already" } else { "the input has no Nodes" };
                decision.message += &format!(" (the Node rule was not applied: {why})");
            }
            if !facts.who.unlisted_sans.is_empty() && self.reservations.is_none() {
                decision.message += " (unless the cluster reserves one of its SANs, which the input does not tell)";
            }
        }
        decision
    }

    /// Fresh facts about whichever machine has a name, as if that node were renewing.
    pub(crate) async fn look_up(&self, node: &NodeName, look: Look) -> (Request, Facts) {
        let request = Request::by_node(node);
        let mut inquiry = Inquiry::new(self, &request, look);
        inquiry.context.wants_fresh_facts = true;
        let facts = inquiry.finish().await;
        (request, facts)
    }

    /// Whose a name is. A source that watches its machines has no cache to get round, and is not asked to confirm.
    pub(crate) async fn tenancy(
        &self,
        name: &NodeName,
        look: Look,
        ended: &HashSet<String>,
        has_ready_node: impl Fn(&NodeName) -> bool,
    ) -> Tenancy {
        let request = Request::by_node(name);
        let mut inquiry = Inquiry::new(self, &request, look);
        inquiry.context.wants_fresh_facts = self.changes().is_none();
        registration::tenancy(&request, &inquiry.finish().await, ended, has_ready_node)
    }
}
