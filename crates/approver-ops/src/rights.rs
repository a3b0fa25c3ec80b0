//! Asks the API server what the caller, or a service account, may do.

use std::fmt;
use std::str::FromStr;

use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::{ApiError, Invalid, cluster};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

pub(crate) const CORE: &str = "";
pub(crate) const CERTIFICATES: &str = "certificates.k8s.io";
pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const OURS: &str = "kube-approver.io";
pub(crate) const COORDINATION: &str = "coordination.k8s.io";

/// A service account. It reads from `NAMESPACE:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl FromStr for ServiceAccount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.split_once(':').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        let (namespace, name) = parts.ok_or_else(|| Invalid::new(text, "NAMESPACE:NAME"))?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl ServiceAccount {
    /// Whether it may approve either kind of a kubelet's request.
    pub(crate) async fn may_approve(&self, client: &Client) -> Result<bool, ApiError> {
        let may = |right| is_allowed(client, Some(self), right);
        let write = Right::to("patch", CERTIFICATES, "certificatesigningrequests/approval");
        Ok((may(Right::to_approve(CLIENT_SIGNER)).await? || may(Right::to_approve(SERVING_SIGNER)).await?)
            && may(write).await?)
    }
}

/// What RBAC is asked about. An empty field is any, or none.
#[derive(Clone, Copy)]
pub(crate) struct Right<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    /// With any subresource after a slash.
    resource: &'a str,
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Right<'a> {
    pub(crate) fn to(verb: &'a str, group: &'a str, resource: &'a str) -> Self {
        Self { verb, group, resource, name: "", namespace: "" }
    }

    pub(crate) fn to_approve(signer: &'a str) -> Self {
        Self::to("approve", CERTIFICATES, "signers").named(signer)
    }

    pub(crate) fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    pub(crate) fn within(self, namespace: &'a str) -> Self {
        Self { namespace, ..self }
    }

    fn attributes(self) -> ResourceAttributes {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(self.group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            name: Some(self.name.to_owned()),
            namespace: Some(self.namespace.to_owned()),
            ..Default::default()
        }
    }
}

impl fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        }
        if !self.namespace.is_empty() {
            write!(f, " in the namespace {}", self.namespace)?;
        }
        Ok(())
    }
}

/// For the caller, if there is no `account`.
pub(crate) async fn is_allowed(
    client: &Client,
    account: Option<&ServiceAccount>,
    right: Right<'_>,
) -> Result<bool, ApiError> {
    // The API server also takes `approve` on a whole domain of signers.
    Ok(review(client, account, right).await?
        || (right.verb == "approve" && review(client, account, right.named("kubernetes.io/*")).await?))
}

/// For a node that has no right but those of its group.
pub(crate) async fn may_a_node(client: &Client, right: Right<'_>) -> Result<bool, ApiError> {
    review_user(client, "system:node:-".to_owned(), &["system:nodes"], right).await
}

async fn review(client: &Client, account: Option<&ServiceAccount>, right: Right<'_>) -> Result<bool, ApiError> {
    if let Some(ServiceAccount { namespace, name }) = account {
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        return review_user(client, format!("system:serviceaccount:{namespace}:{name}"), &groups, right).await;
    }
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(right.attributes()), ..Default::default() };
    let (reviews, review) = (Api::all(client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
    let status = cluster::call("review a right", reviews.create(&PostParams::default(), &review)).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}

async fn review_user(client: &Client, user: String, groups: &[&str], right: Right<'_>) -> Result<bool, ApiError> {
    let groups = Some(groups.iter().chain(&["system:authenticated"]).map(ToString::to_string).collect());
    let resource_attributes = Some(right.attributes());
    let spec = SubjectAccessReviewSpec { resource_attributes, user: Some(user), groups, ..Default::default() };
    let (reviews, review) = (Api::all(client.clone()), SubjectAccessReview { spec, ..Default::default() });
    let status = cluster::call("review a right", reviews.create(&PostParams::default(), &review)).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}
