//! `trust`: the client CAs that aggregated API servers trust.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use approver_core::text::parse_duration;
use approver_ops::bad_input;
use approver_ops::input::Input;
use approver_pki::trust::{Authorities, Publication, Trust};
use serde::Serialize;

use crate::connect::ClusterArgs;
use crate::exit::Outcome;
use crate::output::{self, OutputArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver trust show
  kube-approver trust publish --client-ca new-ca.crt --dry-run")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,

    /// Print the difference, and write nothing
    #[arg(long, global = true)]
    dry_run: bool,

    /// For trying things out where no API server rewrites the ConfigMap
    #[arg(long, global = true, hide = true, default_value = "kube-system")]
    trust_namespace: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each CA with its role, fingerprint and expiry
    Show(OutputArgs),
    /// Merge CAs and header names in
    Publish(PublishArgs),
    /// Remove one CA, but never the last
    Retire {
        /// Its SHA-256 fingerprint, as `trust show` or openssl prints it
        fingerprint: String,

        /// How long to watch for it being put back; API servers look once a minute
        #[arg(long, default_value = "70s", value_parser = parse_duration, value_name = "DURATION")]
        watch_for: Duration,
    },
}

#[derive(clap::Args)]
struct PublishArgs {
    /// PEM file of CAs whose certificates name a user
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    client_ca: Vec<PathBuf>,

    /// PEM file of CAs whose certificates may speak for any user
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    front_proxy_ca: Vec<PathBuf>,

    /// Headers in which a front proxy gives the username
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    username_headers: Vec<String>,

    /// Headers in which it gives groups
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    group_headers: Vec<String>,

    /// Headers in which it gives the user's uid
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    uid_headers: Vec<String>,

    /// Prefixes of headers in which it gives extras
    #[arg(long, value_delimiter = ',', value_name = "PREFIXES")]
    extra_headers_prefix: Vec<String>,

    /// Common names that a front proxy may have; '' for any
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    allowed_names: Option<Vec<String>>,

    /// Let the allowed names go from any to some, or back
    #[arg(long)]
    force: bool,
}

impl PublishArgs {
    fn read(self) -> Result<Publication> {
        let names = |given: Vec<String>| {
            given.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
        };
        let mut publication = Publication::default();
        publication.client_ca = read_authorities(&self.client_ca)?;
        publication.front_proxy_ca = read_authorities(&self.front_proxy_ca)?;
        publication.username_headers = names(self.username_headers);
        publication.group_headers = names(self.group_headers);
        publication.uid_headers = names(self.uid_headers);
        publication.extra_headers_prefix = names(self.extra_headers_prefix);
        publication.allowed_names = self.allowed_names.map(names);
        publication.force = self.force;
        if publication.is_empty() {
            return Err(bad_input("there is nothing to publish: give --client-ca, --front-proxy-ca or a header list"));
        }
        Ok(publication)
    }
}

fn read_authorities(paths: &[PathBuf]) -> Result<Authorities> {
    let mut authorities = Authorities::default();
    for path in paths {
        let source = Input::read(path)?;
        authorities.add_pem(&source.text).map_err(|error| source.error(error))?;
    }
    Ok(authorities)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    role: &'static str,
    subject: String,
    fingerprint: String,
    not_after: String,
    added_by_us: bool,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let trust = async || {
        anyhow::Ok(Trust::new(args.cluster.client().await?).in_namespace(&args.trust_namespace).dry_run(args.dry_run))
    };
    let changes = match args.action {
        Action::Show(output) => return show(&trust().await?, &output).await,
        Action::Publish(publish) => {
            let publication = publish.read()?;
            trust().await?.publish(&publication).await?
        }
        Action::Retire { fingerprint, watch_for } => {
            if !args.dry_run {
                trust().await?.dry_run(true).retire(&fingerprint, watch_for).await?;
                eprintln!("retiring it, and watching for {} s whether it is put back", watch_for.as_secs());
            }
            trust().await?.retire(&fingerprint, watch_for).await?
        }
    };
    output::print(if changes.is_empty() { "no change".to_owned() } else { changes.join("\n") } + "\n")?;
    if args.dry_run {
        eprintln!("this was a dry run, and nothing was written");
    }
    Ok(Outcome::Yes)
}

async fn show(trust: &Trust, output: &OutputArgs) -> Result<Outcome> {
    let rows: Vec<Row> = (trust.show().await?.into_iter())
        .map(|ca| Row {
            role: ca.role.as_str(),
            subject: ca.certificate.subject().to_owned(),
            fingerprint: ca.certificate.fingerprint(),
            not_after: ca.certificate.not_after().to_string(),
            added_by_us: ca.added_by_us,
        })
        .collect();
    output.print(&rows, ["ROLE", "SHA-256", "EXPIRES", "OURS", "SUBJECT"], |row| {
        vec![[row.role, &row.fingerprint, &row.not_after, if row.added_by_us { "yes" } else { "no" }, &row.subject]]
    })?;
    Ok(Outcome::Yes)
}
