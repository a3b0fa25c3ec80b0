//! The two seams for a policy that is not a list of machines.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Found, Host, Source};
use crate::{Context, Objection, Request, Unavailable};

/// Says who is asking. An [`Approver`](crate::Approver) has exactly one, and every [`Source`] is one.
///
/// By the time a verifier runs, the request has a kubelet's shape, and a node is not asking for another node's name. One
/// that is no source owes the rest: that the requester may have this name, and every SAN. It names no machine, so it
/// cannot be used with records, and verifies no Nodes.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Answers for one request. Return `Err` when your source of truth could not be asked.
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable>;

    /// The list of machines that it answers from, if it has one.
    fn source(&self) -> Option<&dyn Source> {
        None
    }
}

/// What a [`Verifier`] says about a request.
#[derive(Debug)]
pub enum Answer {
    /// The requester may have all that it asks for. The text says why, and is kept in the CSR.
    Proven(String),
    /// It may not, or not yet.
    Refused(Objection),
    /// These are the facts, which the rules have yet to judge.
    Found(Found),
}

impl Answer {
    /// See [`Answer::Proven`].
    pub fn proven(why: impl Into<String>) -> Self {
        Self::Proven(why.into())
    }
}

impl From<Objection> for Answer {
    fn from(objection: Objection) -> Self {
        Self::Refused(objection)
    }
}

#[async_trait]
impl<S: Source> Verifier for S {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        self.find(request, context).await.map(Answer::Found)
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }
}

#[async_trait]
impl<V: Verifier + ?Sized> Verifier for Arc<V> {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        (**self).verify(request, context).await
    }

    fn source(&self) -> Option<&dyn Source> {
        (**self).source()
    }
}

/// Extra policy. A check can object to a request, and can never approve one.
#[async_trait]
pub trait Check: Send + Sync {
    /// Returns `Ok(None)` to stand aside. `host` is the machine that the request is about, if a source found one.
    async fn check(&self, request: &Request, host: Option<&Host>) -> Result<Option<Objection>, Unavailable>;
}

#[async_trait]
impl<C: Check + ?Sized> Check for Arc<C> {
    async fn check(&self, request: &Request, host: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        (**self).check(request, host).await
    }
}
