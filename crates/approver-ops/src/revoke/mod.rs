//! `revoke`: contain a node that was taken over.
//!
//! ```text
//! targets ─► the list ─► a refused write ─► marks, cordon, Event, Secrets ─► --evict ─► what is left to do
//! ```
//!
//! The list comes first, and no later step's failure keeps the others from being tried.

mod exposed;
mod gaps;
mod node;
mod secrets;
mod targets;
mod undo;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use approver_core::identity::{Note, Revocation, RevocationList};
use approver_core::text::{causes, list, printable};
use approver_core::{ApiError, cluster};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep};
use tracing::warn;

pub use self::exposed::Exposed;
use self::node::Bound;
use self::targets::Target;
pub use self::targets::all_records;
pub use self::undo::undo;
use crate::deployed::ReadFlags;
use crate::doctor::NOT_FOLLOWED;
use crate::output::count;

/// An API server loads its policies once a second.
const TO_TAKE_EFFECT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 16;

pub struct Order {
    pub sought: Vec<String>,
    pub reason: String,
    pub evict: bool,
    pub force: bool,
    pub dry_run: bool,
    pub read_flags: ReadFlags,
}

/// Takes each line of the result.
pub type Say<'a> = &'a dyn Fn(&str) -> Result<()>;

pub async fn revoke(client: Client, order: Order, say: Say<'_>) -> Result<()> {
    let (targets, by) =
        tokio::join!(targets::find(&client, &order.sought, order.force), cluster::own_username(&client));
    let targets = targets?;
    if order.dry_run {
        let verb = if order.evict { "revoke and evict" } else { "revoke" };
        return targets.iter().try_for_each(|it| say(&format!("would {verb} {it}; nothing was written")));
    }
    let mut note = Note::default();
    (note.by, note.at, note.reason) = (by.ok().flatten().unwrap_or_default(), Timestamp::now(), order.reason.clone());
    Containment { revocations: RevocationList::of(&client), client, note, order }.run(&targets, say).await
}

struct Containment {
    client: Client,
    revocations: RevocationList,
    note: Note,
    order: Order,
}

/// What was done about one Node.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    exposed: Exposed,
    /// Whether that is all that it could read.
    is_whole: bool,
    is_marked: bool,
    failures: Vec<String>,
}

impl Report {
    fn attempt<T>(&mut self, step: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        step.map_err(|error| self.failures.push(causes(error.into().as_ref()))).ok()
    }
}

impl Containment {
    async fn run(&self, targets: &[Target], say: Say<'_>) -> Result<()> {
        let entries = Vec::from_iter(targets.iter().map(|target| target.entry(&self.note)));
        let refused = match self.revocations.add(&entries).await {
            Ok(()) => self.confirm(&entries).await,
            Err(error) if error.is_not_found() => Err(anyhow::anyhow!(
                "the API server still takes their writes, as refusing them needs Kubernetes 1.30; \
                 until their certificates expire, only a new CA stops those"
            )),
            Err(error) => return Err(error.into()),
        };

        let each = stream::iter(targets).map(|target| self.contain(target, refused.is_ok())).buffered(AT_ONCE);
        let reports: Vec<Report> = each.collect().await;
        reports.iter().flat_map(|report| &report.lines).try_for_each(|line| say(line))?;
        say(&self.what_is_left(targets, &reports))?;
        let is_marked = reports.iter().all(|report| report.is_marked);
        gaps::find(&self.client, is_marked, self.order.read_flags).await.iter().for_each(|gap| warn!("{gap}"));

        let failures = Vec::from_iter(reports.iter().flat_map(|report| &report.failures));
        match refused {
            Ok(()) if failures.is_empty() => Ok(()),
            Ok(()) => bail!("the names are revoked, and this is not done; run it again: {}", list(failures)),
            Err(error) => {
                failures.iter().for_each(|failure| warn!("{failure}"));
                Err(error)
            }
        }
    }

    async fn confirm(&self, entries: &[Revocation]) -> Result<()> {
        let confirm =
            async |entry: &Revocation| await_effect(async || self.revocations.refuses(&entry.node, None).await).await;
        stream::iter(entries).map(confirm).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// This follows the refusal of the node's writes, so that it can undo none of it.
    async fn contain(&self, target: &Target, is_refused: bool) -> Report {
        let (mut report, name) = (Report::default(), &target.name);
        report.lines.push(match is_refused {
            true => format!("{target} is revoked: the API server refuses every write by that name"),
            false => format!("{target} is NOT stopped: no write by that name was seen to be refused"),
        });
        for record in &target.records {
            // The list holds its requests too, and `gaps` says if the approver cannot see that.
            match self.revocations.mark(&record.machine, self.note.at).await {
                Ok(()) => report.is_marked |= record.certificates.is_some(),
                Err(error) => warn!("{error}"),
            }
        }
        if let Some(node) = &target.node {
            if report.attempt(node::set_cordon(&self.client, name, true).await).is_some() {
                report.lines.push("  its Node is cordoned".to_owned());
            }
            let why = if self.note.reason.is_empty() { "no reason was given" } else { &self.note.reason };
            let message = printable(&format!("revoked by {}: {why}", self.note.by), 900);
            if let Err(error) = node.notice("Revoked", &message).record(&self.client).await {
                warn!("{error}");
            }
        }
        let mut exposed = Exposed::default();
        // Once the pods are gone, nothing else would say which Secrets to rotate.
        let mut note = async |pods: &[Bound]| {
            exposed.extend(secrets::readable_through(&self.client, pods).await?);
            exposed = exposed.store(&self.client, name).await?;
            anyhow::Ok(())
        };
        let noted = if self.order.evict {
            node::evict(&self.client, name, note).await.map(|pods| {
                report
                    .lines
                    .push(format!("  its Node is deleted with {}, and no pod is bound to it", count(pods, "pod")));
            })
        } else {
            async { note(&node::pods(&self.client, name).await?).await }.await
        };
        Report { is_whole: report.attempt(noted).is_some(), exposed, ..report }
    }

    fn what_is_left(&self, targets: &[Target], reports: &[Report]) -> String {
        let mut exposed = Exposed::default();
        reports.iter().for_each(|report| exposed.extend(report.exposed.clone()));
        let each = |names: &BTreeSet<String>| {
            String::from_iter(names.iter().map(|it| format!("\n       {}", printable(it, 320))))
        };
        let names = Vec::from_iter(targets.iter().map(|it| it.name.as_str())).join(" ");
        let mut steps = Vec::new();
        if !self.order.evict {
            steps.push(format!(
                "End its reads of Secrets, which deletes its pods: kube-approver revoke --evict {names}"
            ));
        }
        steps.push("Stop the machine, and delete any bootstrap token that it has.".to_owned());
        steps.push("Restart each API server. A watch that the node has open lasts until then.".to_owned());
        steps.push(match exposed.secrets.len() {
            0 if reports.iter().all(|report| report.is_whole) => {
                "Only then rotate the Secrets of the pods that it has had. No pod that was found on it names one."
                    .to_owned()
            }
            0 => "Only then rotate the Secrets of its pods. They could not be listed.".to_owned(),
            n => format!("Only then rotate the {} that it could read:{}", count(n, "Secret"), each(&exposed.secrets)),
        });
        if let n @ 1.. = exposed.service_accounts.len() {
            let (accounts, each) = (count(n, "service account"), each(&exposed.service_accounts));
            steps.push(format!("Look in the audit log for what it did as its pods' {accounts}:{each}"));
        }
        steps
            .iter()
            .zip(1..)
            .fold("\nWhat is left to do:".to_owned(), |text, (step, n)| format!("{text}\n  {n}. {step}"))
    }
}

/// Waits until the API server does as the list says.
async fn await_effect(has_effect: impl AsyncFn() -> Result<bool, ApiError>) -> Result<()> {
    let started = Instant::now();
    loop {
        match has_effect().await {
            Ok(true) => return Ok(()),
            Err(error) if error.is_refusal() || started.elapsed() > TO_TAKE_EFFECT => {
                bail!("the list is written, and its effect is not confirmed: {error}")
            }
            _ if started.elapsed() > TO_TAKE_EFFECT => bail!("the list is written, and {NOT_FOLLOWED}"),
            _ => sleep(Duration::from_millis(100)).await,
        }
    }
}
