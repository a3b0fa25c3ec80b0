//! One conversation with a CA, in steps that each survive a restart.

use std::time::Duration;

use approver_core::queue::Backoff;
use backon::Retryable;
use kube::ResourceExt;
use rcgen::KeyPair;

use super::authority::{Authority, DEFAULT_RSA_BITS, Terms};
use super::http::{Authentication, Https};
use super::store::{Pending, Refusal, Store};
use super::{Enrollment, RENEW};
use crate::certificate::sha256;
use crate::context::Context;
use crate::error::Retry;
use crate::{Certificate, Error};

/// What a token was spent on cannot be asked for again, so storing it is tried for about 5 minutes.
const STORE_ATTEMPTS: usize = 40;
const STORE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

pub(super) struct Exchange<'a> {
    context: &'a Context,
    object: &'a Enrollment,
    authority: &'a dyn Authority,
    https: Https,
    /// A hash of the spec, and of the token or else the renew annotation.
    attempt: String,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        context: &'a Context,
        object: &'a Enrollment,
        authority: &'a dyn Authority,
        authentication: &Authentication<'_>,
    ) -> Result<Self, Error> {
        let https = Https::new(&object.spec, authentication)?;
        let trigger = https.token.as_ref().or(object.annotations().get(RENEW));
        let attempt = sha256(serde_json::json!([object.uid(), object.metadata.generation, trigger]).to_string());
        Ok(Self { context, object, authority, https, attempt })
    }

    /// Gets the first certificate.
    pub(super) async fn enroll(&self, store: &mut Store) -> Result<(), Error> {
        self.check_not_refused(store)?;
        let enrolled = async {
            let mut pending = self.begin(store, DEFAULT_RSA_BITS).await?;
            self.context.check_leading()?;
            let terms = match pending.terms.clone() {
                Some(terms) => terms,
                None => self.authority.first_terms(&self.https).await?,
            };
            self.request(store, &mut pending, terms).await
        };
        let enrolled = enrolled.await;
        self.remember_refusal(store, enrolled).await
    }

    /// Asks the CA for its terms with the current certificate, and renews on them if that is due.
    pub(super) async fn sync(&self, store: &mut Store, current: &Certificate, renew: bool) -> Result<(), Error> {
        let terms = self.authority.next_terms(&self.https, &store.record.management_url, current).await?;
        if renew {
            let mut pending = self.begin(store, terms.rsa_bits).await?;
            self.request(store, &mut pending, terms).await?;
        }
        Ok(())
    }

    /// The exchange that is under way, or a new one whose key is stored before anything is sent.
    /// That write also claims the Secret, before a token is spent on it.
    async fn begin(&self, store: &mut Store, rsa_bits: u16) -> Result<Pending, Error> {
        if let Some(pending) = store.pending().filter(|pending| pending.attempt == self.attempt) {
            return Ok(pending);
        }
        let pending = Pending::with_new_key(&self.attempt, rsa_bits).await?;
        store.set_pending(&pending);
        store.save().await?;
        Ok(pending)
    }

    async fn request(&self, store: &mut Store, pending: &mut Pending, terms: Terms) -> Result<(), Error> {
        if pending.rsa_bits != terms.rsa_bits {
            *pending = Pending::with_new_key(&self.attempt, terms.rsa_bits).await?;
        }
        let key = KeyPair::from_pem(&pending.key)?;
        if pending.terms.as_ref().is_none_or(|stored| (&stored.subject, &stored.sans) != (&terms.subject, &terms.sans))
        {
            let sans = terms.sans.as_ref().map(|sans| &sans.0[..]);
            (pending.request.0, pending.terms) = (terms.subject.request(&key, sans)?, Some(terms.clone()));
            self.insist(store, |store| store.set_pending(pending)).await?;
        }

        self.context.check_leading()?;
        let issued = self.authority.submit(&self.https, &terms, &pending.request.0).await?;
        let now = self.context.now();
        let chain = issued.verify(&key, &terms.subject, now)?;
        self.insist(store, |store| {
            let record = &mut store.record;
            record.management_url.clone_from(&terms.management_url);
            record.established_at.get_or_insert(now);
            record.renewed_for = self.object.annotations().get(RENEW).cloned();
            (record.issued_at, record.refusal) = (Some(now), None);
            store.set_identity(&chain, &pending.key, &issued.authorities);
        })
        .await
    }

    /// Repeats a write through conflicts, outages and a lapse of leadership, on the Secret as it then is.
    async fn insist(&self, store: &mut Store, change: impl Fn(&mut Store)) -> Result<(), Error> {
        change(store);
        let is_passing = |error: &Error| error.retry != Retry::Never;
        let written = store.save().await;
        if !written.as_ref().is_err_and(is_passing) {
            return written;
        }
        let afresh = || async {
            let mut store = Store::open(self.context, self.object).await?;
            change(&mut store);
            store.save().await.map(|()| store)
        };
        *store = afresh.retry(STORE_BACKOFF.delays().take(STORE_ATTEMPTS)).when(is_passing).await?;
        Ok(())
    }

    fn check_not_refused(&self, store: &Store) -> Result<(), Error> {
        let refusal = store.record.refusal.as_ref().filter(|refusal| refusal.attempt == self.attempt);
        refusal.map_or(Ok(()), |refusal| Err(Error::refusal(&refusal.reason, &refusal.message)))
    }

    async fn remember_refusal(&self, store: &mut Store, result: Result<(), Error>) -> Result<(), Error> {
        let Err(Error { reason, message, retry: Retry::Never }) = result.clone() else { return result };
        store.record.refusal = Some(Refusal { attempt: self.attempt.clone(), reason, message });
        store.save().await.and(result)
    }
}
