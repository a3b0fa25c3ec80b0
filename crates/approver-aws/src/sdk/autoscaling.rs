//! Which group an instance is in, and that group's tags.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use approver_core::Unavailable;
use aws_config::SdkConfig;
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::DescribeAutoScalingGroupsOutput;
use aws_sdk_autoscaling::operation::describe_auto_scaling_instances::DescribeAutoScalingInstancesOutput;
use aws_sdk_autoscaling::types::{AutoScalingGroup, AutoScalingInstanceDetails};
use tokio::time::Instant;

use super::batcher::Fetch;
use super::cache::Dated;
use super::failure::{Operation, WholeAnswers};
use super::metrics::Metrics;
use super::rosters::Rosters;
use super::service::{Budget, Permit, Service};
use crate::{InstanceId, Membership};

const DESCRIBE_MEMBERS: Operation = Operation { service: "autoscaling", name: "DescribeAutoScalingInstances" };
const DESCRIBE_GROUPS: Operation = Operation { service: "autoscaling", name: "DescribeAutoScalingGroups" };

/// Both calls take this many ids or names, and leave out those that they do not know.
const MAX_KEYS: usize = 50;

pub(super) type Tags = BTreeMap<String, String>;

pub(super) struct AutoScaling {
    client: aws_sdk_autoscaling::Client,
    pub(super) service: Service,
    pub(super) rosters: Rosters,
}

impl AutoScaling {
    pub(super) fn new(config: &SdkConfig, metrics: Metrics) -> Self {
        let config = aws_sdk_autoscaling::config::Builder::from(config).interceptor(WholeAnswers);
        Self {
            client: aws_sdk_autoscaling::Client::from_conf(config.build()),
            service: Service::new(&Budget::DESCRIBE, metrics),
            rosters: Rosters::default(),
        }
    }

    /// Reads all of one group's members. If that fails, batches go on doing the work.
    async fn read_roster(self: Arc<Self>, group: String, read_at: Instant) {
        let request = self.client.describe_auto_scaling_groups().auto_scaling_group_names(&group);
        let mut permit = self.service.permit().await;
        let Ok(page) = self.service.call(&mut permit, DESCRIBE_GROUPS, || request.clone().send()).await else { return };
        let listed =
            page.auto_scaling_groups().iter().filter(|listed| listed.auto_scaling_group_name() == Some(&group));
        let members = listed.flat_map(|listed| listed.instances());
        let value = members
            .filter_map(|it| Some((it.instance_id()?.parse().ok()?, it.lifecycle_state()?.as_str().to_owned())))
            .collect();
        self.rosters.fill(group, Dated { value, read_at });
    }

    /// When the rate limit holds up a full batch, reads the groups that make up much of it.
    fn read_ahead(self: &Arc<Self>, batch: &HashMap<InstanceId, Membership>) {
        for group in batch.values().map(|membership| &membership.name) {
            if batch.values().filter(|membership| membership.name == *group).count() >= MAX_KEYS / 4
                && let Some(read_at) = self.rosters.claim(group)
            {
                tokio::spawn(self.clone().read_roster(group.clone(), read_at));
            }
        }
    }

    /// The tags of the named groups, or of every group.
    pub(super) async fn groups(
        &self,
        mut permit: Permit,
        names: Option<&[String]>,
    ) -> Result<HashMap<String, Tags>, Unavailable> {
        let request = self.client.describe_auto_scaling_groups().include_instances(false).max_records(100);
        let request = request.set_auto_scaling_group_names(names.map(<[String]>::to_vec));
        let mut found = HashMap::new();
        let send = |token| request.clone().set_next_token(token).send();
        let read = |page: DescribeAutoScalingGroupsOutput| {
            found.extend(page.auto_scaling_groups().iter().filter_map(read_group));
            page.next_token
        };
        let listed = self.service.pages(&mut permit, DESCRIBE_GROUPS, send, read).await;
        listed.map_err(|failure| failure.explain(DESCRIBE_GROUPS))?;
        Ok(found)
    }
}

fn read_group(group: &AutoScalingGroup) -> Option<(String, Tags)> {
    let tags = group.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())));
    Some((group.auto_scaling_group_name.clone()?, tags.collect()))
}

/// A missing name or state reads as empty, which is neither allowed nor active.
fn read_member(member: &AutoScalingInstanceDetails) -> Option<(InstanceId, Membership)> {
    let group = member.auto_scaling_group_name().unwrap_or_default();
    let lifecycle = member.lifecycle_state().unwrap_or_default();
    Some((member.instance_id()?.parse().ok()?, Membership::new(group, lifecycle)))
}

/// Reads which group each instance is in.
pub(super) struct Members(pub(super) Arc<AutoScaling>);

impl Fetch for Members {
    type Key = InstanceId;
    type Value = Membership;

    fn service(&self) -> &Service {
        &self.0.service
    }

    fn max_keys(&self) -> usize {
        MAX_KEYS
    }

    async fn fetch(
        &self,
        mut permit: Permit,
        ids: &[InstanceId],
    ) -> Result<HashMap<InstanceId, Membership>, Unavailable> {
        let is_backlog = permit.was_limited && ids.len() == MAX_KEYS;
        let ids = ids.iter().map(ToString::to_string).collect();
        let request = self.0.client.describe_auto_scaling_instances().set_instance_ids(Some(ids));
        let mut found = HashMap::new();
        let send = |token| request.clone().set_next_token(token).send();
        let read = |page: DescribeAutoScalingInstancesOutput| {
            found.extend(page.auto_scaling_instances().iter().filter_map(read_member));
            page.next_token
        };
        let listed = self.0.service.pages(&mut permit, DESCRIBE_MEMBERS, send, read).await;
        listed.map_err(|failure| failure.explain(DESCRIBE_MEMBERS))?;
        if is_backlog {
            self.0.read_ahead(&found);
        }
        Ok(found)
    }
}

/// Reads groups' tags.
pub(super) struct GroupTags {
    pub(super) autoscaling: Arc<AutoScaling>,
    /// The keys that the policy mentions. No other tag is kept.
    pub(super) wanted: BTreeSet<String>,
}

impl Fetch for GroupTags {
    type Key = String;
    type Value = Tags;

    fn service(&self) -> &Service {
        &self.autoscaling.service
    }

    fn max_keys(&self) -> usize {
        MAX_KEYS
    }

    async fn fetch(&self, permit: Permit, names: &[String]) -> Result<HashMap<String, Tags>, Unavailable> {
        let mut groups = self.autoscaling.groups(permit, Some(names)).await?;
        groups.values_mut().for_each(|tags| tags.retain(|key, _| self.wanted.contains(key)));
        Ok(groups)
    }
}
