//! The records of one cluster, and how they are kept current.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use kube::Client;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tracing::warn;

use super::definition;
use super::index::Index;
use super::lister::{Lister, ProofOf};
use super::{Certificate, Fingerprint, NodeIdentity};
use crate::cluster::{A_MOMENT, ApiError, Event, Read, Recent, Watch, WatchStatus};
use crate::records::{Filed, Record};
use crate::{Kind, NodeName, Request, Unavailable};

/// Each write in flight holds a connection to the API server.
const WRITERS: usize = 32;
const FOR_GOOD: Duration = Duration::from_hours(100 * 366 * 24);

/// The [`NodeIdentity`] of every machine, as an [`Approver`](crate::Approver) sees them. Clones share the view.
///
/// Records that are collected from an iterator serve to judge with, and cannot be written.
#[derive(Clone, derive_more::Debug)]
#[debug("Records {{ retention: {retention:?}, .. }}")]
pub struct Records {
    pub(super) shared: Arc<Shared>,
    pub(crate) retention: Duration,
}

pub(super) struct Shared {
    pub(super) client: Option<Client>,
    pub(super) index: RwLock<Index>,
    status: WatchStatus,
    /// The version of the latest record that the watch has shown.
    watched: watch::Sender<u64>,
    /// The machines whose records are being written. Each has one writer at a time.
    pub(super) busy: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    pub(super) writers: Semaphore,
    /// By name, when a Node was deleted or that it has come, until its record says so.
    pub(super) node_changes: Mutex<HashMap<String, Option<Timestamp>>>,
    /// Whether somebody follows or has loaded them. If not, each judgement reads them.
    is_kept: AtomicBool,
    last_reading: Recent<Result<(), ApiError>>,
    lister: Lister,
    /// By the CSR's uid.
    pub(super) unjudged: Mutex<HashMap<String, (NodeName, Filed)>>,
}

/// What to do in a cluster that has no CRD for the records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfUndefined {
    Define,
    TakeAsNone,
}

impl FromIterator<NodeIdentity> for Records {
    fn from_iter<I: IntoIterator<Item = NodeIdentity>>(records: I) -> Self {
        let (view, mut index) = (Self::new(None), Index::default());
        records.into_iter().for_each(|record| index.take_in(&Ok(record)));
        view.settle(index);
        view
    }
}

impl Records {
    /// The default [`retention`](Self::retention).
    pub const RETENTION: Duration = Duration::from_hours(14 * 24);

    /// A cluster's records. A [`Controller`](crate::Controller) or [`OneNode`](crate::OneNode) keeps them current. Any
    /// other judgement reads them all, unless they were [loaded](Self::load).
    ///
    /// The client needs `get`, `list`, `watch`, `create`, `update` and `delete` on `nodeidentities`, and `get` and `list`
    /// on CSRs. If the cluster lacks the CRD, a controller creates it, and to anything else there are no records.
    pub fn of(client: &Client) -> Self {
        Self::new(Some(client.clone()))
    }

    fn new(client: Option<Client>) -> Self {
        let (index, watched, busy, node_changes, is_kept, last_reading, lister, unjudged) = Default::default();
        let (status, writers) = (WatchStatus::new("nodeidentities"), Semaphore::new(WRITERS));
        let shared = Shared {
            client,
            index,
            status,
            watched,
            busy,
            writers,
            node_changes,
            is_kept,
            last_reading,
            lister,
            unjudged,
        };
        Self { shared: shared.into(), retention: Self::RETENTION }
    }

    /// How long a record is kept after its name has lost its Node or passed to another machine.
    #[must_use]
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Reads them once, for judgements that write nothing. It hands over each one whole, as the view keeps only what the
    /// rules read. Returns whether the cluster has the CRD.
    pub async fn load(&self, take: impl FnMut(Read<NodeIdentity>)) -> Result<bool, ApiError> {
        self.shared.is_kept.store(true, Relaxed);
        self.read_all(take).await
    }

    /// Reads them for one judgement, unless somebody keeps them.
    pub(crate) async fn refresh(&self) -> Result<(), ApiError> {
        if self.shared.is_kept.load(Relaxed) {
            return Ok(());
        }
        self.shared.last_reading.get(A_MOMENT, async || self.read_all(drop).await.map(drop)).await
    }

    async fn read_all(&self, mut take: impl FnMut(Read<NodeIdentity>)) -> Result<bool, ApiError> {
        let Some(client) = &self.shared.client else { return Ok(true) };
        let (mut listed, mut index) = (pin!(NodeIdentity::all(client).list()), Index::default());
        let is_defined = loop {
            match listed.try_next().await {
                Ok(Some(read)) => {
                    index.take_in(&read);
                    take(read);
                }
                Ok(None) => break true,
                Err(error) if error.is_not_found() => break false,
                Err(error) => return Err(error),
            }
        };
        self.settle(index);
        Ok(is_defined)
    }

    fn settle(&self, index: Index) {
        self.shared.index.write().replace(index);
        self.shared.status.renew(Instant::now() + FOR_GOOD);
    }

    /// Keeps the view current, up to a failure that `is_final`. If there is no record, recording begins at the time that
    /// `begins` gives.
    pub(crate) async fn follow(
        &self,
        if_undefined: IfUndefined,
        begins: impl Fn() -> Option<Timestamp>,
        is_final: impl Fn(&ApiError) -> bool,
    ) -> ApiError {
        let Shared { client: Some(client), index, status, watched, .. } = &*self.shared else {
            return std::future::pending().await;
        };
        self.shared.is_kept.store(true, Relaxed);
        let begin = |index: &mut Index| index.since = index.since.or_else(|| begins().filter(|_| status.is_current()));
        let (mut watch, mut listed) = (Watch::new(NodeIdentity::all(client), status), Index::default());
        let mut take = |event| {
            let mut index = index.write();
            match event {
                Event::Listing => listed = Index::default(),
                Event::Listed(read) => listed.take_in(noted(&read)),
                Event::ListEnded => {
                    index.replace(std::mem::take(&mut listed));
                    watched.send_replace(index.machines.values().flat_map(|it| it.version.parse()).max().unwrap_or(0));
                }
                Event::Changed(read) => {
                    index.take_in(noted(&read));
                    let version = read.ok().and_then(|it| it.metadata.resource_version?.parse().ok());
                    version.into_iter().for_each(|version| _ = watched.send_replace(version));
                }
                Event::Deleted(gone) => index.remove(&gone.name),
                Event::Synced | Event::Failed(_) => {}
            }
            begin(&mut index);
        };
        loop {
            let error = watch.until(|error| is_final(error) || error.is_not_found(), &mut take).await;
            if is_final(&error) {
                return error;
            }
            *index.write() = Index::default();
            if if_undefined == IfUndefined::TakeAsNone {
                status.assume_current();
                begin(&mut index.write());
            } else {
                status.set_failed(error.to_string());
                definition::create(client).await.unwrap_or_else(|error| status.fail(&error));
            }
        }
    }

    pub(crate) fn status(&self) -> &WatchStatus {
        &self.shared.status
    }

    pub(crate) fn unreadable(&self) -> usize {
        self.shared.index.read().unreadable.len()
    }

    pub(crate) fn has(&self, fingerprint: Fingerprint) -> bool {
        let index = self.shared.index.read();
        let is_whole = |it: &Certificate| it.sha256 == fingerprint && it.kind.is_some();
        index.holders.get(&fingerprint).is_some_and(|holder| holder.spec.certificates.iter().any(is_whole))
    }

    /// The record that has a certificate.
    pub(crate) fn holder(&self, certificate: Fingerprint) -> Option<Arc<Record>> {
        self.shared.index.read().holders.get(&certificate).cloned()
    }

    /// The machine that the CSR with this uid was approved for.
    pub(crate) fn awaiting(&self, uid: &str) -> Option<String> {
        self.shared.index.read().awaiting.get(uid).map(|record| record.machine.clone())
    }

    pub(crate) fn of_machine(&self, machine: &str) -> Option<Arc<Record>> {
        self.shared.index.read().machines.get(machine).cloned()
    }

    /// Waits until the watch has shown a machine's record as it is now, and so every write that came before that.
    pub(crate) async fn catch_up_with(&self, machine: &str) {
        let Some(record) = self.of_machine(machine) else { return };
        let version = record.version.parse().unwrap_or(u64::MAX);
        _ = self.shared.watched.subscribe().wait_for(|watched| *watched >= version).await;
    }

    /// The records that have this node name.
    pub(crate) fn named(&self, name: &NodeName) -> Vec<Arc<Record>> {
        self.shared.index.read().names.get(name.as_str()).cloned().unwrap_or_default()
    }

    /// The names under which someone may be able to authenticate, and that pass `is_wanted`.
    pub(crate) fn names_in_use(&self, now: Timestamp, is_wanted: impl Fn(&str) -> bool) -> Vec<NodeName> {
        let is_in_use = |record: &Arc<Record>| record.may_be_in_use(now) || record.standing.open;
        let index = self.shared.index.read();
        let names = index.names.iter().filter(|(name, records)| is_wanted(name) && records.iter().any(is_in_use));
        names.filter_map(|(name, _)| name.parse().ok()).collect()
    }

    /// The records whose latest serving certificates have any of these addresses. Few requests ask, so there is no index.
    pub(crate) fn serving_at(&self, addresses: &[IpAddr]) -> Result<Vec<Arc<Record>>, Unavailable> {
        self.check_current()?;
        let has_one = |record: &&Arc<Record>| record.addresses.iter().any(|own| addresses.contains(own));
        Ok(self.shared.index.read().machines.values().filter(has_one).cloned().collect())
    }

    pub(crate) fn check_current(&self) -> Result<(), Unavailable> {
        self.shared.status.check().map_err(Unavailable::new)
    }

    /// The record that has or awaits the certificate that a node asks with. Where that is not given, the only one with
    /// its name.
    pub(crate) fn of_requester(&self, request: &Request) -> Option<Arc<Record>> {
        match (request.kind(), request.presented()) {
            (Kind::Bootstrap, _) => None,
            (_, Some(presented)) => {
                let holder = self.holder(presented.ok()?);
                // An open machine would take any key, a namesake's in another account too.
                let awaits = |it: &Arc<Record>| !it.standing.open && it.spec.awaited_clients().next().is_some();
                holder.or_else(|| self.named(request.node()).into_iter().find(awaits))
            }
            (_, None) => {
                let mut current = self.named(request.node()).into_iter().filter(|it| it.spec.retired.is_none());
                current.next().filter(|_| current.next().is_none())
            }
        }
    }

    /// The cluster's client requests for a name, as they are now.
    pub(crate) async fn filed(&self, name: &NodeName, proof_of: &ProofOf<'_>) -> Result<Arc<Vec<Filed>>, ApiError> {
        let Some(client) = &self.shared.client else { return Ok(Arc::default()) };
        self.shared.lister.find(client, name, proof_of).await
    }

    /// Remembers a client certificate that is about to be judged, in case its CSR is deleted before that is done.
    pub(crate) fn note_unjudged(&self, name: NodeName, issued: Filed) {
        self.shared.unjudged.lock().insert(issued.uid.clone(), (name, issued));
    }

    // #[gamma::skip(fn_value, reason = "it only frees memory")]
    pub(crate) fn note_judged(&self, uid: &str) {
        self.shared.unjudged.lock().remove(uid);
    }

    /// When recording began, if it has.
    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.shared.index.read().since
    }
}

fn noted(read: &Read<NodeIdentity>) -> &Read<NodeIdentity> {
    if let Err(unreadable) = read {
        warn!("the NodeIdentity {unreadable}, so that machine's requests are held");
    }
    read
}
