//! Gathers the facts about a request, and has the [`rules`] judge them.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Once};

use approver_core::identity::Origin;
use approver_core::{Answer, Context, Look, Objection, Request, Unavailable, Verifier, async_trait};
use moka::sync::Cache;
use tracing::warn;

use crate::attestation::MAX_AGE;
use crate::rules::admission::{self, Selection};
use crate::rules::claims::Claims;
use crate::rules::names::Names;
use crate::rules::{self, Facts, Outcome};
use crate::search::Search;
use crate::{Attestation, Caller, Freshness, Instance, Inventory, Policy, PolicyError, Query};

/// Proves that a requester is an allowed EC2 instance, asking for what is its own.
pub struct AwsVerifier {
    policy: Policy,
    inventory: Box<dyn Inventory>,
    callers: Callers,
    unchecked_role_warning: Once,
}

/// Who STS last said had signed each attestation. Its calls cannot be batched, so the requests that one account keeps
/// waiting would crowd out the rest. What is remembered can only hold a request: any verdict asks STS again.
struct Callers {
    known: Cache<u64, Caller>,
    keys: RandomState,
}

impl Callers {
    /// As many as a controller keeps requests.
    const CAPACITY: u64 = 20_000;

    fn new() -> Self {
        let known = Cache::builder().max_capacity(Self::CAPACITY).time_to_live(MAX_AGE.unsigned_abs()).build();
        Self { known, keys: RandomState::new() }
    }

    fn key(&self, attestation: &Attestation) -> u64 {
        self.keys.hash_one(attestation)
    }
}

#[async_trait]
impl Verifier for AwsVerifier {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let claims = || Claims::of(request, &self.policy, context.now());
        let own = claims();
        if own.has_unchecked_role(request, &self.policy) {
            self.unchecked_role_warning.call_once(|| {
                warn!(
                    "an instance username is trusted although nothing checks the role in its ARN: whoever may assume a \
                     role that is mapped to such a username can pass as any instance; set aws.nodeRoles"
                );
            });
        }
        // STS says which account to ask, so that the others need not answer.
        let Some(attestation) = own.unconfirmed().filter(|_| !self.policy.accounts.is_empty()) else {
            return self.judge(request, own, context).await;
        };
        let key = self.callers.key(attestation);
        if let Some(caller) = self.callers.known.get(&key) {
            let answer = Box::pin(self.judge(request, claims().confirmed(caller, &self.policy), context)).await?;
            if answer.objection().is_some_and(|it| !it.is_denial()) {
                return Ok(answer);
            }
        }
        let caller = self.inventory.caller(attestation).await?;
        if matches!(caller, Caller::Arn(_)) {
            self.callers.known.insert(key, caller.clone());
        }
        Box::pin(self.judge(request, own.confirmed(caller, &self.policy), context)).await
    }

    async fn is_gone(&self, machine: &str) -> Result<bool, Unavailable> {
        self.is_gone_from(machine, &Origin::default()).await
    }

    /// Instances in different VPCs can have one name, so EC2 is asked. None ever moves to another account or region.
    async fn is_gone_from(&self, machine: &str, origin: &Origin) -> Result<bool, Unavailable> {
        let Ok(id) = machine.parse() else { return Ok(false) };
        let everywhere = self.search(Freshness::Now, Look::First);
        let there = everywhere.within(origin.account.as_deref(), origin.region.as_deref());
        let found = if there.is_nowhere() { everywhere } else { there }.find(&Query::Id(id)).await?;
        Ok(!found.iter().any(|instance| instance.id.as_str() == machine && instance.is_live()))
    }

    fn copyable_proof(&self, request: &Request) -> Option<String> {
        Attestation::signature(request.annotation(Attestation::ANNOTATION)?)
    }
}

impl fmt::Debug for AwsVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsVerifier").field("policy", &self.policy).finish_non_exhaustive()
    }
}

impl AwsVerifier {
    /// Fails if the policy admits nobody, or has an entry that would admit anybody.
    pub fn new(policy: Policy, inventory: impl Inventory + 'static) -> Result<Self, PolicyError> {
        policy.validate()?;
        Ok(Self {
            policy,
            inventory: Box::new(inventory),
            callers: Callers::new(),
            unchecked_role_warning: Once::new(),
        })
    }

    async fn judge(&self, request: &Request, mut claims: Claims, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let mut freshness = if context.wants_fresh_facts() { Freshness::Now } else { Freshness::Recent };
        // Each way round is taken at most once.
        loop {
            let facts = self.gather(request, &claims, freshness, context).await?;
            match rules::judge(request, &claims, &facts, &self.policy, context.now()) {
                Outcome::AskSts(attestation) => {
                    let caller = self.inventory.caller(attestation).await?;
                    claims = claims.confirmed(caller, &self.policy);
                }
                // A denial cannot be undone, so it stands only if AWS says the same when asked again.
                Outcome::Answer(answer)
                    if freshness == Freshness::Recent && answer.objection().is_some_and(Objection::is_denial) =>
                {
                    freshness = Freshness::Now;
                }
                Outcome::Answer(answer) => return Ok(answer),
            }
        }
    }

    fn search(&self, freshness: Freshness, look: Look) -> Search<'_> {
        Search::everywhere(&*self.inventory, &self.policy, freshness, look)
    }

    /// The instances that have the node's name: where its record says that it is, or else wherever they may be.
    async fn namesakes(
        &self,
        request: &Request,
        search: &Search<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Arc<Instance>>, Unavailable> {
        let query = Query::for_node(request.node(), &self.policy);
        if self.policy.accounts.is_empty() {
            return search.find(&query).await;
        }
        if let Some((machine, origin)) = context.on_record(request) {
            let found = search.within(origin.account.as_deref(), origin.region.as_deref()).find(&query).await?;
            if found.iter().any(|instance| instance.id.as_str() == machine && instance.is_live()) {
                return Ok(found);
            }
        }
        search.for_name(request.node()).find(&query).await
    }

    async fn gather(
        &self,
        request: &Request,
        claims: &Claims,
        freshness: Freshness,
        context: &Context<'_>,
    ) -> Result<Facts, Unavailable> {
        let (policy, search) = (&self.policy, self.search(freshness, context.look()));
        let with_id = match claims.instance() {
            Some(id) => search.within(claims.account(), None).find(&Query::Id(id.clone())).await?,
            None => Vec::new(),
        };
        let mut namesakes = None;
        loop {
            match admission::select(request, claims, &with_id, namesakes.as_deref(), policy) {
                Selection::NeedsNamesakes => namesakes = Some(self.namesakes(request, &search, context).await?),
                Selection::None(objection) => return Ok(Facts::NoInstance(objection)),
                Selection::One(instance) => {
                    let nodes = context.find_nodes(request, Names::of(&instance, policy).all()).await;
                    return Ok(Facts::Instance(instance, nodes));
                }
            }
        }
    }
}
