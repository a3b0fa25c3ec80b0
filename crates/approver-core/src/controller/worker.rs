//! One turn of one CSR: judge it, write the verdict, say so once.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::time::Instant;
use tracing::{debug, error, info, warn};

use super::Running;
use super::backlog::{Next, Turn};
use super::entry::{Entry, Notes, Task};
use super::events::Topic;
use super::rounds::YOUNG;
use crate::approver::write::{self, NotWritten};
use crate::cluster::Notice;
use crate::csr::CertificateSigningRequest;
use crate::request::authorship;
use crate::verdict::WakeOn;
use crate::{Decision, Kind, NodeName, Objection, Purpose, Reason, Verdict};

/// The API server itself keeps an Event no longer.
const EVENT_LIFETIME: Duration = Duration::from_hours(1);
const AUDIT_VIOLATION: Reason = Reason::new("AuditViolation");

/// Logs a decision with the same fields, whatever the level and the words.
macro_rules! log_decision {
    ($level:ident, $csr:expr, $decision:expr, $($words:tt)+) => {
        $level!(
            csr = crate::text::printable(&$csr.name_any(), 253),
            kind = $decision.kind.map(Kind::as_str),
            node = $decision.node.as_ref().map(NodeName::as_str),
            instance = $decision.instance.as_deref(),
            group = $decision.group.as_deref(),
            verdict = $decision.verdict.as_str(),
            reason = $decision.reason.code(),
            $($words)+
        )
    };
}

impl Running {
    #[tracing::instrument(level = "debug", name = "csr", skip_all, fields(uid = &*turn.key))]
    pub(super) async fn work(self: Arc<Self>, turn: Turn) {
        let (next, wake_on) = match &turn.task {
            Task::Decide(csr) => self.decide(&turn, csr).await,
            Task::Audit(csr) => (self.audit(&turn, csr).await, WakeOn::NewFacts),
            Task::Record(csr) => (Box::pin(self.record(&turn, csr)).await, WakeOn::NewFacts),
            Task::Announce(topic, notice) => (self.offer_again(&turn, *topic, notice), WakeOn::NewFacts),
            resting => (Next::Rest(resting.clone()), WakeOn::NewFacts),
        };
        let mut backlog = self.backlog.lock();
        backlog.finish(turn, next);
        // The Node may have changed after it was read and before anything was waiting for it.
        if let WakeOn::Node(name, seen) = &wake_on
            && self.nodes.has_changed(name.as_str(), *seen)
        {
            backlog.wake_blocked_by(name);
        }
    }

    async fn decide(&self, turn: &Turn, csr: &CertificateSigningRequest) -> (Next, WakeOn) {
        let started = Instant::now();
        let decision = self.setup.approver.judge(csr, Purpose::Verdict(&self.nodes.asker(), turn.look)).await;
        self.keeper.iter().for_each(|keeper| keeper.hear_of_verdict(&decision, self.setup.approver.now()));
        if !self.setup.dry_run
            && let Err(next) = self.write(turn, csr, &decision).await
        {
            self.setup.metrics.retries.inc();
            return (next, WakeOn::NewFacts);
        }
        self.setup.metrics.observe_duration(started.elapsed());
        self.report(turn, csr, &decision);
        let next = match decision.verdict {
            Verdict::Approve | Verdict::Deny => Next::Rest(Task::Concluded),
            Verdict::Ignore => Next::Rest(Task::Ignored),
            Verdict::Hold => self.hold(turn, &decision),
        };
        (next, decision.wake_on().clone())
    }

    fn hold(&self, turn: &Turn, decision: &Decision) -> Next {
        self.setup.metrics.retries.inc();
        let or_on_news = |round| match decision.node.as_ref().filter(|_| self.setup.approver.changes().is_some()) {
            Some(node) => Next::AtOrOnChange(round, node.clone()),
            None => Next::At(round),
        };
        if decision.reason == Reason::UNAVAILABLE {
            return or_on_news(self.after_failure(turn));
        }
        self.note(turn, |notes| notes.failing_since = None);
        match decision.wake_on() {
            WakeOn::NewFacts if self.setup.approver.changes().is_some() => {
                or_on_news(self.rounds.for_age(self.age(turn)))
            }
            WakeOn::NewFacts => Next::At(self.rounds.for_request(self.age(turn))),
            WakeOn::Node(name, _) => Next::AtOrOnChange(self.rounds.resync(), name.clone()),
            WakeOn::Nothing => Next::At(self.rounds.resync()),
        }
    }

    /// Writes an approval or a denial. The error says when to judge afresh.
    async fn write(&self, turn: &Turn, csr: &CertificateSigningRequest, decision: &Decision) -> Result<(), Next> {
        if !matches!(decision.verdict, Verdict::Approve | Verdict::Deny) {
            return Ok(());
        }
        // Another replica may have been quicker, and nothing of this verdict must then go on record.
        if !self.may_conclude() || !self.backlog.lock().is_unchanged(turn) {
            return Err(Next::At(Instant::now()));
        }
        let its_turn = async {
            let permit = self.writers.acquire().await;
            self.may_conclude().then_some(()).ok_or(NotWritten::Expired)?;
            if decision.verdict == Verdict::Approve {
                self.note(turn, |notes| notes.sent = Some(authorship::signed(&decision.message)));
                decision.grant.iter().for_each(|grant| self.recent_grants.add(&turn.key, grant));
            }
            Ok(permit)
        };
        let write = self.setup.approver.write(&self.setup.client, csr, decision, its_turn);
        write.await.inspect(|()| self.queue.release_retries()).map_err(|not_written| match not_written {
            NotWritten::Expired => Next::At(Instant::now()),
            NotWritten::Failed(cause) if cause.is_conflict() || cause.is_not_found() => {
                debug!(csr = csr.name_any(), "it changed while it was being judged");
                self.note_end(&turn.key);
                Next::At(self.after_failure(turn))
            }
            NotWritten::Failed(cause) | NotWritten::Unrecorded(cause) => {
                let (verdict, reason, message) = (Verdict::Hold, Reason::UNAVAILABLE, cause.with_remedy());
                self.report(turn, csr, &Decision { verdict, reason, message, ..decision.clone() });
                Next::Retry(self.after_failure(turn).max(Instant::now() + cause.retry_after()))
            }
        })
    }

    /// One log line, count and Event for each reason that a CSR gets, however often it is judged.
    fn report(&self, turn: &Turn, csr: &CertificateSigningRequest, decision: &Decision) {
        let (reason, is_hold) = (decision.reason, decision.verdict == Verdict::Hold);
        let renewing = decision.node.as_ref().filter(|node| self.is_wanted_renewal(decision, node));
        if let Some(node) = renewing.filter(|_| decision.verdict == Verdict::Deny) {
            self.backlog.lock().note_denied_renewal(node, turn.filing, reason);
        }
        let is_news = self.note(turn, |notes| {
            notes.renewal_held_as = renewing.map(|_| reason);
            notes.held_for = decision.node.as_ref().filter(|_| is_hold).map(Into::into);
            let is_news = !notes.logged.contains(&reason);
            notes.logged.extend(is_news.then_some(reason));
            is_news
        });
        // The watch may show our write, and drop the entry, before the write returns.
        if is_news.unwrap_or(!is_hold) {
            self.setup.metrics.count(decision, self.setup.approver.now());
            let dry_run = self.setup.dry_run.then_some(true);
            if matches!(decision.verdict, Verdict::Deny | Verdict::Hold) {
                log_decision!(warn, csr, decision, dry_run, "{}", decision.message);
            } else {
                log_decision!(info, csr, decision, dry_run, "{}", decision.message);
            }
        }

        let notice = || Arc::new(write::notice(csr, reason, &decision.message));
        match decision.verdict {
            _ if self.setup.dry_run => {}
            Verdict::Ignore => {}
            // In a backlog, the API server's time is better spent on the verdicts that are waiting.
            Verdict::Approve if self.writers.available_permits() == 0 => {}
            Verdict::Approve => _ = self.outbox.offer(Topic::Approval, &notice()),
            Verdict::Deny => self.announce(turn, csr, Topic::Denial, notice()),
            // One that finds no room is offered again at the next look.
            Verdict::Hold => {
                self.note(turn, |notes| {
                    if !notes.announced.contains(&reason) && self.outbox.offer(Topic::Hold, &notice()) {
                        notes.announced.push(reason);
                    }
                });
            }
        }
    }

    /// A node that has left in a scale-in has no Node, and nobody minds its request. One that was revoked is not missed.
    fn is_wanted_renewal(&self, decision: &Decision, node: &NodeName) -> bool {
        decision.kind == Some(Kind::Renewal)
            && decision.reason != Reason::REVOKED
            && (decision.reason == Reason::NODE_MISSING || self.nodes.peek(node.as_str()).is_some())
    }

    async fn audit(&self, turn: &Turn, csr: &CertificateSigningRequest) -> Next {
        let decision = self.setup.approver.judge(csr, Purpose::Audit(&self.nodes.asker(), turn.look)).await;
        let age = self.age(turn);
        // Another approver may be quicker than the source of identity, so facts get time to arrive.
        // #[gamma::skip(relational.lt_to_le, reason = "one instant")]
        if decision.objections.first().is_some_and(Objection::awaits_facts) && age < YOUNG {
            self.setup.metrics.retries.inc();
            return Next::At(self.rounds.for_age(age));
        }
        if decision.verdict == Verdict::Approve {
            log_decision!(info, csr, decision, audit = true, "approved by someone else, and sound");
            return Next::Forget;
        }

        let message = format!("approved by someone else, but {}: {}", decision.reason, decision.message);
        log_decision!(error, csr, decision, audit = true, "{message}");
        self.setup.metrics.count_violation(decision.reason, self.setup.approver.now());
        if !self.setup.dry_run {
            self.announce(turn, csr, Topic::Violation, Arc::new(write::notice(csr, AUDIT_VIOLATION, &message)));
        }
        Next::Forget
    }

    /// For an Event that no later look would make again. Without room, it waits in the backlog.
    fn announce(&self, turn: &Turn, csr: &CertificateSigningRequest, topic: Topic, notice: Arc<Notice>) {
        if !self.outbox.offer(topic, &notice) {
            let key = notice.key().into();
            let entry = Entry::about(csr, Task::Announce(topic, notice), turn.signer, Duration::ZERO);
            self.backlog.lock().put(key, entry);
        }
    }

    fn offer_again(&self, turn: &Turn, topic: Topic, notice: &Arc<Notice>) -> Next {
        let age = self.age(turn);
        // #[gamma::skip(relational.gt_to_ge, reason = "one instant")]
        if self.outbox.offer(topic, notice) || age > EVENT_LIFETIME {
            return Next::Forget;
        }
        Next::At(self.rounds.for_failure(age))
    }

    pub(super) fn after_failure(&self, turn: &Turn) -> Instant {
        let since = self.note(turn, |notes| *notes.failing_since.get_or_insert_with(Instant::now));
        self.rounds.for_failure(since.map(|since| since.elapsed()).unwrap_or_default())
    }

    pub(super) fn age(&self, turn: &Turn) -> Duration {
        self.backlog.lock().get(&turn.key).map(Entry::age).unwrap_or_default()
    }

    pub(super) fn note<T>(&self, turn: &Turn, change: impl FnOnce(&mut Notes) -> T) -> Option<T> {
        self.backlog.lock().notes(&turn.key).map(change)
    }
}
