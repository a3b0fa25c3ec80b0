//! The policy flags, and the approver that they and the config file describe.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_aws::{Allow, AwsVerifier, ClusterId, Inventory, PolicyError, Region, Role, SdkInventory, VpcId};
use approver_core::checks::{
    IpPrefix, IpPrefixes, NodeNamePattern, PrimaryAddressesOnly, ReservedIpPrefixes, ResolveDns, SystemResolver,
};
use approver_core::identity::Records;
use approver_core::text::parse_duration;
use approver_core::{ApiError, Approver, DnsName, NoCloud, Pattern, Signers};
use aws_config::SdkConfig;
use clap::builder::BoolishValueParser;
use kube::Client;
use prometheus_client::registry::Registry;
use tracing::warn;

use crate::config::{Cloud, Config};
use crate::connect::{self, ClusterArgs};
use crate::exit::bad_input;

#[derive(clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyArgs {
    /// A YAML or JSON config file [default for check, approve, doctor and adopt: the one that is deployed]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) cluster: ClusterArgs,

    /// The source of identity; with none, only serving requests are judged [default: aws]
    #[arg(long, value_enum)]
    cloud: Option<Cloud>,

    /// The kubelet certificates to judge: both, client or serving [default: both]
    #[arg(long, value_name = "WHICH")]
    signers: Option<Signers>,

    /// The AWS region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[arg(long, visible_alias = "region-name")]
    region: Option<Region>,

    /// Exact names of Auto Scaling groups whose instances may join, beside the file's allow list
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    allowed_asgs: Vec<String>,

    /// Let the groups of --allowed-asgs join on a shared bootstrap token, soon after launch
    #[arg(long)]
    allow_shared_token: bool,

    /// How long after launch a shared token is good [default: 1h]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    launch_window: Option<Duration>,

    /// Consider only instances in these VPCs
    #[arg(long, value_delimiter = ',', value_name = "IDS")]
    vpc_ids: Vec<VpcId>,

    /// Further domains under which a node may take its own host name
    #[arg(long, value_delimiter = ',')]
    domains: Vec<DnsName>,

    /// IAM roles whose sessions prove an instance; each must trust only EC2
    #[arg(long, value_delimiter = ',', value_name = "ARNS")]
    node_roles: Vec<Role>,

    /// Accept attestations that `join` made for this id; needs --node-roles
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,

    /// Patterns of node names to leave alone, such as fargate-*
    #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
    ignore_nodes: Vec<Pattern>,

    /// The longest spec.expirationSeconds to accept [default: 367d]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    max_expiration: Option<Duration>,

    /// An instance tag whose value the instance may take as its node name
    #[arg(long, value_name = "KEY")]
    node_name_tag: Option<String>,

    /// A regular expression that the whole node name must match
    #[arg(long, value_name = "REGEX")]
    node_name_pattern: Option<NodeNamePattern>,

    /// CIDR prefixes that every IP SAN must be in
    #[arg(long, value_delimiter = ',', value_name = "PREFIXES")]
    ip_prefixes: Vec<IpPrefix>,

    /// CIDR prefixes, such as the API server's, in which a node gets only the addresses that its cloud lists for it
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

    /// Tie each certificate to the instance that earned it, in NodeIdentity objects
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    record_identities: Option<bool>,

    /// How long a record is kept after its name has lost its Node or passed on [default: 14d]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    identity_retention: Option<Duration>,
}

impl PolicyArgs {
    /// Whether these say who may join. The other flags only adjust a policy.
    pub(crate) fn is_given(&self) -> bool {
        self.config.is_some() || !self.allowed_asgs.is_empty() || self.cloud == Some(Cloud::None)
    }

    /// The config file with the flags laid over it. Nothing is contacted.
    pub(crate) fn resolve(&self) -> Result<Policy> {
        self.lay_over(crate::config::load(self.config.as_deref())?).map(Policy::with_warnings)
    }

    pub(crate) fn lay_over(&self, mut config: Config) -> Result<Policy> {
        override_list(&mut config.ignore_nodes, &self.ignore_nodes);
        config.max_expiration = self.max_expiration.or(config.max_expiration);

        config.cloud = self.cloud.unwrap_or(config.cloud);
        config.signers = self.signers.unwrap_or(config.signers);
        config.node_name_pattern = self.node_name_pattern.clone().or(config.node_name_pattern);
        override_list(&mut config.ip_prefixes, &self.ip_prefixes);
        override_list(&mut config.reserved_ip_prefixes, &self.reserved_ip_prefixes);
        config.resolve_dns = self.resolve_dns.unwrap_or(config.resolve_dns);
        config.primary_addresses_only = self.primary_addresses_only.unwrap_or(config.primary_addresses_only);
        config.record_identities = self.record_identities.unwrap_or(config.record_identities);
        config.identity_retention = self.identity_retention.or(config.identity_retention);

        let aws = &mut config.aws;
        aws.domains.append(&mut config.domains);
        aws.node_name_tag = self.node_name_tag.clone().or(aws.node_name_tag.take());
        aws.region = self.region.clone().or(aws.region.take());
        aws.cluster_id = self.cluster_id.clone().or(aws.cluster_id.take());
        aws.launch_window = self.launch_window.unwrap_or(aws.launch_window);
        override_list(&mut aws.vpc_ids, &self.vpc_ids);
        override_list(&mut aws.domains, &self.domains);
        override_list(&mut aws.node_roles, &self.node_roles);
        if self.allow_shared_token && self.allowed_asgs.is_empty() {
            return Err(bad_input("--allow-shared-token applies to the groups of --allowed-asgs, and there are none"));
        }
        aws.allow.extend(self.allowed_asgs.iter().map(|name| {
            let mut entry = Allow::asg(name.trim());
            entry.allow_shared_token = self.allow_shared_token;
            entry
        }));
        validate(&config)?;
        Ok(Policy { config, sdk: None })
    }
}

fn validate(config: &Config) -> Result<()> {
    if config.record_identities && !config.judges_clients() {
        return Err(bad_input("recordIdentities must see client certificates, which this cloud or signers leaves out"));
    }
    match config.cloud {
        Cloud::Aws => config.aws.validate().map_err(|error| match error {
            PolicyError::NothingAllowed => bad_input(format!("{error}, or give --allowed-asgs")),
            PolicyError::AttestationNeedsRoles => bad_input(format!("{error} (--cluster-id and --node-roles)")),
            _ => bad_input(error),
        }),
        Cloud::None if config.node_name_pattern.is_none() || config.ip_prefixes.is_empty() => {
            Err(bad_input("--cloud none needs --node-name-pattern and --ip-prefixes"))
        }
        Cloud::None if !config.aws.allow.is_empty() || config.primary_addresses_only => {
            Err(bad_input("--cloud none cannot enforce allowed groups or --primary-addresses-only"))
        }
        Cloud::None if config.signers == Signers::Client => {
            Err(bad_input("--cloud none cannot verify client certificates"))
        }
        Cloud::None => Ok(()),
    }
}

fn override_list<T: Clone>(from_file: &mut Vec<T>, from_flag: &[T]) {
    if !from_flag.is_empty() {
        *from_file = from_flag.to_vec();
    }
}

/// A config that has been validated.
pub(crate) struct Policy {
    pub(crate) config: Config,
    sdk: Option<SdkConfig>,
}

impl Policy {
    /// Logs what is most likely a mistake.
    pub(crate) fn with_warnings(self) -> Self {
        self.config.aws.warnings().iter().for_each(|warning| warn!("{warning}"));
        self
    }

    /// Loads the AWS settings from their standard chain, and adopts their region.
    pub(crate) async fn sdk(&mut self) -> Result<SdkConfig> {
        if let Some(sdk) = &self.sdk {
            return Ok(sdk.clone());
        }
        let (sdk, region) = connect::aws(self.config.aws.region.as_ref()).await?;
        self.config.aws.region = Some(region);
        Ok(self.sdk.insert(sdk).clone())
    }

    /// The approver that asks the configured cloud.
    pub(crate) async fn approver(&mut self, registry: &mut Registry) -> Result<Approver> {
        match self.config.cloud {
            Cloud::Aws => {
                let inventory = SdkInventory::new(&self.sdk().await?, &self.config.aws);
                self.approver_on(inventory.metrics(registry))
            }
            Cloud::None => Ok(self.with_checks(Approver::new(NoCloud::new(self.config.aws.domains.clone())))),
        }
    }

    /// The cluster's records, if this policy keeps any.
    pub(crate) fn records(&self, client: &Client) -> Option<Records> {
        let records = self.config.record_identities.then(|| Records::of(client))?;
        Some(self.config.identity_retention.into_iter().fold(records, Records::retention))
    }

    /// Gives `approver` those records and the revoked names, as they are now.
    pub(crate) async fn with_records(&self, approver: Approver, client: &Client) -> Result<Approver, ApiError> {
        let approver = approver.with_revocations(client).await?;
        let Some(records) = self.records(client) else { return Ok(approver) };
        records.load().await?;
        Ok(approver.record_identities(records))
    }

    /// An approver with other facts about AWS.
    pub(crate) fn approver_on(&self, inventory: impl Inventory + 'static) -> Result<Approver> {
        let verifier = AwsVerifier::new(self.config.aws.clone(), inventory).map_err(bad_input)?;
        Ok(self.with_checks(Approver::new(verifier)))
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
