//! Gathers what the [`rules`] need to know about one request. They say what that is, and this decides nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

use super::Approver;
use crate::cluster::A_MOMENT;
use crate::records::{Filed, RecordView, Records};
use crate::request::csr::CertificateSigningRequest;
use crate::rules::host::guests::{self, OnRecord};
use crate::rules::host::{Identification, NoHost};
use crate::rules::identity::{self, succession};
use crate::rules::node::NodeView;
use crate::rules::reserved::ReservedView;
use crate::rules::{self, Facts};
use crate::source::{Found, Host, SelfReported};
use crate::text::quote;
use crate::{Answer, Context, Kind, Look, NodeName, NodeState, Nodes, Objection, Request, Unavailable};

/// A backstop for a verifier or check that has no deadline of its own.
const ANSWER_DEADLINE: Duration = Duration::from_secs(45);
/// How old the reserved names may be in a round or a backlog. A new request gets a new reading.
const RESERVED_IN_A_ROUND: Duration = Duration::from_secs(10);
/// A request of this age is of a backlog: such a reading began after it was filed, with room for two clocks to differ.
const OF_A_BACKLOG: SignedDuration = SignedDuration::from_secs(15);

pub(super) struct Inquiry<'a> {
    approver: &'a Approver,
    request: &'a Request,
    pub(super) context: Context<'a>,
    /// These say how old a Node is, even where the Node rule is left out.
    pub(super) nodes: Option<&'a dyn Nodes>,
    pub(super) applies_node_rule: bool,
    /// Otherwise they stop at a denial, as a denied request's names are not worth a DNS query.
    pub(super) asks_every_check: bool,
    filed: Option<Arc<Vec<Filed>>>,
    /// The names whose Nodes do not count, as they belong to machines that are gone.
    vacated: Vec<NodeName>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(approver: &'a Approver, request: &'a Request, look: Look) -> Self {
        let context = approver.context(look);
        let (nodes, applies_node_rule, asks_every_check, filed, vacated) = Default::default();
        Self { approver, request, context, nodes, applies_node_rule, asks_every_check, filed, vacated }
    }

    pub(super) async fn finish(mut self) -> Facts {
        let Some(records) = self.approver.records() else { return self.gather().await };
        let (refreshed, mut facts) = (records.refresh().await, self.gather().await);
        let deepened = match refreshed {
            // Boxed, so that only a controller that records has room for it in every task.
            Ok(()) => Box::pin(self.deepen(&mut facts, records)).await,
            Err(error) => Err(error.into()),
        };
        if let Err(unavailable) = deepened {
            facts.records = Some(Err(unavailable));
        }
        facts
    }

    /// A verifier or check that fails or is late objects too.
    async fn gather(&self) -> Facts {
        let Self { approver, request, .. } = self;
        let who = in_time("the verifier", self.identify()).await;
        let who = who.unwrap_or_else(|error| Identification::without_host(NoHost::NotKnown, Some(error.into())));

        let mut checks = Vec::new();
        for check in &approver.checks {
            if !self.asks_every_check && who.objections().iter().chain(&checks).any(Objection::is_denial) {
                break;
            }
            let checked = in_time("a check", check.check(request, who.host())).await;
            checks.extend(checked.unwrap_or_else(|error| Some(error.into())));
        }

        let reserved = self.reserved(&who).await;
        let nodes = NodeView(in_time("the Node lookup", self.find_nodes(vec![request.node().clone()])).await);
        let records = match approver.records().zip(identity::machine_of(&who)) {
            Some((records, machine)) => Some(Box::pin(self.view(records, machine, &who)).await),
            None => None,
        };
        Facts { who, checks, nodes, reserved, revoked: approver.revocations.current().await, records }
    }

    /// Asks the verifier, and at most twice more: to confirm a proof, and with no cache before a denial.
    async fn identify(&self) -> Result<Identification, Unavailable> {
        let mut context = self.context;
        loop {
            let who = match self.approver.verifier.verify(self.request, &context).await? {
                Answer::Proven(how) => Identification::proven(self.request, &how),
                Answer::Refused(objection) => Identification::without_host(NoHost::NotKnown, Some(objection)),
                Answer::Found(found) => self.select(found).await?,
            };
            if who.needs_confirmation() {
                if std::mem::replace(&mut context.wants_confirmation, true) {
                    return Err(Unavailable::new("the source did not confirm the requester's proof"));
                }
            } else if !who.needs_fresh_facts() || std::mem::replace(&mut context.wants_fresh_facts, true) {
                return Ok(who);
            }
        }
    }

    async fn select(&self, found: Found) -> Result<Identification, Unavailable> {
        let (request, source) = (self.request, self.approver.source());
        let advice = |reason| source?.advice(reason);
        let mut selected = match rules::host::select(request, found, &advice) {
            Ok(selected) => selected,
            Err(without_host) => return Ok(without_host),
        };
        selected.0.addresses.ranges.extend(&self.approver.shared);
        self.add_unseen_rivals(&mut selected.0).await?;
        let (host, _) = &selected;
        let nodes = NodeView(self.find_nodes(host.names.all().cloned().collect()).await);
        let (holders, token) = (self.holders(host).await?, source.and_then(|source| source.token_of(&host.id)));
        Ok(Identification {
            token,
            ..rules::host::judge(request, selected, &nodes, &holders, self.context.now, &advice)
        })
    }

    /// Only a request that was filed is worth a list of the Nodes.
    async fn add_unseen_rivals(&self, host: &mut Host) -> Result<(), Unavailable> {
        let is_needed = host.addresses.has_unseen_rivals
            && !self.request.uid.is_empty()
            && guests::asked(self.request, host).next().is_some();
        let Some(reservations) = self.approver.reservations.as_ref().filter(|_| is_needed) else { return Ok(()) };
        let reporters = Box::pin(reservations.reporters(self.age_of_readings())).await?;
        for SelfReported { san, rival } in host.addresses.self_reported.iter_mut().filter(|it| it.rival.is_none()) {
            let other = reporters.get(san).into_iter().flatten().find(|name| *name != self.request.node().as_str());
            *rival = other.map(|name| format!("the Node {}", quote(name)));
        }
        Ok(())
    }

    fn age_of_readings(&self) -> Duration {
        let is_old = self.request.created().is_some_and(|filed| self.context.now.duration_since(filed) >= OF_A_BACKLOG);
        if self.context.look == Look::First && !is_old { A_MOMENT } else { RESERVED_IN_A_ROUND }
    }

    /// The Nodes that the Node rule is about. `names` are all that a machine may take.
    async fn find_nodes(&self, names: Vec<NodeName>) -> Result<Vec<(NodeName, Option<NodeState>)>, Unavailable> {
        let names = match self.request.kind() {
            Kind::Bootstrap if self.applies_node_rule => names,
            Kind::Renewal if self.applies_node_rule => vec![self.request.node().clone()],
            _ => Vec::new(),
        };
        let mut found = Vec::new();
        for name in names {
            let node = self.node(&name).await?;
            found.push((name, node));
        }
        Ok(found)
    }

    async fn node(&self, name: &NodeName) -> Result<Option<NodeState>, Unavailable> {
        let nodes = self.nodes.ok_or_else(|| Unavailable::new("the Nodes are not known"))?;
        Ok(nodes.get(name).await?.filter(|_| !self.vacated.contains(name)))
    }

    /// Who has the addresses on record that a guest asks for on its own word, but for machines that are gone or
    /// have given them up.
    async fn holders(&self, host: &Host) -> Result<Vec<OnRecord>, Unavailable> {
        let asked = Vec::from_iter(guests::asked(self.request, host).filter_map(|it| it.san.address()));
        let Some(records) = self.approver.records().filter(|_| !asked.is_empty()) else { return Ok(Vec::new()) };
        let (source, mut found) = (self.approver.source(), Vec::new());
        for record in records.serving_at(&asked)? {
            if record.machine == host.id || !self.approver.is_gone(&record.machine, &record.spec.origin).await? {
                let is_kept = |&&address: &&_| !source.is_some_and(|it| it.has_given_up(&record.machine, address));
                let kept = record.addresses.iter().filter(is_kept);
                found.extend(kept.map(|&address| OnRecord { address, machine: record.machine.clone() }));
            }
        }
        Ok(found)
    }

    /// A request whose SANs are all on its source's word costs no call, and does not wait while these are out of sight.
    async fn reserved(&self, who: &Identification) -> Result<ReservedView, Unavailable> {
        // One that judges no serving request has no right to read them.
        if who.unlisted_sans.is_empty() || (self.request.kind() == Kind::Bootstrap && !self.approver.judges_serving()) {
            return Ok(ReservedView::default());
        }
        let mut view =
            ReservedView { reserved: self.approver.reserved(self.age_of_readings()).await?, control_plane: None };
        if let Some(reservations) = &self.approver.reservations
            && view.asked(who).next().is_some()
        {
            view.control_plane = Box::pin(reservations.control_plane_node(self.request.node())).await?;
        }
        Ok(view)
    }

    async fn view(
        &self,
        records: &Records,
        machine: Result<&str, Unavailable>,
        who: &Identification,
    ) -> Result<RecordView, Unavailable> {
        let request = self.request;
        let mut view = records.view(request, machine?, self.filed.clone()).await?;
        let gives_its_name = who.host().is_some_and(|host| view.gives_its_name(request, host));
        let has_unknown_key = view.holder.is_none() && request.presented().is_some();
        if let Some(nodes) = self.nodes.filter(|_| has_unknown_key || gives_its_name) {
            view.node = Some(nodes.get(request.node()).await?);
        }
        for rival in view.rivals.iter().filter(|rival| gives_its_name && self.context.keeps_its_name(rival)) {
            if !self.approver.is_gone(&rival.machine, &rival.spec.origin).await? {
                view.live_rival = Some(rival.machine.clone());
            }
        }
        if let Some(name) = view.own.as_ref().and_then(|own| own.spec.node.parse().ok())
            && request.kind() == Kind::Bootstrap
            && self.applies_node_rule
        {
            view.former_node = self.node(&name).await?;
        }
        let age =
            request.created().map(|filed| self.approver.now().duration_since(filed).try_into().unwrap_or_default());
        Ok(RecordView { token: who.token.clone(), proof: self.proof_of(request), now: self.context.now, age, ..view })
    }

    /// What the records say can call for more: facts from no cache, a look without the Node of a machine that is gone,
    /// and the name's other requests. All is gathered again after each, so that no fact ages meanwhile.
    async fn deepen(&mut self, facts: &mut Facts, records: &Records) -> Result<(), Unavailable> {
        let request = self.request;
        if facts.view().is_some_and(|(view, host)| view.needs_fresh_facts(request, host))
            && !std::mem::replace(&mut self.context.wants_fresh_facts, true)
        {
            *facts = self.gather().await;
        }
        self.vacated = self.find_vacated(facts, records).await?;
        if self.vacated.is_empty() {
            return self.add_requests(facts, records).await;
        }
        let mut second = self.gather().await;
        if let Err(unavailable) = self.add_requests(&mut second, records).await {
            second.records = Some(Err(unavailable));
        }
        // Those Nodes were set aside for the first one's sake alone.
        if second.who.host().map(|host| &host.id) == facts.who.host().map(|host| &host.id) {
            *facts = second;
        }
        Ok(())
    }

    async fn add_requests(&mut self, facts: &mut Facts, records: &Records) -> Result<(), Unavailable> {
        let is_needed = facts.view().is_some_and(|(view, host)| view.needs_requests(self.request, host));
        if is_needed && facts.who.proof.is_ok() && self.filed.is_none() {
            self.read_requests(records).await?;
            *facts = self.gather().await;
        }
        Ok(())
    }

    /// Reads the other requests for the name, which takes a list of them all.
    pub(super) async fn read_requests(&mut self, records: &Records) -> Result<(), Unavailable> {
        self.filed = Some(records.filed(self.request.node(), &|csr| self.proof_in(csr)).await?);
        Ok(())
    }

    /// The Nodes that block a request, and belong to machines that are gone.
    async fn find_vacated(&self, facts: &Facts, records: &Records) -> Result<Vec<NodeName>, Unavailable> {
        // A machine that picks its name could pick a dead one's for the sake of its Node's labels.
        let Some(host) = facts.who.host().filter(|host| host.names.picked.is_none()) else { return Ok(Vec::new()) };
        let is_remade =
            facts.view().is_some_and(|(view, _)| view.has_yet_to_join(self.request, host) && view.rivals.is_empty());
        let (objections, mut names) = (rules::judge(self.request, facts), Vec::new());
        for name in Vec::from_iter(succession::blocking_nodes(&objections)) {
            if is_remade {
                names.push(name.clone());
            } else if let Some(earlier) = succession::predecessor(&records.named(name), host, self.context.now)
                && self.approver.is_gone(&earlier.machine, &earlier.spec.origin).await?
            {
                names.push(name.clone());
            }
        }
        Ok(names)
    }

    fn proof_of(&self, request: &Request) -> Option<String> {
        self.approver.source().filter(|_| request.kind() == Kind::Bootstrap)?.replayable_proof(request)
    }

    /// A source is shown only what has a kubelet's shape.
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
