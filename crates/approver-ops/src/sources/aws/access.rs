//! The region and the credentials, each account's IAM permissions, and the allowed groups.

use std::collections::BTreeMap;

use approver_aws::{Account, Allow, Policy, SdkInventory};
use approver_core::text::{causes, list, quote};
use approver_core::{Unavailable, UnavailableKind};
use aws_config::SdkConfig;
use futures::future::join_all;

use super::connect;
use crate::finding::Finding;

/// Adds its findings, and returns whether instances can be looked up in any account.
pub(super) async fn check(sdk: &SdkConfig, aws: &Policy, findings: &mut Vec<Finding>) -> bool {
    findings.push(Finding::ok("region", list(sdk.region())));
    if let Err(error) = connect::credentials(sdk).await {
        findings.push(Finding::problem(
            "iam",
            causes(error.as_ref()),
            "give it an instance profile, IRSA, Pod Identity or keys",
        ));
        return false;
    }

    let read = join_all(aws.all_accounts().map(|account| Reading::of(account, sdk)));
    let (own, readings) = tokio::join!(approver_aws::own_account(sdk), read);
    match &own {
        Ok(own) => findings.extend(check_accounts(own, aws)),
        Err(failure) => {
            findings.push(Finding::warning("account", failure, "see that these credentials are of the nodes' account"));
        }
    }
    findings.extend(readings.iter().flat_map(|reading| reading.findings(readings.len() > 1)));
    findings.extend(aws.allow.iter().filter_map(|entry| check_groups(entry, aws, &readings)));
    readings.iter().any(|reading| reading.failures.is_empty())
}

/// What one account answered.
struct Reading<'a> {
    account: &'a Account,
    region: String,
    failures: Vec<Unavailable>,
    groups: Result<BTreeMap<String, BTreeMap<String, String>>, Unavailable>,
}

impl<'a> Reading<'a> {
    async fn of(account: &'a Account, own: &SdkConfig) -> Self {
        let sdk = account.sdk_config(own);
        let inventory = SdkInventory::new(&sdk, &Policy::default());
        let (failures, groups) = tokio::join!(inventory.probe(), inventory.groups());
        Self { account, region: list(sdk.region()), failures, groups }
    }

    fn findings(&self, is_one_of_many: bool) -> Vec<Finding> {
        let which = if is_one_of_many { format!("{}: ", self.account) } else { String::new() };
        let mut failures = Vec::from_iter(self.failures.iter().chain(self.groups.as_ref().err()));
        if failures.is_empty() {
            return vec![Finding::ok("iam", format!("{which}every call that run makes is permitted"))];
        }
        // A role that cannot be assumed fails every call alike.
        if failures.iter().all(|failure| failure.kind() == UnavailableKind::IdentityRefused) {
            failures.truncate(1);
        }
        failures.iter().map(|it| Finding::problem("iam", format!("{which}{it}"), self.fix(it.kind()))).collect()
    }

    /// Any other failure names its own cause.
    fn fix(&self, kind: UnavailableKind) -> &'static str {
        match (kind, &self.account.role_arn) {
            (UnavailableKind::Forbidden, None) => "attach deploy/iam-policy.json to the approver's role",
            (UnavailableKind::Forbidden, Some(_)) => "attach deploy/iam-policy.json to that account's role",
            (UnavailableKind::IdentityRefused, _) => {
                "give that role deploy/reader-trust-policy.json, and the approver's deploy/assume-reader-policy.json; \
                 check externalId"
            }
            _ => "mend that, and run doctor again",
        }
    }
}

fn check_accounts(own: &str, policy: &Policy) -> Vec<Finding> {
    let unread = policy.unread_account_warnings(own).into_iter();
    let mut findings = vec![Finding::ok("account", own)];
    findings.extend(unread.map(|warning| Finding::warning("account", warning, "add it to aws.accounts")));
    if !policy.is_own_account(own) {
        let message = format!(
            "aws.accounts has a role of {own}, the approver's own, so allow entries must name it to admit what that role reads"
        );
        findings.push(Finding::warning("account", message, "for another region, give only `region`"));
    }
    findings
}

/// Says nothing where an account that the entry is for could not be read.
fn check_groups(entry: &Allow, policy: &Policy, readings: &[Reading<'_>]) -> Option<Finding> {
    entry.needs_group().then_some(())?;
    let is_its = |reading: &&Reading<'_>| match entry.accounts().next() {
        Some(id) => policy.is_account(reading.account, id),
        None => reading.account.id().is_none(),
    };
    let groups = readings.iter().filter(is_its).map(|it| it.groups.as_ref().ok()).collect::<Option<Vec<_>>>()?;
    let matching = groups.into_iter().flatten().filter(|(name, tags)| entry.matches_group(name, tags));
    Some(match &Vec::from_iter(matching.map(|(name, _)| quote(name)))[..] {
        [] => Finding::problem(
            "group",
            format!(
                "{entry} matches no Auto Scaling group in {}",
                list(readings.iter().filter(is_its).map(|reading| &reading.region))
            ),
            match &entry.asg {
                Some(name) if name.contains(['*', '?']) => "asg is an exact name; for a pattern, use asgPattern",
                _ => "correct the entry, the account or the region, or remove the entry",
            },
        ),
        matching => Finding::ok("group", format!("{entry} matches {}", list(matching))),
    })
}
