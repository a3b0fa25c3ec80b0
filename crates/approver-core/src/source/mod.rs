//! The seam for a list of machines: a source reports facts, and the rules judge them.
//!
//! ```text
//! request ─► Source::find ─► Hosts ─► which one, requester, admission, names, SANs, Nodes ─► answer
//!                 ▲                                        │
//!                 └── again, to confirm a proof, or with no cache before a denial
//! ```
//!
//! Every [`Source`] is a [`Verifier`], so give it to [`Approver::new`](crate::Approver::new). Test it with
//! `testing::conformance`.

pub(crate) mod answer;
pub(crate) mod changes;
pub(crate) mod host;
pub(crate) mod nodes;
pub(crate) mod reserved;
pub(crate) mod static_list;
pub(crate) mod verifier;

use std::collections::BTreeSet;

use async_trait::async_trait;

pub use self::changes::Changes;
pub use self::host::{
    Activity, Addresses, Admission, Binding, Claim, Completeness, Fate, Found, Gap, Host, MayYetList, Names, Place,
    Proof, SelfReported,
};
pub use self::reserved::Reserved;
use crate::records::Origin;
use crate::rules::host::guests::{self, OnRecord};
use crate::rules::host::{self as rules, Outcome};
use crate::{Answer, Context, Objection, Reason, Request, Unavailable, Verifier};

/// Knows which machines there are. Return `Err` when that could not be asked.
#[async_trait]
pub trait Source: Send + Sync {
    /// The machines that answer to a request. Use no cache when the context [says so](Context::wants_fresh_facts).
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable>;

    /// What has become of a machine on [record](crate::identity). `origin` has its account and region.
    async fn fate(&self, machine: &str, origin: &Origin) -> Result<Fate, Unavailable>;

    /// What identifies a bootstrap's proof, if anyone who can read the request could file that again, as they could an
    /// annotation. It must be the same however a copy spells the proof.
    fn replayable_proof(&self, request: &Request) -> Option<String>;

    /// The id of the bootstrap token that was made with a machine, if it has that one for life. A machine that has its
    /// id and another token is then another machine, and the certificates on its [record](crate::identity) end.
    fn token_of(&self, _machine: &str) -> Option<String> {
        None
    }

    /// What to do about `InstanceAmbiguous`, `UnknownDomain` or `LaunchWindowPassed`, in the words of this source's
    /// settings. It only ends their messages.
    fn advice(&self, _reason: Reason) -> Option<&str> {
        None
    }

    /// Where it tells of news, if it watches its machines. Without this a held request waits for its round.
    fn changes(&self) -> Option<&Changes> {
        None
    }

    /// The id of the machine that a Node's `providerID` names, if it names one.
    fn machine_with_provider_id(&self, _provider_id: &str) -> Option<String> {
        None
    }

    /// Every key of the labels that it gives any Node. The approver owns these, and sets no other.
    fn node_label_keys(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }
}

#[async_trait]
impl<S: Source> Verifier for S {
    async fn verify(&self, request: &Request, context: &Context<'_>) -> Result<Answer, Unavailable> {
        let (mut context, advice) = (Context { ..*context }, |reason| self.advice(reason));
        // Each way round is taken at most once.
        loop {
            let outcome = match rules::select(request, self.find(request, &context).await?, &advice) {
                Ok(selected) => {
                    let nodes = context.find_nodes(request, &Vec::from_iter(selected.host.names.all().cloned())).await;
                    let records = on_record(self, request, &selected.host, &context).await?;
                    rules::judge(request, selected, &nodes, &records, context.now(), &advice)
                }
                Err(outcome) => *outcome,
            };
            match outcome {
                Outcome::NeedsConfirmation if context.wants_confirmation => {
                    return Err(Unavailable::new("the source did not confirm the requester's proof"));
                }
                Outcome::NeedsConfirmation => context.wants_confirmation = true,
                // A denial cannot be undone, so it stands only if the source says the same when asked again.
                Outcome::Answer(answer)
                    if !context.wants_fresh_facts
                        && answer.machine.unsettled.is_none()
                        && answer.objection().is_some_and(Objection::is_denial) =>
                {
                    context.wants_fresh_facts = true;
                }
                Outcome::Answer(mut answer) => {
                    answer.machine.token = answer.machine.instance.as_deref().and_then(|id| self.token_of(id));
                    return Ok(answer);
                }
            }
        }
    }

    async fn is_gone(&self, machine: &str) -> Result<bool, Unavailable> {
        self.is_gone_from(machine, &Origin::default()).await
    }

    async fn is_gone_from(&self, machine: &str, origin: &Origin) -> Result<bool, Unavailable> {
        Ok(self.fate(machine, origin).await? == Fate::Gone)
    }

    fn copyable_proof(&self, request: &Request) -> Option<String> {
        self.replayable_proof(request)
    }

    fn changes(&self) -> Option<&Changes> {
        Source::changes(self)
    }

    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        Source::machine_with_provider_id(self, provider_id)
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        Source::node_label_keys(self)
    }
}

/// Who has the addresses on record that a guest asks for on its own word, but for machines that are gone.
async fn on_record(
    source: &impl Source,
    request: &Request,
    host: &Host,
    context: &Context<'_>,
) -> Result<Vec<OnRecord>, Unavailable> {
    let (asked, mut found) = (Vec::from_iter(guests::asked(request, host).map(|it| it.address)), Vec::new());
    let Some(records) = context.records.filter(|_| !asked.is_empty()) else { return Ok(found) };
    for record in records.serving_at(&asked)? {
        if record.machine == host.id || source.fate(&record.machine, &record.spec.origin).await? != Fate::Gone {
            found.extend(record.addresses.iter().map(|&address| OnRecord { address, machine: record.machine.clone() }));
        }
    }
    Ok(found)
}
