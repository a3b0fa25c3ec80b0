//! The gauges that the alerts on credentials read.

use std::convert::Infallible;
use std::time::Duration;

use approver_core::Leadership;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels = [(&'static str, String); 2];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    leader: Gauge,
    ready: Family<Labels, Gauge>,
    renewal: Family<Labels, Gauge>,
    expiry: Family<Labels, Gauge>,
}

fn labels<K: Resource<DynamicType = ()>>(name: &str) -> Labels {
    [("kind", K::kind(&()).into_owned()), ("name", name.to_owned())]
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("kube_approver_pki");
        registry.register("leader", "1 while this replica acts", self.leader.clone());
        registry.register("ready", "1 while an object's Ready condition is true", self.ready.clone());
        registry.register("renewal_timestamp_seconds", "When its certificate is due", self.renewal.clone());
        registry.register("expiry_timestamp_seconds", "When its certificate expires", self.expiry.clone());
    }

    pub(crate) async fn follow(&self, leadership: &Leadership) -> Infallible {
        loop {
            self.leader.set(leadership.is_leading().into());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub(crate) fn set_ready<K: Resource<DynamicType = ()>>(&self, object: &K, is_ready: bool) {
        self.ready.get_or_create(&labels::<K>(&object.name_any())).set(is_ready.into());
    }

    pub(crate) fn set_schedule<K: Resource<DynamicType = ()>>(
        &self,
        object: &K,
        renewal: Timestamp,
        expiry: Timestamp,
    ) {
        let labels = labels::<K>(&object.name_any());
        self.renewal.get_or_create(&labels).set(renewal.as_second());
        self.expiry.get_or_create(&labels).set(expiry.as_second());
    }

    pub(crate) fn forget<K: Resource<DynamicType = ()>>(&self, name: &str) {
        for family in [&self.ready, &self.renewal, &self.expiry] {
            family.remove(&labels::<K>(name));
        }
    }
}
