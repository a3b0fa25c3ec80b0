//! The objects that shut a workload cluster's gate: whose they are, putting them there, and taking them away.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use approver_cluster_api::ClusterName;
use approver_core::cluster::{SlimCsr, call};
use approver_core::csr::{CLIENT_SIGNER, CertificateSigningRequest, State};
use approver_core::gate::{self, Registration};
use approver_core::{ApiError, text};
use futures::TryStreamExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::input::Input;
use crate::rights::{ADMISSION, RBAC};

/// On all that the fleet makes. Its value is the Cluster's namespace and name.
const OWNER: &str = "kube-approver.io/cluster";
const HELMS: &str = "meta.helm.sh/release-name";
const DELETIONS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
#[display("the {kind} {name}")]
pub(crate) struct Part {
    group: &'static str,
    kind: &'static str,
    name: &'static str,
}

/// It is no part of the gate, and outlasts that.
const CRD: Part =
    Part { group: "apiextensions.k8s.io", kind: "CustomResourceDefinition", name: "nodeidentities.kube-approver.io" };

/// In the order of their making, so that no policy is in force before a node can have a ticket.
const PARTS: [Part; 6] = [
    Part { group: RBAC, kind: "Role", name: Registration::ROLE },
    Part { group: RBAC, kind: "RoleBinding", name: Registration::ROLE },
    Part { group: ADMISSION, kind: "ValidatingAdmissionPolicy", name: gate::Gate::POLICY },
    Part { group: ADMISSION, kind: "ValidatingAdmissionPolicyBinding", name: gate::Gate::POLICY },
    Part { group: ADMISSION, kind: "ValidatingAdmissionPolicy", name: Registration::POLICY },
    Part { group: ADMISSION, kind: "ValidatingAdmissionPolicyBinding", name: Registration::POLICY },
];

impl Part {
    fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, "v1", self.kind))
    }

    fn api(self, client: &Client) -> Api<DynamicObject> {
        match self.group {
            RBAC => Api::namespaced_with(client.clone(), "kube-system", &self.resource()),
            _ => Api::all_with(client.clone(), &self.resource()),
        }
    }

    async fn read(self, client: &Client) -> Result<Option<DynamicObject>, ApiError> {
        match call(&format!("read {self}"), self.api(client).get(self.name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            stored => stored.map(Some),
        }
    }

    async fn delete(self, client: &Client, stored: &DynamicObject) -> Result<(), ApiError> {
        let same = DeleteParams::default().preconditions(Preconditions { uid: stored.uid(), resource_version: None });
        unless_gone(call(&format!("delete {self}"), self.api(client).delete(self.name, &same)).await)
    }
}

fn unless_gone<T>(deleted: Result<T, ApiError>) -> Result<(), ApiError> {
    deleted.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// Whose a cluster's gate is.
#[derive(PartialEq, Eq)]
pub enum Owner {
    Nobody,
    /// A fleet made it, for the Cluster of this name.
    Fleet(String),
    /// Helm, or whoever applied the manifests.
    Another,
}

/// What one cluster has of those objects.
pub struct Gate(Vec<(Part, Option<DynamicObject>)>);

impl Gate {
    pub async fn read(client: &Client) -> Result<Self, ApiError> {
        let mut parts = Vec::new();
        for part in PARTS {
            parts.push((part, part.read(client).await?));
        }
        Ok(Self(parts))
    }

    fn stored(&self) -> impl DoubleEndedIterator<Item = (Part, &DynamicObject)> {
        self.0.iter().filter_map(|(part, stored)| Some((*part, stored.as_ref()?)))
    }

    /// One part that has lost its mark is still the fleet's, so that no edit ends its upkeep.
    pub fn owner(&self) -> Owner {
        let annotation = |key| self.stored().find_map(|(_, it)| it.annotations().get(key));
        match (annotation(HELMS), annotation(OWNER)) {
            (None, Some(cluster)) => Owner::Fleet(text::printable(cluster, 320)),
            _ if self.stored().next().is_none() => Owner::Nobody,
            _ => Owner::Another,
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.stored().count() == PARTS.len()
    }

    /// Gives a cluster back to the built-in approver, which would issue every client request that is held. So those go
    /// first, and this returns how many there were. Call it only for a fleet's gate.
    pub async fn lift(&self, client: &Client) -> Result<usize, ApiError> {
        // The second pass is for those that were filed during a long first one.
        let deleted = delete_held_requests(client).await? + delete_held_requests(client).await?;
        for (part, stored) in self.stored().rev() {
            part.delete(client, stored).await?;
        }
        Ok(deleted)
    }
}

/// One that cannot be read may well be pending.
async fn delete_held_requests(client: &Client) -> Result<usize, ApiError> {
    let held = SlimCsr::of_signer(client, CLIENT_SIGNER).list().try_filter_map(async |read| {
        Ok(match read {
            Ok(SlimCsr(csr)) => (State::of(&csr) == State::Pending).then(|| csr.name_any()),
            Err(unreadable) => Some(unreadable.identity.name),
        })
    });
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<CertificateSigningRequest>(&()));
    let api = &api;
    // As text, since the answer may be the very object that cannot be read.
    let delete = |name: String| async move {
        let request = kube::core::Request::new(api.resource_url()).delete(&name, &DeleteParams::default());
        let answer = async { client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
        unless_gone(call("delete a held request", answer).await)
    };
    held.map_ok(delete).try_buffer_unordered(DELETIONS_AT_ONCE).try_fold(0, async |count, ()| Ok(count + 1)).await
}

/// What the chart has written for each part, less its metadata.
pub struct Manifests(HashMap<Part, Value>);

impl Manifests {
    pub fn load(path: &Path) -> Result<Self> {
        let (input, mut found) = (Input::read(path)?, HashMap::new());
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(&input.text).map_err(|error| input.yaml_error(&error))?;
        for document in documents {
            let is_it = |part: &Part| document["kind"] == part.kind && document["metadata"]["name"] == part.name;
            let part = PARTS.into_iter().chain([CRD]).find(is_it);
            let part =
                part.ok_or_else(|| input.error("it has an object that is no part of a gate; use the chart's file"))?;
            let content =
                ["spec", "roleRef", "subjects"].into_iter().filter_map(|key| Some((key, document.get(key)?.clone())));
            found.insert(part, content.collect());
        }
        match PARTS.into_iter().find(|part| !found.contains_key(part)) {
            Some(part) => Err(input.error(format!("it lacks {part}; use the chart's file"))),
            None => Ok(Self(found)),
        }
    }
}

/// Makes one cluster's objects what the manifests say.
pub(crate) struct Mason<'a> {
    client: &'a Client,
    manifests: &'a Manifests,
    cluster: String,
    /// The version in which each part was last known to be right.
    sound: HashMap<Part, Option<String>>,
}

impl<'a> Mason<'a> {
    pub(crate) fn new(client: &'a Client, manifests: &'a Manifests, cluster: &ClusterName) -> Self {
        Self { client, manifests, cluster: cluster.to_string(), sound: HashMap::new() }
    }

    /// Returns the parts that were missing or had been changed. Call it only for a gate that is nobody else's.
    pub(crate) async fn mend(&mut self, gate: Gate) -> Result<Vec<Part>, ApiError> {
        let mut mended = Vec::new();
        for (part, stored) in gate.0 {
            mended.extend(self.put(part, stored).await?.then_some(part));
        }
        mended.extend(self.define_records().await?.then_some(CRD));
        Ok(mended)
    }

    /// A CRD that something else has made is left to it.
    pub(crate) async fn define_records(&mut self) -> Result<bool, ApiError> {
        match CRD.read(self.client).await? {
            Some(stored) if !stored.annotations().contains_key(OWNER) => Ok(false),
            stored => self.put(CRD, stored).await,
        }
    }

    /// The API server fills in defaults, so only it can tell whether a write changes anything.
    async fn put(&mut self, part: Part, stored: Option<DynamicObject>) -> Result<bool, ApiError> {
        let version = stored.as_ref().and_then(ResourceExt::resource_version);
        let Some(content) =
            self.manifests.0.get(&part).filter(|_| version.is_none() || self.sound.get(&part) != Some(&version))
        else {
            return Ok(false);
        };
        let with_content = |mut object: DynamicObject| {
            object.annotations_mut().insert(OWNER.to_owned(), self.cluster.clone());
            content.as_object().into_iter().flatten().for_each(|(key, value)| object.data[key] = value.clone());
            object
        };
        let (api, action, params) = (part.api(self.client), format!("write {part}"), PostParams::default());
        let new = with_content(DynamicObject::new(part.name, &part.resource()).data(Value::Object(Default::default())));
        let written = match stored.map(|stored| (with_content(stored.clone()), stored)) {
            Some((wanted, stored)) if wanted == stored => stored,
            // Its roleRef cannot be changed.
            Some((wanted, stored)) if wanted.data["roleRef"] != stored.data["roleRef"] => {
                part.delete(self.client, &stored).await?;
                call(&action, api.create(&params, &new)).await?
            }
            Some((wanted, _)) => call(&action, api.replace(part.name, &params, &wanted)).await?,
            None => call(&action, api.create(&params, &new)).await?,
        };
        self.sound.insert(part, written.resource_version());
        Ok(written.resource_version() != version)
    }
}
