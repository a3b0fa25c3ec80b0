//! `user`: a kubeconfig for a person.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_core::Invalid;
use approver_core::text::parse_duration;
use approver_pki::user::{self, Endpoint, MIN_TTL, Person};

use crate::connect::{self, ClusterArgs};
use crate::exit::{Outcome, bad_input, timed_out};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kube-approver user ana@example.com --groups developers --ttl 8h --out ana.kubeconfig

It uses your own rights, and the key never leaves this machine. A certificate cannot be revoked.")]
pub(crate) struct Args {
    /// The username
    name: String,

    /// The user's groups
    #[arg(long, value_delimiter = ',')]
    groups: Vec<String>,

    /// The lifetime to ask for; the signer may grant less
    #[arg(long, default_value = "8h", value_parser = parse_ttl, value_name = "DURATION")]
    ttl: Duration,

    /// The API server's address for the kubeconfig [default: that of your own]
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    /// Where to write the kubeconfig, with mode 0600 [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,

    /// How long to wait for the signer
    #[arg(long, default_value = "1m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,

    #[command(flatten)]
    cluster: ClusterArgs,
}

fn parse_ttl(text: &str) -> Result<Duration, Invalid> {
    Some(parse_duration(text)?)
        .filter(|ttl| *ttl >= MIN_TTL)
        .ok_or_else(|| Invalid::new(text, "at least 10m, the least that Kubernetes grants"))
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let person = Person::new(&args.name, args.groups)?;
    if let Some(path) = args.out.as_ref().filter(|path| !args.overwrite && path.symlink_metadata().is_ok()) {
        return Err(bad_input(format!("{} exists; give --overwrite to replace it", path.display())));
    }
    let config = args.cluster.config().await?;
    let endpoint = Endpoint::new(&config, args.server.as_deref()).map_err(bad_input)?;
    let credential = match user::issue(&connect::client(config)?, &person, args.ttl, args.timeout).await {
        Err(error) if error.reason() == approver_pki::Error::TIMED_OUT => return Err(timed_out(args.timeout, error)),
        issued => issued?,
    };

    let kubeconfig = credential.kubeconfig(&endpoint)?;
    match &args.out {
        Some(path) => output::write_private(path, kubeconfig.as_bytes())?,
        None => output::print(kubeconfig)?,
    }
    eprintln!("valid until {}", credential.not_after());
    Ok(Outcome::Yes)
}
