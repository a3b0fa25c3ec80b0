//! What stands for AWS in a build without it.

use anyhow::Result;
use approver_core::DnsName;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Support;
use crate::init::{Drafted, Order};
use crate::{Config, bad_input};

/// The `aws` section. Only its domains count under another source too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Section {
    pub(crate) domains: Vec<DnsName>,
    pub(crate) allow: Vec<Value>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

const MISSING: &str = "cloud: aws needs the cargo feature `aws`, which this build was made without";

pub(super) fn support(_: &Config) -> Result<Box<dyn Support>> {
    Err(bad_input(MISSING))
}

pub(super) async fn draft(_: impl Future<Output = Result<Client>>, _: &Order) -> Result<Drafted> {
    Err(bad_input(MISSING))
}
