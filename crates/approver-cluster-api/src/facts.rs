//! The Machines that answer to a request, as the core's rules see them.

use std::collections::HashSet;
use std::sync::Arc;

use approver_core::source::{
    Activity, Addresses, Admission, Binding, Claim, Completeness, Found, Gap, Host, Names, Place, Proof, SelfReported,
};
use approver_core::text::quote;
use approver_core::{Reason, Request, San, Unavailable};

use crate::fleet::{Fleet, Group, Listing};
use crate::{Cluster, Policy};

const OWN_TOKEN: Proof = Proof { code: "MachineToken", phrase: "its Machine's token" };
/// One is enough for a denial, and each costs a call to confirm.
const MOST_OWNERS: usize = 4;

pub(crate) struct Facts<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) cluster: &'a Cluster,
    pub(crate) policy: &'a Policy,
}

impl Facts<'_> {
    /// Also returns the Machines on which a denial could rest.
    pub(crate) fn find(&self, request: &Request) -> Result<(Found, Vec<Arc<Listing>>), Unavailable> {
        let (node, token) = (request.node(), request.requester().token_id());
        let own = token.and_then(|id| self.fleet.owner_of(id));
        let machines = &own.map_or_else(|| self.fleet.named(node), |own| vec![own.clone()])[..];
        let asked = [San::Dns(node.to_string())].into_iter().chain(request.sans().iter().cloned());
        let owned = asked.filter_map(|san| Some((self.other_owner(&san, machines)?.clone(), san)));
        let (owners, foreign): (Vec<_>, HashSet<San>) = owned.take(MOST_OWNERS).unzip();

        let foreign = Arc::new(foreign);
        let host = |machine: &Listing, binding| self.host(machine, binding, foreign.clone());
        let found = match (own, machines) {
            (Some(own), _) => Found::ByCredential {
                host: host(own, Binding::ProvenUntilJoined(OWN_TOKEN)).into(),
                namesakes: Vec::new(),
            },
            // A move brings the Machines one by one, and without their addresses.
            (None, []) if self.cluster.is_paused => {
                return Err(Unavailable::new(format!(
                    "{}, and none of its Machines is named {node} just now",
                    self.pause()
                )));
            }
            (None, []) => {
                let why = format!("no Machine of the Cluster {} is named {node}", self.policy.cluster);
                let advice = "if a provider names its nodes otherwise, see clusterApi.nodeNames";
                Found::Nothing(Gap::new(Reason::INSTANCE_NOT_FOUND, why).advice(advice))
            }
            (None, _) => Found::ByName(machines.iter().map(|it| host(it, self.without_its_token(it, token))).collect()),
        };
        Ok((found, machines.iter().cloned().chain(owners).collect()))
    }

    /// Another Machine that has this firmly, and is not about to give it up.
    fn other_owner(&self, san: &San, own: &[Arc<Listing>]) -> Option<&Arc<Listing>> {
        let is_firm = |it: &&Arc<Listing>| it.has_firmly(san) && !it.is_deleted && !it.is_paused;
        self.fleet.with(san).iter().filter(|it| !own.contains(it)).find(is_firm)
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

    fn host(&self, machine: &Listing, binding: Binding, foreign: Arc<HashSet<San>>) -> Host {
        let id = self.policy.id_of(&machine.name);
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
            false => Addresses::self_reported(self.guests_word(machine)),
        };
        (addresses.reserved, addresses.is_control_plane) = (self.cluster.reserved.clone(), machine.is_control_plane());
        Host {
            place: Place { group, ..Place::default() },
            names: Names::assigned(self.fleet.names_of(machine)),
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
    fn guests_word(&self, machine: &Listing) -> impl Iterator<Item = SelfReported> {
        machine.addresses.iter().filter_map(|san| {
            let claimants = self.fleet.with(san);
            san.address().filter(|_| !claimants.iter().any(|it| it.is_trusted()))?;
            let rival = claimants.iter().find(|other| other.name != machine.name && !machine.is_control_plane());
            Some(SelfReported { san: san.clone(), rival: rival.map(|other| self.policy.id_of(&other.name)) })
        })
    }

    fn pause(&self) -> String {
        format!("the Cluster {} is paused", self.policy.cluster)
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
