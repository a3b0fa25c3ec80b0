//! Sees one node through to a certificate, for provisioning scripts.

mod earlier;
mod follow;

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::OptionFuture;
use jiff::Timestamp;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use self::follow::{Seen, follow};
use crate::approver::write::{self, NotWritten};
use crate::cluster::{self, ApiError};
use crate::csr::{self, CLIENT_SIGNER, CertificateSigningRequest, SERVING_SIGNER, State};
use crate::queue::Backoff;
use crate::records::{IfUndefined, NodeIdentity};
use crate::request::authorship::BY_A_COMMAND;
use crate::text::{list, printable, quote};
use crate::verdict::{MESSAGE_LIMIT, WakeOn};
use crate::{Approver, Decision, Look, NodeName, Purpose, Reason, Verdict};

/// On a CSR that we created again: who filed the one that it replaces.
const ORIGINAL_REQUESTER: &str = "kube-approver.io/original-requester";
const TO_LIST_RECORDS: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// Why a node will not get its certificate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotJoined {
    /// The API server refused a call, as for want of a right.
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// The node's own request passes and was denied, and [`OneNode::replace_denied`] would create it again.
    #[error("{0}")]
    Replaceable(String),
    /// The node's own request is denied or failed for good.
    #[error("{0}")]
    Stuck(String),
}

/// What one CSR means for the job.
enum Progress {
    Done,
    /// It is, or may be, the node's own request, and is not through yet.
    UnderWay(String),
    /// It is the node's own, and will never get through.
    Stuck(NotJoined),
    /// It is someone else's, or is not proven: an impostor must not decide the outcome.
    Aside(String),
}

/// Waits for a client CSR for exactly one node that passes every rule, approves it, and waits for the
/// certificate. Requests that do not pass are left alone. Its policy may be wider than the controller's,
/// so an approval and its Event say that a command made it, and as whom.
///
/// It needs `list` and `watch` on CSRs, `patch` on their approval, `approve` on the kubelet client
/// signer and `get` on Nodes. With `create` on Events in `default`, an approval gets its Event. With `get` on the
/// [revocation list](crate::identity::RevocationList::POLICY), it holds what that refuses. With a
/// [controller's rights to the tickets](crate::Controller), it gives the node its own.
#[derive(derive_more::Debug)]
#[debug("OneNode {{ node: {node:?}, .. }}")]
pub struct OneNode {
    client: Client,
    approver: Approver,
    node: NodeName,
    signer: &'static str,
    replace_denied: bool,
    /// The uid of the copy that we made, and the CSR that it stands for.
    replaced: Option<(Option<String>, CertificateSigningRequest)>,
    began: Timestamp,
    /// The uids of the CSRs that were issued at the first look.
    issued_before: Option<Vec<String>>,
}

impl OneNode {
    /// Give it a client as for a [`Controller`](crate::Controller).
    pub fn new(client: Client, approver: Approver, node: NodeName) -> Self {
        let (began, approver) = (approver.now(), approver.in_cluster(&client));
        let (replaced, issued_before) = (None, None);
        Self { client, approver, node, signer: CLIENT_SIGNER, replace_denied: false, replaced, began, issued_before }
    }

    /// Sees the node to its serving certificate instead. That needs `approve` on the serving signer.
    #[must_use]
    pub fn serving(self) -> Self {
        Self { signer: SERVING_SIGNER, ..self }
    }

    /// If another approver denied a `node-csr-*` request that passes, creates it again, once. That
    /// needs `create` and `delete` on CSRs.
    #[must_use]
    pub fn replace_denied(self, replace_denied: bool) -> Self {
        Self { replace_denied, ..self }
    }

    /// Runs until the node is through, and says how, as in `has its certificate, from "csr-1"`.
    ///
    /// It rides out passing faults, so give it a time-out. `progress` is told what it is waiting for.
    pub async fn run(mut self, mut progress: impl FnMut(String)) -> Result<String, NotJoined> {
        let (sender, seen) = watch::channel(Seen::NotYet);
        // With no CRD nobody keeps records here, and one node's would date the beginning of all the others'.
        if self.approver.records().is_some()
            && pin!(NodeIdentity::all(&self.client).list()).try_next().await.is_err_and(|error| error.is_not_found())
        {
            self.approver = self.approver.without_records();
        }
        let records = self.approver.records().cloned();
        let is_final = |error: &ApiError| error.is_refusal() || error.is_not_found();
        let follow_records = OptionFuture::from(
            records.as_ref().map(|records| records.follow(IfUndefined::TakeAsNone, || None, is_final)),
        );
        tokio::select! {
            Some(refusal) = follow_records => Err(refusal.into()),
            never = follow(self.client.clone(), self.signer, self.node.clone(), sender) => match never {},
            finished = self.finish(seen, &mut progress) => finished,
        }
    }

    async fn finish(
        &mut self,
        mut seen: watch::Receiver<Seen>,
        progress: &mut impl FnMut(String),
    ) -> Result<String, NotJoined> {
        progress(match self.signer {
            CLIENT_SIGNER => format!("waiting for a client CSR for {}", self.node),
            _ => {
                format!("waiting for a serving CSR for {}, which its kubelet files with serverTLSBootstrap", self.node)
            }
        });
        // A look before the records are in would only say that.
        if let Some(records) = self.approver.records() {
            _ = timeout(TO_LIST_RECORDS, records.status().current()).await;
        }
        let mut round: u32 = 0;
        loop {
            let current = seen.borrow_and_update().clone();
            let looked = match current {
                Seen::NotYet => Ok(None),
                Seen::Requests(csrs) => self.look(&csrs, progress).await,
                Seen::Fault(error) => Err(error.into()),
            };
            match looked {
                Ok(Some(done)) => return Ok(done),
                Ok(None) => {}
                Err(NotJoined::Refused(error)) if !error.is_refusal() => {
                    progress(format!("{error}; trying again"));
                    sleep(error.retry_after()).await;
                }
                Err(error) => return Err(error),
            }
            _ = timeout(LOOK_AGAIN.delay(round), seen.changed()).await;
            round = round.saturating_add(1);
        }
    }

    /// Advances each CSR, and returns how the node came to be through, if it is.
    async fn look(
        &mut self,
        csrs: &[CertificateSigningRequest],
        progress: &mut impl FnMut(String),
    ) -> Result<Option<String>, NotJoined> {
        let issued = csrs.iter().filter(|csr| State::of(csr) == State::Issued).filter_map(ResourceExt::uid);
        self.issued_before.get_or_insert_with(|| issued.collect());
        let (mut done, mut under_way, mut stuck, mut aside) = (None, Vec::new(), None, Vec::new());
        for csr in csrs {
            let name = quote(&csr.name_any());
            match self.advance(csr).await? {
                Progress::Done => done = Some(format!("has its {}, from {name}", self.certificate())),
                Progress::UnderWay(why) => under_way.push(format!("{name} {why}")),
                Progress::Stuck(why) => stuck = Some(why),
                Progress::Aside(why) => aside.push(format!("{name} {why}")),
            }
        }
        if !under_way.is_empty() {
            progress(list(under_way));
            return Ok(None);
        }
        if done.is_some() {
            // Someone else may have approved it, with no approver running.
            if let Some(tickets) = self.approver.tickets().filter(|_| self.signer == CLIENT_SIGNER) {
                tickets.give_if_needed(&self.node).await?;
            }
            return Ok(done);
        }
        // Issued CSRs are deleted after an hour, and then the Node is the only sign of success.
        if self.signer == CLIENT_SIGNER && self.own_node().await.is_some_and(|node| node.ready) {
            return Ok(Some("has joined already: its Node is Ready".to_owned()));
        }
        if let Some(why) = stuck {
            return Err(why);
        }
        if !aside.is_empty() {
            progress(format!("waiting for a CSR that passes: {}", list(aside)));
        }
        Ok(None)
    }

    fn certificate(&self) -> &'static str {
        if self.signer == CLIENT_SIGNER { "certificate" } else { "serving certificate" }
    }

    async fn advance(&mut self, csr: &CertificateSigningRequest) -> Result<Progress, ApiError> {
        if self.replaced.as_ref().is_some_and(|(_, original)| original.uid() == csr.uid()) {
            return Ok(Progress::UnderWay("is being replaced".to_owned()));
        }
        // A copy's requester is whoever made it, so ours is judged as the request that it replaces.
        let copy_of = self.replaced.as_ref().filter(|(uid, _)| *uid == csr.uid()).map(|(_, original)| original);
        let (subject, state) = (copy_of.unwrap_or(csr), State::of(csr));
        let is_a_copy = csr.annotations().contains_key(ORIGINAL_REQUESTER);
        let decision = match csr::condition(csr, "Approved") {
            // Its requester is whoever made it, so it is judged as the node's own request would be.
            Some(approval) if state == State::Issued && is_a_copy && csr::claims_to_be_ours(approval) => {
                let (request, facts) = self.approver.look_up(&self.node, Look::First).await;
                let decision = Decision::on(&request, &facts);
                let is_its_own = decision.instance.is_some() && self.is_of_the_present_machine(csr, &decision).await;
                return Ok(if is_its_own || copy_of.is_some() { Progress::Done } else { of_an_earlier_machine() });
            }
            Some(_) => self.approver.judge(subject, Purpose::Attribution(&self.client, Look::First)).await,
            None => self.approver.judge(subject, Purpose::Verdict(&self.client, Look::First)).await,
        };
        if decision.verdict != Verdict::Approve {
            let why = format!(
                "is {state}, and our verdict is {} {}: {}",
                decision.verdict, decision.reason, decision.message
            );
            let may_be_its_own =
                state == State::Pending && (decision.reason == Reason::UNAVAILABLE || awaits_old_node(csr, &decision));
            return Ok(if may_be_its_own { Progress::UnderWay(why) } else { Progress::Aside(why) });
        }

        let refused = |how: &str| format!("{} {how}: {}", quote(&csr.name_any()), csr::refusal(csr));
        let is_denied_by_us = csr::condition(csr, "Denied").is_some_and(csr::claims_to_be_ours);
        Ok(match state {
            State::Issued if self.is_of_the_present_machine(csr, &decision).await => Progress::Done,
            State::Issued => of_an_earlier_machine(),
            State::Failed => Progress::Stuck(NotJoined::Stuck(refused("was refused by the signer"))),
            State::Pending => self.approve(csr, decision).await?,
            State::Approved => approved(&decision),
            // A rotating kubelet never uses a copy, and files a new request by itself.
            State::Denied if !csr.name_any().starts_with("node-csr-") => {
                Progress::Aside("was denied; its kubelet will file another".to_owned())
            }
            State::Denied if is_a_copy || is_denied_by_us || self.replaced.is_some() => {
                Progress::Stuck(NotJoined::Stuck(refused("was denied, and will not be replaced")))
            }
            State::Denied if self.replace_denied => self.replace(csr, decision).await?,
            State::Denied => Progress::Stuck(NotJoined::Replaceable(refused("passes our rules but was denied"))),
        })
    }

    async fn approve(&self, csr: &CertificateSigningRequest, mut decision: Decision) -> Result<Progress, ApiError> {
        let caller = cluster::own_username(&self.client).await?;
        let caller = caller.map_or_else(|| "a user who may not ask their name".to_owned(), |name| quote(&name));
        decision.message = printable(&format!("{BY_A_COMMAND}{caller}: {}", decision.message), MESSAGE_LIMIT);
        match self.approver.write(&self.client, csr, &decision, async { Ok(()) }).await {
            Ok(()) => {}
            Err(NotWritten::Failed(error) | NotWritten::Unrecorded(error)) => return Err(error),
            Err(NotWritten::Expired) => return Ok(Progress::UnderWay("is being judged again".to_owned())),
        }
        if let Err(error) = write::notice(csr, decision.reason, &decision.message).record(&self.client).await {
            warn!("{error}");
        }
        Ok(approved(&decision))
    }

    /// If this fails after the deletion, nothing is lost: the kubelet files the same request again.
    async fn replace(&mut self, denied: &CertificateSigningRequest, decision: Decision) -> Result<Progress, ApiError> {
        let (csrs, name) = (Api::<CertificateSigningRequest>::all(self.client.clone()), denied.name_any());
        let mut copy = CertificateSigningRequest { spec: denied.spec.clone(), ..Default::default() };
        copy.metadata.name = Some(name.clone());
        copy.annotations_mut().insert(ORIGINAL_REQUESTER.to_owned(), denied.spec.username.clone().unwrap_or_default());

        // Delete nothing that we could not create again. A conflict only says that it is still there.
        let trial = PostParams { dry_run: true, ..Default::default() };
        match cluster::call("create the CSR again", csrs.create(&trial, &copy)).await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
        let judged = Preconditions { uid: denied.uid(), resource_version: denied.resource_version() };
        let deletion = Request::new(csrs.resource_url()).delete(&name, &DeleteParams::default().preconditions(judged));
        cluster::send(&self.client, cluster::CALL_DEADLINE, "delete the denied CSR", deletion).await?;
        let copy = cluster::call("create the CSR again", csrs.create(&PostParams::default(), &copy)).await?;
        self.replaced = Some((copy.uid(), denied.clone()));
        self.approve(&copy, decision).await
    }
}

fn of_an_earlier_machine() -> Progress {
    Progress::Aside("was issued before this began, and perhaps to an earlier machine".to_owned())
}

fn approved(decision: &Decision) -> Progress {
    Progress::UnderWay(format!("is approved ({}); waiting for the signer", decision.message))
}

/// Whether a request is held by a Node that this machine has not been running. Behind one that it has,
/// a request is someone's leftover. A new Node is not Ready until it has a pod network, but it is newer than the request.
fn awaits_old_node(csr: &CertificateSigningRequest, decision: &Decision) -> bool {
    let WakeOn::Node(name, Some(node)) = decision.wake_on() else { return false };
    let is_new = csr.creation_timestamp().is_some_and(|filed| Some(filed.0) < node.created);
    let is_running_it =
        (node.ready || is_new) && node.last_heartbeat.is_some_and(|heard| Some(heard) >= decision.started);
    !is_running_it || decision.node.as_ref() != Some(name)
}
