//! The flags of `kubeadm join`, so that one line serves both commands.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use approver_ops::join::{Bootstrap, Endpoint, Pin, Token};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

use crate::variables;

#[derive(clap::Args)]
pub(super) struct KubeadmFlags {
    /// The API server, as `kubeadm join` takes it
    #[arg(value_name = "HOST:PORT", conflicts_with_all = ["kubeadm_config", "bootstrap_kubeconfig", "context"])]
    endpoint: Option<Endpoint>,

    /// The bootstrap token, with which to find the cluster and to ask
    #[arg(long, requires = "cluster")]
    token: Option<String>,

    /// With HOST:PORT, the hash of the CA's public key
    #[arg(long, requires = "cluster", value_delimiter = ',', value_name = "sha256:HEX")]
    discovery_token_ca_cert_hash: Vec<Pin>,

    /// With HOST:PORT, a token only for finding the cluster
    #[arg(long, requires = "cluster", value_name = "TOKEN")]
    discovery_token: Option<String>,

    /// A token only for asking
    #[arg(long, requires = "cluster", value_name = "TOKEN")]
    tls_bootstrap_token: Option<String>,

    /// Instead of HOST:PORT, a kubeconfig that names the cluster
    #[arg(long, value_name = "FILE|URL", conflicts_with_all = ["kubeadm_config", "bootstrap_kubeconfig", "context"])]
    discovery_file: Option<PathBuf>,

    #[command(flatten)]
    pub(super) others: Others,
}

impl KubeadmFlags {
    /// The group of the flags that say where the cluster is.
    pub(super) fn cluster() -> clap::ArgGroup {
        clap::ArgGroup::new("cluster").args(["endpoint", "discovery_file"]).multiple(true)
    }

    /// The cluster and the tokens, with kubeadm's precedence, if these flags give them.
    pub(super) fn bootstrap(&self) -> Result<Option<Bootstrap>> {
        let token = |own: &Option<String>| {
            let given = [own, &self.token].into_iter().flatten().find(|text| !text.is_empty());
            given.map(|text| text.parse::<Token>()).transpose()
        };
        let asking = token(&self.tls_bootstrap_token)?;
        if let Some(path) = self.discovery_file.as_ref().filter(|path| !path.as_os_str().is_empty()) {
            return Ok(Some(Bootstrap::discovery_file(path, asking)?));
        }
        let Some(endpoint) = self.endpoint.clone() else { return Ok(None) };
        let finding = token(&self.discovery_token)?.context("HOST:PORT needs --token")?;
        let pins = self.discovery_token_ca_cert_hash.clone();
        ensure!(
            !pins.is_empty(),
            "HOST:PORT needs --discovery-token-ca-cert-hash, as join never skips the check of the CA"
        );
        Ok(Some(Bootstrap::discovery(endpoint, pins, finding, asking)))
    }
}

/// The rest. They read no variables, as one such as `KUBE_APPROVER_DRY_RUN` is meant for another command.
pub(super) struct Others {
    pub(super) is_dry_run: bool,
    pub(super) rootfs: Option<PathBuf>,
}

const SWITCHES: [&str; 3] = ["dry-run", "control-plane", "discovery-token-unsafe-skip-ca-verification"];
const WITH_VALUES: [&str; 10] = [
    "rootfs",
    "apiserver-advertise-address",
    "apiserver-bind-port",
    "certificate-key",
    "cri-socket",
    "ignore-preflight-errors",
    "patches",
    "skip-phases",
    "v",
    "vmodule",
];

impl clap::Args for Others {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).hide(true).help_heading(variables::BORROWED);
        let switch = |name: &'static str| {
            let optional = flag(name).num_args(0..=1).require_equals(true).default_missing_value("true");
            optional.action(ArgAction::Set).value_parser(BoolishValueParser::new())
        };
        let with_value = |name: &'static str| flag(name).short((name == "v").then_some('v'));
        command.args(SWITCHES.map(switch)).args(WITH_VALUES.map(with_value))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Others {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            is_dry_run: matches.get_one("dry-run") == Some(&true),
            rootfs: matches.get_one::<String>("rootfs").filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|read| *self = read)
    }
}
