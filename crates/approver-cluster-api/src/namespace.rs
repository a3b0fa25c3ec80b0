//! One namespace in memory: a roster for each Cluster, and whose each token is.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use approver_core::NodeName;
use tokio::time::Instant;

use crate::Cluster;
use crate::listing::{Listing, once_each};
use crate::objects::Tokens;
use crate::roster::Roster;
use crate::several::Several;

/// Cluster API replaces a pool's token every few minutes, and a machine boots with the one that it was launched with.
const FORMER_TOKEN: Duration = Duration::from_hours(1);
const MOST_FORMER_TOKENS: usize = 16;

/// A Cluster whose facts have changed, and for which node names. With none, it is for any.
pub(crate) type News = (String, Vec<NodeName>);

#[derive(Default)]
pub(crate) struct Namespace {
    pub(crate) rosters: HashMap<String, Roster>,
    /// By whether it is a pool, and by name.
    listings: [HashMap<String, Arc<Listing>>; 2],
    by_config: Several<String, Arc<Listing>>,
    pub(crate) configs: HashMap<String, Tokens>,
    /// The names of the configs that have each token.
    by_token: Several<String, String>,
    /// The tokens that a template has or has had, and so hands to every Machine that is made from it.
    pub(crate) preset: HashSet<String>,
}

impl Namespace {
    pub(crate) fn is_empty(&self) -> bool {
        self.rosters.is_empty() && self.configs.is_empty() && self.preset.is_empty()
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.rosters.values().flat_map(|roster| &roster.cluster)
    }

    pub(crate) fn listed(&self, are_pools: bool) -> Vec<String> {
        self.listings[usize::from(are_pools)].keys().cloned().collect()
    }

    pub(crate) fn set_cluster(&mut self, name: &str, new: Option<Cluster>) -> Vec<News> {
        let is_news = self.change(name, |roster| std::mem::replace(&mut roster.cluster, new) != roster.cluster);
        Vec::from_iter(is_news.then(|| (name.to_owned(), Vec::new())))
    }

    pub(crate) fn set_listing(&mut self, is_pool: bool, name: &str, new: Option<Listing>) -> Vec<News> {
        let listings = &mut self.listings[usize::from(is_pool)];
        if listings.get(name).map(Arc::as_ref) == new.as_ref() {
            return Vec::new();
        }
        let (old, new) = (listings.remove(name), new.map(Arc::new));
        listings.extend(new.clone().map(|new| (name.to_owned(), new)));
        if let Some(old) = &old {
            old.config.iter().for_each(|config| self.by_config.remove(config, |it| Arc::ptr_eq(it, old)));
            self.change(&old.cluster, |roster| {
                roster.remove(old);
                if old.is_deleted && new.is_none() {
                    roster.note_deletion(old);
                }
            });
        }
        if let Some(new) = &new {
            new.config.iter().for_each(|config| self.by_config.add(config.clone(), new.clone()));
            self.change(&new.cluster, |roster| roster.add(new));
        }
        news_of(&Vec::from_iter(old.into_iter().chain(new)))
    }

    /// Takes in that a Machine was seen to be deleted, and is not just missing from a list.
    pub(crate) fn note_deletion(&mut self, name: &str) {
        if let Some(machine) = self.listings[0].get(name).cloned() {
            self.change(&machine.cluster, |roster| roster.note_deletion(&machine));
        }
    }

    pub(crate) fn set_config(&mut self, name: &str, new: Option<Tokens>) -> Vec<News> {
        let (old, users) = (self.configs.remove(name), self.by_config.get(&name.to_owned()));
        old.iter().flat_map(|old| &old.all).for_each(|id| self.by_token.remove(id, |config| config == name));
        if let Some(mut new) = new {
            if let Some(Tokens { asking, former, .. }) = old.filter(|_| users.iter().any(|it| it.is_pool)) {
                let former = asking.map(|id| (id, Instant::now())).into_iter().chain(former);
                new.former = former.filter(|(id, _)| !new.all.contains(id)).take(MOST_FORMER_TOKENS).collect();
                new.all.extend(new.former.iter().map(|(id, _)| id.clone()));
            }
            new.all.iter().for_each(|id| self.by_token.add(id.clone(), name.to_owned()));
            self.configs.insert(name.to_owned(), new);
        }
        news_of(users)
    }

    fn change<T>(&mut self, cluster: &str, change: impl FnOnce(&mut Roster) -> T) -> T {
        let roster = self.rosters.entry(cluster.to_owned()).or_default();
        let changed = change(roster);
        if roster.is_empty() {
            self.rosters.remove(cluster);
        }
        changed
    }

    /// The Machine or pool whose own token this is, of whichever Cluster. It must be in one config and in no template,
    /// and that config must be that one's alone.
    pub(crate) fn owner_of(&self, token: &str) -> Option<&Arc<Listing>> {
        let [config] = self.by_token.get(&token.to_owned()) else { return None };
        let ([owner], Tokens { asking, former, .. }) = (self.by_config.get(config), self.configs.get(config)?) else {
            return None;
        };
        let was_its_own =
            owner.is_pool && former.iter().any(|(id, until)| id == token && until.elapsed() < FORMER_TOKEN);
        ((asking.as_deref() == Some(token) || was_its_own) && !self.preset.contains(token)).then_some(owner)
    }

    /// A Machine's own token.
    pub(crate) fn token_of(&self, machine: &Listing) -> Option<&String> {
        self.configs.get(machine.config.as_ref()?)?.asking.as_ref().filter(|token| self.owner_of(token).is_some())
    }
}

/// A pool with no Nodes has no names, and is no news.
fn news_of(listings: &[Arc<Listing>]) -> Vec<News> {
    let of_one = |same: &[Arc<Listing>]| {
        let names = once_each(same.iter().flat_map(|it| it.all_names().cloned()).collect());
        Some((same.first()?.cluster.clone(), names)).filter(|(_, names)| !names.is_empty())
    };
    listings.chunk_by(|one, other| one.cluster == other.cluster).filter_map(of_one).collect()
}
