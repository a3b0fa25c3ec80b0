//! Which of a policy's accounts and regions something is in.

use super::Policy;
use crate::{Account, Instance, Region};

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
