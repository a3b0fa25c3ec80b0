//! What follows a certificate's issue: one log line, and its place on the machine's record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Running;
use super::backlog::{Next, Turn};
use super::entry::{Entry, Key, Task};
use super::rounds::YOUNG;
use crate::csr::{self, CertificateSigningRequest};
use crate::queue::Lane;
use crate::records::{Certificate, Filed, Origin, Record};
use crate::records::{IfUndefined, NotRecorded, Records};
use crate::rules::identity::recording::{self, Attribution, Grant};
use crate::text::{list, printable};
use crate::{Kind, NodeName, Purpose};

/// The signer is seldom further behind.
const RECENT_GRANTS: usize = 1024;
/// When so many certificates are issued during the recording of one, the signer is working through a backlog. Nodes wait
/// for that and not for their records, so the recorder leaves it the API server for a while.
const SIGNER_IS_BUSY: usize = 3;
const GIVE_WAY: Duration = Duration::from_secs(1);

/// Whom our latest approvals were for, by the CSR's uid. With no records, only this can name a certificate's machine.
#[derive(Default)]
pub(super) struct RecentGrants(Mutex<VecDeque<(Key, Arc<Grant>)>>);

impl RecentGrants {
    pub(super) fn add(&self, key: &Key, grant: &Arc<Grant>) {
        let mut recent = self.0.lock();
        if recent.len() == RECENT_GRANTS {
            recent.pop_front();
        }
        recent.push_back((key.clone(), grant.clone()));
    }

    fn take(&self, key: &str) -> Option<Arc<Grant>> {
        let mut recent = self.0.lock();
        let place = recent.iter().rposition(|(own, _)| **own == *key)?;
        recent.remove(place).map(|(_, grant)| grant)
    }
}

impl Running {
    /// The records that this controller writes.
    pub(super) fn recording(&self) -> Option<&Records> {
        self.setup.approver.records().filter(|_| !self.setup.dry_run)
    }

    /// Takes in an issued CSR. With no records, `is_news` is all that keeps a list from logging it again.
    pub(super) fn observe_issued(&self, csr: &Arc<CertificateSigningRequest>, signer: &'static str, is_news: bool) {
        let (uid, is_leading) = (csr.uid().unwrap_or_default(), self.setup.leadership.is_leading());
        let grant = self.recent_grants.take(&uid);
        let records = self.recording().filter(|_| !self.setup.approver.excludes(csr));
        if records.is_none() && grant.is_none() && !(is_news && is_leading) {
            return;
        }
        let Some(certificate) = Certificate::issued_in(csr) else {
            return warn!(csr = printable(&csr.name_any(), 253), "its certificate cannot be read");
        };
        let (name, now) = (csr::node_name(csr), self.setup.approver.now());
        let Some(records) = records else {
            return log(csr, &certificate, grant.as_deref().map(|grant| (&*grant.machine, &grant.origin)));
        };
        let is_history = |name| records.named(name).iter().any(|it| it.spec.has_outgrown(&certificate, now));
        if records.has(certificate.sha256) || (!is_news && name.as_ref().is_some_and(is_history)) {
            return self.note_end(&uid);
        }
        if !is_leading {
            // The leader may die before it has recorded this, so look again on taking over.
            return self.backlog.lock().list_again(signer);
        }
        if let Some(name) = name.filter(|_| certificate.is_client() && records.awaiting(&uid).is_none()) {
            records.note_unjudged(name, Filed::new(csr, None));
        }
        self.issued.fetch_add(1, Relaxed);
        let entry = Entry::about(csr, Task::Record(csr.clone()), signer, Duration::ZERO);
        self.backlog.lock().put(record_key(&uid), entry);
    }

    pub(super) async fn record(&self, turn: &Turn, csr: &CertificateSigningRequest) -> Next {
        let (Some(records), Some(certificate)) = (self.recording(), Certificate::issued_in(csr)) else {
            return Next::Forget;
        };
        let (uid, issued_before) = (csr.uid().unwrap_or_default(), self.issued.load(Relaxed));
        let next = match self.put_on_record(turn, records, csr, &certificate).await {
            Ok(next) => next,
            Err(NotRecorded::Changed) => Next::At(Instant::now()),
            Err(NotRecorded::Failed(error)) => {
                Next::Retry(self.record_later(turn, csr, &error.to_string()).max(Instant::now() + error.retry_after()))
            }
        };
        if matches!(next, Next::Forget) {
            records.note_judged(&uid);
        }
        // #[gamma::skip(relational.ge_to_gt, reason = "a tuned threshold")]
        if turn.lane == Lane::Background && self.issued.load(Relaxed).wrapping_sub(issued_before) >= SIGNER_IS_BUSY {
            sleep(GIVE_WAY).await;
        }
        next
    }

    async fn put_on_record(
        &self,
        turn: &Turn,
        records: &Records,
        csr: &CertificateSigningRequest,
        certificate: &Certificate,
    ) -> Result<Next, NotRecorded> {
        let (approver, uid) = (&self.setup.approver, csr.uid().unwrap_or_default());
        let add = |record: &mut Record| record.take_issued(csr, certificate);
        let record = match records.awaiting(&uid) {
            _ if records.has(certificate.sha256) => return Ok(Next::Forget),
            // That lane is too narrow to wait in, for the verifier or behind a machine's other writes.
            awaiting if turn.lane == Lane::Background && awaiting.as_ref().is_none_or(|it| records.is_busy(it)) => {
                return Ok(Next::At(Instant::now()));
            }
            Some(machine) => records.change(&machine, approver.now(), add).await?,
            None => {
                let decision = approver.judge(csr, Purpose::Attribution(&self.nodes.asker(), turn.look)).await;
                let age = self.age(turn);
                // #[gamma::skip(relational.lt_to_le, reason = "one instant")]
                match recording::attribute(csr, &decision.objections, decision.grant.as_deref(), age < YOUNG) {
                    Attribution::Own(grant) => records.grant(grant, approver.now(), add).await?,
                    Attribution::Unavailable(cause) => return Ok(Next::At(self.record_later(turn, csr, cause))),
                    Attribution::NotYet => return Ok(Next::At(self.rounds.for_age(age))),
                    Attribution::Refused(why) => return self.refuse(turn, records, csr, certificate, why).await,
                }
            }
        };
        self.queue.release_retries();
        log(csr, certificate, Some((&record.machine, &record.spec.origin)));
        Ok(Next::Forget)
    }

    /// Keeps a certificate off the records. If it can authenticate, that closes the machine of its name, which need not
    /// be the one that asked.
    async fn refuse(
        &self,
        turn: &Turn,
        records: &Records,
        csr: &CertificateSigningRequest,
        certificate: &Certificate,
        why: &str,
    ) -> Result<Next, NotRecorded> {
        if let Some(name) = csr::node_name(csr).filter(|_| certificate.is_client()) {
            let (request, facts) = self.setup.approver.look_up(&name, turn.look).await;
            match recording::holder_to_close(&request, &facts) {
                Err(cause) => return Ok(Next::At(self.record_later(turn, csr, &cause))),
                _ if records.awaiting(&csr.uid().unwrap_or_default()).is_some() || records.has(certificate.sha256) => {
                    return Err(NotRecorded::Changed);
                }
                Ok(Some(holder)) => records.close(&holder, csr, self.setup.approver.now()).await?,
                Ok(None) => {}
            }
        }
        log(csr, certificate, None);
        warn!(csr = certificate.csr, "its certificate is on no record, as these rules refuse it: {why}");
        Ok(Next::Forget)
    }

    fn record_later(&self, turn: &Turn, csr: &CertificateSigningRequest, cause: &str) -> Instant {
        if self.note(turn, |notes| notes.failing_since.is_none()) == Some(true) {
            warn!(csr = printable(&csr.name_any(), 253), "its certificate is not on record yet: {cause}");
        }
        self.after_failure(turn)
    }

    pub(super) async fn watch_records(self: Arc<Self>, records: Records) {
        let begins = || self.recording().map(|_| self.setup.approver.now());
        let if_undefined = if self.setup.dry_run { IfUndefined::TakeAsNone } else { IfUndefined::Define };
        records.follow(if_undefined, begins, |_| false).await;
    }

    pub(super) async fn record_node_changes(self: Arc<Self>, records: Records) {
        loop {
            sleep(Duration::from_secs(1)).await;
            let now = self.setup.approver.now();
            if self.recording().is_none() || !self.may_decide() {
                records.forget_old_node_changes(now);
            } else if let Err(error) = records.write_node_changes(now).await {
                warn!("a record does not say yet what has become of its Node: {error}");
                sleep(error.retry_after().max(Duration::from_secs(10))).await;
            }
        }
    }

    pub(super) async fn sweep_records(self: Arc<Self>, records: Records) {
        loop {
            let may_act = || self.may_decide() && records.status().is_current();
            // A new leader sweeps at once, for the Nodes that were deleted while nobody watched.
            while !may_act() {
                sleep(Duration::from_secs(1)).await;
            }
            let has_node = |name: &str| may_act().then(|| self.nodes.peek(name).is_some());
            let approver = &self.setup.approver;
            let is_gone =
                |record: Arc<Record>| async move { approver.is_gone(&record.machine, &record.spec.origin).await };
            if let [first, more @ ..] = &records.sweep(|| approver.now(), has_node, is_gone).await[..] {
                warn!("{} old records were not tidied: {first}", 1 + more.len());
            }
            sleep(records.sweep_period()).await;
        }
    }
}

/// In the backlog, beside any audit of the same CSR.
pub(super) fn record_key(uid: &str) -> Key {
    format!("{uid}/record").into()
}

fn log(csr: &CertificateSigningRequest, certificate: &Certificate, machine: Option<(&str, &Origin)>) {
    let Origin { account, region, group, proof, allowed_by, .. } = machine.map(|it| it.1.clone()).unwrap_or_default();
    info!(
        csr = certificate.csr,
        kind = certificate.kind.map(Kind::as_str),
        node = csr::node_name(csr).as_ref().map(NodeName::as_str),
        instance = machine.map(|(id, _)| id),
        account,
        region,
        group,
        proof,
        allowed_by,
        requester = csr.spec.username.as_deref().map(|name| printable(name, 300)),
        serial = certificate.serial,
        sha256 = certificate.sha256.to_string(),
        not_before = certificate.not_before.map(|time| time.to_string()),
        not_after = certificate.not_after.map(|time| time.to_string()),
        sans = (!certificate.sans.is_empty()).then(|| list(&certificate.sans)),
        approved_by = certificate.approved_by,
        "issued"
    );
}
