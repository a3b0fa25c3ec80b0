//! Leader election on a Lease.
//!
//! Every write carries the resourceVersion that was read, and leadership is a deadline on the
//! local clock that only a successful renewal moves. So a leader that is cut off or frozen stops
//! by itself before anyone may take over, and no two machines' clocks are ever compared.
//!
//! The Lease can work while a watch does not. So a replica whose controllers are not synced does not
//! take it, and a leader that stays so hands it over.
//!
//! One that has lost only its source of identity still leads, so that the nodes which wait are told why. It notes an offer
//! on the Lease, and steps down only when a replica that reaches the source has accepted that.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{ApiError, Readiness, call, too_slow};

/// How long a standby must see the Lease unchanged before it takes over.
const LEASE_SECONDS: i32 = 15;
/// How long a renewal is trusted. The difference is the margin for writes still in flight.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Short enough for a few attempts within one term.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(3);
/// Enough for the list that follows a passing fault of a watch.
const BLIND_GRACE: Duration = Duration::from_secs(6);
/// How long a replica leads without its source before it offers the Lease, and how long it leaves that to the taker.
const TERM_WITHOUT_SOURCE: Duration = Duration::from_secs(10);
const POLL_WITHOUT_SOURCE: Duration = Duration::from_secs(3);
/// The annotation by which the Lease is offered, and its values.
const OFFER: &str = "kube-approver.io/offer";
const OPEN: &str = "open";
const ACCEPTED: &str = "accepted";

/// The views of the controllers that run under one election.
type Views = Arc<Mutex<Vec<Weak<Readiness>>>>;

/// Whether this replica may decide right now. The default always may.
#[derive(Clone, Debug, Default)]
pub struct Leadership {
    /// When this replica's term ends, if it has one. `None` where there is no election.
    term_end: Option<watch::Receiver<Option<Instant>>>,
    views: Views,
    lacks_source: Arc<AtomicBool>,
}

impl Leadership {
    pub(crate) fn set_lacks_source(&self, lacks_it: bool) {
        self.lacks_source.store(lacks_it, Relaxed);
    }

    /// Whether this replica leads at this instant.
    pub fn is_leading(&self) -> bool {
        self.term_end.as_ref().is_none_or(|term| is_current(*term.borrow()))
    }

    /// Waits until this replica leads.
    pub async fn acquired(&self) {
        if let Some(mut term) = self.term_end.clone()
            && term.wait_for(|term| is_current(*term)).await.is_err()
        {
            // The election is over, so this replica will never lead again.
            std::future::pending::<()>().await;
        }
    }

    /// Makes leading depend on `readiness`, for as long as the returned value lives.
    #[must_use]
    pub fn require(&self, readiness: Readiness) -> Arc<Readiness> {
        let required = Arc::new(readiness);
        self.views.lock().push(Arc::downgrade(&required));
        required
    }
}

fn is_current(term_end: Option<Instant>) -> bool {
    term_end.is_some_and(|end| Instant::now() < end)
}

/// One replica's candidacy. It needs `get`, `create` and `update` on its Lease.
#[derive(Debug)]
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    term_end: watch::Sender<Option<Instant>>,
    /// The Lease as last read, and since when it has looked like that.
    observed: Option<(LeaseSpec, Instant)>,
    /// Whether the Lease, as last read, had an offer that was accepted.
    is_wanted: bool,
    views: Views,
    lacks_source: Arc<AtomicBool>,
}

impl Election {
    /// Stands for the Lease `name` in `namespace`. `replica` is a label for people, such as the
    /// pod's name; a random suffix keeps two replicas with the same label apart.
    pub fn new(client: Client, namespace: &str, name: &str, replica: &str) -> Self {
        Self {
            leases: Api::namespaced(client, namespace),
            name: name.to_owned(),
            identity: format!("{replica}_{:016x}", fastrand::u64(..)),
            term_end: watch::Sender::new(None),
            observed: None,
            is_wanted: false,
            views: Views::default(),
            lacks_source: Arc::default(),
        }
    }

    /// The handle to give to a controller.
    pub fn leadership(&self) -> Leadership {
        Leadership {
            term_end: Some(self.term_end.subscribe()),
            views: self.views.clone(),
            lacks_source: self.lacks_source.clone(),
        }
    }

    /// Campaigns for as long as `work` runs, and then hands the Lease over.
    pub async fn during<T>(mut self, work: impl Future<Output = T>) -> T {
        let output = tokio::select! {
            output = work => output,
            never = self.campaign() => match never {},
        };
        self.step_down().await;
        output
    }

    async fn step_down(&self) {
        self.term_end.send_replace(None);
        if let Err(cause) = attempt(self.release()).await {
            warn!(lease = self.name, "the Lease was not handed over and will expire instead: {cause}");
        }
    }

    fn can_see(&self) -> bool {
        let mut views = self.views.lock();
        views.retain(|view| view.strong_count() > 0);
        views.iter().filter_map(Weak::upgrade).all(|view| view.is_ready())
    }

    async fn campaign(&mut self) -> Infallible {
        let mut was_leading = false;
        let mut last_failure = None;
        let (mut last_saw, mut lacking_since) = (Instant::now(), None);
        loop {
            let lacks_source = self.lacks_source.load(Relaxed);
            lacking_since = lacking_since.or_else(|| Some(Instant::now())).filter(|_| lacks_source && was_leading);
            if lacking_since.take_if(|_| self.is_wanted).is_some() {
                info!(lease = self.name, "handing the Lease to a replica that reaches the source of identity");
                self.step_down().await;
                was_leading = false;
                sleep(POLL_WITHOUT_SOURCE).await;
            }
            if self.can_see() {
                last_saw = Instant::now();
            } else if was_leading && last_saw.elapsed() > BLIND_GRACE {
                warn!(lease = self.name, "stepping down, as a watch is not synced");
                self.step_down().await;
            }
            let (started, mut throttled) = (Instant::now(), Duration::ZERO);
            let offers = lacking_since.is_some_and(|since| since.elapsed() > TERM_WITHOUT_SOURCE);
            match attempt(self.claim(offers)).await {
                Ok(holds) => {
                    self.term_end.send_replace(holds.then_some(started + TERM));
                    last_failure = None;
                }
                Err(error) => {
                    let cause = error.to_string();
                    throttled = error.retry_after();
                    if last_failure.as_ref() != Some(&cause) {
                        warn!(lease = self.name, "{cause}");
                    }
                    last_failure = Some(cause);
                }
            }
            let leading = is_current(*self.term_end.borrow());
            match (was_leading, leading) {
                (false, true) => info!(lease = self.name, identity = self.identity, "leading"),
                (true, false) => warn!(lease = self.name, "no longer leading"),
                _ => {}
            }
            was_leading = leading;
            let pause = match (leading, lacks_source) {
                (true, _) => RENEW_EVERY,
                (false, true) => POLL_WITHOUT_SOURCE,
                (false, false) => POLL_EVERY,
            };
            sleep(pause.max(throttled)).await;
        }
    }

    /// Takes or renews the Lease if it may, and says whether this replica now holds it.
    async fn claim(&mut self, offers: bool) -> Result<bool, ApiError> {
        let stored = call("read the Lease", self.leases.get_opt(&self.name)).await?;
        let mut lease = stored.clone().unwrap_or_default();
        let offer = lease.annotations_mut().remove(OFFER);
        self.is_wanted = offer.as_deref() == Some(ACCEPTED);
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        let is_ours = spec.holder_identity.as_ref() == Some(&self.identity);
        // A replica that cannot see still follows the Lease, so that it need not wait again once it can.
        let is_free = is_ours || self.is_vacant(stored.is_some().then_some(spec));
        if !is_free && offer.as_deref() == Some(OPEN) && self.can_see() && !self.lacks_source.load(Relaxed) {
            self.accept(lease).await?;
            return Ok(false);
        }
        if !is_free || !(self.can_see() || is_current(*self.term_end.borrow())) {
            return Ok(false);
        }
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(LEASE_SECONDS);
        spec.renew_time = now;
        lease.metadata.name = Some(self.name.clone());
        lease.annotations_mut().extend(offers.then(|| (OFFER.to_owned(), OPEN.to_owned())));

        let params = PostParams::default();
        let written = match stored {
            Some(_) => call("renew the Lease", self.leases.replace(&self.name, &params, &lease)).await,
            None => call("create the Lease", self.leases.create(&params, &lease)).await,
        };
        match written {
            Ok(_) => {
                self.observed = None;
                Ok(true)
            }
            Err(error) if error.is_conflict() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// After a conflict the offer is still open, for the next attempt.
    async fn accept(&self, mut lease: Lease) -> Result<(), ApiError> {
        lease.annotations_mut().insert(OFFER.to_owned(), ACCEPTED.to_owned());
        match call("accept the Lease", self.leases.replace(&self.name, &PostParams::default(), &lease)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deleting the Lease does not end its holder's term, so a missing one counts as unchanged.
    fn is_vacant(&mut self, stored: Option<&LeaseSpec>) -> bool {
        if let Some(spec) = stored
            && self.observed.as_ref().is_none_or(|(seen, _)| seen != spec)
        {
            self.observed = Some((spec.clone(), Instant::now()));
        }
        self.observed.as_ref().is_none_or(|(spec, since)| {
            let seconds = spec.lease_duration_seconds.unwrap_or_default().max(LEASE_SECONDS);
            spec.holder_identity.as_ref().is_none_or(String::is_empty)
                || since.elapsed().as_secs() >= u64::from(seconds.unsigned_abs())
        })
    }

    async fn release(&self) -> Result<(), ApiError> {
        let mut lease = call("read the Lease", self.leases.get_opt(&self.name)).await?.unwrap_or_default();
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|holder| *holder == self.identity).is_some() {
            call("release the Lease", self.leases.replace(&self.name, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }
}

async fn attempt<T>(step: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(ATTEMPT_DEADLINE, step).await.map_err(|_| too_slow("read and write the Lease", ATTEMPT_DEADLINE))?
}
