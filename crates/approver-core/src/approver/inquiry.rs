//! Gathers what the [`rules`] need to know about one request. They say what that is, and this decides nothing.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::Approver;
use crate::approver::nodes::Without;
use crate::cluster::A_MOMENT;
use crate::records::Filed;
use crate::records::Records;
use crate::request::csr::CertificateSigningRequest;
use crate::rules::identity::{self, RecordView, succession};
use crate::rules::reserved::{self, ReservedView};
use crate::rules::{self, Facts};
use crate::{Answer, Context, Kind, Look, NodeName, NodeView, Objection, Request, Unavailable};

/// A backstop for a verifier or check that has no deadline of its own.
const ANSWER_DEADLINE: Duration = Duration::from_secs(45);
/// How old the reserved names may be in a round. A new request gets a new reading.
const RESERVED_IN_A_ROUND: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checks {
    All,
    /// A denied request's names are not worth a DNS query.
    UntilDenied,
}

pub(super) struct Inquiry<'a> {
    approver: &'a Approver,
    request: &'a Request,
    context: Context<'a>,
    checks: Checks,
    filed: Option<Arc<Vec<Filed>>>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(approver: &'a Approver, request: &'a Request, context: Context<'a>, checks: Checks) -> Self {
        Self { approver, request, context, checks, filed: None }
    }

    pub(super) async fn finish(self) -> Facts {
        let Some(records) = self.approver.records() else { return self.gather().await };
        let (refreshed, facts) = (records.refresh().await, self.gather().await);
        match refreshed {
            // Boxed, so that only a controller that records has room for it in every task.
            Ok(()) => Box::pin(self.deepen(facts, records)).await,
            Err(error) => Facts { records: Some(Err(error.into())), ..facts },
        }
    }

    /// A verifier or check that fails or is late objects too.
    async fn gather(&self) -> Facts {
        let Self { approver, request, context, .. } = self;
        let verified = in_time("the verifier", approver.verifier.verify(request, context)).await;
        let answer = verified.unwrap_or_else(|error| Objection::from(error).into());

        let mut checks = Vec::new();
        for check in &approver.checks {
            if self.checks == Checks::UntilDenied && answer.objections().iter().chain(&checks).any(Objection::is_denial)
            {
                break;
            }
            let checked = in_time("a check", check.check(request, &answer.machine)).await;
            checks.extend(checked.unwrap_or_else(|error| Some(error.into())));
        }

        let reserved = self.reserved(&answer).await;
        let own_node = async { context.find_nodes(request, slice::from_ref(request.node())).await.0 };
        let nodes = NodeView(in_time("the Node lookup", own_node).await);
        let records = match approver.records().zip(identity::machine_of(&answer)) {
            Some((records, machine)) => Some(Box::pin(self.view(records, machine)).await),
            None => None,
        };
        Facts { answer, checks, nodes, reserved, revoked: approver.revocations.current().await, records }
    }

    /// A request whose SANs are all on its source's word costs no call, and does not wait while these are out of sight.
    async fn reserved(&self, answer: &Answer) -> Result<ReservedView, Unavailable> {
        if reserved::in_doubt(self.request, answer).is_empty() {
            return Ok(ReservedView::default());
        }
        let age = if self.context.look == Look::First { A_MOMENT } else { RESERVED_IN_A_ROUND };
        let mut view = ReservedView { reserved: self.approver.reserved(age).await?, control_plane: None };
        if let Some(reservations) = &self.approver.reservations
            && view.asked(self.request, answer).next().is_some()
        {
            view.control_plane = Box::pin(reservations.control_plane_node(self.request.node())).await?;
        }
        Ok(view)
    }

    async fn view(&self, records: &Records, machine: Result<&str, Unavailable>) -> Result<RecordView, Unavailable> {
        let view = records.view(self.request, machine?, self.context.occasion, self.filed.clone()).await?;
        let age = |filed| self.approver.now().duration_since(filed).try_into().unwrap_or_default();
        Ok(RecordView { proof: self.proof_of(self.request), age: self.request.created().map(age), ..view })
    }

    /// What the records say can call for more: facts from no cache, the name's other requests, and a look without the
    /// Node of a machine that is gone. All is gathered again after each, so that no fact ages meanwhile.
    async fn deepen(mut self, mut facts: Facts, records: &Records) -> Facts {
        let request = self.request;
        if facts.view().is_some_and(|view| view.needs_fresh_facts(request, &facts.answer.machine))
            && !std::mem::replace(&mut self.context.wants_fresh_facts, true)
        {
            facts = self.gather().await;
        }
        let without = match (self.vacated(&facts, records).await, self.context.occasion.nodes) {
            (Ok(names), Some(nodes)) if !names.is_empty() => Without(nodes, names),
            (Ok(_), _) => return self.with_requests(facts, records).await,
            (Err(unavailable), _) => return Facts { records: Some(Err(unavailable)), ..facts },
        };
        let again = Inquiry { context: self.context.with_nodes(Some(&without)), ..self };
        let second = again.gather().await;
        let second = again.with_requests(second, records).await;
        if succession::is_of_the_same_machine(&facts.answer, &second.answer) { second } else { facts }
    }

    async fn with_requests(self, facts: Facts, records: &Records) -> Facts {
        let is_needed = facts.view().is_some_and(|view| view.needs_requests(self.request, &facts.answer));
        if is_needed { self.read_requests(facts, records).await } else { facts }
    }

    /// Gathers the facts again, with the other requests for the name.
    pub(super) async fn read_requests(mut self, facts: Facts, records: &Records) -> Facts {
        match records.filed(self.request.node(), &|csr| self.proof_in(csr)).await {
            Ok(filed) => self.filed = Some(filed),
            Err(error) => return Facts { records: Some(Err(error.into())), ..facts },
        }
        self.gather().await
    }

    /// The Nodes that block a request, and belong to machines that are gone.
    async fn vacated(&self, facts: &Facts, records: &Records) -> Result<Vec<NodeName>, Unavailable> {
        let (answer, mut names) = (&rules::judge(self.request, facts), Vec::new());
        let is_remade = facts.view().filter(|view| view.has_yet_to_join(self.request, &answer.machine));
        for name in Vec::from_iter(succession::blocking_nodes(answer)) {
            if is_remade.is_some_and(|view| view.rivals.is_empty()) {
                names.push(name.clone());
            } else if let Some(predecessor) =
                succession::predecessor(&records.named(name), &answer.machine, self.context.now())
                && self.approver.is_gone(predecessor).await?
            {
                names.push(name.clone());
            }
        }
        Ok(names)
    }

    fn proof_of(&self, request: &Request) -> Option<String> {
        (request.kind() == Kind::Bootstrap).then(|| self.approver.verifier.copyable_proof(request))?
    }

    /// A verifier is shown only what has a kubelet's shape.
    fn proof_in(&self, csr: &CertificateSigningRequest) -> Option<String> {
        self.proof_of(&rules::admit(csr, &self.approver.scope, self.approver.max_expiration).ok()?)
    }
}

pub(super) async fn in_time<T>(
    who: &str,
    answer: impl Future<Output = Result<T, Unavailable>>,
) -> Result<T, Unavailable> {
    let late = |_| Unavailable::new(format!("{who} gave no answer in {} s", ANSWER_DEADLINE.as_secs()));
    tokio::time::timeout(ANSWER_DEADLINE, answer).await.map_err(late)?
}
