//! Which Node says that a name or an address is its own, and which said so first. Plain data: nothing here waits.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::cluster::SlimNode;
use crate::text::first_label;
use crate::{DnsName, IpPrefix, San};

/// A Node that has not been Ready for this long keeps nothing from another.
const SAY_LASTS: SignedDuration = SignedDuration::from_hours(1);

/// When a claim was first seen. All that one list brings are of one moment, as its order says nothing.
type Moment = u64;
/// Before any other. The control plane has the CA's key, so it gains nothing by a lie, and no worker may hold it up.
const OF_THE_CONTROL_PLANE: Moment = 0;

#[derive(Default)]
pub(crate) struct Claims {
    nodes: HashMap<Arc<str>, Claimant>,
    /// The claims on each SAN, the strongest first.
    index: BTreeSet<(San, Moment, Arc<str>)>,
    moment: Moment,
}

pub(crate) struct Claimant {
    uid: String,
    pub(super) is_control_plane: bool,
    not_ready_since: Option<Timestamp>,
    /// Sorted. Its own name is among them.
    claims: Box<[(San, Moment)]>,
}

/// A claim that does not stand, as another Node's is as strong.
pub(crate) struct Dispute {
    pub(crate) uid: String,
    pub(crate) san: San,
    pub(crate) rival: Arc<str>,
}

impl Dispute {
    pub(crate) const ADVICE: &str =
        "delete the Node that is left over, `revoke --evict` one that lies, or add a shared address to extraIpPrefixes";
}

impl Claimant {
    fn first_claimed(&self, san: &San) -> Option<Moment> {
        Some(self.claims[self.claims.binary_search_by(|(own, _)| own.cmp(san)).ok()?].1)
    }

    pub(super) fn claims(&self, san: &San) -> bool {
        self.first_claimed(san).is_some()
    }

    /// The address that a name of its own spells.
    pub(super) fn spelt_by(&self, name: &str) -> Option<San> {
        spelt(name).filter(|address| self.claims(address))
    }

    fn rank(&self, first_claimed: Moment) -> Moment {
        if self.is_control_plane { OF_THE_CONTROL_PLANE } else { first_claimed }
    }

    fn has_a_say(&self, now: Timestamp) -> bool {
        self.not_ready_since.is_none_or(|since| now.duration_since(since) < SAY_LASTS)
    }
}

impl Claims {
    /// Takes what comes from now on for later than all before.
    pub(crate) fn next_moment(&mut self) {
        self.moment += 1;
    }

    /// Returns whether the Node has given up anything that another claims too.
    pub(crate) fn put(&mut self, node: &SlimNode) -> bool {
        let known = self.nodes.get(node.name.as_str()).filter(|known| known.uid == node.uid);
        let claims = match known {
            // A kubelet that starts may write an empty list over its cloud controller's.
            Some(known) if node.addresses.is_empty() => known.claims.clone(),
            _ => {
                let first_claimed = |san: &San| known.and_then(|it| it.first_claimed(san)).unwrap_or(self.moment + 1);
                claims_of(node).into_iter().map(|san| (san.clone(), first_claimed(&san))).collect()
            }
        };
        let (uid, is_control_plane, not_ready_since) =
            (node.uid.clone(), node.is_control_plane(), node.not_ready_since);
        let (name, earlier) = self.take(&node.name).unzip();
        let (name, new) = (
            name.unwrap_or_else(|| node.name.as_str().into()),
            Claimant { uid, is_control_plane, not_ready_since, claims },
        );
        let given_up = earlier.iter().flat_map(|it| &it.claims).filter(|(san, _)| !new.claims(san));
        let frees_any = given_up.into_iter().any(|(san, _)| self.on(san).next().is_some());
        self.index.extend(new.claims.iter().map(|(san, moment)| (san.clone(), new.rank(*moment), name.clone())));
        self.nodes.insert(name, new);
        frees_any
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<(Arc<str>, Claimant)> {
        let (name, node) = self.nodes.remove_entry(name)?;
        for (san, moment) in &node.claims {
            self.index.remove(&(san.clone(), node.rank(*moment), name.clone()));
        }
        Some((name, node))
    }

    pub(crate) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        for gone in Vec::from_iter(self.nodes.keys().filter(|name| !exists(name)).cloned()) {
            self.take(&gone);
        }
    }

    pub(super) fn node(&self, name: &str) -> Option<&Claimant> {
        self.nodes.get(name)
    }

    /// Another Node whose claim on `san` is no weaker than that of `name`, which need make none.
    pub(super) fn rival(&self, name: &str, san: &San, now: Timestamp) -> Option<&Arc<str>> {
        let own = self.node(name);
        if own.is_some_and(|own| own.is_control_plane) {
            return None;
        }
        // One that has no say comes after all that have.
        let rank = own.filter(|own| own.has_a_say(now)).and_then(|own| own.first_claimed(san)).unwrap_or(Moment::MAX);
        let stronger = self.on(san).take_while(|(moment, _)| *moment <= rank).map(|(_, other)| other);
        stronger.filter(|other| ***other != *name).find(|other| self.nodes[*other].has_a_say(now))
    }

    /// One for each Node that has a say, and claims what it cannot have for another's claim.
    pub(crate) fn disputes(&self, now: Timestamp, shared: &[IpPrefix]) -> HashMap<Arc<str>, Dispute> {
        let of = |(name, node): (&Arc<str>, &Claimant)| {
            let mut claims = node.claims.iter().map(|(san, _)| san).filter(|san| !san.is_within(shared));
            let (san, rival) = claims.find_map(|san| Some((san.clone(), self.rival(name, san, now)?.clone())))?;
            Some((name.clone(), Dispute { uid: node.uid.clone(), san, rival }))
        };
        self.nodes.iter().filter(|(_, node)| node.has_a_say(now)).filter_map(of).collect()
    }

    fn on<'a>(&'a self, san: &San) -> impl Iterator<Item = (Moment, &'a Arc<str>)> + use<'a> {
        let (from, san) = ((san.clone(), Moment::MIN, Arc::default()), san.clone());
        self.index.range(from..).take_while(move |(it, ..)| *it == san).map(|(_, moment, name)| (*moment, name))
    }
}

/// Its name, its addresses, and the DNS names that it reports if their first labels are its own or spell those addresses.
/// Any other name earns it nothing, and so keeps nothing from another.
fn claims_of(node: &SlimNode) -> BTreeSet<San> {
    let reported = BTreeSet::from_iter(node.addresses.iter().chain([&node.name]).map(|text| San::parse(text)));
    let is_a_claim = |san: &&San| match san {
        San::Ip(_) => true,
        San::Dns(name) => {
            name.parse::<DnsName>().is_ok()
                && (first_label(name) == first_label(&node.name)
                    || spelt(name).is_some_and(|it| reported.contains(&it)))
        }
    };
    reported.iter().filter(is_a_claim).cloned().collect()
}

/// As `ip-10-0-1-5.ec2.internal` and `ec2-192-0-2-7.compute-1.amazonaws.com` do.
fn spelt(name: &str) -> Option<San> {
    let (_, numbers) = first_label(name).split_once('-')?;
    numbers.replace('-', ".").parse().ok().map(|address| San::Ip(IpAddr::V4(address)))
}
