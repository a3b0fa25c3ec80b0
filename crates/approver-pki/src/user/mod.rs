//! Kubeconfigs for people, from the cluster's own signer. A certificate cannot be revoked.

mod controller;
mod kubeconfig;
mod resource;
#[cfg(test)]
mod schedule;

use std::collections::BTreeSet;
use std::time::Duration;

use approver_core::cluster;
use approver_core::csr::{self, CertificateSigningRequest, State};
use approver_core::text::{printable, quote};
use der::oid::db::rfc4519;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use rcgen::KeyPair;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::info;

pub(crate) use self::controller::Issuer;
pub use self::controller::UserLimits;
pub use self::kubeconfig::{Credential, Endpoint};
pub use self::resource::{UserCredential, UserCredentialSpec, UserCredentialStatus};
use crate::certificate::to_pem;
use crate::context::Context;
use crate::subject::Subject;
use crate::{Certificate, Error};

const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The shortest lifetime that the API server accepts.
pub const MIN_TTL: Duration = Duration::from_mins(10);

/// A user and groups that are not reserved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Person {
    user: String,
    groups: BTreeSet<String>,
}

impl Person {
    /// Refuses `system:` names and `kubeadm:cluster-admins`. The API server itself stops only
    /// `system:masters`.
    pub fn new(user: &str, groups: impl IntoIterator<Item: Into<String>>) -> Result<Self, Error> {
        let person = Self { user: user.to_owned(), groups: groups.into_iter().map(Into::into).collect() };
        person.check(check_unreserved, check_unreserved)?;
        Ok(person)
    }

    /// Applies one rule to the user, and another to each group. A rule's error completes "the user …".
    fn check(
        &self,
        user_rule: impl Fn(&str) -> Result<(), &'static str>,
        group_rule: impl Fn(&str) -> Result<(), &'static str>,
    ) -> Result<(), Error> {
        let refuse = |reason, noun, name, why| Error::refusal(reason, format!("the {noun} {} {why}", quote(name)));
        user_rule(&self.user).map_err(|why| refuse("ForbiddenUser", "user", &self.user, why))?;
        for group in &self.groups {
            group_rule(group).map_err(|why| refuse("ForbiddenGroup", "group", group, why))?;
        }
        Ok(())
    }

    fn subject(&self) -> Result<Subject, Error> {
        Subject::new(
            self.groups.iter().map(|group| (rfc4519::O, group.as_str())).chain([(rfc4519::CN, self.user.as_str())]),
        )
    }
}

fn check_unreserved(name: &str) -> Result<(), &'static str> {
    let folded = name.to_lowercase();
    if folded.starts_with("system:") || folded == "kubeadm:cluster-admins" {
        Err("is reserved")
    } else if name.is_empty() || name.len() > 256 || name.trim() != name || name.contains(char::is_control) {
        Err("is empty, too long, padded with spaces or has a control character")
    } else {
        Ok(())
    }
}

/// Makes a key, files a CSR, approves it, waits up to `patience` for the certificate, checks it and
/// deletes the CSR, all with the rights of `client`. The signer may grant less than `ttl`.
pub async fn issue(client: &Client, person: &Person, ttl: Duration, patience: Duration) -> Result<Credential, Error> {
    let metadata = ObjectMeta { generate_name: Some("user-".to_owned()), ..Default::default() };
    issue_as(metadata, &Context::new(client.clone()), person, ttl, patience).await
}

async fn issue_as(
    metadata: ObjectMeta,
    context: &Context,
    person: &Person,
    ttl: Duration,
    patience: Duration,
) -> Result<Credential, Error> {
    let seconds = i32::try_from(ttl.as_secs()).ok().filter(|_| ttl >= MIN_TTL);
    let seconds =
        seconds.ok_or_else(|| Error::refusal("ForbiddenTtl", "the lifetime must be from 10 minutes to 68 years"))?;
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let subject = person.subject()?;
    let mut csr = CertificateSigningRequest {
        metadata,
        ..csr::new(SIGNER, to_pem("CERTIFICATE REQUEST", &subject.request(&key, None)?))
    };
    csr.spec.expiration_seconds = Some(seconds);

    // Only the object that the server returns for our own call is ever approved.
    let csrs = Api::<CertificateSigningRequest>::all(context.client.clone());
    context.check_leading()?;
    let filed = cluster::call("file the CSR", csrs.create(&PostParams::default(), &csr)).await?;
    let certified = async {
        context.check_leading()?;
        approve(&csrs, &filed).await?;
        timeout(patience, wait_for_certificate(&csrs, &filed.name_any())).await.map_err(|_| {
            let message = format!(
                "the CSR was approved, but not issued in {} s: \
                 the cluster's signer is down or, as on EKS, does not sign {SIGNER}",
                patience.as_secs()
            );
            Error::passing(Error::TIMED_OUT, message)
        })?
    };
    let chain = certified.await;
    // The API server deletes it within a day in any case, and the controller sweeps sooner.
    _ = delete(context, &filed).await;

    let credential = Credential::new(&person.user, chain?, key)
        .ok_or_else(|| Error::passing("BadCertificate", "the issued certificate is for another key"))?;
    let (user, groups) = (printable(&person.user, 1024), json!(person.groups));
    info!(user, %groups, serial = credential.serial(), not_after = %credential.not_after(), "issued");
    credential.check(&subject, context.now())?;
    Ok(credential)
}

/// The uid and the version keep the approval from going to whatever has this name by now.
async fn approve(csrs: &Api<CertificateSigningRequest>, filed: &CertificateSigningRequest) -> Result<(), Error> {
    let present = |field: Option<String>| field.filter(|value| !value.is_empty());
    let (Some(uid), Some(version)) = (present(filed.uid()), present(filed.resource_version())) else {
        return Err(Error::passing("Unavailable", "could not approve the CSR: it has no uid or resourceVersion"));
    };
    let message = "kube-approver: filed by this process, for a key that it holds";
    let approval = Patch::Merge(json!({
        "metadata": {"uid": uid, "resourceVersion": version},
        "status": {"conditions": [{"type": "Approved", "status": "True", "reason": "AutoApproved", "message": message}]},
    }));
    cluster::call("approve the CSR", csrs.patch_approval(&filed.name_any(), &PatchParams::default(), &approval))
        .await?;
    Ok(())
}

async fn wait_for_certificate(csrs: &Api<CertificateSigningRequest>, name: &str) -> Result<Vec<Certificate>, Error> {
    loop {
        match cluster::call("read the CSR", csrs.get(name)).await {
            Ok(csr) => match State::of(&csr) {
                State::Issued => return Certificate::from_pem(csr::certificate(&csr).unwrap_or_default()),
                state @ (State::Denied | State::Failed) => {
                    return Err(Error::passing("NotIssued", format!("the CSR is {state}: {}", csr::refusal(&csr))));
                }
                State::Pending | State::Approved => {}
            },
            Err(error) if error.is_refusal() || error.is_not_found() => return Err(error.into()),
            Err(_) => {}
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn delete(context: &Context, csr: &CertificateSigningRequest) -> Result<(), Error> {
    context.check_leading()?;
    let csrs = Api::<CertificateSigningRequest>::all(context.client.clone());
    let exactly = DeleteParams::default().preconditions(Preconditions { uid: csr.uid(), resource_version: None });
    Ok(cluster::call("delete the CSR", csrs.delete_opt(&csr.name_any(), &exactly)).await.map(drop)?)
}

#[tokio::test]
async fn a_csr_is_not_approved_by_its_name_alone() {
    use fakes::api_server::{ApiServer, CSRS};

    let api = ApiServer::default();
    let stored =
        api.store().put(CSRS, json!({"metadata": {"name": "a", "uid": "u"}, "spec": csr::new(SIGNER, "").spec}));
    for (blank, writes) in [("uid", 0), ("resourceVersion", 0), ("generateName", 1)] {
        let mut filed = stored.clone();
        filed["metadata"][blank] = "".into();
        let approved = approve(&Api::all(api.client()), &serde_json::from_value(filed).unwrap()).await;
        assert_eq!((approved.is_ok(), api.take_calls("patch", CSRS)), (writes == 1, writes), "{blank}");
    }
}
