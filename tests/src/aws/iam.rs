//! `AssumeRole` and `GetInstanceProfile`.

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Aws, Cloud, Form, Refusal, tag};

/// The key of a role's session is this and the account's id.
pub(super) const ROLE_KEY: &str = "ASIAROLE";

impl Cloud {
    pub(super) fn assume_role(&self, form: &Form) -> Result<String, Refusal> {
        if self.place.is_none() || form.get("ExternalId") != Some(Aws::EXTERNAL_ID) {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "AccessDenied",
                "not authorized to perform sts:AssumeRole".into(),
            ));
        }
        let asked = SignedDuration::from_secs(form.get("DurationSeconds").map_or(3600, |text| text.parse().unwrap()));
        let fields = [
            ("AccessKeyId", format!("{ROLE_KEY}{}", self.place().0)),
            ("SecretAccessKey", "lab".to_owned()),
            ("SessionToken", "lab".to_owned()),
            ("Expiration", format!("{:.0}", Timestamp::now() + self.session_length.unwrap_or(asked))),
        ];
        let credentials = tag("Credentials", fields.map(|(name, value)| tag(name, value)).concat());
        Ok(tag("AssumeRoleResponse", tag("AssumeRoleResult", credentials)))
    }

    /// Each profile has a role of its own name.
    pub(super) fn instance_profile(&self, form: &Form) -> String {
        let (name, account) = (form.get("InstanceProfileName").unwrap(), self.place().0);
        let mut principal = json!({"Service": "ec2.amazonaws.com"});
        if self.loosely_trusting.iter().any(|profile| profile == name) {
            principal["AWS"] = account.into();
        }
        let trust = json!({"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}]});
        let trust: String = form_urlencoded::byte_serialize(trust.to_string().as_bytes()).collect();
        let role = tag("Arn", format!("arn:aws:iam::{account}:role/{name}")) + &tag("AssumeRolePolicyDocument", trust);
        let profile = tag("InstanceProfile", tag("Roles", tag("member", role)));
        tag("GetInstanceProfileResponse", tag("GetInstanceProfileResult", profile))
    }
}
