//! From what was typed to the names to revoke, and whether that could be a costly mistake.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;

use anyhow::{Result, bail};
use approver_core::cluster::Objects;
use approver_core::identity::{Fingerprint, NodeIdentity, NodeIdentitySpec, Note, Revocation, RevocationList};
use approver_core::text::{list, quote};
use approver_core::{ApiError, NodeName};
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use super::node::Node;
use crate::bad_input;
use crate::output::count;

/// A Node that is created later than this after a machine's join is not the one that it joined with.
const TO_REGISTER: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Target {
    pub(super) name: NodeName,
    pub(super) node: Option<Node>,
    /// Those of the machines that are revoked with it.
    pub(super) records: Vec<Marked>,
    /// Whether the name's present holder may be none of those.
    or_another: bool,
}

pub(super) struct Marked {
    pub(super) machine: String,
    certificates: usize,
}

impl Target {
    pub(super) fn entry(&self, common: &Note) -> Revocation {
        let mut note = common.clone();
        note.machines = self.records.iter().map(|it| it.machine.clone()).collect();
        note.or_another = self.or_another;
        note.cordoned = self.node.as_ref().is_some_and(|node| !node.is_cordoned());
        Revocation::new(self.name.clone(), note)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe =
            |it: &Marked| format!("{}, with {} on record", it.machine, count(it.certificates, "certificate"));
        match &self.records[..] {
            [] => self.name.fmt(f),
            records => write!(f, "{} ({})", self.name, list(records.iter().map(describe))),
        }
    }
}

/// A target for each name. Unless `force` is given, one doubt about any of them is an error.
pub(super) async fn find(client: &Client, sought: &[String], force: bool) -> Result<Vec<Target>> {
    let revocations = RevocationList::of(client);
    let (records, listed) = tokio::join!(all_records(client), revocations.entries());
    let mut search = Search { client, records, listed: listed?, force, found: BTreeMap::new(), doubts: Vec::new() };
    for text in sought {
        search.resolve(text).await?;
    }
    if !search.doubts.is_empty() && !force {
        bail!("nothing was revoked, as this needs --force: {}", search.doubts.join("; and "));
    }
    search.doubts.iter().for_each(|doubt| warn!("going on by --force: {doubt}"));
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
    force: bool,
    found: BTreeMap<NodeName, Target>,
    doubts: Vec<String>,
}

impl Search<'_> {
    async fn resolve(&mut self, text: &str) -> Result<()> {
        let (named, others): (Vec<_>, Vec<_>) =
            self.records.iter().filter(|it| it.answers_to(text)).cloned().partition(|it| it.spec.node == text);
        let name = text.parse::<NodeName>().ok();
        let node = match &name {
            Some(name) => Node::get(self.client, name).await?,
            None => None,
        };
        for record in &others {
            self.by_record(record).await?;
        }
        let is_listed = self.listed.iter().any(|entry| entry.node.as_str() == text);
        match name {
            Some(name) if node.is_some() || !named.is_empty() || is_listed => self.by_name(name, node, &named),
            _ if !others.is_empty() => Ok(()),
            name => self.unknown(text, name).await,
        }
    }

    /// A name means whoever has it now, so nothing that the node has written can stand in the way.
    fn by_name(&mut self, name: NodeName, node: Option<Node>, named: &[NodeIdentity]) -> Result<()> {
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
        let node = Node::get(self.client, &name).await?;
        let successor = self.records.iter().find(|other| other.is_successor_of(record)).map(ResourceExt::name_any);
        if let Some(successor) = successor.or_else(|| newcomer(record, node.as_ref())) {
            self.doubts.push(format!(
                "{successor} has taken the name {name} from {id}, and would be stopped too; the old key can read that \
                 one's Secrets, so run `kubectl drain {name}` and replace it first"
            ));
        }
        self.add(name, node, std::slice::from_ref(record), false);
        Ok(())
    }

    async fn unknown(&mut self, text: &str, name: Option<NodeName>) -> Result<()> {
        let Some(name) = name.filter(|_| text.parse::<Fingerprint>().is_err()) else {
            bail!("no record has {}, and it is no Node's name; revoke the node by its name", quote(text));
        };
        let nodes = crate::nodes::read(self.client).await?;
        let claimants = nodes.iter().filter(|node| node.provider.as_ref().is_some_and(|(_, id)| id == text));
        if let claimants @ [_, ..] = &Vec::from_iter(claimants.map(|node| &node.report.slim.name))[..] {
            bail!(
                "no record has {name}, and the Node {} claims to be that instance; a node writes that itself, so check \
                 it, and revoke the node by its name",
                list(claimants)
            );
        }
        self.doubts.push(format!("no record has {name}, and no Node has that name, so it may be a slip"));
        self.add(name, None, &[], true);
        Ok(())
    }

    fn add(&mut self, name: NodeName, node: Option<Node>, records: &[NodeIdentity], or_another: bool) {
        if node.as_ref().is_some_and(Node::is_control_plane) {
            self.doubts.push(format!(
                "{name} is a control-plane node, which holds the CA's key, so revoking cannot contain it, and it may \
                 run the only approver"
            ));
        }
        let target = self.found.entry(name.clone()).or_insert(Target { name, node, records: Vec::new(), or_another });
        target.or_another |= or_another;
        for record in records {
            let (machine, certificates) = (record.name_any(), record.spec.live(Timestamp::now()).count());
            if target.records.iter().all(|it| it.machine != machine) {
                target.records.push(Marked { machine, certificates });
            }
        }
    }
}

/// The machine with no record that seems to have this one's name by now. That is its Node's own word, so it counts only
/// for a Node that came long after the join.
fn newcomer(record: &NodeIdentity, node: Option<&Node>) -> Option<String> {
    let node = node.filter(|node| node.created().duration_since(record.spec.joined) > TO_REGISTER)?;
    // Another source's machine may run on EC2 too, under an id of its own.
    node.claimed_instance().filter(|id| *id != record.name_any() && record.name_any().starts_with("i-")).map(quote)
}
