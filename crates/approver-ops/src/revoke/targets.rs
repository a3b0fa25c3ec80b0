//! From what was typed to the names to revoke, and whether that could be a costly mistake.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;

use anyhow::{Result, bail};
use approver_core::cluster::Objects;
use approver_core::cluster::SlimNode;
use approver_core::identity::{Fingerprint, NodeIdentity, NodeIdentitySpec, Note, Revocation, RevocationList};
use approver_core::text::{list, quote};
use approver_core::{ApiError, NodeName, San};
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use tracing::warn;

use super::node;
use crate::output::count;
use crate::{bad_input, nodes};

/// A Node that is created later than this after a machine's join is not the one that it joined with.
const TO_REGISTER: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Target {
    pub(super) name: NodeName,
    pub(super) node: Option<SlimNode>,
    /// Those of the machines that are revoked with it.
    pub(super) records: Vec<Marked>,
    /// Whether the name's present holder may be none of those.
    or_another: bool,
}

pub(super) struct Marked {
    pub(super) machine: String,
    /// How many it has on record, if it has a record.
    pub(super) certificates: Option<usize>,
}

impl Target {
    pub(super) fn entry(&self, common: &Note) -> Revocation {
        let mut note = common.clone();
        note.machines = self.records.iter().map(|it| it.machine.clone()).collect();
        note.or_another = self.or_another;
        note.cordoned = self.node.as_ref().is_some_and(|node| !node.is_cordoned);
        Revocation::new(self.name.clone(), note)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |it: &Marked| match it.certificates {
            Some(n) => format!("{}, with {} on record", it.machine, count(n, "certificate")),
            None => it.machine.clone(),
        };
        match &self.records[..] {
            [] => self.name.fmt(f),
            records => write!(f, "{} ({})", self.name, list(records.iter().map(describe))),
        }
    }
}

/// A target for each name. Unless `force` is given, one concern about any of them is an error.
pub(super) async fn find(client: &Client, sought: &[String], force: bool) -> Result<Vec<Target>> {
    let revocations = RevocationList::of(client);
    let (records, listed) = tokio::join!(all_records(client), revocations.entries());
    let (nodes, found, concerns) = Default::default();
    let mut search = Search { client, records, listed: listed?, nodes, force, found, concerns };
    for text in sought {
        search.resolve(text).await?;
    }
    if !search.concerns.is_empty() && !force {
        bail!("nothing was revoked, as this needs --force: {}", search.concerns.join("; and "));
    }
    search.concerns.iter().for_each(|concern| warn!("going on by --force: {concern}"));
    Ok(search.found.into_values().collect())
}

/// Every record. One that is damaged keeps its machine's id and its name, and counts as that name's latest holder. A
/// name can be revoked with no records at all, so a failure is only a warning.
pub async fn all_records(client: &Client) -> Vec<NodeIdentity> {
    let mut records = Vec::new();
    let read = async {
        let mut listed = pin!(Objects::<Value>::of(Api::<NodeIdentity>::all(client.clone())).list());
        while let Some(stored) = listed.try_next().await? {
            records.extend(stored.ok().and_then(|stored| NodeIdentity::deserialize(&stored).ok().or(salvage(&stored))));
        }
        Ok::<_, ApiError>(())
    };
    if let Some(error) = read.await.err().filter(|error| !error.is_not_found()) {
        warn!("going on without the records: {error}");
    }
    records
}

fn salvage(stored: &Value) -> Option<NodeIdentity> {
    let mut spec = NodeIdentitySpec::default();
    (spec.node, spec.joined) = (stored["spec"]["node"].as_str()?.to_owned(), Timestamp::MAX);
    Some(NodeIdentity::new(stored["metadata"]["name"].as_str()?, spec))
}

struct Search<'a> {
    client: &'a Client,
    records: Vec<NodeIdentity>,
    listed: Vec<Revocation>,
    /// Read only for what is no Node's name.
    nodes: OnceCell<Vec<nodes::Node>>,
    force: bool,
    found: BTreeMap<NodeName, Target>,
    concerns: Vec<String>,
}

impl Search<'_> {
    async fn resolve(&mut self, text: &str) -> Result<()> {
        // A node's username is a name, whatever else it looks like.
        let (text, is_a_name) = text.strip_prefix("system:node:").map_or((text, false), |name| (name, true));
        let (named, others): (Vec<_>, Vec<_>) =
            self.records.iter().filter(|it| it.answers_to(text)).cloned().partition(|it| it.spec.node == text);
        let name = text.parse::<NodeName>().ok();
        let node = match &name {
            Some(name) => node::get(self.client, name).await?,
            None => None,
        };
        let others = if is_a_name { Vec::new() } else { others };
        for record in &others {
            self.by_record(record).await?;
        }
        let is_a_machine = !is_a_name && named.is_empty() && self.by_machine(text, node.is_some()).await?;
        let is_listed = self.listed.iter().any(|entry| entry.node.as_str() == text);
        match name {
            Some(name) if node.is_some() || !named.is_empty() || is_listed => self.by_name(name, node, &named),
            _ if !others.is_empty() || is_a_machine => Ok(()),
            name => self.unknown(text, name, is_a_name).await,
        }
    }

    /// A name means whoever has it now, so nothing that the node has written can stand in the way.
    fn by_name(&mut self, name: NodeName, node: Option<SlimNode>, named: &[NodeIdentity]) -> Result<()> {
        let is_listed = self.listed.iter().any(|entry| entry.node == name);
        let meant = match named {
            [_, _, ..] if is_listed && !self.force => &[],
            [_, _, ..] if !self.force => {
                let each = list(named.iter().map(|it| format!("{} (joined {:.0})", it.name_any(), it.spec.joined)));
                let how = "name one, or give --force for all";
                return Err(bad_input(format!("{name} has been several instances, so {how}: {each}")));
            }
            named => named,
        };
        let is_holder = |it: &NodeIdentity| it.spec.retired.is_none() && newcomer(it, node.as_ref()).is_none();
        let or_another = !named.iter().any(is_holder);
        self.add(name, node, meant, or_another);
        Ok(())
    }

    async fn by_record(&mut self, record: &NodeIdentity) -> Result<()> {
        let (id, name) = (record.name_any(), record.spec.node.parse::<NodeName>()?);
        let node = node::get(self.client, &name).await?;
        let successor = self.records.iter().find(|other| other.is_successor_of(record)).map(ResourceExt::name_any);
        if let Some(successor) = successor.or_else(|| newcomer(record, node.as_ref())) {
            self.concerns.push(format!(
                "{successor} has taken the name {name} from {id}, and would be stopped too; the old key can read that \
                 one's Secrets, so run `kubectl drain {name}` and replace it first"
            ));
        }
        self.add(name, node, std::slice::from_ref(record), false);
        Ok(())
    }

    /// Adds the Nodes whose verified label names this machine, and the names that it was revoked under. Returns whether
    /// there are any.
    async fn by_machine(&mut self, id: &str, is_a_nodes_name: bool) -> Result<bool> {
        let revoked = self.listed.iter().filter(|entry| entry.machines().iter().any(|it| it == id));
        let mut names = Vec::from_iter(revoked.map(|entry| entry.node.clone()));
        if !is_a_nodes_name {
            let labelled = self.nodes().await?.iter().filter(|node| node.slim.verified_machine() == Some(id));
            names.extend(labelled.flat_map(|node| node.slim.name.parse()));
        }
        for name in &names {
            self.add(name.clone(), node::get(self.client, name).await?, &[], false);
            if let Some(target) = self.found.get_mut(name).filter(|it| it.records.iter().all(|it| it.machine != id)) {
                target.records.push(Marked { machine: id.to_owned(), certificates: None });
            }
        }
        Ok(!names.is_empty())
    }

    /// Revoking anything but a node's name would stop nobody, so no `force` does that.
    async fn unknown(&mut self, text: &str, name: Option<NodeName>, is_a_name: bool) -> Result<()> {
        let Some(name) = name.filter(|_| is_a_name || text.parse::<Fingerprint>().is_err()) else {
            bail!("no record has {}, and it is no Node's name; revoke the node by its name", quote(text));
        };
        if !is_a_name {
            let or_else = format!("revoke the node by its name, or give system:node:{name} if that is its name");
            let nodes = self.nodes().await?;
            let claimants = nodes.iter().filter(|node| goes_by(node, text)).map(|node| &node.slim.name);
            if let claimants @ [_, ..] = &Vec::from_iter(claimants)[..] {
                let claimants = list(claimants);
                bail!("no record has {name}, and the Node {claimants} claims to be that; check it, and {or_else}");
            }
            if self.is_an_id(text, nodes) {
                bail!("no record has {name}, and no Node is verified as that machine; {or_else}");
            }
        }
        self.concerns.push(format!("no record has {name}, and no Node has that name, so check its spelling"));
        self.add(name, None, &[], true);
        Ok(())
    }

    /// Whether it has the form of an instance's id, of a serial number, or of the ids of this cluster's Machines.
    fn is_an_id(&self, text: &str, nodes: &[nodes::Node]) -> bool {
        let is_hex = |digits: &str, least| digits.len() >= least && digits.bytes().all(|it| it.is_ascii_hexdigit());
        let recorded = self.records.iter().filter_map(|it| Some((it.metadata.name.as_deref()?, &it.spec.node)));
        let labelled = nodes.iter().filter_map(|it| Some((it.slim.verified_machine()?, &it.slim.name)));
        let namespaces =
            recorded.chain(labelled).filter(|(id, name)| id != name).filter_map(|(id, _)| Some(id.split_once('.')?.0));
        let mut namespaces = namespaces.chain(nodes.iter().filter_map(|it| Some(&*it.cluster.as_ref()?.0)));
        text.strip_prefix("i-").is_some_and(|digits| is_hex(digits, 8))
            || is_hex(text, 16)
            || text.split_once('.').is_some_and(|(own, _)| namespaces.any(|it| it == own))
    }

    async fn nodes(&self) -> Result<&Vec<nodes::Node>, ApiError> {
        self.nodes.get_or_try_init(|| nodes::read(self.client)).await
    }

    fn add(&mut self, name: NodeName, node: Option<SlimNode>, records: &[NodeIdentity], or_another: bool) {
        if node.as_ref().is_some_and(SlimNode::is_control_plane) {
            self.concerns.push(format!(
                "{name} is a control-plane node, which holds the CA's key, so revoking cannot contain it, and it may \
                 run the only approver"
            ));
        }
        let target = self.found.entry(name.clone()).or_insert(Target { name, node, records: Vec::new(), or_another });
        target.or_another |= or_another;
        for record in records {
            let (machine, certificates) = (record.name_any(), Some(record.spec.live(Timestamp::now()).count()));
            if target.records.iter().all(|it| it.machine != machine) {
                target.records.push(Marked { machine, certificates });
            }
        }
    }
}

/// Whether a Node says that this is its instance, its address or its host name. A node writes those itself.
fn goes_by(node: &nodes::Node, text: &str) -> bool {
    let slim = &node.slim;
    node.provider.as_ref().is_some_and(|(_, id)| id == text)
        || slim.name.split('.').next() == Some(text)
        || slim.addresses.iter().any(|own| San::parse(own) == San::parse(text))
}

/// The machine with no record that seems to have this one's name by now. That is its Node's own word, so it counts only
/// for a Node that came long after the join.
fn newcomer(record: &NodeIdentity, node: Option<&SlimNode>) -> Option<String> {
    let node =
        node.filter(|node| node.created.is_some_and(|at| at.duration_since(record.spec.joined) > TO_REGISTER))?;
    // Another source's machine may run on EC2 too, under an id of its own.
    let (_, id) = nodes::provider_of(node.provider_id.as_deref()?)?;
    (id != record.name_any() && record.name_any().starts_with("i-")).then(|| quote(id))
}
