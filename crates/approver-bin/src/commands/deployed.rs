//! The policy of the approver that is deployed, for the commands that are given none.

use anyhow::{Context, Result, bail};
use approver_core::text::{causes, list};
use approver_ops::deployed::{Deployed, Installation};
use approver_ops::{Cloud, Policy, bad_input};

use super::run_flags;
use super::values::Settings;
use crate::policy::{PolicyArgs, with_warnings};

/// What a command does to the cluster. One that writes takes no policy from a dry run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Reads,
    Writes,
}

impl PolicyArgs {
    /// The policy that was given, or else the deployed one. With `--cluster`, it is narrowed to that.
    pub(crate) async fn or_deployed(&self, access: Access) -> Result<Policy> {
        self.narrow(self.whole_policy(access).await?).await
    }

    pub(crate) async fn narrow(&self, policy: Policy) -> Result<Policy> {
        match &self.cluster.cluster {
            Some(name) => policy.for_cluster(name, &self.cluster.own.deciding_client().await?.0),
            None => Ok(policy),
        }
    }

    pub(crate) async fn whole_policy(&self, access: Access) -> Result<Policy> {
        if self.is_given() {
            return self.lay_over(Settings::load(self.config.as_deref())?.config).map(with_warnings);
        }
        let read = async {
            let client = self.cluster.own.client().await?;
            if let Some(name) = &self.cluster.cluster {
                let (fleet, config) = Deployed::fleet_of(&client, run_flags::read_flags, name).await?;
                eprintln!("using the config of {fleet}");
                return Ok(config);
            }
            let Deployed { mut installations, mut passed_over } =
                Deployed::read(&client, run_flags::read_flags).await?;
            let dry_runs = installations.extract_if(.., |it| access == Access::Writes && !it.may_approve);
            passed_over.extend(dry_runs.map(|it| it.to_string()));
            if installations.is_empty() && !Deployed::fleets(&client, run_flags::read_flags).await?.is_empty() {
                bail!("this cluster has a fleet, so name one of its Clusters with --cluster NAMESPACE/NAME");
            }
            let chosen = Installation::choose(&installations)?.with_context(|| match &passed_over[..] {
                [] => "the chart is not installed".to_owned(),
                names => format!("the account of {} may approve no kubelet's CSR, so it is passed over", list(names)),
            })?;
            let config = chosen.config(&client).await?;
            eprintln!("using the config of {chosen}");
            anyhow::Ok(config)
        };
        let config = read.await.map_err(|error| {
            let cause = causes(error.as_ref());
            let ways = "give --config, --allowed-asgs or --cloud none, or draft a config with `init`";
            bad_input(format!(
                "there is no policy, as no deployed config was read: {cause}; {ways}: {}",
                Cloud::CHOICES
            ))
        })?;
        self.lay_over(config).map(with_warnings)
    }
}
