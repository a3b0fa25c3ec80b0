//! What the records say about one request.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Filed, Fingerprint, Outcome, Record, Records, Standing};
use crate::{Kind, NodeState, Request, Unavailable};

/// The facts of rule 7.
#[derive(Default)]
pub(crate) struct RecordView {
    /// The record of the machine that the source found.
    pub(crate) own: Option<Arc<Record>>,
    /// The record that has the certificate which the request was made with.
    pub(crate) holder: Option<Arc<Record>>,
    /// The other machines' records that have the name asked for.
    pub(crate) rivals: Vec<Arc<Record>>,
    /// One of those that still has the name, and is not known to be gone. Read only for a picked name.
    pub(crate) live_rival: Option<String>,
    /// The client certificates of the machine's awaited approvals. Read only where they could change the verdict.
    pub(crate) issued: Vec<Fingerprint>,
    /// That of its own record, as it will be once those are on it.
    pub(crate) standing: Standing,
    /// Since when the name in its own record has had no Node, if it has had none since its last bootstrap.
    pub(crate) without_node: Option<Timestamp>,
    /// The id of the token that was made with the machine, by its source.
    pub(crate) token: Option<String>,
    /// The Node of the name in its own record. Read only for a bootstrap.
    pub(crate) former_node: Option<NodeState>,
    /// The Node of the name asked for, or `None` where Nodes are not known.
    pub(crate) node: Option<Option<NodeState>>,
    /// The cluster's client requests for the name. Read only if [`needs_requests`](Self::needs_requests).
    pub(crate) filed: Option<Arc<Vec<Filed>>>,
    /// Those, and any that were deleted a moment ago, whose certificates no record has or awaits.
    pub(crate) strays: Vec<Filed>,
    /// The request's proof, if whoever reads the request could file that again.
    pub(crate) proof: Option<String>,
    /// When recording began, if it has.
    pub(crate) since: Option<Timestamp>,
    pub(crate) now: Timestamp,
    /// How long ago the request was filed, by the real clock, if it says.
    pub(crate) age: Option<Duration>,
}

impl Records {
    /// The part of the view that is the records' to tell.
    pub(crate) async fn view(
        &self,
        request: &Request,
        machine: &str,
        filed: Option<Arc<Vec<Filed>>>,
    ) -> Result<RecordView, Unavailable> {
        let mut view = self.peek(request, machine, filed)?;
        let (Some(own), Some(client)) = (view.own.clone(), &self.shared.client) else { return Ok(view) };
        let may_have_ended = view.holder.is_some() && own.spec.awaited.iter().any(|it| it.kind == Kind::Bootstrap);
        if may_have_ended || (view.holder.is_none() && request.presented().is_some()) {
            // A kubelet uses the certificate of one of its latest requests, perhaps before any watch has shown it.
            for awaited in Vec::from_iter(own.spec.awaited_clients()).into_iter().rev().take(8).rev() {
                if let Outcome::Issued(csr, certificate) = awaited.outcome(client).await? {
                    view.standing.take_issued(&csr);
                    view.issued.push(certificate);
                }
            }
        }
        Ok(view)
    }

    fn peek(
        &self,
        request: &Request,
        machine: &str,
        filed: Option<Arc<Vec<Filed>>>,
    ) -> Result<RecordView, Unavailable> {
        self.check_current()?;
        // Before the index, which has a certificate by the time that it is no longer pending.
        let mut strays = Vec::new();
        if let Some(filed) = &filed {
            let unjudged = self.shared.unjudged.lock();
            let unjudged = unjudged.values().filter(|(own, _)| own == request.node()).map(|(_, it)| it);
            strays.extend(unjudged.chain(&**filed).filter(|it| it.issued.is_some()).cloned());
        }
        let node_change = self.shared.node_changes.lock().get(request.node().as_str()).copied();
        let index = self.shared.index.read();
        if let Some(unreadable) = index.unreadable.get(machine) {
            return Err(Unavailable::new(format!("the NodeIdentity {unreadable}; mend or delete it")));
        }
        strays.retain(|it| !index.awaiting.contains_key(&it.uid));
        strays.retain(|it| it.issued.is_some_and(|issued| !index.holders.contains_key(&issued.sha256)));
        let (own, presented) = (index.machines.get(machine), request.presented().and_then(Result::ok));
        let namesakes = index.names.get(request.node().as_str()).into_iter().flatten();
        Ok(RecordView {
            own: own.cloned(),
            holder: presented.and_then(|key| own.filter(|own| own.spec.has(key)).or(index.holders.get(&key))).cloned(),
            rivals: namesakes.filter(|it| it.machine != machine).cloned().collect(),
            standing: own.map(|own| own.standing.clone()).unwrap_or_default(),
            without_node: node_change.unwrap_or_else(|| own?.spec.retired),
            filed,
            strays,
            since: index.since,
            ..RecordView::default()
        })
    }
}
