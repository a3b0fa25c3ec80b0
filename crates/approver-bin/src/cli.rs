//! The command line.

use clap::{CommandFactory, FromArgMatches, Parser};
use prometheus_client::registry::Registry;
use tracing::warn;

use crate::exit::Outcome;
use crate::{commands, help, logging, variables};

/// Approves a Kubernetes node's certificate requests only when AWS, Cluster API or your own list confirms who is asking.
#[derive(Parser)]
#[command(name = "kube-approver", version, max_term_width = 110, after_help = AFTER_HELP)]
pub(crate) enum Command {
    /// Print a config under which the cluster's present Nodes pass
    Init(commands::init::Args),
    /// Watch the cluster and decide its nodes' certificate requests
    Run(commands::run::Args),
    /// Say what would happen to CSRs and why, live or offline; writes nothing
    Check(commands::check::Args),
    /// Wait for one node's client CSR, verify it and approve it
    Approve(commands::approve::Args),
    /// Say whether nodes can join and renew now, and whether anything gets past the approver
    Doctor(commands::doctor::Args),
    /// Check a config file or Helm values, with no cluster and no AWS
    Validate(commands::validate::Args),
    /// Say which instance has which certificates
    Identities(commands::identities::Args),
    /// Contain a node: refuse every write by its name, and hold its requests
    Revoke(commands::revoke::Args),
    /// Trust a node's present certificate and let it register, as after a restore of etcd
    Adopt(commands::adopt::Args),
    /// Open the gate that a fleet has shut in a cluster, with no approver running
    Lift(commands::lift::Args),
    /// On a node: get the kubelet's first certificate by proving the instance
    Join(commands::join::Args),
    /// Make a kubeconfig for a person
    User(commands::user::Args),
    /// Show, publish or retire the client CAs that aggregated API servers trust
    Trust(commands::trust::Args),
    /// Run the opt-in controllers for user credentials, enrollment and trust
    Pki(commands::pki::Args),
    /// Print the definitions of UserCredential and Enrollment
    Crds,
    /// Print shell completions
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

const AFTER_HELP: &str = "\
Examples:
  kube-approver init > config.yaml
  kube-approver run --region eu-west-1 --allowed-asgs workers
  kube-approver check --pending    # why is this CSR pending?
  kube-approver doctor             # can nodes join and renew now?

Every flag also reads KUBE_APPROVER_<FLAG>. A flag beats its variable, which beats the config file.
Exit codes: 0 yes; 1 refused, a problem or a failure; 2 bad usage or input; 3 timed out.";

impl Command {
    pub(crate) async fn execute(self) -> anyhow::Result<Outcome> {
        let mut registry = Registry::default();
        match &self {
            Self::Run(args) => args.log.install(&mut registry),
            Self::Pki(args) => args.log.install(&mut registry),
            _ => logging::warnings_only(),
        }
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        variables::unknown(&definition(), names).iter().for_each(|warning| warn!("{warning}"));

        match self {
            Self::Init(args) => commands::init::execute(args).await,
            Self::Run(args) => commands::run::execute(args, registry).await,
            Self::Check(args) => commands::check::execute(args).await,
            Self::Approve(args) => commands::approve::execute(args).await,
            Self::Doctor(args) => commands::doctor::execute(args).await,
            Self::Validate(args) => commands::validate::execute(&args),
            Self::Identities(args) => commands::identities::execute(args).await,
            Self::Revoke(args) => commands::revoke::execute(args).await,
            Self::Adopt(args) => commands::adopt::execute(args).await,
            Self::Lift(args) => commands::lift::execute(args).await,
            Self::Join(args) => commands::join::execute(args).await,
            Self::User(args) => commands::user::execute(args).await,
            Self::Trust(args) => commands::trust::execute(args).await,
            Self::Pki(args) => commands::pki::execute(args, registry).await,
            Self::Crds => commands::pki::print_crds(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "kube-approver", &mut script);
                crate::output::print(script).map(|()| Outcome::Yes)
            }
        }
    }
}

pub(crate) fn definition() -> clap::Command {
    help::lay_out(variables::from_environment(Command::command()))
}

pub(crate) fn parse() -> Command {
    Command::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit())
}

#[test]
fn the_definition_is_consistent() {
    definition().debug_assert();
}
