//! `init`: a config under which the cluster's present Nodes pass.

#[cfg(feature = "aws")]
mod aws;
mod cluster_api;
mod none;
mod static_list;

use std::fmt::Display;

use anyhow::Result;
use approver_core::Purpose;
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::{Approver, Verdict};
use futures::{StreamExt, stream};
use kube::Client;
use rcgen::KeyPair;

use crate::input::Input;
use crate::nodes::Node;
use crate::{CONCURRENCY, Cloud, Config, kubelet};

/// What to draft.
pub struct Order {
    /// Gives the source, and where to find it.
    pub base: Config,
    pub as_values: bool,
    /// In place of the config's `clusterApi.kubeconfig`, and not for the draft.
    pub management_kubeconfig: Option<std::path::PathBuf>,
}

/// A config, and what it leaves out.
pub struct Drafted {
    /// The error says that no Node has a place.
    pub text: Result<String>,
    /// The name of each Node that would not pass, and why.
    pub left_out: Vec<(String, String)>,
}

impl Order {
    fn render(&self, config: &str, profile: &str) -> String {
        if self.as_values {
            format!("profile: {profile}\nconfig:\n{}", indent(config.lines()))
        } else {
            config.to_owned()
        }
    }
}

/// `client` is for the cluster whose Nodes must pass.
pub async fn draft(client: impl Future<Output = Result<Client>>, order: &Order) -> Result<Drafted> {
    match order.base.cloud {
        #[cfg(feature = "aws")]
        Cloud::Aws => aws::draft(client, order).await,
        #[cfg(not(feature = "aws"))]
        Cloud::Aws => Err(crate::bad_input(crate::sources::NO_AWS)),
        Cloud::ClusterApi => cluster_api::draft(&client.await?, order).await,
        Cloud::Static => static_list::draft(&client.await?, order).await,
        Cloud::None => none::draft(&client.await?, order).await,
    }
}

/// What is tried is the very text that is printed.
fn read_back(text: &str) -> Result<Config> {
    Input { name: "the draft".to_owned(), text: text.to_owned() }.settings()
}

/// The Nodes whose next renewal or serving request would not be approved, and why.
async fn try_on(approver: &Approver, nodes: impl IntoIterator<Item = &Node>) -> Result<Vec<(String, String)>> {
    let key = kubelet::new_key()?;
    let tried = stream::iter(nodes).map(async |it| Some((it.slim.name.clone(), objection(it, approver, &key).await?)));
    Ok(tried.buffered(CONCURRENCY).filter_map(std::future::ready).collect().await)
}

async fn objection(node: &Node, approver: &Approver, key: &KeyPair) -> Option<String> {
    let (name, addresses) = (&node.slim.name, &node.slim.addresses[..]);
    let serving = Some((SERVING_SIGNER, addresses)).filter(|_| !addresses.is_empty());
    for (signer, sans) in [(CLIENT_SIGNER, &[][..])].into_iter().chain(serving) {
        let Ok(csr) = kubelet::request_by(name, signer, sans, key) else {
            return Some("one of its addresses is not ASCII".to_owned());
        };
        let decision = approver.judge(&csr, Purpose::Forecast).await;
        if matches!(decision.verdict, Verdict::Hold | Verdict::Deny) {
            return Some(format!("{}: {}", decision.reason, decision.message));
        }
    }
    None
}

/// A JSON string is a YAML one too, whatever it holds.
fn scalar(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

fn indent<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.map(|line| format!("  {line}\n")).collect()
}
