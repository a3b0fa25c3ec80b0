//! JSON or YAML documents, and the Kubernetes objects in them.

use std::collections::HashMap;

use anyhow::Result;
use approver_core::NodeState;
use approver_core::cluster::{SlimCsr, SlimNode};
use approver_core::csr::CertificateSigningRequest;
use approver_core::identity::NodeIdentity;
use approver_core::text::quote;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Source;

/// A value, and where in its source it is.
pub(crate) struct Document<'a> {
    source: &'a Source,
    place: String,
    pub(super) value: Value,
}

impl Source {
    /// Every document that is not empty. There is at least one.
    pub(crate) fn documents(&self) -> Result<Vec<Document<'_>>> {
        let values = if self.text.trim_start().starts_with(['{', '[']) {
            // YAML can start like JSON, but when neither reads, the file was most likely JSON.
            let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&self.text).into_iter().collect();
            json.or_else(|error| self.yaml_documents().map_err(|_| self.error(error)))?
        } else {
            self.yaml_documents()?
        };
        let numbered = values.into_iter().filter(|value| !value.is_null()).zip(1..);
        let documents: Vec<Document<'_>> =
            numbered.map(|(value, n)| Document { source: self, place: format!("document {n}"), value }).collect();
        if documents.is_empty() {
            return Err(self.error("it is empty"));
        }
        Ok(documents)
    }

    fn yaml_documents(&self) -> Result<Vec<Value>> {
        // The file's size is bounded already. Without aliases a node takes a byte of it at the least, so
        // this keeps what they expand to in proportion, over all its documents.
        let budget = serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: self.text.len() + 1000,
            max_documents: usize::MAX,
            max_total_scalar_bytes: 2 * self.text.len() + (1 << 20),
        };
        let options = serde_saphyr::options! { budget: budget, strict_booleans: true };
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| self.yaml_error(&error))
    }
}

impl<'a> Document<'a> {
    /// The items that were taken out of it.
    pub(super) fn items(&self, items: Vec<Value>) -> impl Iterator<Item = Document<'a>> {
        let item = |(value, n): (Value, usize)| Document {
            source: self.source,
            place: format!("{}, item {n}", self.place),
            value,
        };
        items.into_iter().zip(1..).map(item)
    }

    pub(crate) fn error(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        let name =
            self.value["metadata"]["name"].as_str().map(|name| format!(" ({})", quote(name))).unwrap_or_default();
        self.source.error(format!("{}{name}: {cause}", self.place))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| self.error(error))
    }
}

/// The CSRs, Nodes and records of some documents. Other kinds are passed over.
#[derive(Default)]
pub(crate) struct Objects {
    pub(crate) csrs: Vec<CertificateSigningRequest>,
    pub(crate) nodes: HashMap<String, NodeState>,
    pub(crate) records: Vec<NodeIdentity>,
    /// What `kubectl get` prints when there is nothing: no CSR, and yet no mistake.
    pub(crate) has_empty_list: bool,
}

impl Objects {
    /// The items of a list from the API server do not repeat their kind, so the list implies it.
    pub(crate) fn add(&mut self, mut document: Document<'_>, implied_kind: &str) -> Result<()> {
        let kind = document.value["kind"].as_str().unwrap_or(implied_kind).to_owned();
        let (item_kind, items) = match (kind.strip_suffix("List"), &mut document.value) {
            (_, Value::Array(items)) => ("", std::mem::take(items)),
            (Some(item_kind), Value::Object(list)) => match list.remove("items") {
                Some(Value::Array(items)) => (item_kind, items),
                Some(Value::Null) => (item_kind, Vec::new()),
                _ if item_kind.is_empty() => return Err(document.error("a List needs an array of items")),
                _ => return Ok(()),
            },
            _ => return self.add_one(&document, &kind),
        };
        self.has_empty_list |= items.is_empty();
        document.items(items).try_for_each(|item| self.add(item, item_kind))
    }

    fn add_one(&mut self, document: &Document<'_>, kind: &str) -> Result<()> {
        match kind {
            "CertificateSigningRequest" => {
                if let Some(version) =
                    document.value["apiVersion"].as_str().filter(|it| *it != "certificates.k8s.io/v1")
                {
                    return Err(document
                        .error(format!("its apiVersion is {}; expected certificates.k8s.io/v1", quote(version))));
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
