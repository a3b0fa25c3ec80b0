//! The accounts and regions that a cluster's nodes are in.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Instance, Policy, Region, Role};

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

impl Policy {
    /// The approver's own account and region, and then those of [`accounts`](Self::accounts).
    pub fn all_accounts(&self) -> impl Iterator<Item = &Account> {
        static OWN: Account = Account { role_arn: None, external_id: None, region: None };
        std::iter::once(&OWN).chain(&self.accounts)
    }

    /// Whether this id is taken for the approver's own. That is any which no role names, so that no verdict waits for
    /// STS to say which it is.
    pub fn is_own_account(&self, id: &str) -> bool {
        self.accounts.iter().all(|other| other.id() != Some(id))
    }

    /// Whether `account` may be the one with this id. A role may be of the approver's own account, so one that has none
    /// may be any that no role reads in its region.
    pub fn is_account(&self, account: &Account, id: &str) -> bool {
        let reads_it = |other: &Account| other.id() == Some(id) && self.region_of(other) == self.region_of(account);
        account.id().map_or_else(|| !self.accounts.iter().any(reads_it), |named| named == id)
    }

    /// Whether `instance` is in that account and region.
    pub fn is_in(&self, account: &Account, instance: &Instance) -> bool {
        let is_in_region = instance.region.as_ref().is_none_or(|region| self.may_be_in(account, region.as_str()));
        self.accounts.is_empty() || (self.is_account(account, &instance.account) && is_in_region)
    }

    /// Whether any of its accounts may be in `region`.
    pub fn has_region(&self, region: &Region) -> bool {
        self.all_accounts().any(|account| self.may_be_in(account, region.as_str()))
    }

    pub(crate) fn region_of<'a>(&'a self, account: &'a Account) -> Option<&'a Region> {
        account.region.as_ref().or(self.region.as_ref())
    }

    pub(crate) fn may_be_in(&self, account: &Account, region: &str) -> bool {
        self.region_of(account).is_none_or(|own| own.as_str() == region)
    }
}
