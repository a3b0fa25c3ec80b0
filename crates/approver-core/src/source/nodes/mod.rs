//! The source for clusters that have no list of machines: their Nodes, whose every word is a guest's.

mod claims;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use parking_lot::{Mutex, RwLock};

use self::claims::Claims;
pub(crate) use self::claims::Dispute;
use super::{
    Activity, Addresses, Admission, Binding, Changes, Claim, Completeness, Fate, Found, Gap, Host, Names, Place,
    SelfReported, Source,
};
use crate::cluster::{ApiError, Recent, SlimNode, WatchStatus};
use crate::records::Origin;
use crate::text::first_label;
use crate::{Context, DnsName, Kind, Objection, Reason, Request, San, Unavailable};

/// How long a command, which watches nothing, goes by one list of the Nodes.
const LIST_LASTS: Duration = Duration::from_secs(10);
/// By then a Node's own report of what it asks for has been seen, even over a watch that went silent.
const OUT_OF_DATE: SignedDuration = SignedDuration::from_mins(1);

/// Gives a node its own name, and the addresses that its Node was the first to report. It proves no client request.
///
/// Its Nodes are those of the cluster that its approver [is in](crate::Approver::in_cluster). Only a
/// [`Controller`](crate::Controller) sees which of two was first, so any other use holds both.
#[derive(derive_more::Debug)]
#[debug("NoCloud {{ domains: {domains:?}, .. }}")]
pub struct NoCloud {
    domains: Vec<DnsName>,
    pub(crate) claims: RwLock<Claims>,
    feed: Mutex<Feed>,
    listed: Recent<Result<(), ApiError>>,
    changes: Changes,
}

/// What keeps the claims current.
#[derive(Clone)]
enum Feed {
    Nothing,
    Given,
    Lists(Client),
    Watch(WatchStatus),
}

impl NoCloud {
    /// If there are any `domains`, a node gets no name under another, but for its own.
    pub fn new(domains: Vec<DnsName>) -> Self {
        let (claims, listed, changes) = Default::default();
        Self { domains, claims, feed: Mutex::new(Feed::Nothing), listed, changes }
    }

    /// Has it go by these Nodes, and read no cluster's.
    #[must_use]
    pub fn with_nodes<'a>(self, nodes: impl IntoIterator<Item = &'a SlimNode>) -> Self {
        nodes.into_iter().for_each(|node| _ = self.claims.write().put(node));
        Self { feed: Mutex::new(Feed::Given), ..self }
    }

    pub(crate) fn read_from(&self, client: &Client) {
        let mut feed = self.feed.lock();
        if matches!(*feed, Feed::Nothing | Feed::Lists(_)) {
            *feed = Feed::Lists(client.clone());
        }
    }

    /// Leaves it to the caller to keep the claims current, for as long as `status` says so.
    pub(crate) fn follow(&self, status: &WatchStatus) {
        *self.feed.lock() = Feed::Watch(status.clone());
    }

    /// Takes in a Node. Those of a list have been seen at the same moment.
    pub(crate) fn observe(&self, node: &SlimNode, is_listed: bool) {
        let mut claims = self.claims.write();
        if is_listed {
            claims.put(node);
            return;
        }
        claims.next_moment();
        match (claims.put(node), node.name.parse()) {
            (false, Ok(name)) => self.changes.of(&name),
            _ => self.changes.of_all(),
        }
    }

    pub(crate) fn forget(&self, node: &str) {
        self.claims.write().take(node);
        self.changes.of_all();
    }

    async fn make_current(&self) -> Result<(), Unavailable> {
        let feed = self.feed.lock().clone();
        match feed {
            Feed::Nothing => Err(Unavailable::new("the Nodes are not known")),
            Feed::Given => Ok(()),
            Feed::Lists(client) => Ok(self.listed.get(LIST_LASTS, || self.list(&client)).await?),
            Feed::Watch(status) => {
                status.tried().await;
                status.check().map_err(Unavailable::new)
            }
        }
    }

    async fn list(&self, client: &Client) -> Result<(), ApiError> {
        let add = async |mut claims: Claims, read| {
            claims.put(&SlimNode::from_read(read));
            Ok(claims)
        };
        let claims = SlimNode::all(client).list().try_fold(Claims::default(), add).await?;
        *self.claims.write() = claims;
        Ok(())
    }

    /// Whether `node` has a word for `san`, and whose stands against it if it has.
    fn weigh(&self, claims: &Claims, node: &str, san: &San, now: Timestamp) -> Result<Option<String>, Gap> {
        // Some clients take an address that is written as a name.
        let san = &if let San::Dns(name) = san { San::parse(name) } else { san.clone() };
        let (own, rival) = (claims.node(node), |san: &San| claims.rival(node, san, now).map(ToString::to_string));
        let is_claimed = own.is_some_and(|own| own.claims(san));
        let (fact, advice) = match san {
            San::Ip(_) if is_claimed => return Ok(rival(san)),
            San::Ip(_) => {
                (format!("the Node {node} does not report {san}"), "if it is a shared one, add it to extraIpPrefixes")
            }
            San::Dns(name) if name == node => return Ok(rival(san)),
            San::Dns(name) if claims.node(name).is_some() => {
                (format!("{san} is another Node's name"), "if that Node is left over, delete it")
            }
            San::Dns(name) if !is_claimed && name != first_label(node) => (
                format!("the Node {node} does not report {san}, or that starts with neither its name nor its address"),
                "have its kubelet's --hostname-override agree with its host name",
            ),
            San::Dns(name) if !self.is_under_a_domain(name) => {
                (format!("{san} is under none of the domains"), "if its domain is yours, add that to domains")
            }
            // Such a name leads to that address.
            San::Dns(name) => return Ok(rival(san).or_else(|| rival(&own?.spelt_by(name)?))),
        };
        Err(Gap::unlisted(fact).advice(advice))
    }

    fn is_under_a_domain(&self, name: &str) -> bool {
        let is_under = |domain: &DnsName| name.strip_suffix(domain.as_str()).is_some_and(|host| host.ends_with('.'));
        self.domains.is_empty() || !name.contains('.') || self.domains.iter().any(is_under)
    }
}

/// A kubelet whose address changes while it asks waits 15 minutes for its answer. After a denial it asks again at once.
fn out_of_date(Gap(hold): &Gap) -> Gap {
    let denial = Objection::deny(hold.reason(), format!("{}, a minute after it asked", hold.cause()));
    Gap(denial.with_advice("its kubelet will ask again, for what it reports now").about_a_san())
}

#[async_trait]
impl Source for NoCloud {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        if request.kind() != Kind::Serving {
            let why = "only a source of identity can prove a client request";
            return Ok(Found::Nothing(Gap::new(Reason::REQUESTER_NOT_PROVEN, why)));
        }
        self.make_current().await?;
        let (node, claims) = (request.node(), self.claims.read());
        let (mut addresses, mut gaps) = (Addresses::self_reported([]), HashMap::new());
        addresses.is_control_plane = claims.node(node.as_str()).is_some_and(|own| own.is_control_plane);
        let is_old = request.created().is_some_and(|filed| context.now.duration_since(filed) >= OUT_OF_DATE);
        for san in request.sans().iter().cloned() {
            match self.weigh(&claims, node.as_str(), &san, context.now) {
                Ok(rival) => addresses.self_reported.push(SelfReported { san, rival }),
                Err(gap) if is_old && san.address().is_some() => _ = gaps.insert(san, out_of_date(&gap)),
                Err(gap) => _ = gaps.insert(san, gap),
            }
        }
        let gap = move |claim: Claim<'_>| match claim {
            Claim::Node(_) => None,
            Claim::Name(name) => gaps.get(&San::Dns(name.to_owned())).cloned(),
            Claim::Address(address) => gaps.get(&San::Ip(address)).cloned(),
        };
        Ok(Found::ByName(vec![Host {
            id: node.to_string(),
            place: Place::default(),
            // Nothing vouches for it, so it earns nothing that is reserved.
            names: Names { chosen: Some(node.clone()), ..Names::assigned([]) },
            addresses,
            completeness: Completeness::Partial(Arc::new(gap)),
            started: None,
            first_started: None,
            admission: Admission::By("cloud: none".to_owned()),
            labels: Default::default(),
            activity: Activity::Active,
            binding: Binding::None("only a node gets a serving certificate".to_owned()),
        }]))
    }

    async fn fate(&self, _: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(Fate::Unknown)
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn proves_clients(&self) -> bool {
        false
    }

    fn advice(&self, reason: Reason) -> Option<&str> {
        (reason == Reason::SAN_NOT_LISTED).then_some(Dispute::ADVICE)
    }

    fn changes(&self) -> Option<&Changes> {
        Some(&self.changes)
    }

    fn as_nodes(&self) -> Option<&NoCloud> {
        Some(self)
    }
}
