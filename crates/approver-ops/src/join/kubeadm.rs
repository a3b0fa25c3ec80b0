//! kubeadm's JoinConfiguration, as Cluster API hands one to each machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use approver_core::NodeName;
use serde::Deserialize;
use serde_json::Value;

use super::bootstrap::{Bootstrap, Naming};
use crate::Error;
use crate::input::Input;

#[derive(Deserialize)]
struct JoinConfiguration {
    discovery: Section,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    bootstrap_token: Option<ByToken>,
    file: Option<ByFile>,
    tls_bootstrap_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ByToken {
    api_server_endpoint: String,
    token: String,
    ca_cert_hashes: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ByFile {
    kube_config_path: PathBuf,
}

impl Bootstrap {
    /// As kubeadm's JoinConfiguration in this file says. The node is named as kubeadm would.
    pub fn kubeadm_config(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (mut bootstrap, name) = read(path.as_ref()).map_err(Error::of)?;
        bootstrap.naming = name.map_or(Naming::HostName, Naming::Given);
        Ok(bootstrap)
    }
}

/// How to reach the cluster, and the node's name if the file gives one.
fn read(path: &Path) -> Result<(Bootstrap, Option<NodeName>)> {
    let input = Input::read(path)?;
    // The parser's own message would quote a line, which may be the token's.
    let options = serde_saphyr::options! { strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&input.text, options)
        .map_err(|error| input.error(error.without_snippet()))?;
    parse(&documents).map_err(|error| input.error(error))
}

fn parse(documents: &[Value]) -> Result<(Bootstrap, Option<NodeName>)> {
    let document =
        documents.iter().find(|it| it["kind"] == "JoinConfiguration").context("it has no JoinConfiguration")?;
    let JoinConfiguration { discovery } = serde_path_to_error::deserialize(document).map_err(|error| {
        let cause = Some(error.inner().to_string()).filter(|cause| cause.starts_with("missing field"));
        anyhow::anyhow!("{}: {}", error.path(), cause.as_deref().unwrap_or("it has the wrong type"))
    })?;
    let own = discovery.tls_bootstrap_token.as_deref().filter(|it| !it.is_empty()).map(str::parse).transpose()?;
    let bootstrap = match (discovery.bootstrap_token, discovery.file) {
        (Some(by), None) => {
            let pins = by.ca_cert_hashes.iter().flatten().map(|pin| pin.parse()).collect::<Result<Vec<_>, _>>()?;
            ensure!(!pins.is_empty(), "it has no caCertHashes, and join never skips the check of the CA");
            Bootstrap::discovery(by.api_server_endpoint.parse()?, pins, by.token.parse()?, own)
        }
        (None, Some(by)) => Bootstrap::discovery_file(by.kube_config_path, own)?,
        _ => bail!("its discovery needs either bootstrapToken or file"),
    };
    Ok((bootstrap, name_in(&document["nodeRegistration"]).map(|name| name.parse()).transpose()?))
}

/// kubeadm lets the kubelet's flag win. No other flag is read, so none can be of the wrong type.
fn name_in(registration: &Value) -> Option<String> {
    const FLAG: &str = "hostname-override";
    let by_flag = match &registration["kubeletExtraArgs"] {
        Value::Array(v1beta4) => v1beta4.iter().rfind(|flag| flag["name"] == FLAG).map(|flag| &flag["value"]),
        v1beta3 => v1beta3.get(FLAG),
    };
    let text = |value: &Value| value.as_str().map(fold).or_else(|| value.as_number().map(ToString::to_string));
    by_flag.into_iter().chain([&registration["name"]]).filter_map(text).find(|name| !name.is_empty())
}

/// A node's name as kubeadm makes it of what it is given.
pub fn fold(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}
