//! The policy flags, and how they lie over the config file.

#[cfg(feature = "aws")]
mod aws;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_core::IpPrefix;
use approver_core::checks::NodeNamePattern;
use approver_core::text::parse_duration;
use approver_core::{Approver, DnsName, Pattern, Signers};
use approver_ops::{Cloud, Config, Policy};
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use futures::future::OptionFuture;
use prometheus_client::registry::Registry;
use tracing::warn;

use crate::connect::TargetArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyArgs {
    /// A config file, or Helm values, as YAML or JSON [default for check, approve, doctor and adopt: the one that is deployed]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) cluster: TargetArgs,

    /// The source of identity; with none, only serving requests are judged [default: aws]
    #[arg(long, value_parser = cloud_parser())]
    cloud: Option<Cloud>,

    /// For Cluster API, the management cluster's kubeconfig [default: the pod's own cluster, then the one that is judged]
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,

    /// The kubelet certificates to judge: both, client or serving [default: both]
    #[arg(long, value_name = "WHICH")]
    signers: Option<Signers>,

    #[cfg(feature = "aws")]
    #[command(flatten)]
    aws: aws::Args,

    /// Further domains under which a node may take its own host name; with --cloud none, the only ones
    #[arg(long, value_delimiter = ',')]
    domains: Vec<DnsName>,

    /// Patterns of node names to leave alone, such as fargate-*
    #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
    ignore_nodes: Vec<Pattern>,

    /// The longest spec.expirationSeconds to accept [default: 367d]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    max_expiration: Option<Duration>,

    /// A regular expression that the whole node name must match
    #[arg(long, value_name = "REGEX")]
    node_name_pattern: Option<NodeNamePattern>,

    /// CIDR prefixes that every IP SAN must be in
    #[arg(long, value_delimiter = ',', value_name = "PREFIXES")]
    ip_prefixes: Vec<IpPrefix>,

    /// CIDR prefixes that several machines share, as behind a NAT: any admitted node may have any address in them
    #[arg(long, value_delimiter = ',', value_name = "PREFIXES")]
    extra_ip_prefixes: Vec<IpPrefix>,

    /// CIDR prefixes to reserve, as the API server's addresses are: a worker gets only those that its source lists
    #[arg(long, value_delimiter = ',', value_name = "PREFIXES")]
    reserved_ip_prefixes: Vec<IpPrefix>,

    /// Require DNS SANs to resolve to the request's addresses
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    resolve_dns: Option<bool>,

    /// Hold requests for pods' addresses and for secondary interfaces
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    primary_addresses_only: Option<bool>,

    /// Tie each certificate to the instance that earned it, in NodeIdentity objects [default: true, where client
    /// requests are judged]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    record_identities: Option<bool>,

    /// Check each Node against the source, give it labels that no kubelet can set, and report one that lies
    /// [default: true, except with --cloud none]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    verify_nodes: Option<bool>,

    /// How long a record is kept after its name has lost its Node or passed on [default: 14d]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    identity_retention: Option<Duration>,
}

impl PolicyArgs {
    /// Whether these say who may join. The other flags only adjust a policy.
    pub(crate) fn is_given(&self) -> bool {
        #[cfg(feature = "aws")]
        if !self.aws.allowed_asgs.is_empty() {
            return true;
        }
        self.config.is_some() || self.cloud == Some(Cloud::None)
    }

    pub(crate) async fn approver(&self, policy: &Policy, registry: &mut Registry) -> Result<Approver> {
        let is_needed = policy.config().may_read_the_judged_cluster() && self.cluster.cluster.is_none();
        let judged = OptionFuture::from(is_needed.then(|| self.cluster.own.deciding_client()));
        policy.approver_in_no_cluster(judged.await.transpose()?.as_ref().map(|(client, _)| client), registry).await
    }

    pub(crate) fn lay_over(&self, config: Config) -> Result<Policy> {
        Ok(Policy::new(self.adjust(config)?)?)
    }

    pub(crate) fn adjust(&self, mut config: Config) -> Result<Config> {
        override_list(&mut config.ignore_nodes, &self.ignore_nodes);
        config.max_expiration = self.max_expiration.or(config.max_expiration);

        config.cloud = self.cloud.unwrap_or(config.cloud);
        config.signers = self.signers.unwrap_or(config.signers);
        config.node_name_pattern = self.node_name_pattern.clone().or(config.node_name_pattern);
        override_list(&mut config.ip_prefixes, &self.ip_prefixes);
        override_list(&mut config.extra_ip_prefixes, &self.extra_ip_prefixes);
        override_list(&mut config.reserved_ip_prefixes, &self.reserved_ip_prefixes);
        config.resolve_dns = self.resolve_dns.unwrap_or(config.resolve_dns);
        config.primary_addresses_only = self.primary_addresses_only.unwrap_or(config.primary_addresses_only);
        config.record_identities = self.record_identities.or(config.record_identities);
        config.verify_nodes = self.verify_nodes.or(config.verify_nodes);
        config.identity_retention = self.identity_retention.or(config.identity_retention);

        if let Some(section) = &mut config.cluster_api {
            section.kubeconfig = self.management_kubeconfig.clone().or(section.kubeconfig.take());
        }
        if !self.domains.is_empty() {
            config.set_domains(self.domains.clone());
        }
        #[cfg(feature = "aws")]
        self.aws.lay_over(&mut config.aws)?;
        Ok(config)
    }
}

pub(crate) fn cloud_parser() -> impl TypedValueParser<Value = Cloud> {
    PossibleValuesParser::new(Cloud::NAMES).try_map(|name| name.parse::<Cloud>())
}

/// Logs what is most likely a mistake.
pub(crate) fn with_warnings(policy: Policy) -> Policy {
    policy.warnings().iter().for_each(|warning| warn!("{warning}"));
    policy
}

fn override_list<T: Clone>(from_file: &mut Vec<T>, from_flag: &[T]) {
    if !from_flag.is_empty() {
        *from_file = from_flag.to_vec();
    }
}
