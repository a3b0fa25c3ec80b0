//! Whether the approver has the RBAC rights that `run` needs.

use std::fmt;
use std::str::FromStr;

use approver_core::cluster::{self, Objects};
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::identity::RevocationList;
use approver_core::{ApiError, Invalid, Signers};
use http::{HeaderMap, HeaderName};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1 as core;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::de::IgnoredAny;

use crate::Config;
use crate::deployed::{DEFAULT_LEASE, Installation};
use crate::finding::Finding;

const CORE: &str = "";
const CERTIFICATES: &str = "certificates.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const OURS: &str = "kube-approver.io";
const COORDINATION: &str = "coordination.k8s.io";

/// A service account. It reads from `NAMESPACE:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    namespace: String,
    name: String,
}

impl FromStr for ServiceAccount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.split_once(':').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        let (namespace, name) = parts.ok_or_else(|| Invalid::new(text, "NAMESPACE:NAME"))?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

/// Whose rights are checked, and for what.
pub(crate) struct Subject<'a> {
    /// `None` for the caller.
    account: Option<ServiceAccount>,
    lease: &'a str,
    lease_namespace: Option<&'a str>,
    pub(super) is_dry_run: bool,
}

impl<'a> Subject<'a> {
    /// What the flags leave open is as it is deployed.
    pub(crate) fn new(
        account: Option<ServiceAccount>,
        lease: Option<&'a str>,
        deployed: Option<&'a Installation>,
    ) -> Self {
        let account_of =
            |it: &Installation| ServiceAccount { namespace: it.namespace.clone(), name: it.service_account().into() };
        let deployed = deployed.filter(|it| account.as_ref().is_none_or(|account| *account == account_of(it)));
        Self {
            account: account.or(deployed.map(account_of)),
            lease: lease.or(deployed.map(|it| it.lease().1)).unwrap_or(DEFAULT_LEASE),
            lease_namespace: deployed.map(|it| it.lease().0),
            is_dry_run: deployed.is_some_and(|it| it.run.dry_run),
        }
    }

    /// `run` works without this right, so that an upgrade of the image alone strands nobody.
    pub(crate) async fn sees_revocations(&self, client: &Client) -> Result<bool, ApiError> {
        let may = |verb| {
            let right = Right::to(verb, ADMISSION, "validatingadmissionpolicies").named(RevocationList::POLICY);
            is_allowed(client, self.account.as_ref(), right)
        };
        Ok(may("list").await? && may("watch").await?)
    }

    /// The headers with which the caller can try a write to a record, if it can: as the approver, or else as itself.
    pub(super) async fn as_record_writer(&self, client: &Client) -> Result<Option<HeaderMap>, ApiError> {
        if let Some(ServiceAccount { namespace, name }) = &self.account
            && let Ok(user) = format!("system:serviceaccount:{namespace}:{name}").parse()
            && is_allowed(client, None, Right::to("impersonate", CORE, "serviceaccounts").named(name).within(namespace))
                .await?
        {
            return Ok(Some(HeaderMap::from_iter([(HeaderName::from_static("impersonate-user"), user)])));
        }
        Ok(is_allowed(client, None, Right::to("create", OURS, "nodeidentities")).await?.then(HeaderMap::new))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.account {
            Some(ServiceAccount { namespace, name }) => write!(f, "the service account {namespace}:{name}"),
            None => f.write_str("this kubeconfig's user"),
        }
    }
}

/// What RBAC is asked about. An empty field is any, or none.
#[derive(Clone, Copy)]
struct Right<'a> {
    verb: &'a str,
    group: &'a str,
    /// With any subresource after a slash.
    resource: &'a str,
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Right<'a> {
    fn to(verb: &'a str, group: &'a str, resource: &'a str) -> Self {
        Self { verb, group, resource, name: "", namespace: "" }
    }

    fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    fn within(self, namespace: &'a str) -> Self {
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

pub(super) async fn check(client: &Client, subject: &Subject<'_>, config: &Config) -> Result<Vec<Finding>, ApiError> {
    let (account, lease) = (subject.account.as_ref(), subject.lease);
    if let Some(ServiceAccount { namespace, name }) = account
        && Objects::<IgnoredAny>::of(Api::<core::ServiceAccount>::namespaced(client.clone(), namespace))
            .get(name)
            .await?
            .is_none()
    {
        let message = format!("there is no service account {name} in the namespace {namespace}");
        return Ok(vec![Finding::problem("rbac", message, "correct its name, or create it")]);
    }
    let home = subject.lease_namespace.or(account.map(|it| &*it.namespace)).unwrap_or(client.default_namespace());
    let mut needed = vec![
        Right::to("list", CERTIFICATES, "certificatesigningrequests"),
        Right::to("watch", CERTIFICATES, "certificatesigningrequests"),
        Right::to("patch", CERTIFICATES, "certificatesigningrequests/approval"),
        Right::to("create", CORE, "events").within("default"),
        Right::to("create", COORDINATION, "leases").within(home),
        Right::to("get", COORDINATION, "leases").named(lease).within(home),
        Right::to("update", COORDINATION, "leases").named(lease).within(home),
    ];
    if config.signers != Signers::Client {
        needed.push(Right::to("approve", CERTIFICATES, "signers").named(SERVING_SIGNER));
    }
    if config.judges_clients() {
        needed.push(Right::to("approve", CERTIFICATES, "signers").named(CLIENT_SIGNER));
    }
    if config.judges_clients() || config.verify_nodes {
        needed.extend(["list", "watch"].map(|verb| Right::to(verb, CORE, "nodes")));
    }
    needed.extend(config.verify_nodes.then(|| Right::to("patch", CORE, "nodes")));
    if config.record_identities {
        needed.push(Right::to("get", CERTIFICATES, "certificatesigningrequests"));
        needed.extend(
            ["get", "list", "watch", "create", "update", "delete"].map(|verb| Right::to(verb, OURS, "nodeidentities")),
        );
    }
    needed.retain(|right| {
        !subject.is_dry_run || (right.group != COORDINATION && matches!(right.verb, "get" | "list" | "watch"))
    });

    let mut findings = Vec::new();
    for right in needed {
        // The API server also takes `approve` on a whole domain of signers.
        if is_allowed(client, account, right).await?
            || (right.verb == "approve" && is_allowed(client, account, right.named("kubernetes.io/*")).await?)
        {
            continue;
        }
        let fix = "grant it, as the chart and deploy/manifests.yaml do";
        findings.push(match right.group {
            COORDINATION => {
                Finding::warning("rbac", format!("{subject} may not {right}, which --leader-election needs"), fix)
            }
            _ => Finding::problem("rbac", format!("{subject} may not {right}"), fix),
        });
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "rbac",
            format!("{subject} has every right that {} needs", if subject.is_dry_run { "a dry run" } else { "run" }),
        ));
    }
    Ok(findings)
}

async fn is_allowed(client: &Client, account: Option<&ServiceAccount>, right: Right<'_>) -> Result<bool, ApiError> {
    let resource_attributes = Some(right.attributes());
    let params = PostParams::default();
    let status = if let Some(ServiceAccount { namespace, name }) = account {
        let user = Some(format!("system:serviceaccount:{namespace}:{name}"));
        let groups = Some(vec![
            "system:authenticated".to_owned(),
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{namespace}"),
        ]);
        let spec = SubjectAccessReviewSpec { resource_attributes, user, groups, ..Default::default() };
        let review = SubjectAccessReview { spec, ..Default::default() };
        cluster::call("review a right", Api::all(client.clone()).create(&params, &review)).await?.status
    } else {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        cluster::call("review a right", Api::all(client.clone()).create(&params, &review)).await?.status
    };
    Ok(status.is_some_and(|status| status.allowed))
}
