//! Judges one CSR: scope, shape, the verifier, the checks, and how their answers rank.

use std::fmt;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::csr::{self, CertificateSigningRequest, State};
use crate::request::Limits;
use crate::text::quote;
use crate::{
    Answer, Check, Context, Decision, Kind, Look, Nodes, Objection, Pattern, Reason, Request, Unavailable, Verdict,
    Verifier,
};

/// A backstop for a verifier or check that has no deadline of its own.
const ANSWER_DEADLINE: Duration = Duration::from_secs(45);

/// One [`Verifier`], any number of [`Check`]s, and the rules that hold for every kubelet.
#[derive(Clone)]
pub struct Approver {
    verifier: Arc<dyn Verifier>,
    checks: Vec<Arc<dyn Check>>,
    limits: Limits,
    no_deny: bool,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").field("limits", &self.limits).field("no_deny", &self.no_deny).finish_non_exhaustive()
    }
}

impl Approver {
    /// An approver that trusts `verifier` to say who is asking.
    pub fn new(verifier: impl Verifier + 'static) -> Self {
        Self {
            verifier: Arc::new(verifier),
            checks: Vec::new(),
            limits: Limits::default(),
            no_deny: false,
            clock: Arc::new(Timestamp::now),
        }
    }

    /// Adds a check.
    #[must_use]
    pub fn check(mut self, check: impl Check + 'static) -> Self {
        self.checks.push(Arc::new(check));
        self
    }

    /// Leaves requests for these node names to someone else.
    #[must_use]
    pub fn ignore_nodes(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.limits.ignore_nodes.extend(patterns);
        self
    }

    /// Denies a longer `spec.expirationSeconds` than this. The default is 367 days.
    ///
    /// Kubelets do not set that field, so bound their lifetime at the signer.
    #[must_use]
    pub fn max_expiration(mut self, limit: Duration) -> Self {
        self.limits.max_expiration = limit;
        self
    }

    /// Turns every denial into a hold with the same reason.
    #[must_use]
    pub fn no_deny(mut self, no_deny: bool) -> Self {
        self.no_deny = no_deny;
        self
    }

    /// Replaces the system clock.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// Says what should happen to a CSR, and writes nothing. A decided CSR is ignored.
    pub async fn evaluate(&self, csr: &CertificateSigningRequest, nodes: &dyn Nodes) -> Decision {
        match (Kind::of(csr), State::of(csr)) {
            (None, _) | (_, State::Pending) => self.review(csr, Some(nodes)).await,
            (kind, state) => {
                let objection = Objection::ignore(Reason::ALREADY_DECIDED, format!("it is already {state}"));
                Decision::new(objection.into(), kind, None)
            }
        }
    }

    /// Judges a CSR as if it were pending, for audits and explanations.
    ///
    /// With no `nodes` the Node rule is left out, so never act on such an approval.
    pub async fn review(&self, csr: &CertificateSigningRequest, nodes: Option<&dyn Nodes>) -> Decision {
        self.soften(self.look_at(csr, nodes, Look::First).await)
    }

    /// The decision before [`soften`](Self::soften).
    pub(crate) async fn look_at(
        &self,
        csr: &CertificateSigningRequest,
        nodes: Option<&dyn Nodes>,
        look: Look,
    ) -> Decision {
        let kind = Kind::of(csr);
        match self.parse(csr, kind) {
            Ok(request) => {
                let answer = self.judge(&request, &Context { now: self.now(), look, nodes }).await;
                Decision::new(answer, kind, Some(request.node().clone()))
            }
            Err(objection) => Decision::new(objection.lasting().into(), kind, csr::node_name(csr)),
        }
    }

    /// Applies [`no_deny`](Self::no_deny).
    pub(crate) fn soften(&self, mut decision: Decision) -> Decision {
        if self.no_deny && decision.verdict == Verdict::Deny {
            decision.verdict = Verdict::Hold;
        }
        decision
    }

    /// Whether client requests are in scope, as well as serving requests.
    pub fn judges_clients(&self) -> bool {
        self.verifier.judges_clients()
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) fn excludes(&self, csr: &CertificateSigningRequest) -> bool {
        csr::node_name(csr).is_some_and(|node| self.limits.excluding(&node).is_some())
    }

    fn parse(&self, csr: &CertificateSigningRequest, kind: Option<Kind>) -> Result<Request, Objection> {
        match kind {
            Some(kind) if kind == Kind::Serving || self.judges_clients() => Request::parse(csr, kind, &self.limits),
            _ => Err(Objection::ignore(
                Reason::OTHER_SIGNER,
                format!("this approver does not serve the signer {}", quote(&csr.spec.signer_name)),
            )),
        }
    }

    async fn judge(&self, request: &Request, context: &Context<'_>) -> Answer {
        let mut objections = match check_node_credential(request).map(Objection::lasting) {
            Some(denial) if denial.is_denial() => return denial.into(),
            hold => Vec::from_iter(hold),
        };

        let verified = in_time("the verifier", self.verifier.verify(request, context)).await;
        let mut answer = verified.unwrap_or_else(|error| Objection::from(error).into());
        objections.extend(answer.objection().cloned());

        for check in &self.checks {
            if objections.iter().any(Objection::is_denial) {
                break;
            }
            objections.extend(objection_of("a check", check.check(request, &answer.machine)).await);
        }
        if objections.is_empty() {
            let names = slice::from_ref(request.node());
            objections.extend(objection_of("the Node lookup", context.check_nodes(request, names, None)).await);
        }

        // A denial outranks an error, and an error a hold. Among equals the first stands.
        let rank = |objection: &Objection| (!objection.is_denial(), objection.reason() != Reason::UNAVAILABLE);
        if let Some(strongest) = objections.into_iter().min_by_key(rank) {
            answer.outcome = Err(strongest);
        }
        answer
    }
}

/// Whoever presents a node's username speaks for that node and for no other.
fn check_node_credential(request: &Request) -> Option<Objection> {
    let (requester, asked) = (request.requester(), request.node());
    match requester.node() {
        Some(own) if own != asked.as_str() => Some(Objection::deny(
            Reason::REQUESTER_MISMATCH,
            format!("node {} asked for the certificate of {asked}", quote(own)),
        )),
        None if request.kind() != Kind::Bootstrap => Some(Objection::hold(
            Reason::REQUESTER_NOT_PROVEN,
            format!("{} is not in the group system:nodes", quote(requester.username())),
        )),
        _ => None,
    }
}

async fn in_time<T>(who: &str, answer: impl Future<Output = Result<T, Unavailable>>) -> Result<T, Unavailable> {
    let late = |_| Unavailable::new(format!("{who} gave no answer in {} s", ANSWER_DEADLINE.as_secs()));
    tokio::time::timeout(ANSWER_DEADLINE, answer).await.map_err(late)?
}

/// A check that fails or is late objects too.
async fn objection_of(
    who: &str,
    check: impl Future<Output = Result<Option<Objection>, Unavailable>>,
) -> Option<Objection> {
    in_time(who, check).await.unwrap_or_else(|error| Some(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Csr, verifier_fn};

    #[test]
    fn the_clock_and_the_ignored_nodes_are_those_given() {
        let approver = Approver::new(verifier_fn(|_| Ok(Answer::proven(""))));
        let approver = approver.clock(|| Timestamp::MAX).ignore_nodes(["mi-*".parse().unwrap()]);
        assert_eq!(approver.now(), Timestamp::MAX);
        assert_eq!(
            ["mi-1", "n", "*"].map(|node| approver.excludes(&Csr::bootstrap(node).build())),
            [true, false, false]
        );
    }
}
