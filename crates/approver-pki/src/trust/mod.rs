//! Publishes client CAs where aggregated API servers learn whom to trust.
//!
//! Every kube-apiserver rewrites that ConfigMap, keeping what is stored and adding its own. This
//! merges by the same rules and writes only a real difference, so the two settle.

mod contents;
mod publication;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use approver_core::ApiError;
use approver_core::cluster;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::contents::Contents;
pub use self::contents::{Role, TrustedCa};
pub use self::publication::{Authorities, Publication};
use crate::Error;
use crate::context::Context;

const NAME: &str = "extension-apiserver-authentication";
const RETRY_EVERY: Duration = Duration::from_secs(1);
const RETRY_FOR: Duration = Duration::from_secs(30);
const REPUBLISH_EVERY: Duration = Duration::from_secs(10);

/// A handle to the ConfigMap `kube-system/extension-apiserver-authentication`.
#[derive(derive_more::Debug)]
#[debug("Trust {{ namespace: {namespace:?}, dry_run: {dry_run:?}, .. }}")]
pub struct Trust {
    context: Context,
    namespace: String,
    dry_run: bool,
}

impl Trust {
    /// A handle that acts with the rights of `client`.
    pub fn new(client: Client) -> Self {
        Self::within(Context::new(client))
    }

    pub(crate) fn within(context: Context) -> Self {
        Self { context, namespace: "kube-system".to_owned(), dry_run: false }
    }

    /// The binary's own, for its tests: uses the ConfigMap of that name in another namespace, where no API server rewrites it.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Works out each change, and writes none.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Every CA that is trusted now.
    pub async fn show(&self) -> Result<Vec<TrustedCa>, Error> {
        Ok(Contents::read(&self.read().await?)?.cas())
    }

    /// Merges CAs and header lists in. Returns a line for each change: none if all was there.
    pub async fn publish(&self, publication: &Publication) -> Result<Vec<String>, Error> {
        self.change(|contents| contents.publish(publication, self.context.now())).await
    }

    /// Removes the CA with this SHA-256 fingerprint, unless it is the last of its role. It is an
    /// error if it is put back within `watch_for`. An API server can take a minute to do that.
    pub async fn retire(&self, fingerprint: &str, watch_for: Duration) -> Result<Vec<String>, Error> {
        let fingerprint = fingerprint.trim().replace(':', "").to_lowercase();
        let changes = self.change(|contents| contents.retire(&fingerprint, self.context.now())).await?;
        let deadline = Instant::now() + watch_for;
        while !self.dry_run && Instant::now() < deadline {
            sleep(RETRY_EVERY).await;
            if self.show().await?.iter().any(|ca| ca.certificate.fingerprint() == fingerprint) {
                let message = "the CA was removed and put back; \
                               first take it out of every API server's CA files, and out of `pki`'s config";
                return Err(Error::refusal("PutBack", message));
            }
        }
        Ok(changes)
    }

    pub(crate) async fn keep_published(&self, publication: &Publication) -> Infallible {
        let (mut last_failure, mut warned) = (String::new(), HashSet::new());
        loop {
            self.context.leadership.acquired().await;
            let warnings = publication.warnings(self.context.now());
            warnings
                .into_iter()
                .filter(|it| warned.insert(it.clone()))
                .for_each(|it| warn!(reason = "Expired", "{it}"));
            match self.publish(publication).await {
                Ok(changes) => {
                    changes.iter().for_each(|change| info!("published: {change}"));
                    last_failure.clear();
                }
                Err(error) if error.message == last_failure => {}
                Err(error) => {
                    warn!(reason = error.reason, "not published: {error}");
                    last_failure = error.message;
                }
            }
            sleep(REPUBLISH_EVERY).await;
        }
    }

    async fn change(&self, edit: impl Fn(&mut Contents) -> Result<(), Error>) -> Result<Vec<String>, Error> {
        let deadline = Instant::now() + RETRY_FOR;
        loop {
            let fault = match self.read().await {
                Ok(mut stored) => {
                    let before = Contents::read(&stored)?;
                    let mut after = before.clone();
                    edit(&mut after)?;
                    let changes = after.changes_from(&before);
                    if changes.is_empty() || self.dry_run {
                        return Ok(changes);
                    }
                    after.write(&before, &mut stored);
                    self.context.check_leading()?;
                    match self.write(&stored).await {
                        Ok(()) => return Ok(changes),
                        Err(fault) => fault,
                    }
                }
                Err(fault) => fault,
            };
            if fault.is_refusal() || Instant::now() >= deadline {
                return Err(fault.into());
            }
            sleep(RETRY_EVERY).await;
        }
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.context.client.clone(), &self.namespace)
    }

    async fn read(&self) -> Result<ConfigMap, ApiError> {
        let stored = cluster::call("read the ConfigMap", self.config_maps().get_opt(NAME)).await?;
        Ok(stored.unwrap_or_else(|| ConfigMap { metadata: named(NAME), ..Default::default() }))
    }

    /// Carries the resourceVersion that was read.
    async fn write(&self, config_map: &ConfigMap) -> Result<(), ApiError> {
        let (config_maps, params) = (self.config_maps(), PostParams::default());
        if config_map.metadata.resource_version.is_some() {
            return cluster::call("write the ConfigMap", config_maps.replace(NAME, &params, config_map))
                .await
                .map(drop);
        }
        let create = || cluster::call("create the ConfigMap", config_maps.create(&params, config_map));
        match create().await {
            Err(error) if error.is_not_found() => {
                let namespace = Namespace { metadata: named(&self.namespace), ..Default::default() };
                cluster::call(
                    "create the namespace",
                    Api::all(self.context.client.clone()).create(&params, &namespace),
                )
                .await?;
                create().await.map(drop)
            }
            created => created.map(drop),
        }
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..Default::default() }
}
