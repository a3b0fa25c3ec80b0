//! The accounts and regions that a cluster's nodes are in.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Region, Role};

/// One account in one region. The default is the approver's own, in its own region.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Account {
    /// The role to read it with. With none, it is the approver's own account.
    #[serde(deserialize_with = "approver_core::text::not_null", skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<Role>,
    /// What that role's trust policy wants as `sts:ExternalId`.
    pub external_id: Option<String>,
    /// Its region, if that is not the approver's.
    pub region: Option<Region>,
}

impl Account {
    /// The account of `role`, in the approver's region.
    pub fn of(role: Role) -> Self {
        Self { role_arn: Some(role), ..Self::default() }
    }

    /// The same account in another region.
    #[must_use]
    pub fn in_region(self, region: Region) -> Self {
        Self { region: Some(region), ..self }
    }

    /// Its id, unless it is the approver's own.
    pub fn id(&self) -> Option<&str> {
        self.role_arn.as_ref().map(Role::account)
    }
}

/// As in `account 210987654321 in us-east-1`.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => write!(f, "account {id}")?,
            None => f.write_str("the approver's own account")?,
        }
        self.region.iter().try_for_each(|region| write!(f, " in {region}"))
    }
}
