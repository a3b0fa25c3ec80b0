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
    pub(crate) resolve_dns: bool,
    pub(crate) primary_addresses_only: bool,
    /// The same as `aws.domains`, for a file that has no `aws` section.
    pub(crate) domains: Vec<DnsName>,
    pub(crate) aws: approver_aws::Policy,
}

impl Config {
    pub(crate) fn judges_clients(&self) -> bool {
        self.cloud == Cloud::Aws && self.signers != Signers::Serving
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
    let source = Source::read(path)?;
    let config: Option<T> = serde_saphyr::from_str(&source.text).map_err(|error| source.yaml_error(&error))?;
    Ok(config.unwrap_or_default())
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}
