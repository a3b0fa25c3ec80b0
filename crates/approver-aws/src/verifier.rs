//! Looks the instance up and puts it through the rules.

use std::fmt;
use std::sync::Arc;

use approver_core::text::quote;
use approver_core::{Answer, Context, Look, Machine, Objection, Request, Unavailable, Verifier, async_trait};

use crate::rules::names::{self, Names};
use crate::rules::requester::{Claims, Proof};
use crate::rules::{admission, sans};
use crate::{Attestation, Freshness, Instance, Inventory, Policy, PolicyError, Query, attestation, reason};

/// Proves that a requester is an allowed EC2 instance, asking for what is its own.
pub struct AwsVerifier {
    policy: Policy,
    inventory: Box<dyn Inventory>,
}

#[async_trait]
impl Verifier for AwsVerifier {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let mut claims = Claims::of(request, &self.policy);
        let has_token = matches!(claims.proof, Ok(Proof::SharedToken | Proof::InstanceToken));
        let Some(offered) = request.annotation(Attestation::ANNOTATION).filter(|_| has_token) else {
            return self.judge(request, &claims, context).await;
        };

        // Once an attestation is offered it alone counts: a failed one never falls back to the token.
        match self.read(offered, request, context) {
            Err(objection) => claims.proof = Err(objection),
            Ok(attestation) => {
                // STS is asked last, so first see whether even a good proof would be enough. Only
                // an ambiguous name is something that it could settle.
                claims.proof = Ok(Proof::Attestation);
                let rehearsal = self.judge(request, &claims, context).await?;
                if rehearsal.objection().is_some_and(|objection| objection.reason() != reason::INSTANCE_AMBIGUOUS) {
                    return Ok(rehearsal);
                }
                claims.add_caller(self.inventory.caller(&attestation).await?, &self.policy);
            }
        }
        self.judge(request, &claims, context).await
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
        Ok(Self { policy, inventory: Box::new(inventory) })
    }

    fn read(&self, proof: &str, request: &Request, context: &Context<'_>) -> Result<Attestation, Objection> {
        let Some(cluster) = &self.policy.cluster_id else {
            return Err(attestation::fails("cannot be verified: the approver has no --cluster-id"));
        };
        Attestation::parse(proof, cluster, request.sha256(), context.now())
    }

    /// A denial cannot be undone, so it stands only if AWS says the same when asked again.
    async fn judge(&self, request: &Request, claims: &Claims, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let answer = self.judge_on(Freshness::Recent, request, claims, context).await?;
        if answer.objection().is_some_and(Objection::is_denial) {
            return self.judge_on(Freshness::Now, request, claims, context).await;
        }
        Ok(answer)
    }

    async fn judge_on(
        &self,
        freshness: Freshness,
        request: &Request,
        claims: &Claims,
        context: &Context<'_>,
    ) -> Result<Answer, Unavailable> {
        let instance = match self.locate(context.look(), freshness, request, claims).await? {
            Ok(instance) => instance,
            Err(objection) => return Ok(objection.into()),
        };
        let (policy, node) = (&self.policy, request.node().as_str());
        let names = Names::of(&instance, policy);
        let mut machine = Machine::default();
        machine.instance = Some(instance.id.to_string());
        machine.group = instance.group.as_ref().map(|group| group.name.clone());
        machine.primary_sans = sans::primary(request, &instance, &names);

        let proof = claims.check_proof(&instance, policy, context.now());
        let objections = [
            claims.check_agreement(request, &instance, &names),
            proof.clone().err(),
            admission::check_allowed(&instance, policy),
            admission::check_active(&instance, request.kind()),
            names.standing(node).hold(node, &instance),
            sans::check(request, &instance, &names, &machine.primary_sans),
        ];
        let answer = match (Objection::strongest(objections.into_iter().flatten()), proof) {
            (Some(objection), _) | (None, Err(objection)) => objection.into(),
            (None, Ok(proof)) => {
                let quiet_since = instance.launch_time.filter(|_| proof == Proof::SharedToken);
                match context.check_nodes(request, names.all(), quiet_since).await? {
                    Some(objection) => objection.into(),
                    None => Answer::proven(describe(&instance, proof)),
                }
            }
        };
        Ok(answer.about(machine))
    }

    /// Finds the instance by id whenever the requester carries one, and otherwise by node name.
    async fn locate(
        &self,
        look: Look,
        freshness: Freshness,
        request: &Request,
        claims: &Claims,
    ) -> Result<Result<Arc<Instance>, Objection>, Unavailable> {
        let (policy, node) = (&self.policy, request.node());
        let by_name = async || {
            let found = self.inventory.find_in(look, &names::query(node, policy), freshness).await?;
            Ok::<_, Unavailable>(admission::select_by_name(&found, node, policy))
        };
        let Some(id) = claims.instance() else { return by_name().await };

        let found = self.inventory.find_in(look, &Query::Id(id.clone()), freshness).await?;
        let selected = admission::select_by_id(&found, id, policy);
        match &selected {
            // Nothing makes a tag's value unique, so the instance must also be the one of that name.
            Ok(own) if policy.admits(own) && Names::of(own, policy).is_from_tag(node.as_str()) => {
                Ok(by_name().await?.and_then(|named| admission::select_by_id(&[named], id, policy)))
            }
            _ => Ok(selected),
        }
    }
}

fn describe(instance: &Instance, proof: Proof) -> String {
    let group = instance.group.as_ref().map_or_else(|| "no group".to_owned(), |group| quote(&group.name));
    format!("{} in {group}, on {proof}", instance.id)
}
