//! What is kept of one CSR.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::events::Topic;
use crate::cluster::Notice;
use crate::csr::CertificateSigningRequest;
use crate::queue::{Lane, Owner};
use crate::{NodeName, Reason};

/// A CSR's uid, so that one re-created under an old name shares nothing with the old one.
pub(super) type Key = Arc<str>;

/// Orders CSRs by their filing. Creation times are whole seconds, and within one the versions tell.
pub(super) type Filing = (Timestamp, u64);

/// More than an attested request takes, or one for hundreds of addresses.
pub(super) const HEAVY_BYTES: usize = 16 << 10;
/// An entry with its places in the maps and the queue, and the text of a verdict.
const ENTRY_BYTES: usize = 700;
/// What an allocation and a slot in a collection add to a piece of text.
const TEXT_BYTES: usize = 64;
/// A tree's first node, however few it holds.
const MAP_BYTES: usize = 600;

/// What an entry still needs from us.
#[derive(Clone)]
pub(super) enum Task {
    /// It is pending: judge it and write the verdict.
    Decide(Arc<CertificateSigningRequest>),
    /// Someone else approved it: judge it and report.
    Audit(Arc<CertificateSigningRequest>),
    /// It is issued: put its certificate on record.
    Record(Arc<CertificateSigningRequest>),
    /// An Event that must not be lost found the outbox full.
    Announce(Topic, Arc<Notice>),
    /// Nothing. Our verdict is written, or would have been, and the watch will show how it ends.
    Concluded,
    /// Nothing: it is pending, and not ours.
    Ignored,
    /// Nothing: it does not parse.
    Unreadable,
}

impl Task {
    /// Where its first turn is, if it needs one.
    pub(super) fn lane(&self) -> Option<Lane> {
        match self {
            Self::Decide(_) | Self::Audit(_) | Self::Announce(..) => Some(Lane::First),
            Self::Record(_) => Some(Lane::Background),
            Self::Concluded | Self::Ignored | Self::Unreadable => None,
        }
    }

    /// Whether the work remains to be done when the CSR is deleted.
    pub(super) fn outlives_its_csr(&self) -> bool {
        matches!(self, Self::Audit(_) | Self::Record(_) | Self::Announce(..))
    }

    /// About how much memory an entry with this task takes.
    pub(super) fn bytes(&self) -> usize {
        let own = match self {
            Self::Decide(csr) | Self::Audit(csr) | Self::Record(csr) => bytes_of(csr),
            Self::Announce(_, notice) => notice.bytes(),
            Self::Concluded | Self::Ignored | Self::Unreadable => 0,
        };
        // Large blocks that come and go leave holes, of which each thread's allocator keeps its own.
        ENTRY_BYTES + if own > HEAVY_BYTES { 3 * own } else { own }
    }
}

fn bytes_of(CertificateSigningRequest { metadata, spec, status }: &CertificateSigningRequest) -> usize {
    let annotations = metadata.annotations.iter().flatten().flat_map(|(key, value)| [key, value]);
    let extra = spec.extra.iter().flatten().flat_map(|(key, values)| values.iter().chain([key]));
    let conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
    let texts = (annotations.chain(extra))
        .chain([&spec.groups, &spec.usages].into_iter().flatten().flatten())
        .chain([&metadata.name, &metadata.generate_name, &spec.username, &spec.uid].into_iter().flatten())
        .chain(conditions.flat_map(|it| [&it.reason, &it.message].into_iter().flatten().chain([&it.type_])));
    let certificate = status.iter().flat_map(|status| &status.certificate);
    size_of::<CertificateSigningRequest>()
        + MAP_BYTES * (metadata.annotations.iter().len() + spec.extra.iter().len())
        + certificate.chain([&spec.request]).map(|pem| pem.0.capacity()).sum::<usize>()
        + texts.map(|text| text.len() + TEXT_BYTES).sum::<usize>()
}

pub(super) struct Entry {
    pub(super) task: Task,
    pub(super) signer: &'static str,
    /// Stands for a username with its groups.
    pub(super) requester: Owner,
    pub(super) created: Timestamp,
    /// The version that it was first seen in.
    pub(super) first_version: u64,
    pub(super) version: String,
    /// Its age when it was stored, and when that was. A request that the watch brings is new, whatever
    /// our clock makes of its creation time.
    stored: (Duration, Instant),
    /// False from the start of a list until that list shows the CSR.
    pub(super) listed: bool,
    pub(super) notes: Notes,
    /// The Node whose state holds it. The backlog has an index of these.
    pub(super) blocker: Option<NodeName>,
}

/// What the looks at one CSR have left.
#[derive(Default)]
pub(super) struct Notes {
    /// The reasons that have had their log line.
    pub(super) logged: Vec<Reason>,
    /// The reasons that have had their Event.
    pub(super) announced: Vec<Reason>,
    /// The message of the approval that we sent, which tells it from someone else's.
    pub(super) sent: Option<String>,
    /// The node that it names, while it is held.
    pub(super) held_for: Option<Name>,
    /// Why it is held, if it is the renewal of a node that is still wanted.
    pub(super) renewal_held_as: Option<Reason>,
    /// Its place among all that have waited for a round.
    pub(super) hold_number: Option<usize>,
    /// Since when no look at it could be finished.
    pub(super) failing_since: Option<Instant>,
}

impl Entry {
    pub(super) fn new(task: Task, signer: &'static str, version: String) -> Self {
        Self {
            task,
            signer,
            requester: Owner::default(),
            created: Timestamp::default(),
            first_version: version.parse().unwrap_or_default(),
            version,
            stored: (Duration::ZERO, Instant::now()),
            listed: true,
            notes: Notes::default(),
            blocker: None,
        }
    }

    pub(super) fn about(csr: &CertificateSigningRequest, task: Task, signer: &'static str, age: Duration) -> Self {
        Self {
            requester: Owner(hash((&csr.spec.username, &csr.spec.groups))),
            created: created(csr),
            stored: (age, Instant::now()),
            ..Self::new(task, signer, csr.resource_version().unwrap_or_default())
        }
    }

    /// Takes in another version of the same CSR.
    pub(super) fn update(&mut self, newer: Self) {
        if std::mem::discriminant(&self.task) != std::mem::discriminant(&newer.task) {
            self.stored = newer.stored;
        }
        (self.task, self.version) = (newer.task, newer.version);
        (self.requester, self.created) = (newer.requester, newer.created);
    }

    pub(super) fn filing(&self) -> Filing {
        (self.created, self.first_version)
    }

    pub(super) fn age(&self) -> Duration {
        self.stored.0.saturating_add(self.stored.1.elapsed())
    }
}

/// Stands for a node's name, in a tenth of the memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Name(u64);

impl From<&NodeName> for Name {
    fn from(name: &NodeName) -> Self {
        Self(hash(name))
    }
}

/// Keyed at random, so that nobody can choose a name to collide with another's.
fn hash(value: impl Hash) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(value)
}

pub(super) fn created(csr: &CertificateSigningRequest) -> Timestamp {
    csr.creation_timestamp().map(|time| time.0).unwrap_or_default()
}
