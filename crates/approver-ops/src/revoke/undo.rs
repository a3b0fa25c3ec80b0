//! `revoke --undo`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use approver_core::NodeName;
use approver_core::identity::{NodeIdentity, Revocation, RevocationList};
use approver_core::text::{list, quote};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt};
use tracing::warn;

use super::node;
use super::{AT_ONCE, Exposed, Say, await_effect, targets};

const AFTERWARDS: &str = "
Every unexpired certificate of that name works again, a thief's too, so a host that was reinstalled needs a new name.
A kubelet whose Node was evicted needs a restart, to register again.";

#[derive(Default)]
struct Plan {
    /// Those whose marks and old entries go.
    machines: BTreeSet<String>,
    /// The names that were given. Any other stays while a machine that was not given is on its entry.
    whole: BTreeSet<NodeName>,
    names: BTreeSet<NodeName>,
}

impl Plan {
    /// Returns whether anything that is revoked answers to `text`.
    fn add(
        &mut self,
        text: &str,
        entries: &[Revocation],
        records: &[NodeIdentity],
        old: &BTreeMap<String, String>,
    ) -> bool {
        let (text, mut machines, mut names) = (text.trim_start_matches("system:node:"), Vec::new(), Vec::new());
        let is_revoked = |record: &&NodeIdentity| {
            record.spec.revoked.is_some()
                || entries.iter().any(|entry| entry.node.as_str() == record.spec.node)
                || old.values().any(|value| value.split(' ').next() == record.metadata.name.as_deref())
        };
        for record in records.iter().filter(|record| record.answers_to(text)).filter(is_revoked) {
            machines.push(record.name_any());
            names.extend(record.spec.node.parse::<NodeName>());
        }
        for (fingerprint, value) in old {
            let machine = value.split(' ').next().filter(|machine| [machine, &&**fingerprint].contains(&&text));
            machines.extend(machine.map(str::to_owned));
        }
        for entry in entries {
            if entry.node.as_str() == text {
                machines.extend_from_slice(entry.machines());
                self.whole.insert(entry.node.clone());
            } else if entry.machines().iter().any(|machine| machine == text) {
                machines.push(text.to_owned());
            } else {
                continue;
            }
            names.push(entry.node.clone());
        }
        let is_known = !machines.is_empty() || !names.is_empty();
        self.machines.extend(machines);
        self.names.extend(names);
        is_known
    }

    /// The machines for whose sake a name stays.
    fn keepers<'a>(&self, entry: Option<&'a Revocation>) -> Vec<&'a String> {
        let machines = entry.filter(|entry| !self.whole.contains(&entry.node)).map_or(&[][..], Revocation::machines);
        machines.iter().filter(|machine| !self.machines.contains(*machine)).collect()
    }
}

/// Returns whether every name was lifted.
pub async fn undo(client: &Client, sought: &[String], is_dry_run: bool, say: Say<'_>) -> Result<bool> {
    let revocations = RevocationList::of(client);
    let (entries, old) = (revocations.entries().await?, revocations.fingerprints().await?.unwrap_or_default());
    let (records, mut plan) = (targets::all_records(client).await, Plan::default());
    if let Some(text) = sought.iter().find(|text| !plan.add(text, &entries, &records, &old)) {
        bail!("nothing was lifted, as {} was not revoked: it is not on the list, and no record marks it", quote(text));
    }
    if is_dry_run {
        let each = plan.names.iter().map(NodeName::as_str).chain(plan.machines.iter().map(String::as_str));
        say(&format!("would restore {}; nothing was written", list(each)))?;
        return Ok(true);
    }

    // The list goes last, so that a run that fails half way can be repeated.
    for machine in &plan.machines {
        revocations.unmark(machine).await?;
    }
    let mut lifted = Vec::new();
    for name in &plan.names {
        let entry = entries.iter().find(|entry| entry.node == *name);
        if let keepers @ [_, ..] = &plan.keepers(entry)[..] {
            for machine in entry.into_iter().flat_map(Revocation::machines).filter(|it| !keepers.contains(it)) {
                revocations.remove(name, Some(machine)).await?;
            }
            say(&format!(
                "{name} stays revoked, for {}; give that name to lift it",
                list(keepers.iter().map(|it| quote(it)))
            ))?;
            continue;
        }
        if entry.and_then(|entry| entry.note.as_ref()).is_some_and(|note| note.cordoned) {
            node::set_cordon(client, name, false).await?;
        }
        revocations.remove(name, None).await?;
        if let Err(error) = Exposed::forget(client, name).await {
            warn!("{error}");
        }
        lifted.push(name);
    }

    let confirm = async |name: &NodeName| {
        let own = records.iter().filter(|record| record.spec.node == name.as_str());
        let mut certificates = own.flat_map(|record| &record.spec.certificates).map(|it| it.sha256);
        let listed = certificates.find(|it| old.contains_key(&it.to_string()));
        await_effect(async || Ok(!revocations.refuses(name, listed).await?)).await?;
        let is_cordoned = node::get(client, name).await?.is_some_and(|node| node.is_cordoned);
        let cordon =
            if is_cordoned { "; its Node stays cordoned, which is not known to be this command's doing" } else { "" };
        say(&format!("{name} is restored{cordon}"))
    };
    stream::iter(lifted.iter().copied()).map(confirm).buffered(AT_ONCE).try_collect::<()>().await?;
    if !lifted.is_empty() {
        say(AFTERWARDS)?;
    } else if plan.names.is_empty() {
        say(&format!("{} is restored", list(plan.machines.iter().map(|it| quote(it)))))?;
    }
    Ok(lifted.len() == plan.names.len())
}
