//! The roles behind the nodes' instance profiles, and whether their sessions can be believed.

use std::collections::BTreeMap;
use std::time::Duration;

use approver_aws::{Account, Policy, Role};
use approver_core::text::causes;
use aws_config::SdkConfig;
use aws_sdk_iam::error::ProvideErrorMetadata;
use futures::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::placement::Placed;

const DEADLINE: Duration = Duration::from_secs(15);

/// For each profile, its role, or why that must not be listed unseen.
pub(super) async fn of(placed: &[Placed<'_>], base: &Policy, sdk: &SdkConfig) -> Vec<Result<Role, String>> {
    let mut profiles: BTreeMap<&str, &Account> = BTreeMap::new();
    for Placed { instance, .. } in placed {
        profiles.extend(instance.profile.as_deref().zip(base.all_accounts().find(|it| base.is_in(it, instance))));
    }
    join_all(profiles.into_iter().map(|(profile, account)| role_of(profile, account.sdk_config(sdk)))).await
}

async fn role_of(profile: &str, sdk: SdkConfig) -> Result<Role, String> {
    let unread = |cause: &str| format!("the role of {profile} is not known, as iam:GetInstanceProfile failed: {cause}");
    let name = profile.rsplit('/').next().unwrap_or_default();
    let call = aws_sdk_iam::Client::new(&sdk).get_instance_profile().instance_profile_name(name).send();
    let answer = timeout(DEADLINE, call).await.map_err(|_| unread("it gave no answer"))?;
    let answer = answer.map_err(|error| error.code().map_or_else(|| unread(&causes(&error)), unread))?;
    let role = answer.instance_profile.and_then(|it| it.roles.into_iter().next());
    let role = role.ok_or_else(|| format!("{profile} has no role"))?;
    if !role.assume_role_policy_document().is_some_and(trusts_only_ec2) {
        return Err(format!("{} trusts more than EC2, so others could pass as its instances", role.arn));
    }
    role.arn.parse().map_err(|invalid| format!("{invalid}"))
}

/// IAM gives the policy URL-encoded.
fn trusts_only_ec2(document: &str) -> bool {
    fn each(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let is_ec2 = |service: &Value| matches!(service.as_str(), Some("ec2.amazonaws.com" | "ec2.amazonaws.com.cn"));
    let is_harmless = |statement: &Value| {
        let principal = &statement["Principal"];
        statement["Effect"] == "Deny"
            || (principal.as_object().is_some_and(|kinds| kinds.len() == 1)
                && each(&principal["Service"]).iter().all(is_ec2))
    };
    let decoded = percent_encoding::percent_decode_str(document).collect::<Vec<u8>>();
    serde_json::from_slice::<Value>(&decoded).is_ok_and(|policy| each(&policy["Statement"]).iter().all(is_harmless))
}

#[test]
fn only_a_policy_that_names_nobody_but_ec2_is_believed() {
    let with = |principal: &str| format!(r#"{{"Statement": [{{"Effect": "Allow", "Principal": {principal}}}]}}"#);
    assert!(trusts_only_ec2(&with(r#"{"Service": ["ec2.amazonaws.com"]}"#).replace('"', "%22")));
    assert!(trusts_only_ec2(r#"{"Statement": {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}}}"#));
    for principal in [
        r#""*""#,
        r#"{"AWS": "123456789012"}"#,
        r#"{"Service": "ec2.amazonaws.com", "AWS": "123456789012"}"#,
        r#"{"Service": ["ec2.amazonaws.com", "ssm.amazonaws.com"]}"#,
        "null",
    ] {
        assert!(!trusts_only_ec2(&with(principal)), "{principal}");
    }
    assert!(!trusts_only_ec2("{}") && !trusts_only_ec2(&with("{")));
}
