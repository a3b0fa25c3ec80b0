//! How one Cluster stands, as log lines, as Events on it, and as metrics.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use approver_cluster_api::{Cluster, ClusterName};
use approver_core::cluster::Notice;
use approver_core::text::printable;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

/// The API server keeps an Event for an hour, and a warning that still holds must outlast that.
const REPEAT: Duration = Duration::from_mins(30);
/// The least time between two Events that differ only in their words.
const REWORD: Duration = Duration::from_mins(1);
const WAITING_EVENTS: usize = 16;

/// The reason of an Event, and a value of the label `state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub(crate) enum State {
    Enforcing,
    DryRun,
    Provisioning,
    Waiting,
    Unreachable,
    KubeconfigRefused,
    EnforceRefused,
    GateNotOurs,
    GateFailing,
    LabelLost,
    Paused,
    // These are told once, and are no metric.
    GateShut,
    GateRestored,
    GateLifted,
    NotAdopted,
    Vanished,
}

impl State {
    pub(crate) fn because(self, message: impl ToString) -> Report {
        Report { state: self, message: printable(&message.to_string(), 900) }
    }

    fn is_a_warning(self) -> bool {
        use State::*;
        !matches!(self, Enforcing | DryRun | Provisioning | Waiting | Paused | GateShut | GateLifted)
    }
}

#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) state: State,
    pub(crate) message: String,
}

/// Each of these has one state at a time, or none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Service,
    Secret,
    Gate,
    Label,
    Pause,
}

pub(super) struct Status {
    about: ObjectReference,
    /// With when each was last announced.
    standing: Mutex<BTreeMap<Topic, (Report, Instant)>>,
    events: mpsc::Sender<Report>,
    /// That of its controller, while one runs.
    pub(super) registry: Mutex<Option<Arc<Registry>>>,
}

impl Status {
    /// Give the second to [`send_events`](Self::send_events).
    pub(super) fn new(name: &ClusterName, cluster: &Cluster) -> (Self, mpsc::Receiver<Report>) {
        let about = ObjectReference {
            api_version: Some(cluster.api_version.clone()),
            kind: Some("Cluster".to_owned()),
            namespace: Some(name.namespace().to_owned()),
            name: Some(name.name().to_owned()),
            uid: Some(cluster.uid.clone()),
            ..Default::default()
        };
        let (events, waiting) = mpsc::channel(WAITING_EVENTS);
        (Self { about, standing: Mutex::default(), events, registry: Mutex::default() }, waiting)
    }

    pub(super) fn set(&self, topic: Topic, report: impl Into<Option<Report>>) {
        let mut standing = self.standing.lock();
        let Some(new) = report.into() else { return drop(standing.remove(&topic)) };
        let is_told = |(old, at): &(Report, Instant)| {
            old.state == new.state && (old.message == new.message || at.elapsed() < REWORD)
        };
        if !standing.get(&topic).is_some_and(is_told) {
            self.announce(new.clone());
            standing.insert(topic, (new, Instant::now()));
        }
    }

    pub(super) fn has(&self, topic: Topic) -> bool {
        self.standing.lock().contains_key(&topic)
    }

    pub(super) fn states(&self) -> Vec<State> {
        let mut states = Vec::from_iter(self.standing.lock().values().map(|(report, _)| report.state));
        states.sort_by_key(|state| *state as u8);
        states.dedup();
        states
    }

    pub(super) fn announce(&self, report: Report) {
        log(&report);
        _ = self.events.try_send(report);
    }

    /// The same for a last word, which no queue would outlast.
    pub(super) async fn announce_now(&self, management: &Client, report: Report) {
        log(&report);
        // Its namespace may be gone too.
        _ = self.notice(&report).record(management).await;
    }

    pub(super) async fn send_events(&self, management: &Client, mut waiting: mpsc::Receiver<Report>) -> Infallible {
        loop {
            if let Ok(Some(report)) = timeout(REWORD, waiting.recv()).await
                && let Err(error) = self.notice(&report).record(management).await
            {
                warn!("{error}");
            }
            for (report, at) in
                self.standing.lock().values_mut().filter(|(it, at)| it.state.is_a_warning() && at.elapsed() > REPEAT)
            {
                *at = Instant::now();
                self.announce(report.clone());
            }
        }
    }

    fn notice(&self, Report { state, message }: &Report) -> Notice {
        Notice::about("kube-approver", self.about.clone(), &state.to_string(), message).warning(state.is_a_warning())
    }
}

fn log(Report { state, message }: &Report) {
    if state.is_a_warning() {
        warn!(reason = %state, "{message}");
    } else {
        info!(reason = %state, "{message}");
    }
}
