//! The flags for the `aws` section.

use std::time::Duration;

use anyhow::Result;
use approver_aws::{Allow, ClusterId, Policy, Region, Role, VpcId};
use approver_core::text::parse_duration;
use approver_ops::bad_input;

use super::override_list;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The AWS region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[arg(long, visible_alias = "region-name")]
    region: Option<Region>,

    /// Exact names of Auto Scaling groups whose instances may join, beside the file's allow list
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub(super) allowed_asgs: Vec<String>,

    /// Let the groups of --allowed-asgs join on a shared bootstrap token, soon after launch
    #[arg(long)]
    allow_shared_token: bool,

    /// How long after launch a shared token is good [default: 1h]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    launch_window: Option<Duration>,

    /// Consider only instances in these VPCs
    #[arg(long, value_delimiter = ',', value_name = "IDS")]
    vpc_ids: Vec<VpcId>,

    /// IAM roles whose sessions prove an instance; each must trust only EC2
    #[arg(long, value_delimiter = ',', value_name = "ARNS")]
    node_roles: Vec<Role>,

    /// Accept attestations that `join` made for this id; needs --node-roles
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,

    /// An instance tag whose value the instance may take as its node name
    #[arg(long, value_name = "KEY")]
    node_name_tag: Option<String>,
}

impl Args {
    pub(super) fn lay_over(&self, aws: &mut Policy) -> Result<()> {
        aws.node_name_tag = self.node_name_tag.clone().or(aws.node_name_tag.take());
        aws.region = self.region.clone().or(aws.region.take());
        aws.cluster_id = self.cluster_id.clone().or(aws.cluster_id.take());
        aws.launch_window = self.launch_window.unwrap_or(aws.launch_window);
        override_list(&mut aws.vpc_ids, &self.vpc_ids);
        override_list(&mut aws.node_roles, &self.node_roles);
        if self.allow_shared_token && self.allowed_asgs.is_empty() {
            return Err(bad_input("--allow-shared-token applies to the groups of --allowed-asgs, and there are none"));
        }
        aws.allow.extend(self.allowed_asgs.iter().map(|name| {
            let mut entry = Allow::asg(name.trim());
            entry.allow_shared_token = self.allow_shared_token;
            entry
        }));
        Ok(())
    }
}
