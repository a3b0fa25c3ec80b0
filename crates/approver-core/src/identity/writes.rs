//! The writes to a record. Each names the version that it read, so replicas and commands can share them.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Awaited, Certificate, Fingerprint, NodeIdentity, NodeIdentitySpec, Origin, Records};
use crate::cluster::{self, ApiError};
use crate::csr::CertificateSigningRequest;
use crate::rules::identity::{self, Credential};
use crate::text::printable;
use crate::{Kind, Machine, NodeName, Request};

const ACTION: &str = "write a NodeIdentity";
/// Only another process can get in between a read and its write.
const ATTEMPTS: usize = 4;

/// Whose certificate a proven request would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) machine: String,
    pub(crate) origin: Origin,
    node: NodeName,
    kind: Kind,
    /// The version of the machine's record that was judged by.
    judged: Option<String>,
    /// The certificate that the request was made with, if it is on no record, and the lost CSR that it is taken for.
    unrecorded: Option<(Fingerprint, Option<String>)>,
}

impl Grant {
    pub(crate) fn new(request: &Request, machine: &Machine, view: Option<&identity::RecordView>) -> Option<Self> {
        let bounded = |text: &Option<String>| text.as_deref().map(|text| printable(text, 253));
        let origin = Origin {
            account: bounded(&machine.account),
            region: bounded(&machine.region),
            group: bounded(&machine.group),
            proof: bounded(&machine.proof),
            requester: Some(printable(request.requester().username(), 300)),
            allowed_by: bounded(&machine.allowed_by),
        };
        let unrecorded = match view.map(|view| view.credential(request, machine)) {
            Some(Credential::Adopted(fingerprint, lost)) => Some((fingerprint, lost)),
            Some(Credential::Unknown(Some(fingerprint))) => Some((fingerprint, None)),
            _ => None,
        };
        let judged = view.and_then(|view| Some(view.own.as_ref()?.version.clone()));
        let (node, kind) = (request.node().clone(), request.kind());
        Some(Self { machine: machine.instance.clone()?, origin, node, kind, judged, unrecorded })
    }

    /// Whether what has happened to the record since it was judged by could not have changed the verdict.
    fn still_holds(&self, record: &NodeIdentity, now: Timestamp) -> bool {
        let is_known = |(own, _): &(Fingerprint, _)| record.spec.certificates.iter().any(|it| it.sha256 == *own);
        record.resource_version() == self.judged
            || (identity::check_open(&self.machine, &record.spec, now).is_none()
                && record.spec.node == self.node.as_str()
                && self.unrecorded.as_ref().is_none_or(is_known))
    }

    fn apply(&self, record: &mut NodeIdentitySpec, now: Timestamp) {
        let is_new = record.node.is_empty();
        if is_new || self.kind == Kind::Bootstrap {
            (record.origin, record.retired) = (self.origin.clone(), None);
            if record.node != self.node.as_str() {
                (record.node, record.joined) = (self.node.to_string(), now);
            }
        }
        if let Some((fingerprint, lost)) = &self.unrecorded {
            record.add(Certificate::seen_in_use(*fingerprint), lost.as_deref());
        }
    }
}

pub(crate) enum NotRecorded {
    /// The record is not as it was judged by, or is gone.
    Changed,
    Failed(ApiError),
}

impl From<ApiError> for NotRecorded {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

impl Records {
    /// Notes that `csr` is about to be approved.
    pub(crate) async fn expect(
        &self,
        grant: &Grant,
        csr: &CertificateSigningRequest,
        now: Timestamp,
    ) -> Result<(), NotRecorded> {
        let awaited =
            Awaited { kind: grant.kind, csr: csr.name_any(), uid: csr.uid().unwrap_or_default(), approved: now };
        let add = |record: &mut NodeIdentitySpec| {
            if !record.awaited.iter().any(|it| it.uid == awaited.uid) {
                record.awaited.push(awaited.clone());
            }
        };
        self.grant(grant, now, add).await.map(drop)
    }

    /// Changes the record of a grant's machine, and makes one if there is none.
    pub(crate) async fn grant(
        &self,
        grant: &Grant,
        now: Timestamp,
        change: impl Fn(&mut NodeIdentitySpec),
    ) -> Result<NodeIdentity, NotRecorded> {
        let recording_since = self.shared.index.read().since.unwrap_or(now);
        let new = NodeIdentity::new(&grant.machine, NodeIdentitySpec { recording_since, ..Default::default() });
        let granted = |stored: Option<NodeIdentity>| {
            let mut record = stored.or_else(|| grant.judged.is_none().then(|| new.clone()))?;
            grant.still_holds(&record, now).then_some(())?;
            grant.apply(&mut record.spec, now);
            change(&mut record.spec);
            Some(record)
        };
        self.write(&grant.machine, now, granted).await
    }

    /// Changes a record that exists.
    pub(crate) async fn change(
        &self,
        machine: &str,
        now: Timestamp,
        change: impl Fn(&mut NodeIdentitySpec),
    ) -> Result<NodeIdentity, NotRecorded> {
        let changed = |mut stored: Option<NodeIdentity>| {
            change(&mut stored.as_mut()?.spec);
            stored
        };
        self.write(machine, now, changed).await
    }

    async fn write(
        &self,
        machine: &str,
        now: Timestamp,
        change: impl Fn(Option<NodeIdentity>) -> Option<NodeIdentity>,
    ) -> Result<NodeIdentity, NotRecorded> {
        let client = self.client()?;
        // In this order, so that a machine that floods us takes only one of the writers.
        let _turn = self.turn_of(machine).await;
        let _permit = self.shared.writers.acquire().await;

        // A machine that is new takes one call.
        let mut is_stored = self.shared.index.read().machines.contains_key(machine);
        if !is_stored && change(None).is_none() {
            is_stored = true;
        }
        for _ in 0..ATTEMPTS {
            let stored = if is_stored { self.read(client, machine).await? } else { None };
            let before = stored.as_ref().map(|record| record.spec.clone());
            let mut record = change(stored).ok_or(NotRecorded::Changed)?;
            if before.as_ref() == Some(&record.spec) {
                return Ok(record);
            }
            record.spec.tidy(now);
            // Boxed, as every task that may come to write would carry this large future.
            match Box::pin(store(client, &record)).await {
                Ok(written) => {
                    self.shared.index.write().insert((&written).into());
                    return Ok(written);
                }
                Err(error) if error.is_conflict() => is_stored = true,
                Err(error) => return Err(error.into()),
            }
        }
        Err(NotRecorded::Changed)
    }

    pub(super) fn client(&self) -> Result<&Client, ApiError> {
        self.shared.client.as_ref().ok_or_else(|| ApiError::new(ACTION, Some(400), "these records are of no cluster"))
    }

    async fn turn_of(&self, machine: &str) -> OwnedMutexGuard<()> {
        let own = {
            let mut busy = self.shared.busy.lock();
            busy.retain(|_, turn| turn.strong_count() > 0);
            let turn = busy.entry(machine.to_owned()).or_default();
            let own: Arc<Mutex<()>> = turn.upgrade().unwrap_or_default();
            *turn = Arc::downgrade(&own);
            own
        };
        own.lock_owned().await
    }

    /// The view learns what this reads, so that a second judgement does not repeat the first.
    async fn read(&self, client: &Client, machine: &str) -> Result<Option<NodeIdentity>, ApiError> {
        let all = NodeIdentity::all(client);
        let read = Box::pin(all.get(machine)).await?;
        match &read {
            Some(read) => self.shared.index.write().take_in(read),
            None => self.shared.index.write().remove(machine),
        }
        read.transpose().map_err(|unreadable| ApiError::new(ACTION, Some(400), &unreadable.to_string()))
    }
}

async fn store(client: &Client, record: &NodeIdentity) -> Result<NodeIdentity, ApiError> {
    let (api, params) = (Api::<NodeIdentity>::all(client.clone()), PostParams::default());
    match record.resource_version() {
        None => cluster::call(ACTION, api.create(&params, record)).await,
        Some(_) => cluster::call(ACTION, api.replace(&record.name_any(), &params, record)).await,
    }
}
