//! `approve --node`: wait for one node's client CSR, put it through the rules, and approve it.

mod follow;

use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::cluster;
use approver_core::csr::{self, CertificateSigningRequest, State};
use approver_core::pace::Backoff;
use approver_core::text::{list, parse_duration, quote};
use approver_core::{Approver, Decision, NodeName, Nodes, Reason, Verdict};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::timeout;

use self::follow::{Seen, follow};
use super::check::review_as_filed;
use crate::exit::{Outcome, bad_input, timed_out};
use crate::output::{self, Progress};
use crate::policy::PolicyArgs;

/// On a CSR that we created again: who filed the one that it replaces.
const ORIGINAL_REQUESTER: &str = "kube-approver.io/original-requester";
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver approve --node ip-10-0-1-5.ec2.internal --allowed-asgs workers --timeout 10m

Exits 0 once the node has its certificate, 1 if it cannot get it, and 3 on time-out.")]
pub(crate) struct Args {
    /// The node's exact name
    #[arg(long, value_name = "NAME")]
    node: NodeName,

    /// How long to wait in all
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,

    /// If another approver denied a node-csr-* request that passes our rules, create it again, once
    #[arg(long)]
    replace_denied: bool,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let approver = args.policy.resolve()?.approver(&mut Default::default()).await?;
    if !approver.judges_clients() {
        return Err(bad_input("approve is for client certificates, which --cloud none cannot verify"));
    }
    let client = args.policy.cluster.deciding_client().await?;
    let (sender, seen) = watch::channel(Seen::NotYet);
    let mut progress = Progress::default();
    let mut job = Job { args: &args, client: client.clone(), approver, replaced: None };
    let finished = tokio::select! {
        never = follow(client, &args.node, sender) => match never {},
        finished = timeout(args.timeout, job.finish(seen, &mut progress)) => finished,
    };
    let done = finished.map_err(|_| timed_out(args.timeout, progress.last()))??;
    output::print(format!("{} {done}\n", args.node))?;
    Ok(Outcome::Yes)
}

/// What one CSR means for the job.
enum Standing {
    Done,
    /// It is, or may be, the node's own request, and is not through yet.
    UnderWay(String),
    /// It is the node's own, and will never get through.
    Stuck(String),
    /// It is someone else's, or is not proven: an impostor must not decide the outcome.
    Aside(String),
}

struct Job<'a> {
    args: &'a Args,
    client: Client,
    approver: Approver,
    /// The uid of the copy that we made, and the CSR that it stands for.
    replaced: Option<(Option<String>, CertificateSigningRequest)>,
}

impl Job<'_> {
    async fn finish(&mut self, mut seen: watch::Receiver<Seen>, progress: &mut Progress) -> Result<String> {
        progress.say(format!("waiting for a client CSR for {}", self.args.node));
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
                Err(error) => progress.ride_out(error)?,
            }
            _ = timeout(LOOK_AGAIN.delay(round), seen.changed()).await;
            round = round.saturating_add(1);
        }
    }

    /// Advances each CSR, and returns how the node came to be through, if it is.
    async fn look(&mut self, csrs: &[CertificateSigningRequest], progress: &mut Progress) -> Result<Option<String>> {
        let (mut done, mut under_way, mut stuck, mut aside) = (None, Vec::new(), None, Vec::new());
        for csr in csrs {
            let name = quote(&csr.name_any());
            match self.advance(csr).await? {
                Standing::Done => done = Some(format!("has its certificate, from {name}")),
                Standing::UnderWay(why) => under_way.push(format!("{name} {why}")),
                Standing::Stuck(why) => stuck = Some(format!("{name} {why}")),
                Standing::Aside(why) => aside.push(format!("{name} {why}")),
            }
        }
        if !under_way.is_empty() {
            progress.say(list(under_way));
            return Ok(None);
        }
        if done.is_some() {
            return Ok(done);
        }
        // Issued CSRs are deleted after an hour, and then the Node is the only sign of success.
        if self.client.get(&self.args.node).await.is_ok_and(|node| node.is_some_and(|node| node.ready)) {
            return Ok(Some("has joined already: its Node is Ready".to_owned()));
        }
        if let Some(why) = stuck {
            bail!(why);
        }
        if !aside.is_empty() {
            progress.say(format!("waiting for a CSR that passes: {}", list(aside)));
        }
        Ok(None)
    }

    async fn advance(&mut self, csr: &CertificateSigningRequest) -> Result<Standing> {
        if self.replaced.as_ref().is_some_and(|(_, original)| original.uid() == csr.uid()) {
            return Ok(Standing::UnderWay("is being replaced".to_owned()));
        }
        // A copy's requester is whoever made it, so ours is judged as the request that it replaces.
        let copy_of = self.replaced.as_ref().filter(|(uid, _)| *uid == csr.uid()).map(|(_, original)| original);
        let (subject, state) = (copy_of.unwrap_or(csr), State::of(csr));
        let is_a_copy = csr.annotations().contains_key(ORIGINAL_REQUESTER);
        let decision = match csr::condition(csr, "Approved") {
            Some(approval) if state == State::Issued && is_a_copy && csr::claims_to_be_ours(approval) => {
                return Ok(Standing::Done);
            }
            Some(_) => review_as_filed(&self.approver, subject).await,
            None => self.approver.review(subject, Some(&self.client)).await,
        };
        if decision.verdict != Verdict::Approve {
            let why = format!(
                "is {state}, and our verdict is {} {}: {}",
                decision.verdict, decision.reason, decision.message
            );
            let may_be_its_own =
                state == State::Pending && matches!(decision.reason, Reason::UNAVAILABLE | Reason::NODE_EXISTS);
            return Ok(if may_be_its_own { Standing::UnderWay(why) } else { Standing::Aside(why) });
        }

        let is_denied_by_us = csr::condition(csr, "Denied").is_some_and(csr::claims_to_be_ours);
        Ok(match state {
            State::Issued => Standing::Done,
            State::Failed => Standing::Stuck(format!("was refused by the signer: {}", csr::refusal(csr))),
            State::Pending | State::Approved => {
                if state == State::Pending {
                    csr::approve(&self.client, csr, &decision.message).await?;
                }
                Standing::UnderWay(format!("is approved ({}); waiting for the signer", decision.message))
            }
            // A rotating kubelet never uses a copy, and files a new request by itself.
            State::Denied if !csr.name_any().starts_with("node-csr-") => {
                Standing::Aside("was denied; its kubelet will file another".to_owned())
            }
            State::Denied if is_a_copy || is_denied_by_us || self.replaced.is_some() => {
                Standing::Stuck(format!("was denied, and will not be replaced: {}", csr::refusal(csr)))
            }
            State::Denied if self.args.replace_denied => self.replace(csr, &decision).await?,
            State::Denied => Standing::Stuck(format!(
                "passes our rules but was denied: {}; --replace-denied would create it again",
                csr::refusal(csr)
            )),
        })
    }

    /// If this fails after the deletion, nothing is lost: the kubelet files the same request again.
    async fn replace(&mut self, denied: &CertificateSigningRequest, decision: &Decision) -> Result<Standing> {
        let (csrs, name) = (Api::<CertificateSigningRequest>::all(self.client.clone()), denied.name_any());
        let mut copy = CertificateSigningRequest { spec: denied.spec.clone(), ..Default::default() };
        copy.metadata.name = Some(name.clone());
        copy.annotations_mut().insert(ORIGINAL_REQUESTER.to_owned(), denied.spec.username.clone().unwrap_or_default());

        // Delete nothing that we could not create again. A conflict only says that it is still there.
        let trial = PostParams { dry_run: true, ..Default::default() };
        match cluster::call("create the CSR again", csrs.create(&trial, &copy)).await {
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        let judged = Preconditions { uid: denied.uid(), resource_version: denied.resource_version() };
        let deletion = Request::new(csrs.resource_url()).delete(&name, &DeleteParams::default().preconditions(judged));
        cluster::send(&self.client, cluster::CALL_DEADLINE, "delete the denied CSR", deletion).await?;
        let copy = cluster::call("create the CSR again", csrs.create(&PostParams::default(), &copy)).await?;
        self.replaced = Some((copy.uid(), denied.clone()));
        csr::approve(&self.client, &copy, &decision.message).await?;
        Ok(Standing::UnderWay("was denied by another approver, and is now created again and approved".to_owned()))
    }
}
