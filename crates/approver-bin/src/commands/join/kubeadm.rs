//! kubeadm's JoinConfiguration, as Cluster API hands one to each machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use approver_core::NodeName;
use serde::Deserialize;
use serde_json::Value;

use super::bootstrap::Bootstrap;
use super::discovery::{Discovery, Token};
use crate::input::Source;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JoinConfiguration {
    discovery: Section,
    node_registration: Option<Registration>,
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

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    name: Option<String>,
    kubelet_extra_args: Option<Flags>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Flags {
    V1Beta3(HashMap<String, String>),
    V1Beta4(Vec<Flag>),
}

#[derive(Deserialize)]
struct Flag {
    name: String,
    value: String,
}

/// How to reach the cluster, and the node's name if the file gives one.
pub(super) fn read(path: &Path) -> Result<(Bootstrap, Option<NodeName>)> {
    let source = Source::read(path)?;
    // The parser's own message would quote a line, which may be the token's.
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&source.text).map_err(|error| source.error(error.without_snippet()))?;
    parse(&documents).map_err(|error| source.error(error))
}

fn parse(documents: &[Value]) -> Result<(Bootstrap, Option<NodeName>)> {
    let document =
        documents.iter().find(|it| it["kind"] == "JoinConfiguration").context("it has no JoinConfiguration")?;
    let JoinConfiguration { discovery, node_registration } =
        serde_path_to_error::deserialize(document).map_err(|error| {
            let cause = Some(error.inner().to_string()).filter(|cause| cause.starts_with("missing field"));
            anyhow::anyhow!("{}: {}", error.path(), cause.as_deref().unwrap_or("it has the wrong type"))
        })?;
    let token = |text: &str| Token::parse(text).map_err(anyhow::Error::msg);
    let own = discovery.tls_bootstrap_token.as_deref().filter(|it| !it.is_empty()).map(token).transpose()?;
    let bootstrap = match (discovery.bootstrap_token, discovery.file) {
        (Some(by), None) => {
            let pins = by.ca_cert_hashes.iter().flatten().map(|pin| pin.parse()).collect::<Result<Vec<_>, _>>()?;
            ensure!(!pins.is_empty(), "it has no caCertHashes, and join never skips the check of the CA");
            let discovery = Discovery { endpoint: by.api_server_endpoint.parse()?, token: token(&by.token)?, pins };
            Bootstrap::Discovery { token: own.unwrap_or_else(|| discovery.token.clone()), discovery }
        }
        (None, Some(ByFile { kube_config_path: path })) => {
            ensure!(!path.starts_with("https:"), "its kubeConfigPath is a URL; download the file, and give its path");
            Bootstrap::File { path, context: None, token: own }
        }
        _ => bail!("its discovery needs either bootstrapToken or file"),
    };
    Ok((bootstrap, node_registration.unwrap_or_default().name().map(|name| name.parse()).transpose()?))
}

impl Registration {
    /// kubeadm lets the kubelet's flag win.
    fn name(self) -> Option<String> {
        const FLAG: &str = "hostname-override";
        let by_flag = self.kubelet_extra_args.and_then(|flags| match flags {
            Flags::V1Beta3(mut flags) => flags.remove(FLAG),
            Flags::V1Beta4(flags) => flags.into_iter().rfind(|flag| flag.name == FLAG).map(|flag| flag.value),
        });
        by_flag.into_iter().chain(self.name).map(|name| name.trim().to_ascii_lowercase()).find(|name| !name.is_empty())
    }
}
