//! A list of machines that somebody keeps by hand.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::*;
use crate::{DnsName, Invalid, NodeLabels, NodeName, San};

const OWN_TOKEN: Proof = Proof { code: "MachineToken", phrase: "its own token" };

/// The `static` section of the config file, as a [`Source`]. Another machine's name or address is denied, and
/// one that it gives to nobody is held, as the list may be out of date.
///
/// It reads only if it has a machine, and no two have a name, an address or a token in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct StaticList {
    #[serde(deserialize_with = "shared", serialize_with = "Machines::write")]
    machines: Arc<Machines>,
    #[serde(default)]
    allow_shared_token: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Listed {
    name: NodeName,
    #[serde(default)]
    addresses: Vec<Address>,
    #[serde(default)]
    dns_names: Vec<DnsName>,
    token_id: Option<TokenId>,
    group: Option<String>,
    #[serde(default)]
    node_labels: NodeLabels,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Address(IpAddr);

impl TryFrom<String> for Address {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let address =
            text.parse::<IpAddr>().map_err(|_| Invalid::new(&text, "one IP address, with no prefix length"))?;
        Ok(Self(address.to_canonical()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct TokenId(String);

impl TryFrom<String> for TokenId {
    type Error = &'static str;

    /// The error quotes nothing, as this may be a whole token.
    fn try_from(text: String) -> Result<Self, &'static str> {
        let is_sound = text.len() == 6 && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
        is_sound.then_some(Self(text)).ok_or("a tokenId is the six letters and digits before a token's dot")
    }
}

/// What only one machine may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Mark {
    San(San),
    Token(String),
}

#[derive(Clone, Debug, Default)]
struct Machines {
    all: Vec<Listed>,
    /// Each one's place in `all`.
    marks: HashMap<Mark, usize>,
}

impl Listed {
    fn sans(&self) -> impl Iterator<Item = San> {
        let names = self.dns_names.iter().map(|name| San::parse(name.as_str()));
        self.addresses.iter().map(|Address(address)| San::Ip(*address)).chain(names)
    }
}

impl Machines {
    fn add(&mut self, machine: Listed) -> Result<(), String> {
        let token = machine.token_id.iter().map(|TokenId(id)| Mark::Token(id.clone()));
        for mark in [San::parse(machine.name.as_str())].into_iter().chain(machine.sans()).map(Mark::San).chain(token) {
            if let Some(earlier) = self.marks.insert(mark.clone(), self.all.len()).and_then(|at| self.all.get(at)) {
                let what = match mark {
                    Mark::San(san) => san.to_string(),
                    Mark::Token(id) => format!("the tokenId {id}"),
                };
                return Err(format!("{} has {what}, as the earlier machine {} does", machine.name, earlier.name));
            }
        }
        self.all.push(machine);
        Ok(())
    }

    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all.serialize(serializer)
    }

    /// Why the list may yet give a machine what it asks for.
    fn gap(&self, machine: &NodeName, claim: Claim<'_>) -> Option<Gap> {
        let (san, mend) = match claim {
            Claim::Node(_) => return None,
            Claim::Name(name) => (San::parse(name), "add it to its dnsNames"),
            Claim::Address(ip) => (San::Ip(ip), "add it to its addresses, or a virtual or VPN one to extraIpPrefixes"),
        };
        let Gap(unlisted) = Gap::unlisted(format!("static.machines gives {san} to no machine"));
        let advice = format!("if {machine} has it, {mend}");
        self.with(&Mark::San(san)).is_none().then(|| Gap(unlisted.lasting()).advice(advice))
    }

    fn with(&self, mark: &Mark) -> Option<&Listed> {
        self.all.get(*self.marks.get(mark)?)
    }

    fn named(&self, name: &str) -> Option<&Listed> {
        self.with(&Mark::San(San::parse(name))).filter(|machine| machine.name.as_str() == name)
    }
}

/// One machine at a time, so that a parser can give the line of the one that is at fault.
fn shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Machines>, D::Error> {
    deserializer.deserialize_seq(Machines::default()).map(Arc::new)
}

impl<'de> Visitor<'de> for Machines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of machines")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element_seed(&mut self)?.is_some() {}
        if self.all.is_empty() { Err(de::Error::custom("the list has no machine")) } else { Ok(self) }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Machines {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.add(Listed::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl StaticList {
    /// Whether its machines may join on a token that others have too.
    pub fn takes_shared_token(&self) -> bool {
        self.allow_shared_token
    }

    /// The name of each machine, and whether it has a way to join.
    pub fn machines(&self) -> impl Iterator<Item = (&NodeName, bool)> {
        self.machines.all.iter().map(|it| (&it.name, self.allow_shared_token || it.token_id.is_some()))
    }
}

#[async_trait]
impl Source for StaticList {
    async fn find(&self, request: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
        let (node, token) = (request.node(), request.requester().token_id());
        if let Some(own) = token.and_then(|id| self.machines.with(&Mark::Token(id.to_owned()))) {
            return Ok(Found::ByCredential {
                host: host(&self.machines, own, Binding::Proven(OWN_TOKEN)).into(),
                namesakes: Vec::new(),
            });
        }
        let Some(named) = self.machines.named(node.as_str()) else {
            let gap = Gap::new(Reason::INSTANCE_NOT_FOUND, format!("{node} is not in static.machines"));
            return Ok(Found::Nothing(gap.advice("if it belongs in this cluster, add it")));
        };
        let binding = match (token, &named.token_id) {
            (Some(_), _) if self.allow_shared_token => Binding::SharedTokenOnce,
            (_, Some(TokenId(id))) => Binding::None(format!("only the token {id} shows that {node} is asking")),
            (_, None) => Binding::None(format!("{node} has no tokenId in static.machines, so it cannot join")),
        };
        Ok(Found::ByName(vec![host(&self.machines, named, binding)]))
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(if self.machines.named(machine).is_some() { Fate::Alive } else { Fate::Gone })
    }

    fn listed(&self) -> Vec<Vec<NodeName>> {
        self.machines.all.iter().map(|machine| vec![machine.name.clone()]).collect()
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        self.machines.all.iter().flat_map(|machine| machine.node_labels.keys()).collect()
    }
}

fn host(all: &Arc<Machines>, machine: &Listed, binding: Binding) -> Host {
    let (all, name) = (all.clone(), machine.name.clone());
    Host {
        id: machine.name.to_string(),
        place: Place { group: machine.group.clone(), ..Place::default() },
        names: Names::assigned([machine.name.clone()]),
        addresses: Addresses::listed(machine.sans()),
        completeness: Completeness::Partial(Arc::new(move |claim| all.gap(&name, claim))),
        started: None,
        first_started: None,
        admission: Admission::By("static.machines".to_owned()),
        labels: machine.node_labels.clone(),
        activity: Activity::Active,
        binding,
    }
}
