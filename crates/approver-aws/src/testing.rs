//! A fake cloud: instances to fill a [`StaticInventory`] with, and faults to put in it.
//!
//! These helpers panic on a malformed id or address, as test helpers should.

use std::net::IpAddr;

use approver_core::testing::Csr;
use approver_core::text::first_label;
use approver_core::{San, Unavailable, csr};
use jiff::Timestamp;

use crate::attestation::{DATE_FORMAT, FIXED};
use crate::{Account, Attestation, Instance, Membership, Region, StaticInventory};

/// The account that owns every [`instance`].
pub const ACCOUNT: &str = "123456789012";

/// An instance in us-east-1 that has just started, is running, and is in no group.
pub fn instance(id: &str, private_ip: &str) -> Instance {
    let ip: IpAddr = private_ip.parse().expect("an IP address");
    Instance {
        vpc_id: Some("vpc-0aaa1111".to_owned()),
        launch_time: Some(Timestamp::now()),
        private_ip: Some(ip),
        private_dns_name: Some(format!("ip-{}.ec2.internal", private_ip.replace(['.', ':'], "-"))),
        ..Instance::new(id.parse().expect("an instance id"), ACCOUNT, "running")
    }
}

/// A bootstrap request for `node`, filed with the per-instance token of the instance `id`.
pub fn bootstrap_by(id: &str, node: &str) -> Csr {
    Csr::bootstrap(node).group(&format!("system:bootstrappers:instance:{id}"))
}

impl Instance {
    /// Puts it in a group, as `InService`.
    #[must_use]
    pub fn in_group(self, name: &str) -> Self {
        Self { group: Some(Membership::new(name, "InService")), ..self }
    }

    /// Moves it to the account with this id.
    #[must_use]
    pub fn in_account(self, id: &str) -> Self {
        Self { account: id.to_owned(), ..self }
    }

    /// Moves it to a region, whose domain its private DNS name takes.
    #[must_use]
    pub fn in_region(self, region: &str) -> Self {
        let region: Region = region.parse().expect("a region");
        let rename = |name: &str| format!("{}.{}", first_label(name), region.internal_domain());
        Self { private_dns_name: self.private_dns_name.as_deref().map(rename), region: Some(region), ..self }
    }

    /// Sets its lifecycle state in the group that it is in.
    #[must_use]
    pub fn with_lifecycle(mut self, lifecycle: &str) -> Self {
        lifecycle.clone_into(&mut self.group.as_mut().expect("a group").lifecycle);
        self
    }

    /// Gives one of its interfaces more names and addresses.
    #[must_use]
    pub fn with_sans<'a>(mut self, sans: impl IntoIterator<Item = &'a str>) -> Self {
        self.interface_sans.extend(sans.into_iter().map(San::parse));
        self
    }

    /// Changes anything else about it.
    #[must_use]
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

impl StaticInventory {
    /// Attaches a proof for `cluster_id`, dated now, that this fake's STS will attribute to `arn`.
    pub fn attest(&self, csr: Csr, arn: &str, cluster_id: &str) -> Csr {
        let (now, mut cloud) = (Timestamp::now(), self.0.lock());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(FIXED)
            .append_pair("X-Amz-Credential", "fake")
            .append_pair("X-Amz-Date", &now.strftime(DATE_FORMAT).to_string())
            .append_pair("X-Amz-Expires", "900")
            .append_pair("X-Amz-Signature", &cloud.signers.len().to_string())
            .finish();
        let hash = csr::sha256(&csr.clone().build()).expect("a PEM request");
        let attestation = Attestation::parse(&query, &cluster_id.parse().expect("a cluster id"), &hash);
        cloud.signers.insert(attestation.expect("a well-formed proof"), arn.to_owned());
        csr.annotation(Attestation::ANNOTATION, &query)
    }

    /// Fails every look-up with this message, until [`recover`](Self::recover).
    pub fn fail(&self, message: &str) {
        self.0.lock().fault = Some(Unavailable::new(message));
    }

    /// The same for the look-ups in one of the policy's accounts.
    pub fn fail_in(&self, account: &Account, message: &str) {
        self.0.lock().account_faults.push((account.clone(), Unavailable::new(message)));
    }

    /// Ends every fault.
    pub fn recover(&self) {
        let mut cloud = self.0.lock();
        (cloud.fault, cloud.account_faults) = (None, Vec::new());
    }

    /// How many look-ups it has been asked for.
    pub fn lookups(&self) -> usize {
        self.0.lock().lookups
    }
}
