//! The Machines that answer to a request, as the core's rules see them.

use std::collections::HashSet;
use std::sync::Arc;

use approver_core::source::{
    Activity, Addresses, Admission, Binding, Claim, Completeness, Found, Gap, Host, Names, Place, Proof, SelfReported,
};
use approver_core::text::quote;
use approver_core::{Context, Kind, NodeName, Reason, Request, San, Unavailable};

use crate::listing::{Group, Listing};
use crate::namespace::Namespace;
use crate::roster::Roster;
use crate::{Cluster, Policy};

const OWN_TOKEN: Proof = Proof { code: "MachineToken", phrase: "its Machine's token" };
/// One is enough for a denial, and each costs a call to confirm.
const MOST_OWNERS: usize = 4;

pub(crate) struct Facts<'a> {
    pub(crate) namespace: &'a Namespace,
    pub(crate) roster: &'a Roster,
    pub(crate) cluster: &'a Cluster,
    pub(crate) policy: &'a Policy,
}

impl Facts<'_> {
    /// `holders` are the machines that have the name on record. Also returns the Machines on which a denial could rest.
    pub(crate) fn find(
        &self,
        request: &Request,
        context: &Context<'_>,
        holders: &[String],
    ) -> Result<(Found, Vec<Arc<Listing>>), Unavailable> {
        let (node, token) = (request.node(), request.requester().token_id());
        let owner = token.and_then(|id| self.namespace.owner_of(id)).filter(|it| it.cluster == self.policy.cluster());
        let may_pick = owner.is_some_and(|owner| self.may_pick(owner, node));
        let own = owner.filter(|owner| may_pick || !owner.is_pool);
        // A record comes before a list, which may come to have the name long after it was picked.
        let picker = match own {
            Some(own) => may_pick.then_some(own),
            None => self.holder(holders, node).or_else(|| self.claimed(request, context)),
        };
        let machines = &picker.or(own).map_or_else(|| self.roster.named(node), |it| vec![it.clone()])[..];
        let asked = [San::Dns(node.to_string())].into_iter().chain(request.sans().iter().cloned());
        let owned = asked.filter_map(|san| Some((self.other_owner(&san, machines)?.clone(), san)));
        let (owners, foreign): (Vec<_>, HashSet<San>) = owned.take(MOST_OWNERS).unzip();

        let foreign = Arc::new(foreign);
        let host = |machine: &Listing, binding| {
            let mut host = self.host(machine, request, binding, foreign.clone());
            host.names.picked = picker.map(|_| node.clone());
            host
        };
        let found = match (own, machines) {
            (Some(own), _) => {
                let binding = match own.is_pool {
                    true => self.without_its_token(own, token),
                    false => Binding::ProvenUntilJoined(OWN_TOKEN),
                };
                Found::ByCredential { host: host(own, binding).into(), namesakes: Vec::new() }
            }
            (None, [machine]) if picker.is_some() => {
                let why = format!("{node} is the name of {}, and this is not its own token", self.id_of(machine, node));
                Found::ByName(vec![host(machine, Binding::NotYet(why))])
            }
            // A move brings the Machines one by one, and without their addresses.
            (None, []) if self.cluster.is_paused => {
                return Err(Unavailable::new(format!(
                    "{}, and none of its Machines is named {node} just now",
                    self.pause()
                )));
            }
            (None, []) => {
                let why = format!("no Machine of the Cluster {} is named {node}", self.policy.cluster());
                let advice = "if a provider names its nodes otherwise, see clusterApi.nodeNames";
                Found::Nothing(Gap::new(Reason::INSTANCE_NOT_FOUND, why).advice(advice))
            }
            (None, _) => Found::ByName(machines.iter().map(|it| host(it, self.without_its_token(it, token))).collect()),
        };
        Ok((found, machines.iter().filter(|it| !it.is_pool).cloned().chain(owners).collect()))
    }

    pub(crate) fn machine(&self, id: &str) -> Option<&Arc<Listing>> {
        self.roster.machines.get(self.policy.machine_of(id)?)
    }

    /// A pool has an id for each of its nodes.
    fn id_of(&self, machine: &Listing, node: &NodeName) -> String {
        let id = self.policy.id_of(&machine.name);
        if machine.is_pool { format!("{id}.{node}") } else { id }
    }

    /// A Machine whose pool stands in for it names nothing: its node may be known by either id.
    pub(crate) fn id_by_provider(&self, provider_id: &str) -> Option<String> {
        let machine = self.roster.with_provider_id(provider_id)?;
        (!self.roster.pools.values().any(|pool| machine.is_in(pool))).then(|| self.policy.id_of(&machine.name))
    }

    /// Whether its own token may take this name, as far as the management cluster can tell. The rules ask the rest.
    fn may_pick(&self, owner: &Arc<Listing>, node: &NodeName) -> bool {
        let is_its_own = |other: &Arc<Listing>| Arc::ptr_eq(other, owner) || other.is_in(owner);
        self.policy.lets_pick(&owner.cluster, &owner.name, node)
            && self.roster.with(&San::Dns(node.to_string())).is_empty()
            && self.roster.claimed_by(node).iter().all(is_its_own)
            && (owner.is_pool || owner.nodes.iter().all(|own| own == node))
    }

    /// The last live machine to have taken the name, if it picked that.
    fn holder(&self, holders: &[String], node: &NodeName) -> Option<&Arc<Listing>> {
        let find = |id: &String| self.machine(id).or_else(|| self.roster.pool_of(self.policy.machine_of(id)?));
        let has_picked =
            |it: &&Arc<Listing>| !it.names.contains(node) && self.policy.lets_pick(&it.cluster, &it.name, node);
        holders.iter().find_map(find).filter(has_picked)
    }

    /// The one machine that a Node from before recording says that it is of. A pool stands for its Machines.
    fn claimed(&self, request: &Request, context: &Context<'_>) -> Option<&Arc<Listing>> {
        let (node, claims) = (request.node(), self.roster.claimed_by(request.node()));
        let first = claims.first()?;
        let own = self.roster.pools.values().find(|pool| first.is_in(pool)).unwrap_or(first);
        let is_free = request.kind() != Kind::Bootstrap && self.roster.with(&San::Dns(node.to_string())).is_empty();
        let is_alone = claims.len() == 1 || claims.iter().all(|it| it.is_in(own));
        (is_free && is_alone && context.may_pair(&self.id_of(own, node), node)).then_some(own)
    }

    /// Another Machine that has this firmly, and is not about to give it up. One of a pool may be the very node that the
    /// pool stands for.
    fn other_owner(&self, san: &San, own: &[Arc<Listing>]) -> Option<&Arc<Listing>> {
        let is_firm = |it: &&Arc<Listing>| it.has_firmly(san) && !it.is_deleted && !it.is_paused;
        self.roster.with(san).iter().filter(|it| !own.iter().any(|own| own == *it || it.is_in(own))).find(is_firm)
    }

    fn without_its_token(&self, machine: &Listing, token: Option<&str>) -> Binding {
        let id = self.policy.id_of(&machine.name);
        match token {
            None => Binding::None(format!("only its bootstrap token shows that {id} is asking")),
            Some(_) if machine.entries.iter().any(|&at| self.policy.allow[at].allow_shared_token) => {
                Binding::SharedTokenOnce
            }
            Some(token) => Binding::NotYet(format!(
                "the token {} is not in the KubeadmConfig of {id} alone, so it does not show who is asking; \
                 take any token out of its template, or for a pool or Talos set allowSharedToken",
                quote(token)
            )),
        }
    }

    fn host(&self, machine: &Listing, request: &Request, binding: Binding, foreign: Arc<HashSet<San>>) -> Host {
        let id = self.id_of(machine, request.node());
        let group = machine.group.as_ref().map(|group| match group {
            Group::ControlPlane => "control-plane".to_owned(),
            Group::Deployment(name) | Group::Pool(name) => name.clone(),
        });
        let admission = match machine.entries.first() {
            Some(&at) => Admission::By(self.policy.allow[at].to_string()),
            None => Admission::Refused(format!(
                "no allow entry admits {id} (group: {}); if it belongs in this cluster, add it to clusterApi.allow",
                group.as_deref().map_or_else(|| "none".to_owned(), quote)
            )),
        };
        let mut addresses = match machine.is_trusted() {
            true => Addresses::listed(machine.addresses.clone()),
            false => Addresses::self_reported(self.guests_word(machine, request)),
        };
        (addresses.reserved, addresses.is_control_plane) = (self.cluster.reserved.clone(), machine.is_control_plane());
        addresses.has_unseen_rivals = !self.roster.pools.is_empty() && !machine.is_control_plane();
        Host {
            place: Place { group, ..Place::default() },
            names: Names::assigned(self.roster.names_of(machine)),
            addresses,
            completeness: match (self.cluster.is_paused, machine.is_paused) {
                (true, _) => Completeness::Unsettled(self.pause()),
                (_, true) => Completeness::Unsettled(format!("{id} is paused")),
                _ => partial(id.clone(), foreign),
            },
            // Its creation is no start, as a move creates it again.
            started: None,
            first_started: None,
            admission,
            labels: machine.entries.first().map(|&at| self.policy.allow[at].node_labels.clone()).unwrap_or_default(),
            activity: if machine.is_deleted {
                Activity::Leaving(format!("{id} is being deleted"))
            } else {
                Activity::Active
            },
            binding,
            id,
        }
    }

    /// Less what is a Machine's on a trusted word. The control plane's word has no rival, or a worker could hold it up.
    /// A pool lists no address, so its node's word is what that asks for.
    fn guests_word(&self, machine: &Listing, request: &Request) -> Vec<SelfReported> {
        let is_itself = |other: &Listing| match machine.is_pool {
            true => other.is_in(machine) && other.all_names().any(|name| name == request.node()),
            false => other.name == machine.name,
        };
        let word = |san: &San| {
            let others = || self.roster.with(san).iter().filter(|other| !is_itself(other));
            san.address().filter(|_| !others().any(|it| it.is_trusted()))?;
            let rival = others().next().filter(|_| !machine.is_control_plane());
            Some(SelfReported { san: san.clone(), rival: rival.map(|other| self.policy.id_of(&other.name)) })
        };
        if machine.is_pool { request.sans() } else { &machine.addresses }.iter().filter_map(word).collect()
    }

    fn pause(&self) -> String {
        format!("the Cluster {} is paused", self.policy.cluster())
    }
}

/// No provider lists all that a machine has, so only what is `foreign` is known not to be its own.
fn partial(id: String, foreign: Arc<HashSet<San>>) -> Completeness {
    Completeness::Partial(Arc::new(move |claim| {
        let (san, advice) = match claim {
            Claim::Node(name) => (San::Dns(name.to_string()), "see clusterApi.nodeNames"),
            Claim::Name(name) => (San::Dns(name.to_owned()), "see clusterApi.nodeNames"),
            Claim::Address(address) => {
                (San::Ip(address), "wait for its provider, give its kubelet --node-ip, or see extraIpPrefixes")
            }
        };
        let why = format!("{san} is not listed for {id} on a word that counts; {advice}");
        let is_the_nodes = matches!(claim, Claim::Node(_));
        let gap = if is_the_nodes { Gap::new(Reason::INSTANCE_NOT_FOUND, why) } else { Gap::unlisted(why) };
        (!foreign.contains(&san)).then_some(gap)
    }))
}
