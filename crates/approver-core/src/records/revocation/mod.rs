//! The list of node names whose writes the API server refuses.
//!
//! It goes by name because whoever has a certificate can encode it anew, and so change its fingerprint.

mod entry;
mod marks;
mod policy;
mod view;

use std::fmt::{self, Debug};

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy as Policy, ValidatingAdmissionPolicyBinding as Binding,
};
use k8s_openapi::api::core::v1::Event;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub(crate) use self::entry::Listed;
pub use self::entry::{Note, Revocation};
pub(crate) use self::view::RevocationView;
use super::Fingerprint;
use crate::NodeName;
use crate::cluster::{self, ApiError, despite_conflicts};
use crate::request::{NODE_USER_PREFIX, NODES_GROUP};

const WRITE: &str = "write the revocation list";
/// On the binding: the uid of the policy that it was last written for.
const POLICY_UID: &str = "kube-approver.io/policy-uid";

/// The revoked names of a cluster, which needs Kubernetes 1.30.
///
/// It acts with its client's rights. The approver's own service account can only read the list.
pub struct RevocationList(Client);

impl Debug for RevocationList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RevocationList").finish_non_exhaustive()
    }
}

impl RevocationList {
    /// The name of the ValidatingAdmissionPolicy that holds the list, and of its binding.
    pub const POLICY: &str = "kube-approver-revoked-nodes";
    /// The name of the ConfigMap of fingerprints in `kube-system`, and of its policy and binding, which an earlier
    /// chart installed. Entries are only ever removed from it.
    pub const NAME: &str = "kube-approver-revoked";

    /// That of this cluster.
    pub fn of(client: &Client) -> Self {
        Self(client.clone())
    }

    /// The revoked names, in order.
    pub async fn entries(&self) -> Result<Vec<Revocation>, ApiError> {
        Ok(self.get().await?.as_ref().map(policy::entries).unwrap_or_default())
    }

    /// Whether the policy and its binding are as they were written, or there is no policy.
    pub async fn is_intact(&self) -> Result<bool, ApiError> {
        let Some(policy) = self.get().await? else { return Ok(true) };
        let binding = self.get::<Binding>().await?.and_then(|binding| binding.spec);
        Ok(policy::is_intact(&policy) && binding == Some(policy::binding_spec()))
    }

    /// Lists these names, all or none, and mends the policy and its binding. Before Kubernetes 1.30 the error
    /// [is not found](ApiError::is_not_found).
    ///
    /// This stops whichever machine has such a name, so look for a [successor](super::NodeIdentity::is_successor_of) first.
    pub async fn add(&self, added: &[Revocation]) -> Result<(), ApiError> {
        if added.is_empty() {
            return Ok(());
        }
        let uid = despite_conflicts(|| async {
            let mut policy = self.get().await?.unwrap_or_default();
            policy::add(&mut policy, added).map_err(|full| ApiError::new(WRITE, Some(413), &full))?;
            Ok(self.put(policy).await?.uid().unwrap_or_default())
        });
        let uid = uid.await?;
        despite_conflicts(|| async {
            let stored: Binding = self.get().await?.unwrap_or_default();
            let mut binding = Binding { spec: Some(policy::binding_spec()), ..stored.clone() };
            binding.annotations_mut().insert(POLICY_UID.to_owned(), uid.clone());
            if binding == stored { Ok(()) } else { self.put(binding).await.map(drop) }
        })
        .await
    }

    /// Lifts a name. Given a machine, it takes only that one off the name's entry, and lifts the name unless others
    /// are left on it. The policy and its binding go with the last name.
    pub async fn remove(&self, node: &NodeName, machine: Option<&str>) -> Result<(), ApiError> {
        despite_conflicts(|| async {
            // Read first. Whoever makes the next policy changes the binding, and so keeps us from deleting it.
            let binding = self.get::<Binding>().await?;
            if let Some(mut policy) = self.get::<Policy>().await? {
                policy::remove(&mut policy, node, machine);
                if !policy::entries(&policy).is_empty() {
                    return self.put(policy).await.map(drop);
                }
                self.delete(&policy).await?;
            }
            match binding {
                Some(binding) => self.delete(&binding).await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Whether the API server refuses a write by `node` as revoked. It tries one as a dry run, which takes the right to
    /// impersonate. With a certificate, the [ConfigMap](Self::NAME) may refuse it too.
    pub async fn refuses(&self, node: &NodeName, certificate: Option<Fingerprint>) -> Result<bool, ApiError> {
        let event = json!({"metadata": {"generateName": "trial-"}, "involvedObject": {"kind": "Node", "name": node}});
        let mut request = http::Request::post(format!("{}?dryRun=All", Event::url_path(&(), Some("default"))))
            .header("Content-Type", "application/json")
            .header("Impersonate-User", format!("{NODE_USER_PREFIX}{node}"))
            .header("Impersonate-Group", NODES_GROUP);
        if let Some(certificate) = certificate {
            let key = Fingerprint::EXTRA.replace('/', "%2F");
            request = request.header(format!("Impersonate-Extra-{key}"), certificate.to_extra());
        }
        let request = request.body(event.to_string().into_bytes()).map_err(kube::core::request::Error::BuildRequest);
        // The API server says only in words which policy refused.
        let is_by = |error: &ApiError, name| error.to_string().contains(&format!("ValidatingAdmissionPolicy '{name}'"));
        match cluster::send(&self.0, cluster::CALL_DEADLINE, "try a write as the node", request).await {
            Ok(()) => Ok(false),
            Err(error) if is_by(&error, Self::POLICY) || (certificate.is_some() && is_by(&error, Self::NAME)) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    async fn get<K: Stored>(&self) -> Result<Option<K>, ApiError> {
        let read = cluster::Objects::of(Api::<K>::all(self.0.clone())).get(Self::POLICY).await?;
        read.transpose().map_err(|why| ApiError::new("read the revocation list", None, &why.to_string()))
    }

    /// One that was deleted since it was read is a conflict too.
    async fn put<K: Stored>(&self, mut object: K) -> Result<K, ApiError> {
        let (api, params) = (Api::<K>::all(self.0.clone()), PostParams::default());
        object.labels_mut().insert("app.kubernetes.io/managed-by".to_owned(), "kube-approver".to_owned());
        if object.meta_mut().name.replace(Self::POLICY.to_owned()).is_none() {
            return cluster::call(WRITE, api.create(&params, &object)).await;
        }
        match cluster::call(WRITE, api.replace(Self::POLICY, &params, &object)).await {
            Err(error) if error.is_not_found() => Err(ApiError::new(WRITE, Some(409), "it keeps being deleted")),
            written => written,
        }
    }

    async fn delete<K: Stored>(&self, read: &K) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: read.uid(), resource_version: read.resource_version() };
        let params = DeleteParams::default().preconditions(unchanged);
        let request = Request::new(K::url_path(&(), None)).delete(Self::POLICY, &params);
        match cluster::send(&self.0, cluster::CALL_DEADLINE, "delete the revocation list", request).await {
            Err(error) if error.is_not_found() => Ok(()),
            deleted => deleted,
        }
    }
}

/// The policy or its binding.
trait Stored: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}

impl Stored for Policy {}
impl Stored for Binding {}
