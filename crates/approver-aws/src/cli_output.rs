//! Reads what the AWS CLI prints, so that a request can be judged with no access to AWS.

use std::collections::HashMap;

use serde::Deserialize;

use crate::listing::{Listed, Tag, to_map};
use crate::{Instance, InstanceId, Membership, Region, StaticInventory};

/// The output of `aws ec2 describe-instances`, `aws autoscaling describe-auto-scaling-instances` or
/// `aws autoscaling describe-auto-scaling-groups`. Collect several into a [`StaticInventory`].
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CliOutput {
    reservations: Option<Vec<Reservation>>,
    auto_scaling_instances: Option<Vec<Member>>,
    auto_scaling_groups: Option<Vec<Group>>,
}

impl CliOutput {
    /// Whether it says what instances there are.
    pub fn has_instances(&self) -> bool {
        self.reservations.is_some()
    }

    /// The account of each of its reservations.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        self.reservations.iter().flatten().map(|reservation| reservation.owner_id.as_str())
    }

    /// Whether it says which group instances are in.
    pub fn has_memberships(&self) -> bool {
        self.auto_scaling_instances.is_some() || self.has_group_tags()
    }

    /// Whether it says what tags groups have.
    pub fn has_group_tags(&self) -> bool {
        self.auto_scaling_groups.is_some()
    }
}

impl FromIterator<CliOutput> for StaticInventory {
    fn from_iter<T: IntoIterator<Item = CliOutput>>(outputs: T) -> Self {
        let mut instances = Vec::new();
        let mut memberships = HashMap::new();
        let mut groups = Vec::new();
        for output in outputs {
            for Reservation { owner_id, instances: listed } in output.reservations.into_iter().flatten() {
                instances.extend(listed.into_iter().map(|instance| instance.into_instance(&owner_id)));
            }
            for member in output.auto_scaling_instances.into_iter().flatten() {
                let membership = Membership::new(member.auto_scaling_group_name, member.lifecycle_state);
                memberships.insert(member.instance_id, membership);
            }
            groups.extend(output.auto_scaling_groups.into_iter().flatten());
        }
        let mut group_tags = HashMap::new();
        for Group { auto_scaling_group_name: name, arn, instances, tags } in groups {
            let tags = to_map(tags);
            for member in instances {
                let membership = Membership { tags: tags.clone(), ..Membership::new(&name, member.lifecycle_state) };
                memberships.insert(member.instance_id, membership);
            }
            group_tags.entry(name).or_insert_with(Vec::new).push((arn, tags));
        }
        // A group does not list its warm pool, and its name is unique only in its account and region.
        for instance in &instances {
            let Some(membership) = memberships.get_mut(&instance.id).filter(|it| it.tags.is_empty()) else { continue };
            let place = format!("{}:{}:", instance.region.as_ref().map_or("", Region::as_str), instance.account);
            let mut namesakes = group_tags.get(&membership.name).into_iter().flatten();
            let own = namesakes.find(|(arn, _)| arn.as_ref().is_none_or(|arn| arn.contains(&place)));
            membership.tags = own.map(|(_, tags)| tags.clone()).unwrap_or_default();
        }
        instances
            .into_iter()
            .map(|instance| Instance { group: memberships.get(&instance.id).cloned(), ..instance })
            .collect()
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reservation {
    owner_id: String,
    instances: Vec<Listed>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    instance_id: InstanceId,
    auto_scaling_group_name: String,
    lifecycle_state: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    #[serde(rename = "AutoScalingGroupARN")]
    arn: Option<String>,
    auto_scaling_group_name: String,
    #[serde(default)]
    instances: Vec<GroupMember>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupMember {
    instance_id: InstanceId,
    lifecycle_state: String,
}
