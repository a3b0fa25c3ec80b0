//! The Kubernetes objects in some documents.

use anyhow::Result;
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
    pub nodes: Vec<SlimNode>,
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

/// What a Kubernetes object says that it is. Its kind is empty if it does not say.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    pub(crate) kind: &'a str,
    pub(crate) api_version: Option<&'a str>,
}

type Visit<'a> = dyn FnMut(&Document<'_>, Object<'_>) -> Result<()> + 'a;

impl Document<'_> {
    /// Visits this object, or each in this list, and returns whether any list was empty. The items of a list from the API
    /// server do not repeat their kind, so the list implies it.
    pub(crate) fn each_object(&self, implied_kind: &str, visit: &mut Visit<'_>) -> Result<bool> {
        if self.json.starts_with('[') {
            return self.each_in_list(self.json, "", visit);
        }
        let header: Header<'_> = if self.json.starts_with('{') { self.parse()? } else { Header::default() };
        let kind = header.kind.as_deref().unwrap_or(implied_kind);
        match (kind.strip_suffix("List"), header.items.map(RawValue::get)) {
            (None, _) => visit(self, Object { kind, api_version: header.api_version.as_deref() }).map(|()| false),
            (Some(item_kind), Some(items)) if items.starts_with('[') => self.each_in_list(items, item_kind, visit),
            (Some(_), Some("null")) => Ok(true),
            (Some(""), _) => Err(self.error("a List needs an array of items")),
            (Some(_), _) => Ok(false),
        }
    }

    fn each_in_list(&self, items: &str, kind: &str, visit: &mut Visit<'_>) -> Result<bool> {
        if self.depth() == DEEPEST_LIST {
            return Err(self.error(format!("lists are nested more than {DEEPEST_LIST} deep")));
        }
        let mut has_empty_list = false;
        let count = self.each_item(items, |item| item.each_object(kind, visit).map(|is| has_empty_list |= is))?;
        Ok(has_empty_list || count == 0)
    }
}

impl Objects {
    pub fn add(&mut self, document: &Document<'_>) -> Result<()> {
        self.has_empty_list |= document.each_object("", &mut |document, object| self.add_one(document, object))?;
        Ok(())
    }

    fn add_one(&mut self, document: &Document<'_>, Object { kind, api_version: version }: Object<'_>) -> Result<()> {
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
            "Node" => self.nodes.push(document.parse()?),
            "NodeIdentity" => self.records.push(document.parse()?),
            "" => return Err(document.error("it is not a Kubernetes object; save it with `kubectl get csr -o yaml`")),
            _ => {}
        }
        Ok(())
    }
}
