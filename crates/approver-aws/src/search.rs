//! Which accounts to ask about a request, and how to ask several so that a failing one holds up the least.

use std::collections::BTreeMap;
use std::time::Duration;

use approver_core::{Look, NodeName, Unavailable};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::{Account, Freshness, InstanceId, Instances, Inventory, Policy, Query, Region, names};

/// How often an account that does not list an id is asked again, while another has yet to answer.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A look-up in some of the policy's accounts.
pub(crate) struct Search<'a> {
    inventory: &'a dyn Inventory,
    policy: &'a Policy,
    accounts: Vec<&'a Account>,
    freshness: Freshness,
    look: Look,
}

impl<'a> Search<'a> {
    pub(crate) fn everywhere(
        inventory: &'a dyn Inventory,
        policy: &'a Policy,
        freshness: Freshness,
        look: Look,
    ) -> Self {
        Self { inventory, policy, accounts: policy.all_accounts().collect(), freshness, look }
    }

    /// Only in this account and this region, as far as they are known.
    pub(crate) fn within(&self, id: Option<&str>, region: Option<&str>) -> Self {
        let is_within = |account: &&Account| {
            id.is_none_or(|id| self.policy.is_account(account, id))
                && region.is_none_or(|region| self.policy.may_be_in(account, region))
        };
        Self { accounts: self.accounts.iter().copied().filter(is_within).collect(), ..*self }
    }

    pub(crate) fn is_nowhere(&self) -> bool {
        self.accounts.is_empty()
    }

    /// Only in the region whose internal domain `name` has, if it has one.
    pub(crate) fn for_name(&self, name: &NodeName) -> Self {
        let domain = name.as_str().split_once('.').map_or("", |(_, domain)| domain);
        let is_configured = self.policy.domains.iter().any(|own| own.as_str() == domain);
        let mut regions = self.policy.all_accounts().filter_map(|account| self.policy.region_of(account));
        let is_by_tag = matches!(names::query(name, self.policy), Query::Tag { .. });
        let region = regions.find(|region| region.internal_domain() == domain && !is_configured && !is_by_tag);
        self.within(None, region.map(Region::as_str))
    }

    /// Every match. A name or an address can be in any account, so each one must answer.
    pub(crate) async fn find(&self, query: &Query) -> Instances {
        match (&self.accounts[..], query) {
            ([only], _) => self.ask(only, query).await,
            // Boxed, so that a single account's requests have no room set aside for these.
            (_, Query::Id(id)) => Box::pin(self.first_to_list(id)).await,
            (accounts, _) => {
                let each = Box::pin(try_join_all(accounts.iter().map(|it| self.ask(it, query)))).await?;
                let by_id: BTreeMap<InstanceId, _> = each.into_iter().flatten().map(|it| (it.id.clone(), it)).collect();
                Ok(by_id.into_values().collect())
            }
        }
    }

    /// An id is in one account at most, so the first to list it settles the matter.
    async fn first_to_list(&self, id: &InstanceId) -> Instances {
        let query = &Query::Id(id.clone());
        let ask = |account: &'a Account, is_repeat: bool| async move {
            if is_repeat {
                sleep(ASK_AGAIN_AFTER).await;
            }
            (account, is_repeat, self.ask(account, query).await)
        };
        let mut asked: FuturesUnordered<_> = self.accounts.iter().map(|&account| ask(account, false)).collect();
        let (mut unanswered, mut outcome) = (self.accounts.len(), Ok(Vec::new()));
        while unanswered > 0
            && let Some((account, is_repeat, found)) = asked.next().await
        {
            unanswered -= usize::from(!is_repeat);
            match found {
                Ok(found) if found.is_empty() => asked.push(ask(account, true)),
                Ok(found) => return Ok(found),
                Err(failure) => outcome = Err(failure),
            }
        }
        outcome
    }

    async fn ask(&self, account: &Account, query: &Query) -> Instances {
        match self.inventory.find_in(account, query, self.freshness, self.look).await {
            Ok(found) => Ok(found.into_iter().filter(|instance| self.policy.is_in(account, instance)).collect()),
            Err(failure) if self.policy.accounts.is_empty() => Err(failure),
            Err(failure) => Err(Unavailable::of_kind(failure.kind(), format!("{account}: {failure}"))),
        }
    }
}
