//! The config file.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use approver_core::checks::{IpPrefix, NodeNamePattern};
use approver_core::text::deserialize_duration;
use approver_core::{DnsName, Pattern, Signers};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::input::Source;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    pub(crate) cloud: Cloud,
    pub(crate) signers: Signers,
    pub(crate) ignore_nodes: Vec<Pattern>,
    #[serde(deserialize_with = "some_duration")]
    pub(crate) max_expiration: Option<Duration>,
    pub(crate) node_name_pattern: Option<NodeNamePattern>,
    pub(crate) ip_prefixes: Vec<IpPrefix>,
    pub(crate) reserved_ip_prefixes: Vec<IpPrefix>,
    pub(crate) resolve_dns: bool,
    pub(crate) primary_addresses_only: bool,
    pub(crate) record_identities: bool,
    #[serde(deserialize_with = "some_duration")]
    pub(crate) identity_retention: Option<Duration>,
    /// The same as `aws.domains`, for a file that has no `aws` section.
    pub(crate) domains: Vec<DnsName>,
    pub(crate) aws: approver_aws::Policy,
}

impl Config {
    pub(crate) fn judges_clients(&self) -> bool {
        self.cloud == Cloud::Aws && self.signers != Signers::Serving
    }

    /// The keys whose settings differ. The order of a list is no difference, nor a region that is left open.
    pub(crate) fn differences(&self, other: &Self) -> Vec<&'static str> {
        fn alike<T: PartialEq>(one: &[T], other: &[T]) -> bool {
            one.iter().all(|item| other.contains(item)) && other.iter().all(|item| one.contains(item))
        }
        let (aws, other_aws) = (&self.aws, &other.aws);
        let keys = [
            ("cloud", self.cloud == other.cloud),
            ("signers", self.signers == other.signers),
            ("ignoreNodes", alike(&self.ignore_nodes, &other.ignore_nodes)),
            ("maxExpiration", self.max_expiration == other.max_expiration),
            ("nodeNamePattern", self.node_name_pattern == other.node_name_pattern),
            ("ipPrefixes", alike(&self.ip_prefixes, &other.ip_prefixes)),
            ("reservedIpPrefixes", alike(&self.reserved_ip_prefixes, &other.reserved_ip_prefixes)),
            ("resolveDns", self.resolve_dns == other.resolve_dns),
            ("primaryAddressesOnly", self.primary_addresses_only == other.primary_addresses_only),
            ("recordIdentities", self.record_identities == other.record_identities),
            ("identityRetention", self.identity_retention == other.identity_retention),
            ("aws.region", aws.region.as_ref().zip(other_aws.region.as_ref()).is_none_or(|(one, other)| one == other)),
            ("aws.accounts", alike(&aws.accounts, &other_aws.accounts)),
            ("aws.vpcIds", alike(&aws.vpc_ids, &other_aws.vpc_ids)),
            ("aws.domains", alike(&aws.domains, &other_aws.domains)),
            ("aws.nodeRoles", alike(&aws.node_roles, &other_aws.node_roles)),
            ("aws.clusterId", aws.cluster_id == other_aws.cluster_id),
            ("aws.launchWindow", aws.launch_window == other_aws.launch_window),
            ("aws.nodeNameTag", aws.node_name_tag == other_aws.node_name_tag),
            ("aws.allow", alike(&aws.allow, &other_aws.allow)),
        ];
        keys.into_iter().filter(|(_, is_alike)| !is_alike).map(|(key, _)| key).collect()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cloud {
    #[default]
    Aws,
    None,
}

/// Reads a config file. With no file, or an empty one, every setting has its default.
pub(crate) fn load<T: DeserializeOwned + Default>(path: Option<&Path>) -> Result<T> {
    let Some(path) = path else { return Ok(T::default()) };
    parse(&Source::read(path)?)
}

pub(crate) fn parse<T: DeserializeOwned + Default>(source: &Source) -> Result<T> {
    let config: Option<T> = serde_saphyr::from_str(&source.text).map_err(|error| source.yaml_error(&error))?;
    Ok(config.unwrap_or_default())
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}
