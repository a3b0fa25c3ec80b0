//! The region, the account, the credentials, the IAM permissions and the allowed groups.

use approver_aws::SdkInventory;
use approver_core::Unavailable;
use approver_core::text::{causes, list, quote};

use super::finding::Finding;
use crate::connect;
use crate::policy::Policy;

/// Adds its findings, and returns whether instances can be looked up.
pub(super) async fn check(policy: &mut Policy, findings: &mut Vec<Finding>) -> bool {
    let sdk = match policy.sdk().await {
        Ok(sdk) => sdk,
        Err(error) => {
            findings.push(Finding::problem("region", error, "give --region, or set aws.region"));
            return false;
        }
    };
    let region = list(sdk.region());
    findings.push(Finding::ok("region", &region));
    if let Err(error) = connect::aws_credentials(&sdk).await {
        findings.push(Finding::problem(
            "iam",
            causes(error.as_ref()),
            "give it an instance profile, IRSA, Pod Identity or keys",
        ));
        return false;
    }

    let (inventory, allow) = (SdkInventory::new(&sdk, &policy.config.aws), &policy.config.aws.allow);
    let (account, failures, groups) =
        tokio::join!(approver_aws::own_account(&sdk), inventory.probe(), inventory.groups());
    findings.push(match account {
        Ok(account) => Finding::ok("account", account),
        Err(failure) => Finding::warning("account", failure, "see that these credentials are of the nodes' account"),
    });
    findings.extend(failures.iter().map(failed));
    match groups {
        Ok(groups) => {
            if failures.is_empty() {
                findings.push(Finding::ok("iam", "every call that run makes is permitted"));
            }
            for entry in allow.iter().filter(|entry| entry.needs_group()) {
                let matching: Vec<String> = groups
                    .iter()
                    .filter(|(name, tags)| entry.matches_group(name, tags))
                    .map(|(name, _)| quote(name))
                    .collect();
                findings.push(match &matching[..] {
                    [] => Finding::problem(
                        "group",
                        format!("{entry} matches no Auto Scaling group in {region}"),
                        match &entry.asg {
                            Some(name) if name.contains(['*', '?']) => {
                                "asg is an exact name; for a pattern, use asgPattern"
                            }
                            _ => "correct the entry, the account or the region, or remove the entry",
                        },
                    ),
                    _ => Finding::ok("group", format!("{entry} matches {}", list(matching))),
                });
            }
        }
        Err(failure) => findings.push(failed(&failure)),
    }
    failures.is_empty()
}

/// Any other failure names its own cause.
fn failed(failure: &Unavailable) -> Finding {
    let fix = if failure.to_string().contains("lacks the permission") {
        "attach deploy/iam-policy.json to the approver's role"
    } else {
        "mend that, and run doctor again"
    };
    Finding::problem("iam", failure, fix)
}
