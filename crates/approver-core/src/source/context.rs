//! What a source is told beside the request.

use jiff::Timestamp;

use crate::Request;
use crate::records::{Origin, Records};

/// Whether a request is new, or has been held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Nothing is known of it yet. This goes ahead of any round.
    First,
    /// It is one of a round of held requests, which should share calls and leave room for first looks.
    Again,
}

/// When and why a source is asked.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The time of the judgement.
    pub now: Timestamp,
    /// Which look at the request this is, for a source that has a rate limit.
    pub look: Look,
    /// Whether a denial will rest on the answer, so that it must come from no cache.
    pub wants_fresh_facts: bool,
    /// Whether only an [unconfirmed](super::Binding::Unconfirmed) proof keeps the request from a verdict.
    pub wants_confirmation: bool,
    pub(crate) records: Option<&'a Records>,
}

impl Context<'_> {
    /// The machine that the [records](crate::identity) take a node for, with the account and region of its origin. That
    /// says where to look for it first, and proves nothing.
    pub fn on_record(&self, request: &Request) -> Option<(String, Origin)> {
        let record = self.records?.of_requester(request)?;
        Some((record.machine.clone(), record.spec.origin.clone()))
    }
}
