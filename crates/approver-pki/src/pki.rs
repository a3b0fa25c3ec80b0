//! Runs the controllers that are switched on.

use std::time::Duration;

use approver_core::Leadership;
use approver_core::cluster::{Readiness, WatchStatus, with_grace};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::enrollment::{Enroller, Enrollment};
use crate::reconcile::Runner;
use crate::trust::{Publication, Trust};
use crate::user::{Endpoint, Issuer, UserCredential, UserLimits};

/// Time for an answer from a CA that may have spent a token on it. Pods get 30 s by default.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

/// The definitions of [`UserCredential`] and [`Enrollment`].
pub fn crds() -> [CustomResourceDefinition; 2] {
    [UserCredential::crd(), Enrollment::crd()]
}

/// A set of controllers, each off until it is switched on.
#[derive(derive_more::Debug)]
#[debug("Pki {{ synced: {synced:?}, .. }}")]
pub struct Pki {
    context: Context,
    users: Option<(Issuer, WatchStatus)>,
    enrollment: Option<(Enroller, WatchStatus)>,
    trust: Option<Publication>,
    synced: Readiness,
}

impl Pki {
    /// No controller yet, and no election.
    pub fn new(client: Client) -> Self {
        let synced = Readiness::default();
        Self { context: Context::new(client), users: None, enrollment: None, trust: None, synced }
    }

    /// Acts only while leading. Never run several replicas without this: each would spend the token.
    #[must_use]
    pub fn leadership(mut self, leadership: Leadership) -> Self {
        self.context.leadership = leadership;
        self
    }

    /// Adds each object's readiness, renewal and expiry to `registry`, under the prefix `kube_approver_pki`.
    #[must_use]
    pub fn metrics(self, registry: &mut Registry) -> Self {
        self.context.metrics.register(registry);
        self
    }

    /// Keeps a kubeconfig for `endpoint` fresh for each [`UserCredential`] within `limits`.
    #[must_use]
    pub fn users(mut self, limits: UserLimits, endpoint: Endpoint) -> Self {
        let status =
            self.users.map_or_else(|| self.synced.add(WatchStatus::new("usercredentials")), |(_, status)| status);
        self.users = Some((Issuer::new(limits, endpoint), status));
        self
    }

    /// Enrolls and renews each [`Enrollment`] in `namespace`, with its expiry as a metric.
    #[must_use]
    pub fn enrollment(mut self, namespace: &str, registry: &mut Registry) -> Self {
        let status =
            self.enrollment.map_or_else(|| self.synced.add(WatchStatus::new("enrollments")), |(_, status)| status);
        self.enrollment = Some((Enroller::new(namespace, registry), status));
        self
    }

    /// Keeps these CAs and header lists published.
    #[must_use]
    pub fn trust(mut self, publication: Publication) -> Self {
        self.trust = Some(publication);
        self
    }

    /// A handle for a readiness probe.
    pub fn readiness(&self) -> Readiness {
        self.synced.clone()
    }

    /// Runs until `shutdown` resolves, then gives work in hand 20 seconds to finish.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let _required = self.context.leadership.require(self.synced.clone());
        with_grace(SHUTDOWN_GRACE, shutdown, |stop| self.run_until(stop)).await;
    }

    async fn run_until(&self, stop: CancellationToken) {
        let (context, client, stop) = (&self.context, &self.context.client, &stop);
        let users = async {
            let Some((reconciler, status)) = &self.users else { return };
            let objects = Api::namespaced(client.clone(), &reconciler.limits.namespace);
            let runner = Runner { reconciler, context, objects, status };
            tokio::join!(runner.run(stop), stop.run_until_cancelled(reconciler.sweep_forever(context)));
        };
        let enrollment = async {
            let Some((reconciler, status)) = &self.enrollment else { return };
            let objects = Api::namespaced(client.clone(), &reconciler.namespace);
            Runner { reconciler, context, objects, status }.run(stop).await;
        };
        let trust = async {
            let Some(publication) = &self.trust else { return };
            stop.run_until_cancelled(Trust::within(context.clone()).keep_published(publication)).await;
        };
        tokio::join!(users, enrollment, trust, stop.run_until_cancelled(context.metrics.follow(&context.leadership)));
    }
}

/// Compiles only while an embedder can spawn the controllers.
#[cfg(test)]
fn _can_be_spawned(pki: Pki) {
    tokio::spawn(pki.run(std::future::pending()));
}
