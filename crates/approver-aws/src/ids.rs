//! AWS identifiers, validated once so that a typo is a start-up error and not a silent refusal.

use std::str::FromStr;

use approver_core::{Invalid, Pattern};
use serde::{Deserialize, Serialize, Serializer};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The identifier as written.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(&text) { Ok(Self(text)) } else { Err(Invalid::new(&text, $expected)) }
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.to_owned().try_into()
            }
        }

    };
}

identifier!(
    /// An EC2 instance's id.
    InstanceId,
    "an instance id such as i-0123456789abcdef0",
    |text| is_resource_id(text, "i-")
);
identifier!(
    /// An account's id.
    AccountId,
    "an account id of 12 digits, in quotes",
    is_account
);
identifier!(
    /// A VPC's id.
    VpcId,
    "a VPC id such as vpc-0aaa1111",
    |text| is_resource_id(text, "vpc-")
);
identifier!(
    /// An IAM role's ARN, with or without a path.
    Role,
    "a role ARN such as arn:aws:iam::123456789012:role/nodes",
    |text| Arn::parse(text, "iam", "role").is_some()
);
identifier!(
    /// An IAM instance profile's ARN, with its path.
    InstanceProfile,
    "an instance profile ARN such as arn:aws:iam::123456789012:instance-profile/nodes",
    |text| Arn::parse(text, "iam", "instance-profile").is_some()
);
identifier!(
    /// A region's code.
    Region,
    "a region such as eu-west-1",
    |text| text.rsplit_once('-').is_some_and(|(area, number)| {
        area.split('-').all(|word| is_made_of(word, u8::is_ascii_lowercase)) && is_made_of(number, u8::is_ascii_digit)
    })
);
identifier!(
    /// A name for a cluster, which no other cluster with the same node roles has.
    ClusterId,
    "a cluster id of up to 128 letters, digits and .-_:/",
    |text| text.len() <= 128 && is_made_of(text, |b| b.is_ascii_alphanumeric() || b".-_:/".contains(b))
);

impl InstanceId {
    /// A well-formed id to ask about when only the asking matters.
    #[cfg(feature = "sdk")]
    // #[gamma::skip(fn_value, reason = "only the build with the SDK has it")]
    pub(crate) fn nobody() -> Self {
        Self("i-00000000000000000".to_owned())
    }
}

impl Role {
    pub(crate) fn account(&self) -> &str {
        account_in(self.as_str())
    }
}

impl InstanceProfile {
    pub(crate) fn account(&self) -> &str {
        account_in(self.as_str())
    }
}

/// A [`Pattern`] for instance profiles' ARNs, in which the partition and the account are spelt out.
#[derive(Clone, Debug, PartialEq, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
#[display("{pattern}")]
pub struct ProfilePattern {
    pub(crate) account: AccountId,
    pattern: Pattern,
}

impl ProfilePattern {
    pub(crate) fn matches(&self, arn: &str) -> bool {
        self.pattern.matches(arn)
    }
}

impl FromStr for ProfilePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const EXPECTED: &str = "a pattern such as arn:aws:iam::123456789012:instance-profile/karpenter/*, \
                                with no wildcard before the path";
        let is_plain = |start: &str| is_made_of(start, |b| b.is_ascii_alphanumeric() || b":-".contains(b));
        let sample = text.split_once('/').filter(|(start, path)| is_plain(start) && !path.is_empty());
        match sample.map(|(start, _)| format!("{start}/any").parse::<InstanceProfile>()) {
            Some(Ok(sample)) => Ok(Self { account: sample.account().parse()?, pattern: text.parse()? }),
            _ => Err(Invalid::new(text, EXPECTED)),
        }
    }
}

impl Serialize for ProfilePattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for ProfilePattern {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

fn account_in(arn: &str) -> &str {
    arn.split(':').nth(4).unwrap_or_default()
}

impl Region {
    /// The region of a zone such as `eu-west-1a` or `us-west-2-lax-1a`.
    pub fn of_zone(zone: &str) -> Option<Self> {
        let (area, rest) = zone.split_at(zone.find(|c: char| c.is_ascii_digit())?);
        format!("{area}{}", rest.split(|c: char| !c.is_ascii_digit()).next()?).parse().ok()
    }

    /// The domain of this region's private DNS names.
    pub(crate) fn internal_domain(&self) -> String {
        match self.as_str() {
            "us-east-1" => "ec2.internal".to_owned(),
            region => format!("{region}.compute.internal"),
        }
    }
}

fn is_made_of(text: &str, allowed: impl Fn(&u8) -> bool) -> bool {
    !text.is_empty() && text.as_bytes().iter().all(allowed)
}

fn is_resource_id(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|hex| matches!(hex.len(), 8 | 17) && is_made_of(hex, |b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
}

pub(crate) fn is_account(text: &str) -> bool {
    text.len() == 12 && is_made_of(text, u8::is_ascii_digit)
}

/// `arn:<partition>:<service>::<account>:<type>/<path>`.
struct Arn<'a> {
    partition: &'a str,
    account: &'a str,
    path: &'a str,
}

impl<'a> Arn<'a> {
    fn parse(text: &'a str, service: &str, type_: &str) -> Option<Self> {
        let ["arn", partition, found, "", account, resource] = text.splitn(6, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let path = resource.strip_prefix(type_)?.strip_prefix('/')?;
        let is_sound = found == service
            && partition.starts_with("aws")
            && is_account(account)
            && path.split('/').all(|part| is_made_of(part, |b| b.is_ascii_graphic() && *b != b'*'));
        is_sound.then_some(Self { partition, account, path })
    }
}

/// A session of a role that is named after an instance, as EC2 names them.
pub(crate) struct Session<'a> {
    partition: &'a str,
    pub(crate) account: &'a str,
    pub(crate) role: &'a str,
    pub(crate) instance: InstanceId,
}

impl<'a> Session<'a> {
    pub(crate) fn parse(arn: &'a str) -> Option<Self> {
        let Arn { partition, account, path } = Arn::parse(arn, "sts", "assumed-role")?;
        let (role, name) = path.split_once('/')?;
        Some(Self { partition, account, role, instance: name.parse().ok()? })
    }

    /// A session's ARN drops the role's path.
    pub(crate) fn is_of(&self, role: &Role) -> bool {
        Arn::parse(role.as_str(), "iam", "role").is_some_and(|arn| {
            (arn.partition, arn.account, arn.path.rsplit('/').next()) == (self.partition, self.account, Some(self.role))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_identifiers_parse() {
        assert!("i-0aaa1111".parse::<InstanceId>().is_ok());
        for bad in ["i-", "i-*", "i-0AAA1111", "i-0123456789abcdef", "vpc-0aaa1111", "i-0aaa111g"] {
            assert!(bad.parse::<InstanceId>().is_err(), "{bad}");
        }
        assert!("us-gov-west-1".parse::<Region>().is_ok());
        for bad in ["", "eu-west", "eu-west-1a", "EU-WEST-1", "evil.example/-1", "-1"] {
            assert!(bad.parse::<Region>().is_err(), "{bad}");
        }
        for bad in [
            "nodes",
            "arn:aws:iam::123456789012:role/",
            "arn:aws:iam::123456789012:role/*",
            "arn:aws:iam::123456789012:role/a b",
            "arn:aws:iam::12345678901:role/nodes",
            "arn:aws:iam::12345678901x:role/nodes",
            "arn:aws:sts::123456789012:role/nodes",
            "arn:gcp:iam::123456789012:role/nodes",
            "arn:aws:iam::123456789012:instance-profile/nodes",
        ] {
            assert!(bad.parse::<Role>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_zone_of_any_kind_gives_its_region() {
        let zones = ["us-gov-west-1a", "us-west-2-lax-1a", "us-east-1-wl1-bos-wlz-1", "", "rack7"];
        let regions = zones.map(|zone| Region::of_zone(zone).map(|region| region.0).unwrap_or_default());
        assert_eq!(regions, ["us-gov-west-1", "us-west-2", "us-east-1", "", ""]);
    }

    #[test]
    fn a_session_matches_its_role_by_partition_account_and_name() {
        let session = Session::parse("arn:aws:sts::123456789012:assumed-role/nodes/i-0aaa1111").unwrap();
        let is_of = |role: &str| session.is_of(&role.parse().unwrap());
        assert!(is_of("arn:aws:iam::123456789012:role/k8s/prod/nodes"));
        assert!(!is_of("arn:aws:iam::123456789012:role/nodes/admin"));
        assert!(!is_of("arn:aws:iam::999999999999:role/nodes"));
        assert!(!is_of("arn:aws-cn:iam::123456789012:role/nodes"));
    }
}
