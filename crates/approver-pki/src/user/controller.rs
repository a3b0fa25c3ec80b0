//! The `UserCredential` controller.
//!
//! A new key lives only in memory until its certificate is checked, and the Secret changes in one
//! write. So a restart at any step costs one unused CSR, which the sweep deletes.

use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use approver_core::Pattern;
use approver_core::cluster::{self, SlimCsr};
use approver_core::text::{deserialize_duration, parse_duration};
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{Credential, Endpoint, Person, UserCredential, UserCredentialSpec, UserCredentialStatus};
use crate::Error;
use crate::context::Context;
use crate::reconcile::{MIN_RENEWAL_GAP, Ready, Reconcile};
use crate::secret::OwnedSecret;

/// Finds our CSRs. Anyone may set a label, so it never earns an approval.
const LABEL: &str = "kube-approver.io/user-credential";
const SECRET_KEY: &str = "config";
const PATIENCE: Duration = Duration::from_secs(30);
/// How soon a deleted or damaged Secret is made again, and a stray CSR deleted.
const LOOK_EVERY: Duration = Duration::from_mins(1);

/// What a `UserCredential` may ask for. Creating one amounts to impersonation within these.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct UserLimits {
    /// The one namespace whose objects are served.
    pub namespace: String,
    /// The API server's address, as people reach it.
    pub server: String,
    /// Patterns for usernames.
    pub allowed_users: Vec<Pattern>,
    /// Patterns for groups.
    #[serde(default)]
    pub allowed_groups: Vec<Pattern>,
    /// The longest lifetime.
    #[serde(deserialize_with = "deserialize_duration")]
    pub max_ttl: Duration,
}

impl UserLimits {
    fn admit(&self, spec: &UserCredentialSpec) -> Result<(Person, Duration), Error> {
        let person = Person::new(&spec.user, &spec.groups)?;
        let is_in = |patterns: &[Pattern], name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        person.check(
            |user| is_in(&self.allowed_users, user).then_some(()).ok_or("is not in users.allowedUsers"),
            |group| is_in(&self.allowed_groups, group).then_some(()).ok_or("is not in users.allowedGroups"),
        )?;
        let forbidden = |why: String| Error::refusal("ForbiddenTtl", why);
        let ttl = match &spec.ttl {
            Some(text) => parse_duration(text).map_err(|invalid| forbidden(invalid.to_string()))?,
            None => self.max_ttl,
        };
        if ttl > self.max_ttl {
            let [asked, limit] = [ttl, self.max_ttl].map(humantime::format_duration);
            return Err(forbidden(format!("the ttl {asked} is over users.maxTtl, which is {limit}")));
        }
        Ok((person, ttl))
    }
}

/// Stored with the kubeconfig.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    issued_at: Timestamp,
    /// What was asked for. Comparing with what was granted would renew for ever under a signer
    /// that shortens lifetimes.
    ttl_seconds: u64,
}

impl Record {
    /// Counted from the issue, as signers date certificates back.
    fn renew_at(&self, not_after: Timestamp) -> Timestamp {
        let wait = (not_after.duration_since(self.issued_at) / 3 * 2).max(MIN_RENEWAL_GAP);
        self.issued_at.checked_add(wait).unwrap_or(not_after)
    }
}

pub(crate) struct Issuer {
    pub(crate) limits: UserLimits,
    endpoint: Endpoint,
    /// The names of the CSRs that are being waited on, which the sweep spares.
    in_flight: Mutex<HashSet<String>>,
}

impl Reconcile for Issuer {
    type Object = UserCredential;
    type Status = UserCredentialStatus;

    async fn reconcile(
        &self,
        context: &Context,
        object: &UserCredential,
        status: &mut UserCredentialStatus,
    ) -> Result<Ready, Error> {
        let mut secret = OwnedSecret::open(context, object, &object.spec.secret_name, "Opaque", &[]).await;
        let read =
            |it: &OwnedSecret| it.get(SECRET_KEY).and_then(Credential::from_kubeconfig).zip(it.record::<Record>());
        let stored = secret.as_ref().ok().and_then(read);
        let publish = |(credential, record): &(Credential, Record)| {
            context.metrics.set_schedule(object, record.renew_at(credential.not_after()), credential.not_after());
        };
        // Whatever fails below, the stored certificate runs out.
        stored.iter().for_each(publish);
        let (person, ttl) = self.limits.admit(&object.spec)?;
        let (subject, secret) = (person.subject()?, secret.as_mut().map_err(|error| error.clone())?);
        let current = stored.filter(|(credential, record)| {
            let is_as_asked = credential.check(&subject, context.now()).is_ok() && record.ttl_seconds == ttl.as_secs();
            is_as_asked && context.now() < record.renew_at(credential.not_after())
        });
        let (credential, record) = match current {
            Some(current) => current,
            None => (
                self.issue(context, object, &person, ttl).await?,
                Record { issued_at: context.now(), ttl_seconds: ttl.as_secs() },
            ),
        };

        let kubeconfig = credential.kubeconfig(&self.endpoint)?;
        if secret.get(SECRET_KEY) != Some(kubeconfig.as_bytes()) {
            secret.set(SECRET_KEY, kubeconfig);
            secret.set_record(&record);
            secret.save().await?;
        }
        status.not_after = Some(Time(credential.not_after()));
        let ready = Ready::until("Issued", credential.not_after(), record.renew_at(credential.not_after()), LOOK_EVERY);
        publish(&(credential, record));
        Ok(ready)
    }

    fn conditions(status: &mut UserCredentialStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

impl Issuer {
    pub(crate) fn new(limits: UserLimits, endpoint: Endpoint) -> Self {
        Self { limits, endpoint, in_flight: Mutex::default() }
    }

    async fn issue(
        &self,
        context: &Context,
        object: &UserCredential,
        person: &Person,
        ttl: Duration,
    ) -> Result<Credential, Error> {
        let name = format!("user-credential-{:016x}", fastrand::u64(..));
        let labels = Some([(LABEL.to_owned(), object.uid().unwrap_or_default())].into());
        let metadata = ObjectMeta { name: Some(name.clone()), labels, ..Default::default() };
        self.in_flight.lock().insert(name.clone());
        let issued = super::issue_as(metadata, context, person, ttl, PATIENCE).await;
        self.in_flight.lock().remove(&name);
        issued
    }

    pub(crate) async fn sweep_forever(&self, context: &Context) -> Infallible {
        loop {
            context.leadership.acquired().await;
            if let Err(error) = self.sweep(context).await {
                warn!("{error}");
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Deletes the CSRs that this account filed and nobody waits on. A stranger's are left alone.
    async fn sweep(&self, context: &Context) -> Result<(), Error> {
        let reviews = Api::<SelfSubjectReview>::all(context.client.clone());
        let review =
            cluster::call("ask who we are", reviews.create(&PostParams::default(), &SelfSubjectReview::default()))
                .await?;
        let Some(us) = review.status.and_then(|status| status.user_info?.username) else { return Ok(()) };
        let mut labelled = pin!(SlimCsr::all(&context.client).labels(LABEL).list());
        while let Some(read) = labelled.try_next().await? {
            // Ours always parse.
            let Ok(SlimCsr(csr)) = read else { continue };
            if csr.spec.username.as_ref() == Some(&us) && !self.in_flight.lock().contains(&csr.name_any()) {
                super::delete(context, &csr).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Secrets outlive the version that wrote them. Add to this sample, and never edit it.
    #[test]
    fn a_stored_record_opens_and_is_due_two_thirds_of_the_way() {
        let record: Record = serde_json::from_str(r#"{"issuedAt":"2026-01-01T00:00:00Z","ttlSeconds":86400}"#).unwrap();
        assert_eq!(record.ttl_seconds, 86400);
        assert_eq!(record.renew_at("2026-01-01T03:00:00Z".parse().unwrap()).to_string(), "2026-01-01T02:00:00Z");
    }
}
