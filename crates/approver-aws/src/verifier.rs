//! Gathers the facts about a request, and has the [`rules`] judge them.

use std::fmt;
use std::sync::{Arc, Once};

use approver_core::{Answer, Context, Look, Objection, Request, Unavailable, Verifier, async_trait};
use tracing::warn;

use crate::rules::admission::{self, Selection};
use crate::rules::claims::Claims;
use crate::rules::names::Names;
use crate::rules::{self, Facts, Outcome};
use crate::search::Search;
use crate::{Attestation, Freshness, Instance, Inventory, Policy, PolicyError, Query};

/// Proves that a requester is an allowed EC2 instance, asking for what is its own.
pub struct AwsVerifier {
    policy: Policy,
    inventory: Box<dyn Inventory>,
    unchecked_role_warning: Once,
}

#[async_trait]
impl Verifier for AwsVerifier {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let (policy, now) = (&self.policy, context.now());
        let mut claims = Claims::of(request, policy, now);
        let mut freshness = if context.wants_fresh_facts() { Freshness::Now } else { Freshness::Recent };
        if claims.has_unchecked_role(request, policy) {
            self.unchecked_role_warning.call_once(|| {
                warn!(
                    "an instance username is trusted although nothing checks the role in its ARN: whoever may assume a \
                     role that is mapped to such a username can pass as any instance; set aws.nodeRoles"
                );
            });
        }
        // STS says which account to ask, so that the others need not answer.
        if let Some(attestation) = claims.unconfirmed().filter(|_| !policy.accounts.is_empty()) {
            let caller = self.inventory.caller(attestation).await?;
            claims = claims.confirmed(caller, policy);
        }
        // Each way round is taken at most once.
        loop {
            let facts = self.gather(request, &claims, freshness, context).await?;
            match rules::judge(request, &claims, &facts, policy, now) {
                Outcome::AskSts(attestation) => {
                    let caller = self.inventory.caller(attestation).await?;
                    claims = claims.confirmed(caller, policy);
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

    /// Instances in different VPCs can have one name, so EC2 is asked.
    async fn is_gone(&self, machine: &str) -> Result<bool, Unavailable> {
        let Ok(id) = machine.parse() else { return Ok(false) };
        let found = self.search(Freshness::Now, Look::First).find(&Query::Id(id)).await?;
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
        Ok(Self { policy, inventory: Box::new(inventory), unchecked_role_warning: Once::new() })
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
