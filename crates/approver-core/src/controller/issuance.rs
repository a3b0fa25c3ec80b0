//! What follows a certificate's issue: one log line, and its place on the machine's record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Running;
use super::agenda::{Key, Lane};
use super::backlog::{Next, Turn};
use super::entry::{Entry, Task};
use super::rounds::YOUNG;
use crate::csr::{self, CertificateSigningRequest};
use crate::identity::{Certificate, Grant, NodeIdentity, NodeIdentitySpec, NotRecorded, Origin, Records};
use crate::text::{list, printable};
use crate::verdict::Lift;
use crate::{Kind, NodeName, Reason};

/// The signer is seldom further behind.
const RECENT_GRANTS: usize = 1024;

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
        match records {
            None => log(csr, &certificate, grant.as_deref().map(|grant| (&*grant.machine, &grant.origin))),
            Some(records) if records.has(certificate.sha256) => {}
            // The leader may die before it has recorded this, so look again on taking over.
            Some(_) if !is_leading => self.backlog.lock().list_again(signer),
            Some(_) => {
                let entry = Entry::about(csr, Task::Record(csr.clone()), signer, Duration::ZERO);
                self.change_backlog(|backlog| backlog.put(format!("{uid}/record").into(), entry));
            }
        }
    }

    pub(super) async fn record(&self, turn: &Turn, csr: &CertificateSigningRequest) -> Next {
        let (Some(records), Some(certificate)) = (self.recording(), Certificate::issued_in(csr)) else {
            return Next::Forget;
        };
        if records.has(certificate.sha256) {
            return Next::Forget;
        }
        let (uid, now) = (csr.uid().unwrap_or_default(), self.setup.approver.now());
        let add = |record: &mut NodeIdentitySpec| record.add(certificate.clone(), Some(&uid));
        let written = match records.awaiting(&uid) {
            Some(machine) => records.change(&machine, now, add).await,
            // The verifier must say whose it is, and that lane is too narrow to wait in.
            None if turn.lane == Lane::Issued => return Next::At(Instant::now()),
            None => match self.attribute(turn, csr, &certificate).await {
                Ok(grant) => records.grant(&grant, now, add).await,
                Err(next) => return next,
            },
        };
        match written {
            Ok(NodeIdentity { metadata, spec }) => {
                log(csr, &certificate, metadata.name.as_deref().map(|machine| (machine, &spec.origin)));
                Next::Forget
            }
            Err(NotRecorded::Changed) => Next::At(Instant::now()),
            Err(NotRecorded::Failed(error)) => self.record_later(turn, csr, &error.to_string()),
        }
    }

    /// Whose certificate someone else approved. That mends a lost record, and overrides no other rule.
    async fn attribute(
        &self,
        turn: &Turn,
        csr: &CertificateSigningRequest,
        certificate: &Certificate,
    ) -> Result<Arc<Grant>, Next> {
        let decision = self.setup.approver.review_as_filed(csr, turn.lane.look()).await;
        let objection = decision.objections.iter().find(|it| it.reason() != Reason::CREDENTIAL_UNKNOWN);
        let age = self.age(turn);
        match (objection, decision.grant) {
            (None, Some(grant)) => Ok(grant),
            (Some(it), _) if it.reason() == Reason::UNAVAILABLE => Err(self.record_later(turn, csr, it.message())),
            (Some(it), _) if !it.is_denial() && *it.lift() == Lift::Facts && age < YOUNG => {
                Err(Next::At(self.rounds.for_age(age)))
            }
            (objection, _) => {
                log(csr, certificate, None);
                let why = objection.map_or(&*decision.message, |it| it.message());
                warn!(csr = certificate.csr, "its certificate is on no record, as these rules refuse it: {why}");
                Err(Next::Forget)
            }
        }
    }

    fn record_later(&self, turn: &Turn, csr: &CertificateSigningRequest, cause: &str) -> Next {
        if self.note(turn, |notes| notes.failing_since.is_none()) == Some(true) {
            warn!(csr = printable(&csr.name_any(), 253), "its certificate is not on record yet: {cause}");
        }
        Next::At(self.after_failure(turn))
    }

    pub(super) async fn watch_records(self: Arc<Self>, records: Records) {
        let begins = || self.recording().map(|_| self.setup.approver.now());
        match records.follow(begins).await {}
    }

    pub(super) async fn sweep_records(self: Arc<Self>, records: Records) {
        loop {
            sleep(records.sweep_period()).await;
            let may_act = || self.may_decide() && records.sight().is_current();
            let has_node = |name: &str| may_act().then(|| self.nodes.peek(name).is_some());
            if let [first, more @ ..] = &records.sweep(&self.setup.approver, has_node).await[..] {
                warn!("{} old records were not tidied: {first}", 1 + more.len());
            }
        }
    }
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
