//! What stands for AWS in a build without it.

use anyhow::Result;
use approver_core::DnsName;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Support;
use crate::{Config, bad_input};

/// The keys of the `aws` section that count under another source too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Section {
    pub(crate) domains: Vec<DnsName>,
    pub(crate) allow: Vec<Value>,
}

pub(super) fn support(_: &Config) -> Result<Box<dyn Support>> {
    Err(bad_input("cloud: aws needs the cargo feature `aws`, which this build was made without"))
}
