//! `user`: a kubeconfig for a person.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_core::Invalid;
use approver_core::text::{parse_duration, quote};
use approver_ops::{bad_input, connect, timed_out};
use approver_pki::user::{self, Endpoint, MIN_TTL, Person};
use jiff::Timestamp;

use crate::connect::ClusterArgs;
use crate::exit::Outcome;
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
    let person = Person::new(&args.name, &args.groups)?;
    if let Some(path) = args.out.as_ref().filter(|path| !args.overwrite && path.symlink_metadata().is_ok()) {
        return Err(bad_input(format!("{} exists; give --overwrite to replace it", path.display())));
    }
    let config = args.cluster.config().await?;
    let endpoint = Endpoint::new(&config, args.server.as_deref()).map_err(bad_input)?;
    let asked_at = Timestamp::now();
    let credential = match user::issue(&connect::client(config)?, &person, args.ttl, args.timeout).await {
        Err(error) if error.reason() == approver_pki::Error::TIMED_OUT => return Err(timed_out(args.timeout, error)),
        issued => issued?,
    };

    let groups = Vec::from_iter(args.groups.iter().map(|group| quote(group))).join(", ");
    let (serial, not_after) = (credential.serial(), credential.not_after());
    eprintln!("issued to {} in the groups [{groups}]: serial {serial}, valid until {not_after}", quote(&args.name));
    let granted = Duration::from_secs(not_after.duration_since(asked_at).as_secs().max(0).unsigned_abs());
    // The signer takes 5 minutes off a lifetime of 8 hours or more, and clocks differ.
    if granted + (args.ttl / 50).clamp(Duration::from_mins(1), Duration::from_mins(6)) < args.ttl {
        let [asked, granted] = [args.ttl, granted].map(humantime::format_duration);
        eprintln!("the signer shortened the lifetime from {asked} to {granted}; see its --cluster-signing-duration");
    }

    let kubeconfig = credential.kubeconfig(&endpoint)?;
    match &args.out {
        Some(path) => approver_ops::output::write_private(path, kubeconfig.as_bytes())?,
        None => output::print(kubeconfig)?,
    }
    Ok(Outcome::Yes)
}
