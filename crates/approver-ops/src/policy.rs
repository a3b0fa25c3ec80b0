//! A valid config, and the approver that it describes.

use std::fmt;
use std::path::PathBuf;

use approver_core::checks::{IpPrefixes, PrimaryAddressesOnly, ReservedIpPrefixes, ResolveDns, SystemResolver};
use approver_core::identity::Records;
use approver_core::source::Place;
use approver_core::{ApiError, Approver};
use kube::Client;
use prometheus_client::registry::Registry;

use crate::sources::{self, Support};
use crate::{Config, Error, bad_input};

/// A [`Config`] that its source of identity can enforce.
pub struct Policy {
    config: Config,
    pub(crate) source: Box<dyn Support>,
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").field("config", &self.config).finish_non_exhaustive()
    }
}

impl Policy {
    /// Validates a config. Nothing is contacted.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        config.aws.domains.append(&mut config.domains);
        if config.record_identities && !config.judges_clients() {
            let flaw = "recordIdentities must see client certificates, which this cloud or signers leaves out";
            return Err(Error::of(bad_input(flaw)));
        }
        Ok(Self { source: sources::of(&config).map_err(Error::of)?, config })
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What is valid, and is most likely a mistake.
    pub fn warnings(&self) -> Vec<String> {
        self.source.warnings()
    }

    /// The approver that asks the configured source, whose metrics go in `registry`. Give it the [records](Self::records).
    ///
    /// Cluster API looks for its Machines in the `judged` cluster, unless it has a kubeconfig or runs in a pod.
    pub async fn approver(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Approver, Error> {
        Ok(self.with_checks(Approver::new(self.source.verifier(judged, registry).await.map_err(Error::of)?)))
    }

    /// The cluster's records, if this policy keeps any.
    pub fn records(&self, client: &Client) -> Option<Records> {
        let records = self.config.record_identities.then(|| Records::of(client))?;
        Some(self.config.identity_retention.into_iter().fold(records, Records::retention))
    }

    /// Gives `approver` those records and the revoked names, as they are now.
    #[doc(hidden)]
    pub async fn with_records(&self, approver: Approver, client: &Client) -> Result<Approver, ApiError> {
        let approver = approver.with_revocations(client).await?;
        let Some(records) = self.records(client) else { return Ok(approver) };
        records.load().await?;
        Ok(approver.record_identities(records))
    }

    /// An approver that has its facts from files, and any notes on those.
    #[doc(hidden)]
    pub fn approver_on(&self, files: &[PathBuf]) -> anyhow::Result<(Approver, Vec<String>)> {
        let (verifier, notes) = self.source.verifier_on(files)?;
        Ok((self.with_checks(Approver::new(verifier)), notes))
    }

    #[doc(hidden)]
    pub fn may_read_the_judged_cluster(&self) -> bool {
        self.source.may_read_the_judged_cluster()
    }

    #[doc(hidden)]
    pub async fn check_credentials(&self) -> anyhow::Result<()> {
        self.source.check_credentials().await
    }

    #[doc(hidden)]
    pub async fn whereabouts(&self) -> Place {
        self.source.whereabouts().await
    }

    #[doc(hidden)]
    pub fn is_machine_id(&self, text: &str) -> bool {
        self.source.is_machine_id(text)
    }

    fn with_checks(&self, approver: Approver) -> Approver {
        let config = &self.config;
        let prefixes = (!config.ip_prefixes.is_empty()).then(|| IpPrefixes::new(config.ip_prefixes.clone()));
        let mut approver = approver.signers(config.signers).ignore_nodes(config.ignore_nodes.clone());
        if let Some(limit) = config.max_expiration {
            approver = approver.max_expiration(limit);
        }
        if let Some(pattern) = &config.node_name_pattern {
            approver = approver.check(pattern.clone());
        }
        if let Some(prefixes) = &prefixes {
            approver = approver.check(prefixes.clone());
        }
        if !config.reserved_ip_prefixes.is_empty() {
            approver = approver.check(ReservedIpPrefixes::new(config.reserved_ip_prefixes.clone()));
        }
        if config.primary_addresses_only {
            approver = approver.check(PrimaryAddressesOnly);
        }
        if config.resolve_dns {
            approver = approver.check(ResolveDns::new(SystemResolver, prefixes));
        }
        approver
    }
}
