//! Whether the approver has the RBAC rights that `run` needs.

use std::fmt;

use approver_core::cluster::Objects;
use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::identity::RevocationList;
use approver_core::{ApiError, Signers};
use http::{HeaderMap, HeaderName};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client};
use serde::de::IgnoredAny;

use crate::deployed::{DEFAULT_LEASE, Installation};
use crate::finding::Finding;
use crate::rights::{ADMISSION, CERTIFICATES, COORDINATION, CORE, OURS, Right, ServiceAccount, is_allowed};
use crate::{Cloud, Config};

const GRANT_IT: &str = "grant it, or upgrade the chart or the manifests, which do";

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
        let deployed = deployed.filter(|it| account.as_ref().is_none_or(|account| *account == it.account));
        Self {
            account: account.or(deployed.map(|it| it.account.clone())),
            lease: lease.or(deployed.map(|it| it.lease().1)).unwrap_or(DEFAULT_LEASE),
            lease_namespace: deployed.map(|it| it.lease().0),
            is_dry_run: deployed.is_some_and(|it| it.run.dry_run),
        }
    }

    /// A problem for each of these that it does not have.
    pub(super) async fn lacks(
        &self,
        client: &Client,
        needed: impl IntoIterator<Item = Right<'_>>,
    ) -> Result<Vec<Finding>, ApiError> {
        let mut findings = Vec::new();
        for right in needed {
            if !is_allowed(client, self.account.as_ref(), right).await? {
                findings.push(Finding::problem("rbac", format!("{self} may not {right}"), GRANT_IT));
            }
        }
        Ok(findings)
    }

    /// `run` works without this right, but then holds only the revoked instances that have records.
    pub(crate) async fn sees_revocations(&self, client: &Client) -> Result<bool, ApiError> {
        let may = |verb| {
            let right = Right::to(verb, ADMISSION, "validatingadmissionpolicies").named(RevocationList::POLICY);
            is_allowed(client, self.account.as_ref(), right)
        };
        Ok(may("list").await? && may("watch").await?)
    }

    /// For a cluster that has no CRD for the records, which `run` then creates.
    pub(super) async fn check_may_define(&self, client: &Client) -> Result<Vec<Finding>, ApiError> {
        let right = Right::to("create", "apiextensions.k8s.io", "customresourcedefinitions");
        let message = format!("the cluster has no CRD for NodeIdentity, and {self} may not create it");
        let problem = Finding::problem("identity", message, "upgrade the chart or the manifests, which add it");
        Ok(Vec::from_iter((!is_allowed(client, self.account.as_ref(), right).await?).then_some(problem)))
    }

    pub(super) async fn may_write_records(&self, client: &Client) -> Result<bool, ApiError> {
        is_allowed(client, self.account.as_ref(), Right::to("create", OURS, "nodeidentities")).await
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
        Right::to("list", CORE, "nodes"),
    ];
    let to_lead = [
        Right::to("create", COORDINATION, "leases").within(home),
        Right::to("get", COORDINATION, "leases").named(lease).within(home),
        Right::to("update", COORDINATION, "leases").named(lease).within(home),
    ];
    if config.signers != Signers::Client {
        needed.extend([
            Right::to_approve(SERVING_SIGNER),
            Right::to("list", "networking.k8s.io", "servicecidrs"),
            Right::to("list", "discovery.k8s.io", "endpointslices").within("default"),
            Right::to("get", CORE, "services").named("kubernetes").within("default"),
            Right::to("get", CORE, "configmaps").named("cluster-info").within("kube-public"),
        ]);
    }
    if config.judges_clients() {
        needed.push(Right::to_approve(CLIENT_SIGNER));
    }
    if config.judges_clients() || config.verifies_nodes() || config.cloud == Cloud::None {
        needed.push(Right::to("watch", CORE, "nodes"));
    }
    if config.verifies_nodes() {
        let on_leases = |verb| Right::to(verb, COORDINATION, "leases").within("kube-system");
        needed.extend([Right::to("patch", CORE, "nodes"), on_leases("create")]);
        needed.extend(["get", "update"].map(|verb| on_leases(verb).named("kube-approver-labels")));
    }
    if config.records_identities() {
        needed.push(Right::to("get", CERTIFICATES, "certificatesigningrequests"));
        needed.extend(
            ["get", "list", "watch", "create", "update", "delete"].map(|verb| Right::to(verb, OURS, "nodeidentities")),
        );
    }
    needed.retain(|right| {
        !subject.is_dry_run || (right.group != COORDINATION && matches!(right.verb, "get" | "list" | "watch"))
    });

    let mut findings = subject.lacks(client, needed).await?;
    for right in to_lead.into_iter().filter(|_| !subject.is_dry_run) {
        if !is_allowed(client, account, right).await? {
            findings.push(Finding::warning(
                "rbac",
                format!("{subject} may not {right}, which --leader-election needs"),
                GRANT_IT,
            ));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "rbac",
            format!("{subject} has every right that {} needs", if subject.is_dry_run { "a dry run" } else { "run" }),
        ));
    }
    Ok(findings)
}
