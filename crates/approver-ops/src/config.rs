//! The config file.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use approver_core::IpPrefix;
use approver_core::checks::NodeNamePattern;
use approver_core::text::{deserialize_duration, list};
use approver_core::{DnsName, Invalid, Pattern, Signers, StaticList};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::Error;
use crate::input::Input;

/// The config file, as `docs/reference/configuration.md` describes it. A [`Policy`](crate::Policy) is one that is valid.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The source of identity.
    pub cloud: Cloud,
    /// The kubelet certificates to judge.
    pub signers: Signers,
    /// Node names to leave alone.
    pub ignore_nodes: Vec<Pattern>,
    /// The longest `spec.expirationSeconds` to accept.
    #[serde(
        deserialize_with = "read_duration",
        serialize_with = "write_duration",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_expiration: Option<Duration>,
    /// What every node name must match.
    pub node_name_pattern: Option<NodeNamePattern>,
    /// What every IP SAN must be in.
    pub ip_prefixes: Vec<IpPrefix>,
    /// What several machines may have, so that any admitted node gets it unless it is reserved.
    pub extra_ip_prefixes: Vec<IpPrefix>,
    /// What is reserved beside the API server's own addresses. A worker gets those only if the source lists them.
    pub reserved_ip_prefixes: Vec<IpPrefix>,
    /// Whether DNS SANs must resolve to the request's addresses.
    pub resolve_dns: bool,
    /// Whether to hold requests for pods' addresses and for secondary interfaces.
    pub primary_addresses_only: bool,
    /// Whether to tie each certificate to the machine that earned it. Unset, it is on where client requests are judged.
    pub record_identities: Option<bool>,
    /// Whether to check each Node against the source, and label it. Unset, it is on where the source has machines.
    pub verify_nodes: Option<bool>,
    /// How long a record is kept after its name has lost its Node or passed on.
    #[serde(
        deserialize_with = "read_duration",
        serialize_with = "write_duration",
        skip_serializing_if = "Option::is_none"
    )]
    pub identity_retention: Option<Duration>,
    /// The same as `aws.domains`, for a file that has no `aws` section.
    pub domains: Vec<DnsName>,
    /// Which Machines may join.
    pub cluster_api: Option<approver_cluster_api::Policy>,
    /// The machines that may join.
    #[serde(rename = "static")]
    pub static_list: Option<StaticList>,
    /// Which instances may join.
    #[cfg(feature = "aws")]
    pub aws: approver_aws::Policy,
    #[cfg(not(feature = "aws"))]
    pub(crate) aws: AwsSection,
}

/// The `aws` section in a build without AWS. Its domains count under another source too.
#[cfg(not(feature = "aws"))]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AwsSection {
    pub(crate) domains: Vec<DnsName>,
    pub(crate) allow: Vec<Value>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

impl Config {
    /// Reads YAML or JSON, from standard input if the path is `-`. In an empty file every setting has its default.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Input::read(path.as_ref()).and_then(|input| input.settings()).map_err(Error::of)
    }

    /// Replaces the domains, under both of their keys.
    pub fn set_domains(&mut self, domains: Vec<DnsName>) {
        (self.domains, self.aws.domains) = (domains, Vec::new());
    }

    /// Puts the domains under one of their two keys.
    pub(crate) fn join_domains(&mut self) {
        self.aws.domains.append(&mut self.domains);
    }

    /// Whether its source may be in the cluster that is judged.
    pub fn may_read_the_judged_cluster(&self) -> bool {
        self.cluster_api.as_ref().is_some_and(|section| section.kubeconfig.is_none())
    }

    /// Whether it names any machine that may join, or needs none named.
    pub fn admits_anybody(&self) -> bool {
        self.cloud != Cloud::Aws || !self.aws.allow.is_empty()
    }

    /// Whether it is for many Clusters.
    pub fn is_of_a_fleet(&self) -> bool {
        self.cluster_api.as_ref().is_some_and(approver_cluster_api::Policy::is_of_a_fleet)
    }

    pub(crate) fn judges_clients(&self) -> bool {
        self.cloud != Cloud::None && self.signers != Signers::Serving
    }

    /// Whether it keeps records, by its setting or by default.
    pub fn records_identities(&self) -> bool {
        self.record_identities.unwrap_or(self.judges_clients())
    }

    /// Whether it verifies Nodes, by its setting or by default.
    pub fn verifies_nodes(&self) -> bool {
        self.verify_nodes.unwrap_or(self.cloud != Cloud::None)
    }

    /// The same, with those two defaults written out.
    pub(crate) fn with_defaults(self) -> Self {
        Self { record_identities: Some(self.records_identities()), verify_nodes: Some(self.verifies_nodes()), ..self }
    }

    /// The keys whose settings differ. The order of a list is no difference unless its first match gives labels. Nor is a
    /// region that is left open, nor where a kubeconfig is.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let [own, other] = [self, other].map(|config| json!(config.clone().with_defaults()));
        let mut keys = differences(&own, &other, "");
        keys.retain(|key| key != "aws.region" || [&own, &other].iter().all(|it| !it["aws"]["region"].is_null()));
        keys.retain(|key| key != "clusterApi.kubeconfig");
        keys
    }
}

fn differences(one: &Value, other: &Value, key: &str) -> Vec<String> {
    let is_within = |some: &[Value], all: &[Value]| some.iter().all(|item| all.contains(item));
    let has_labels = |entry: &Value| entry["nodeLabels"].as_object().is_some_and(|labels| !labels.is_empty());
    let is_ordered = |entries: &[Value]| key.ends_with(".allow") && entries.iter().any(has_labels);
    match (one, other) {
        (Value::Object(one_has), Value::Object(other_has)) => {
            let names = one_has.keys().chain(other_has.keys().filter(|name| !one_has.contains_key(*name)));
            let within = |name| differences(&one[name], &other[name], format!("{key}.{name}").trim_start_matches('.'));
            names.flat_map(within).collect()
        }
        (Value::Array(one), Value::Array(other))
            if is_within(one, other) && is_within(other, one) && !is_ordered(one) =>
        {
            Vec::new()
        }
        _ => Vec::from_iter((one != other).then(|| key.to_owned())),
    }
}

/// A source of identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cloud {
    /// EC2 and Auto Scaling.
    #[default]
    Aws,
    /// Cluster API's Machines.
    ClusterApi,
    /// A list in the config file.
    Static,
    /// None but the cluster's own Nodes, so that only serving requests are judged.
    None,
}

impl Cloud {
    /// What to tell someone who has named none, and whose nodes may not be on AWS.
    pub const CHOICES: &str = "cloud none gives any cluster its serving certificates, and aws, cluster-api or static \
        also decides who joins";

    /// Each one, as the config file writes it.
    pub const NAMES: &[&str] = &["aws", "cluster-api", "static", "none"];
}

impl FromStr for Cloud {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::deserialize(json!(text)).map_err(|_| Invalid::new(text, format!("one of {}", list(Self::NAMES))))
    }
}

fn read_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}

fn write_duration<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| humantime::format_duration(duration).to_string()).serialize(serializer)
}

#[cfg(feature = "aws")]
#[test]
fn configs_differ_by_their_settings_and_not_by_how_they_are_written() {
    let read = |text: &str| serde_saphyr::from_str::<Config>(text).unwrap();
    let one = read("{ignoreNodes: [a, b], maxExpiration: 60m, aws: {region: eu-west-1, allow: [{asg: a}]}}");
    let alike = read("{ignoreNodes: [b, a], maxExpiration: 1h, aws: {allow: [{asg: a}]}}");
    let other = read("{ignoreNodes: [a], aws: {region: us-east-1, allow: [{asg: a, allowSharedToken: true}]}}");
    assert_eq!(one.differences(&alike), [""; 0]);
    assert_eq!(one.differences(&read(&json!(one).to_string())), [""; 0]);
    let mut keys = other.differences(&one);
    keys.sort();
    assert_eq!(keys, ["aws.allow", "aws.region", "ignoreNodes", "maxExpiration"]);
    assert_eq!(read("{recordIdentities: true, verifyNodes: true}").differences(&read("{}")), [""; 0]);
}

#[cfg(feature = "aws")]
#[test]
fn the_order_of_an_allow_list_is_a_difference_if_it_decides_the_labels() {
    let allowing = |a, b| serde_saphyr::from_str::<Config>(&format!("aws: {{allow: [{a}, {b}]}}")).unwrap();
    let (plain, wide) = ("{asg: a}", "{asgPattern: '*'}");
    let labelled = "{asg: a, nodeLabels: {node-restriction.kubernetes.io/pool: a}}";
    assert_eq!(allowing(plain, wide).differences(&allowing(wide, plain)), [""; 0]);
    assert_eq!(allowing(labelled, wide).differences(&allowing(labelled, wide)), [""; 0]);
    assert_eq!(allowing(labelled, wide).differences(&allowing(wide, labelled)), ["aws.allow"]);
}
