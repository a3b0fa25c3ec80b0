//! Finds the instances that answer to a request.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use approver_core::identity::Origin;
use approver_core::source::{Fate, Found, Gap, Source};
use approver_core::text::{list, quote};
use approver_core::{Context, Kind, Look, Reason, Request, Unavailable, async_trait};
use futures::future::join_all;
use moka::sync::Cache;

use crate::attestation::MAX_AGE;
use crate::rules::claims::Claims;
use crate::rules::{allow, state};
use crate::search::Search;
use crate::{Attestation, Caller, Freshness, Instance, Inventory, Policy, PolicyError, Query, host, names};

/// EC2 and Auto Scaling as a [`Source`], and so a [`Verifier`](approver_core::Verifier): it has a request approved only for
/// an allowed instance that asks for what is its own.
#[derive(derive_more::Debug)]
#[debug("AwsVerifier {{ policy: {policy:?}, .. }}")]
pub struct AwsVerifier {
    policy: Arc<Policy>,
    inventory: Box<dyn Inventory>,
    callers: Callers,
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
impl Source for AwsVerifier {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        let (claims, policy, node) = (self.claims(request, context).await?, &self.policy, request.node());
        let freshness = if context.wants_fresh_facts { Freshness::Now } else { Freshness::Recent };
        let search = self.search(freshness, context.look);
        let hosts = |instances: Vec<Arc<Instance>>| {
            let existing = instances.into_iter().filter(|instance| state::exists(instance, policy));
            Vec::from_iter(existing.map(|instance| host::describe(instance, request, &claims, policy)))
        };
        let by_name = || match names::query(node, policy) {
            Query::Tag { key, .. } => format!("with {node} in its tag {}", quote(&key)),
            _ => format!("named {node}"),
        };

        let Some(id) = claims.instance() else {
            let namesakes = hosts(self.namesakes(request, &search, context).await?);
            let is_listed = !namesakes.is_empty();
            return Ok(if is_listed { Found::ByName(namesakes) } else { self.unlisted(&by_name(), request, &claims) });
        };
        let with_id = search.within(claims.account(), None).find(&Query::Id(id.clone())).await?;
        let Some(own) = with_id.into_iter().find(|it| it.id == *id && state::exists(it, policy)) else {
            return Ok(self.unlisted(&format!("with the id {id}"), request, &claims));
        };
        let is_by_tag = allow::admits(&own, policy) && names::from_tag(&own, policy).as_ref() == Some(node);
        let namesakes = if is_by_tag { hosts(self.namesakes(request, &search, context).await?) } else { Vec::new() };
        Ok(Found::ByCredential { host: host::describe(own, request, &claims, policy).into(), namesakes })
    }

    /// Instances in different VPCs can have one name, so EC2 is asked. None ever moves to another account or region.
    async fn fate(&self, machine: &str, origin: &Origin) -> Result<Fate, Unavailable> {
        let Ok(id) = machine.parse() else { return Ok(Fate::Unknown) };
        let everywhere = self.search(Freshness::Now, Look::First);
        let there = everywhere.within(origin.account.as_deref(), origin.region.as_deref());
        let found = if there.is_nowhere() { everywhere } else { there }.find(&Query::Id(id)).await?;
        Ok(if found.iter().any(|it| it.id.as_str() == machine && it.is_live()) { Fate::Alive } else { Fate::Gone })
    }

    /// One call for each account, however many Nodes there are. An account that fails keeps no other's from being told.
    async fn ended(&self) -> Result<HashSet<String>, Unavailable> {
        let each = join_all(self.policy.all_accounts().map(|account| self.inventory.terminated_in(account))).await;
        match each.first() {
            Some(Err(failure)) if each.iter().all(Result::is_err) => Err(failure.clone()),
            _ => Ok(each.iter().flatten().flatten().map(ToString::to_string).collect()),
        }
    }

    fn replayable_proof(&self, request: &Request) -> Option<String> {
        Attestation::signature(request.annotation(Attestation::ANNOTATION)?)
    }

    /// As in `aws:///us-east-1a/i-0123456789abcdef0`. The cloud controller also takes the id alone.
    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        provider_id.split(['/', '?', '#']).rfind(|part| part.starts_with("i-")).map(str::to_owned)
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        self.policy.allow.iter().flat_map(|entry| entry.node_labels.keys()).collect()
    }

    fn advice(&self, reason: Reason) -> Option<&str> {
        match reason {
            Reason::INSTANCE_AMBIGUOUS => Some("set aws.vpcIds, or name nodes by instance id"),
            Reason::UNKNOWN_DOMAIN => Some("add it to aws.domains"),
            Reason::LAUNCH_WINDOW_PASSED => {
                Some("replace the instance, run `kube-approver join` on it, or see aws.launchWindow")
            }
            _ => None,
        }
    }
}

impl AwsVerifier {
    /// Fails if the policy admits nobody, or has an entry that would admit anybody.
    pub fn new(policy: Policy, inventory: impl Inventory + 'static) -> Result<Self, PolicyError> {
        policy.validate()?;
        Ok(Self { policy: Arc::new(policy), inventory: Box::new(inventory), callers: Callers::new() })
    }

    /// STS is asked last. With several accounts it is asked first, as it says which one to look in.
    async fn claims(&self, request: &Request, context: &Context<'_>) -> Result<Claims, Unavailable> {
        let (policy, claims) = (&self.policy, Claims::of(request, &self.policy, context.now));
        let has_several = !policy.accounts.is_empty();
        let Some(attestation) = claims.unconfirmed().filter(|_| has_several || context.wants_confirmation) else {
            return Ok(claims);
        };
        let (key, is_for_a_verdict) =
            (self.callers.key(attestation), context.wants_confirmation || context.wants_fresh_facts);
        if let Some(caller) = self.callers.known.get(&key).filter(|_| !is_for_a_verdict) {
            return Ok(claims.with_remembered(caller, policy));
        }
        let caller = self.inventory.caller(attestation).await?;
        if has_several && matches!(caller, Caller::Arn(_)) {
            self.callers.known.insert(key, caller.clone());
        }
        Ok(claims.confirmed(caller, policy))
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
        let query = names::query(request.node(), &self.policy);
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

    fn unlisted(&self, which: &str, request: &Request, claims: &Claims) -> Found {
        let policy = &self.policy;
        let regions = BTreeSet::from_iter(policy.all_accounts().filter_map(|account| policy.region_of(account)));
        let region = if regions.is_empty() { String::new() } else { format!(" in {}", list(regions)) };
        let vpcs = if policy.vpc_ids.is_empty() { String::new() } else { format!(" in {}", list(&policy.vpc_ids)) };
        let cause = match (request.kind(), claims.account()) {
            (Kind::Renewal, _) => {
                "a node that renews is not new, so its instance is terminated and someone has its key, \
                                   or it is in another account, region or VPC"
                    .to_owned()
            }
            (_, Some(account)) if policy.is_own_account(account) => format!(
                "a new one can take a moment to show, and one of account {account} shows only to that account \
                 (aws.accounts)"
            ),
            _ => "a new one can take a moment to show".to_owned(),
        };
        let why = format!("EC2 lists no live instance {which}{vpcs}{region}");
        Found::Nothing(Gap::new(Reason::INSTANCE_NOT_FOUND, why).advice(cause))
    }
}
