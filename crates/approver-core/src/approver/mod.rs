//! Has the [`rules`] judge one CSR.

mod adoption;
pub(crate) mod dns;
mod inquiry;
mod inspection;
pub(crate) mod nodes;
mod reservations;
pub(crate) mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Client, ResourceExt};

use self::inquiry::{Checks, Inquiry, in_time};
use self::reservations::Reservations;
use crate::records::Record;
use crate::records::{Occasion, Records, RevocationView};
use crate::request::csr::{self, CertificateSigningRequest};
use crate::request::prefix::IpPrefix;
use crate::rules::scope::{self, Scope};
use crate::rules::{self, Facts, shape};
use crate::source::changes::Changes;
use crate::source::reserved::Reserved;
use crate::{
    ApiError, Check, Context, Decision, Kind, Look, NodeName, Nodes, Pattern, Request, Signers, Unavailable, Verdict,
    Verifier,
};

/// One [`Verifier`], any number of [`Check`]s, and the rules that hold for every kubelet.
#[derive(Clone)]
pub struct Approver {
    verifier: Arc<dyn Verifier>,
    checks: Vec<Arc<dyn Check>>,
    pub(crate) scope: Scope,
    max_expiration: Duration,
    no_deny: bool,
    records: Option<Records>,
    /// The retention of the records that it is to keep, once it has a cluster.
    wants_records: Option<Duration>,
    /// What the settings reserve.
    reserved: Vec<Reserved>,
    /// What its cluster does, if it has one.
    reservations: Option<Arc<Reservations>>,
    pub(crate) revocations: RevocationView,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").field("scope", &self.scope).field("no_deny", &self.no_deny).finish_non_exhaustive()
    }
}

impl Approver {
    /// An approver that trusts `verifier` to say who is asking.
    pub fn new(verifier: impl Verifier + 'static) -> Self {
        Self {
            scope: Scope { clients: verifier.judges_clients(), serving: true, ignore_nodes: Vec::new() },
            verifier: Arc::new(verifier),
            checks: Vec::new(),
            max_expiration: Duration::from_hours(367 * 24),
            no_deny: false,
            records: None,
            wants_records: None,
            reserved: Vec::new(),
            reservations: None,
            revocations: RevocationView::default(),
            clock: Arc::new(Timestamp::now),
        }
    }

    /// Adds a check.
    #[must_use]
    pub fn check(mut self, check: impl Check + 'static) -> Self {
        self.checks.push(Arc::new(check));
        self
    }

    /// Leaves the other signer's requests to someone else. A [`Controller`](crate::Controller) then
    /// does not watch them, and needs no right to approve them.
    #[must_use]
    pub fn signers(mut self, signers: Signers) -> Self {
        self.scope.clients = signers != Signers::Serving && self.verifier.judges_clients();
        self.scope.serving = signers != Signers::Client;
        self
    }

    /// Leaves requests for these node names to someone else.
    #[must_use]
    pub fn ignore_nodes(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.scope.ignore_nodes.extend(patterns);
        self
    }

    /// Denies a longer `spec.expirationSeconds` than this. The default is 367 days.
    ///
    /// Kubelets do not set that field, so bound their lifetime at the signer.
    #[must_use]
    pub fn max_expiration(mut self, limit: Duration) -> Self {
        self.max_expiration = limit;
        self
    }

    /// Turns every denial into a hold with the same reason.
    #[must_use]
    pub fn no_deny(mut self, no_deny: bool) -> Self {
        self.no_deny = no_deny;
        self
    }

    /// Ties each certificate to the machine that earned it: see [`identity`](crate::identity). The verifier must name
    /// the [`Machine`](crate::Machine) of each request that it proves.
    ///
    /// This has no effect where client requests are out of scope, as their certificates would go unseen.
    #[must_use]
    pub fn record_identities(mut self, records: Records) -> Self {
        self.records = Some(records);
        self
    }

    /// The same with the records of whichever cluster it comes to [be in](Self::in_cluster), which are kept for this long.
    #[must_use]
    pub fn keep_records(self, retention: Duration) -> Self {
        Self { wants_records: Some(retention), ..self }
    }

    /// Reserves these ranges, beside the API server's own names and addresses. A worker gets a reserved address only if
    /// its source lists it.
    #[must_use]
    pub fn reserve(mut self, ranges: impl IntoIterator<Item = IpPrefix>) -> Self {
        self.reserved.extend(ranges.into_iter().map(|it| Reserved::range(it, "it is within reservedIpPrefixes")));
        self
    }

    /// Has each judgement read what it needs of this cluster: the reserved names, the revoked ones and any records that
    /// it [keeps](Self::keep_records). A [`Controller`](crate::Controller) or [`OneNode`](crate::OneNode) does this itself.
    ///
    /// Give it one of [our clients](crate::cluster::client), as no other tells of the API server's certificate.
    #[must_use]
    pub fn in_cluster(self, client: &Client) -> Self {
        let wanted = || Some(Records::of(client).retention(self.wants_records?));
        Self {
            records: self.records.clone().or_else(wanted),
            reservations: Some(Reservations::of(client).into()),
            revocations: RevocationView::on_demand(client),
            ..self
        }
    }

    /// What its cluster and its settings reserve, by a reading of at most this age.
    pub async fn reserved(&self, age: Duration) -> Result<Arc<[Reserved]>, Unavailable> {
        let in_cluster = match &self.reservations {
            Some(reservations) => reservations.get(age).await?,
            None => Arc::default(),
        };
        Ok(if self.reserved.is_empty() {
            in_cluster
        } else {
            in_cluster.iter().chain(&self.reserved).cloned().collect()
        })
    }

    /// Holds the requests of what is [revoked](crate::identity::RevocationList) in this cluster now. If the client may
    /// not read the list, that is no error, and only the marks on records count.
    ///
    /// A [`Controller`](crate::Controller) or [`OneNode`](crate::OneNode) follows the list without this.
    pub async fn with_revocations(self, client: &Client) -> Result<Self, ApiError> {
        Ok(Self { revocations: RevocationView::read(client).await?, ..self })
    }

    /// Replaces the system clock.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// Says what should happen to a CSR, and writes nothing. A decided CSR is ignored.
    pub async fn evaluate(&self, csr: &CertificateSigningRequest, nodes: &dyn Nodes) -> Decision {
        match scope::check_pending(csr) {
            None => self.review(csr, Some(nodes)).await,
            Some(decided) => Decision::too_late(csr, decided),
        }
    }

    /// Judges a CSR as if it were pending, for audits and explanations.
    ///
    /// With no `nodes` the Node rule is left out, so never act on such an approval.
    pub async fn review(&self, csr: &CertificateSigningRequest, nodes: Option<&dyn Nodes>) -> Decision {
        self.soften(self.look_at(csr, nodes, Look::First).await)
    }

    /// Says why a CSR stands as it does, for a person. Never act on this.
    ///
    /// It asks every check, even after a denial. An approved CSR is judged at the time of its filing,
    /// and without the Node that it may have led to. The message says where the Node rule was left out.
    pub async fn explain(&self, csr: &CertificateSigningRequest, nodes: Option<&dyn Nodes>) -> Decision {
        let (context, left_out) = match csr::condition(csr, "Approved") {
            Some(_) => (self.context_of_filing(csr, nodes), Some("it is approved already")),
            None => (self.context(nodes, Look::First), nodes.is_none().then_some("the input has no Nodes")),
        };
        let mut decision = self.soften(self.decide(csr, context, Checks::All).await);
        if let Some(why) = left_out
            && decision.verdict == Verdict::Approve
            && decision.kind != Some(Kind::Serving)
        {
            decision.message = format!("{} (the Node rule was not applied: {why})", decision.message);
        }
        if decision.verdict == Verdict::Approve && decision.has_unlisted_sans && self.reservations.is_none() {
            decision.message += " (unless the cluster reserves one of its SANs, which the input does not tell)";
        }
        decision
    }

    /// Judges a CSR at the time of its filing, and without the Node that it may have led to.
    pub(crate) async fn review_as_filed(
        &self,
        csr: &CertificateSigningRequest,
        nodes: &dyn Nodes,
        look: Look,
    ) -> Decision {
        self.decide(csr, Context { look, ..self.context_of_filing(csr, Some(nodes)) }, Checks::UntilDenied).await
    }

    /// Judges someone else's approval now, without the Node rule: the node may have registered on that very certificate.
    pub(crate) async fn audit(&self, csr: &CertificateSigningRequest, nodes: &dyn Nodes, look: Look) -> Decision {
        self.decide(csr, self.context(Some(nodes), look).with_nodes(None), Checks::UntilDenied).await
    }

    /// The decision before [`soften`](Self::soften).
    pub(crate) async fn look_at(
        &self,
        csr: &CertificateSigningRequest,
        nodes: Option<&dyn Nodes>,
        look: Look,
    ) -> Decision {
        self.decide(csr, self.context(nodes, look), Checks::UntilDenied).await
    }

    /// Applies [`no_deny`](Self::no_deny).
    pub(crate) fn soften(&self, mut decision: Decision) -> Decision {
        if self.no_deny && decision.verdict == Verdict::Deny {
            decision.verdict = Verdict::Hold;
        }
        decision
    }

    /// Whether client requests are in scope.
    pub fn judges_clients(&self) -> bool {
        self.scope.clients
    }

    /// Whether serving requests are in scope.
    pub fn judges_serving(&self) -> bool {
        self.scope.serving
    }

    pub(crate) fn changes(&self) -> Option<&Changes> {
        self.verifier.changes()
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) fn records(&self) -> Option<&Records> {
        self.records.as_ref().filter(|_| self.scope.clients)
    }

    pub(crate) fn without_records(self) -> Self {
        Self { records: None, ..self }
    }

    pub(crate) async fn is_gone(&self, record: &Record) -> Result<bool, Unavailable> {
        in_time("the verifier", self.verifier.is_gone_from(&record.machine, &record.spec.origin)).await
    }

    pub(crate) fn excludes(&self, csr: &CertificateSigningRequest) -> bool {
        shape::node_name(csr).is_some_and(|node| self.scope.check_node(&node).is_err())
    }

    fn context<'a>(&'a self, nodes: Option<&'a dyn Nodes>, look: Look) -> Context<'a> {
        let occasion = Occasion { now: self.now(), nodes, all_nodes: nodes };
        Context { occasion, look, records: self.records(), wants_fresh_facts: false, wants_confirmation: false }
    }

    fn context_of_filing<'a>(&'a self, csr: &CertificateSigningRequest, nodes: Option<&'a dyn Nodes>) -> Context<'a> {
        let now = csr.creation_timestamp().map_or_else(|| self.now(), |time| time.0);
        Context { occasion: Occasion { now, nodes: None, all_nodes: nodes }, ..self.context(None, Look::First) }
    }

    async fn decide(&self, csr: &CertificateSigningRequest, context: Context<'_>, checks: Checks) -> Decision {
        match rules::admit(csr, &self.scope, self.max_expiration) {
            Ok(request) => Decision::on(&request, &Inquiry::new(self, &request, context, checks).finish().await),
            Err(objections) => Decision::not_admitted(csr, objections),
        }
    }

    /// Fresh facts about whichever machine has a name, as if that node were renewing.
    pub(crate) async fn look_up(&self, node: &NodeName, look: Look) -> (Request, Facts) {
        let (request, context) =
            (Request::by_node(node), Context { wants_fresh_facts: true, ..self.context(None, look) });
        let facts = Inquiry::new(self, &request, context, Checks::UntilDenied).finish().await;
        (request, facts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Answer;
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
