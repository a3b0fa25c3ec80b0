//! Gathers the facts about one CSR, asks the [rules](crate::rules), and returns one [`Decision`](crate::Decision).

mod adoption;
pub(crate) mod dns;
mod inquiry;
mod inspection;
mod judgement;
pub(crate) mod nodes;
mod recording;
mod reservations;
pub(crate) mod write;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;

use self::inquiry::in_time;
pub use self::judgement::Purpose;
use self::reservations::Reservations;
use crate::records::{Origin, Records, RevocationView, Tickets};
use crate::request::csr::{self, CertificateSigningRequest};
use crate::rules::scope::Scope;
use crate::source::{Changes, Fate, Reserved, Source};
use crate::{ApiError, Check, Context, IpPrefix, Look, NoCloud, Pattern, Signers, Unavailable, Verifier};

/// One [`Verifier`], any number of [`Check`]s, and the rules that hold for every kubelet.
#[derive(Clone, derive_more::Debug)]
#[debug("Approver {{ scope: {scope:?}, no_deny: {no_deny:?}, .. }}")]
pub struct Approver {
    verifier: Arc<dyn Verifier>,
    checks: Vec<Arc<dyn Check>>,
    pub(crate) scope: Scope,
    max_expiration: Duration,
    no_deny: bool,
    records: Option<Records>,
    /// The retention of the records that it is to keep, once it has a cluster.
    wants_records: Option<Duration>,
    /// The ranges whose addresses any admitted node may have.
    pub(crate) shared: Vec<IpPrefix>,
    /// What the settings reserve.
    reserved: Vec<Reserved>,
    /// What its cluster does, if it has one.
    reservations: Option<Arc<Reservations>>,
    pub(crate) revocations: RevocationView,
    /// Its cluster's, if it has one.
    tickets: Option<Tickets>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Approver {
    /// An approver that trusts `verifier` to say who is asking.
    pub fn new(verifier: impl Verifier + 'static) -> Self {
        Self {
            scope: Scope {
                clients: verifier.source().is_none_or(Source::proves_clients),
                serving: true,
                ignore_nodes: Vec::new(),
            },
            verifier: Arc::new(verifier),
            checks: Vec::new(),
            max_expiration: Duration::from_hours(367 * 24),
            no_deny: false,
            records: None,
            wants_records: None,
            shared: Vec::new(),
            reserved: Vec::new(),
            reservations: None,
            revocations: RevocationView::default(),
            tickets: None,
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
        self.scope.clients = signers != Signers::Serving && self.source().is_none_or(Source::proves_clients);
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

    /// Ties each certificate to the machine that earned it: see [`identity`](crate::identity). The verifier must be
    /// a [`Source`].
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

    /// Lets any machine that its source admits have any address in these ranges, unless that is reserved. They are for
    /// what several machines have, such as a NAT's address or a virtual one.
    #[must_use]
    pub fn share(mut self, ranges: impl IntoIterator<Item = IpPrefix>) -> Self {
        self.shared.extend(ranges);
        self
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
        self.source_of_nodes().inspect(|source| source.read_from(client));
        let wanted = || Some(Records::of(client).retention(self.wants_records?));
        Self {
            records: self.records.clone().or_else(wanted),
            reservations: Some(Reservations::of(client).into()),
            revocations: RevocationView::on_demand(client),
            tickets: Some(Tickets::of(client)),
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

    /// Reads its records once, for any number of judgements. Returns whether it keeps any, and the cluster has their CRD.
    pub async fn load_records(&self) -> Result<bool, ApiError> {
        let Some(records) = self.records() else { return Ok(false) };
        records.load(drop).await
    }

    /// Replaces the system clock.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// Whether client requests are in scope.
    pub fn judges_clients(&self) -> bool {
        self.scope.clients
    }

    /// Whether serving requests are in scope.
    pub fn judges_serving(&self) -> bool {
        self.scope.serving
    }

    pub(crate) fn source(&self) -> Option<&dyn Source> {
        self.verifier.source()
    }

    pub(crate) fn source_of_nodes(&self) -> Option<&NoCloud> {
        self.source()?.as_nodes()
    }

    pub(crate) fn changes(&self) -> Option<&Changes> {
        self.source()?.changes()
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) fn records(&self) -> Option<&Records> {
        self.records.as_ref().filter(|_| self.scope.clients)
    }

    pub(crate) fn tickets(&self) -> Option<&Tickets> {
        self.tickets.as_ref().filter(|_| self.scope.clients)
    }

    pub(crate) fn without_records(self) -> Self {
        Self { records: None, ..self }
    }

    /// What no source can tell is not gone.
    pub(crate) async fn is_gone(&self, machine: &str, origin: &Origin) -> Result<bool, Unavailable> {
        let Some(source) = self.source() else { return Ok(false) };
        Ok(self.context(Look::Again).has_left(machine)
            || in_time("the verifier", source.fate(machine, origin)).await? == Fate::Gone)
    }

    fn context(&self, look: Look) -> Context<'_> {
        let (now, records, source) = (self.now(), self.records(), self.source());
        Context { now, look, records, source, wants_fresh_facts: false, wants_confirmation: false, is_adopting: false }
    }

    /// The machines that its source has lately seen end.
    pub(crate) async fn ended(&self) -> Result<HashSet<String>, Unavailable> {
        let Some(source) = self.source() else { return Ok(HashSet::new()) };
        in_time("the verifier", source.ended()).await
    }

    pub(crate) fn excludes(&self, csr: &CertificateSigningRequest) -> bool {
        csr::node_name(csr).is_some_and(|node| self.scope.check_node(&node).is_err())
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
