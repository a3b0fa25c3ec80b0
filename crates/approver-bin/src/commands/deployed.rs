//! The policy of the approver that is deployed, for the commands that are given none.

use anyhow::{Context, Result};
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
    /// The policy that was given, or else the deployed one.
    pub(crate) async fn or_deployed(&self, access: Access) -> Result<Policy> {
        if self.is_given() {
            return self.lay_over(Settings::load(self.config.as_deref())?.config).map(with_warnings);
        }
        let read = async {
            let client = self.cluster.client().await?;
            let Deployed { mut installations, mut passed_over } =
                Deployed::read(&client, run_flags::read_flags).await?;
            let dry_runs = installations.extract_if(.., |it| access == Access::Writes && !it.may_approve);
            passed_over.extend(dry_runs.map(|it| it.to_string()));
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
