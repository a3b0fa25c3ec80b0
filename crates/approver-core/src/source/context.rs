//! What a source is told beside the request.

use jiff::Timestamp;

use super::Source;
use crate::records::{Origin, Record, Records};
use crate::{NodeName, Request, Unavailable};

/// Whether a request is new, or has been held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Nothing is known of it yet. This goes ahead of any round.
    First,
    /// It is one of a round of held requests, which should share calls and leave room for first looks.
    Again,
}

/// When and why a source is asked.
#[derive(Clone, Copy, derive_more::Debug)]
pub struct Context<'a> {
    /// The time of the judgement.
    pub now: Timestamp,
    /// Which look at the request this is, for a source that has a rate limit.
    pub look: Look,
    /// Whether a denial will rest on the answer, so that it must come from no cache.
    pub wants_fresh_facts: bool,
    /// Whether only an [unconfirmed](super::Binding::Unconfirmed) proof keeps the request from a verdict.
    pub wants_confirmation: bool,
    /// Whether an admin vouches for the node.
    pub(crate) is_adopting: bool,
    pub(crate) records: Option<&'a Records>,
    #[debug(skip)]
    pub(crate) source: Option<&'a dyn Source>,
}

impl Context<'_> {
    /// The machine that the [records](crate::identity) take a node for, with the account and region of its origin. That
    /// says where to look for it first, and proves nothing.
    pub fn on_record(&self, request: &Request) -> Option<(String, Origin)> {
        let record = self.records?.of_requester(request)?;
        Some((record.machine.clone(), record.spec.origin.clone()))
    }

    /// The machines whose records still give them a name, the last to take it first. Some may be gone. This is how a
    /// source finds a machine by its [picked](super::Names::picked) name. It calls the source, so hold no lock.
    pub fn holders(&self, name: &NodeName) -> Result<Vec<String>, Unavailable> {
        let Some(records) = self.records else { return Ok(Vec::new()) };
        records.check_current()?;
        let mut named = records.named(name);
        named.retain(|record| self.keeps_its_name(record));
        named.sort_by_key(|record| std::cmp::Reverse(record.spec.joined));
        Ok(named.iter().map(|record| record.machine.clone()).collect())
    }

    /// Whether a weak word may pair a machine with a picked name: the records know of neither, or an admin vouches.
    pub fn may_pair(&self, machine: &str, name: &NodeName) -> bool {
        let is_news = |records: &Records| {
            !records.named(name).iter().chain(&records.of_machine(machine)).any(|it| it.has_a_name())
        };
        self.is_adopting || self.records.is_some_and(is_news)
    }

    pub(crate) fn keeps_its_name(&self, record: &Record) -> bool {
        let token = self.source.and_then(|source| source.token_of(&record.machine));
        record.has_a_name()
            && !record.standing.is_of_another_token(token.as_deref())
            && (self.is_adopting || !self.has_left(&record.machine))
    }

    /// Whether a machine has [ended with its Node](Source::ends_with_its_node).
    pub(crate) fn has_left(&self, machine: &str) -> bool {
        self.source.is_some_and(|source| source.ends_with_its_node(machine))
            && self.records.is_some_and(|records| records.has_lost_its_node(machine, self.now))
    }
}
