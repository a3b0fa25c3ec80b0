//! The metrics of a fleet. Each cluster has a registry of its own, so that its series go when it does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::member::Member;

/// Adds to a text in OpenMetrics' format, which has yet to get its end.
pub(super) fn encode(text: &mut String, is_synced: bool, members: &[Arc<Member>]) -> fmt::Result {
    let (mut own, synced) = (Registry::with_prefix("kube_approver"), Gauge::<i64>::default());
    let states = Family::<[(&str, String); 2], Gauge>::default();
    synced.set(is_synced.into());
    own.register("fleet_synced", "1 while the management cluster is in sight", synced);
    own.register("cluster_state", "1 for each state that a Cluster is in", states.clone());

    let mut families = Families::default();
    for member in members.iter().filter(|member| member.is_shown()) {
        for state in member.status.states() {
            states.get_or_create(&[("cluster", member.name.to_string()), ("state", state.to_string())]).set(1);
        }
        let registry = member.status.registry.lock().clone();
        registry.iter().try_for_each(|registry| families.add(registry))?;
    }
    families.add(&own)?;
    text.extend(families.0.into_iter().flat_map(|(head, samples)| [head, samples]));
    Ok(())
}

/// The samples under each metric's lines of comment. The format wants a metric's samples together, and its comments once.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

impl Families {
    fn add(&mut self, registry: &Registry) -> fmt::Result {
        let mut text = String::new();
        encode_registry(&mut text, registry)?;
        for family in text.split("# HELP ").skip(1) {
            let comments: usize = family.split_inclusive('\n').take(2).map(str::len).sum();
            let (head, samples) = family.split_at(comments);
            *self.0.entry(format!("# HELP {head}")).or_default() += samples;
        }
        Ok(())
    }
}
