//! The Kubernetes objects in some documents.

use std::collections::HashMap;

use anyhow::Result;
use approver_core::NodeState;
use approver_core::cluster::{SlimCsr, SlimNode};
use approver_core::csr::CertificateSigningRequest;
use approver_core::identity::NodeIdentity;
use approver_core::text::quote;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::documents::Document;

/// Each level reads its text once more.
const DEEPEST_LIST: usize = 8;

/// The CSRs, Nodes and records of some documents. Other kinds are passed over.
#[derive(Default)]
pub struct Objects {
    pub csrs: Vec<CertificateSigningRequest>,
    pub nodes: HashMap<String, NodeState>,
    pub records: Vec<NodeIdentity>,
    /// What `kubectl get` prints when there is nothing: no CSR, and yet no mistake.
    pub has_empty_list: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header<'a> {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(borrow, deserialize_with = "even_if_null")]
    items: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Objects {
    /// The items of a list from the API server do not repeat their kind, so the list implies it.
    pub fn add(&mut self, document: &Document<'_>, implied_kind: &str) -> Result<()> {
        if document.json.starts_with('[') {
            return self.add_items(document, document.json, "");
        }
        let header: Header<'_> = if document.json.starts_with('{') { document.parse()? } else { Header::default() };
        let kind = header.kind.as_deref().unwrap_or(implied_kind);
        match (kind.strip_suffix("List"), header.items.map(RawValue::get)) {
            (None, _) => self.add_one(document, kind, header.api_version.as_deref()),
            (Some(item_kind), Some(items)) if items.starts_with('[') => self.add_items(document, items, item_kind),
            (Some(item_kind), Some("null")) => self.add_items(document, "[]", item_kind),
            (Some(""), _) => Err(document.error("a List needs an array of items")),
            (Some(_), _) => Ok(()),
        }
    }

    fn add_items(&mut self, list: &Document<'_>, items: &str, kind: &str) -> Result<()> {
        if list.depth() == DEEPEST_LIST {
            return Err(list.error(format!("lists are nested more than {DEEPEST_LIST} deep")));
        }
        let count = list.each_item(items, |item| self.add(item, kind))?;
        self.has_empty_list |= count == 0;
        Ok(())
    }

    fn add_one(&mut self, document: &Document<'_>, kind: &str, version: Option<&str>) -> Result<()> {
        match kind {
            "CertificateSigningRequest" => {
                if let Some(other) = version.filter(|it| *it != "certificates.k8s.io/v1").map(quote) {
                    return Err(document.error(format!("its apiVersion is {other}; expected certificates.k8s.io/v1")));
                }
                let SlimCsr(csr) = document.parse()?;
                if csr.spec.signer_name.is_empty() || csr.spec.request.0.is_empty() {
                    return Err(document.error("spec.signerName or spec.request is missing"));
                }
                self.csrs.push(csr);
            }
            "Node" => self.nodes.extend([document.parse::<SlimNode>()?.into_entry()]),
            "NodeIdentity" => self.records.push(document.parse()?),
            "" => return Err(document.error("it is not a Kubernetes object; save it with `kubectl get csr -o yaml`")),
            _ => {}
        }
        Ok(())
    }
}
