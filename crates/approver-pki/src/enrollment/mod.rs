//! Gets a client certificate from an outside CA with a one-time token, and renews it with itself.
//!
//! Each step is stored in the Secret before the next is taken, so a restart goes on where it was.

mod authority;
mod connector;
mod est;
mod exchange;
mod http;
mod resource;
#[cfg(test)]
mod schedule;
mod store;

use std::time::Duration;

use approver_core::cluster;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{Api, ResourceExt};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use self::authority::Authority;
use self::connector::Connector;
use self::est::Est;
use self::exchange::Exchange;
use self::http::Authentication;
pub use self::resource::{Enrollment, EnrollmentSpec, EnrollmentStatus, Protocol, TokenRef};
use self::store::{Record, Store};
use crate::context::Context;
use crate::error::Retry;
use crate::reconcile::{MIN_RENEWAL_GAP, Ready, Reconcile};
use crate::{Certificate, Error};

/// A new value of this annotation asks for a renewal.
const RENEW: &str = "kube-approver.io/renew";
const SYNC_EVERY: Duration = Duration::from_mins(5);

/// A failure is retried after at most this share of the time that the certificate has left.
const RETRY_SHARE: u32 = 8;
const MIN_RETRY_GAP: Duration = Duration::from_secs(1);

type Speaks = Box<dyn Fn(&EnrollmentSpec) -> Result<Box<dyn Authority>, Error> + Send + Sync>;

fn by_protocol(spec: &EnrollmentSpec) -> Result<Box<dyn Authority>, Error> {
    Ok(match spec.protocol {
        Protocol::Connector => Box::new(Connector),
        Protocol::Est => Box::new(Est::new(spec)?),
    })
}

pub(crate) struct Enroller {
    authority: Speaks,
    pub(crate) namespace: String,
    expiry: Family<[(&'static str, String); 1], Gauge>,
}

impl Reconcile for Enroller {
    type Object = Enrollment;
    type Status = EnrollmentStatus;

    async fn reconcile(
        &self,
        context: &Context,
        object: &Enrollment,
        status: &mut EnrollmentStatus,
    ) -> Result<Ready, Error> {
        let mut store = Store::open(context, object).await?;
        if store.identity().is_none() && store.record.established_at.is_none() && status.established_at.is_none() {
            let token = self.token(context, &object.spec.token_secret_ref).await?;
            let authority = (self.authority)(&object.spec)?;
            Exchange::new(context, object, &*authority, &Authentication::Token(&token))?.enroll(&mut store).await?;
        }

        let (certificate, identity) = self.report(context, object, &store, status)?;
        let is_due = context.now() >= renew_at(&certificate, &store.record)
            || object.annotations().get(RENEW) != store.record.renewed_for.as_ref();
        let authority = (self.authority)(&object.spec)?;
        let exchange = Exchange::new(context, object, &*authority, &Authentication::Certificate(&identity))?;
        let synced = exchange.sync(&mut store, &certificate, is_due).await;
        synced.map_err(|error| in_good_time(error, certificate.not_after.duration_since(context.now())))?;
        status.last_sync = Some(Time(context.now()));

        let (certificate, _) = self.report(context, object, &store, status)?;
        Ok(Ready::until("Enrolled", certificate.not_after, renew_at(&certificate, &store.record), SYNC_EVERY))
    }

    fn conditions(status: &mut EnrollmentStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn forget(&self, name: &str) {
        self.expiry.remove(&[("enrollment", name.to_owned())]);
    }
}

impl Enroller {
    pub(crate) fn new(namespace: &str, registry: &mut Registry) -> Self {
        let expiry = Family::default();
        registry.register(
            "kube_approver_enrollment_expiry_timestamp_seconds",
            "When an Enrollment's certificate expires",
            expiry.clone(),
        );
        Self { authority: Box::new(by_protocol), namespace: namespace.to_owned(), expiry }
    }

    async fn token(&self, context: &Context, TokenRef { name, key }: &TokenRef) -> Result<String, Error> {
        let secrets = Api::<Secret>::namespaced(context.client.clone(), &self.namespace);
        let key = key.as_deref().unwrap_or("token");
        let secret = cluster::call("read the token's Secret", secrets.get_opt(name)).await?;
        let text = secret.and_then(|secret| String::from_utf8(secret.data?.remove(key)?.0).ok());
        let token =
            text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|token| !token.is_empty());
        token.ok_or_else(|| {
            Error::refusal("NoToken", format!("there is no text under the key {key} of a Secret {name}"))
        })
    }

    /// Puts the stored certificate in the status and the metric, and returns it if it is usable.
    fn report(
        &self,
        context: &Context,
        object: &Enrollment,
        store: &Store,
        status: &mut EnrollmentStatus,
    ) -> Result<(Certificate, Vec<u8>), Error> {
        const START_OVER: &str = "an Enrollment never enrolls twice, so create it again with a new token";
        let lost = || {
            Error::refusal(
                "CertificateLost",
                format!("the Secret no longer has the certificate; restore it, or else {START_OVER}"),
            )
        };
        let (certificate, identity) = store.identity().ok_or_else(lost)?;
        status.management_url = store.record.management_url.split(['?', '#']).next().map(str::to_owned);
        status.established_at = store.record.established_at.map(Time).or(status.established_at.take());
        (status.not_before, status.not_after) = (Some(Time(certificate.not_before)), Some(Time(certificate.not_after)));
        self.expiry.get_or_create(&[("enrollment", object.name_any())]).set(certificate.not_after.as_second());
        context.metrics.set_schedule(object, renew_at(&certificate, &store.record), certificate.not_after);
        if certificate.not_after <= context.now() {
            return Err(Error::refusal(
                "Expired",
                format!("the certificate expired at {}; {START_OVER}", certificate.not_after),
            ));
        }
        Ok((certificate, identity))
    }
}

/// With a certificate to lose, no answer is final and no wait may use up the time that is `left`.
fn in_good_time(error: Error, left: SignedDuration) -> Error {
    let at_most = (Duration::try_from(left).unwrap_or_default() / RETRY_SHARE).max(MIN_RETRY_GAP);
    let retry = match error.retry {
        Retry::WithBackoff => Retry::WithBackoff,
        Retry::After(wait) => Retry::After(wait.min(at_most)),
        Retry::Never => Retry::After(SYNC_EVERY.min(at_most)),
    };
    error.retried(retry)
}

/// When 30% of the lifetime is left. One that was dated far back is kept for a third of its rest.
fn renew_at(certificate: &Certificate, record: &Record) -> Timestamp {
    let (end, issued_at) = (certificate.not_after, record.issued_at.unwrap_or(certificate.not_before));
    let due = end.checked_sub(end.duration_since(certificate.not_before) / 10 * 3);
    let earliest = issued_at.checked_add((end.duration_since(issued_at) / 3).max(MIN_RENEWAL_GAP));
    due.unwrap_or(end).max(earliest.unwrap_or(end))
}
