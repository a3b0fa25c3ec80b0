//! Whether a fleet does for each Cluster what its label asks.

use anyhow::Result;
use approver_cluster_api::{Cluster, ClusterName, Fleet, Mode};
use approver_core::text::{causes, quote};
use futures::{StreamExt, stream};
use kube::Client;

use super::installation::{A_TAKEOVER, leader};
use crate::deployed::{DEFAULT_LEASE, Installation};
use crate::finding::Finding;
use crate::fleet::order::{self, Orders};
use crate::fleet::{self, Gate, Owner};
use crate::{Config, bad_input, connect};

const CHECK: &str = "fleet";
const AT_ONCE: usize = 64;

/// The binary's own: one Cluster of a fleet, as its management cluster has it.
#[derive(Clone, derive_more::Debug)]
#[debug("{name}")]
pub struct InFleet {
    /// The management cluster.
    pub management: Client,
    /// The Cluster.
    pub name: ClusterName,
    /// The fleet's policy.
    pub config: Config,
}

impl InFleet {
    /// Also returns whether it is only a dry run there.
    pub(super) async fn check(&self) -> Result<(Vec<Finding>, bool)> {
        let mut clusters = clusters(&self.management, &self.config).await?.into_iter();
        let cluster = clusters.find(|it| it.name().as_ref() == Some(&self.name));
        let cluster = cluster.ok_or_else(|| bad_input(format!("there is no Cluster {}", self.name)))?;
        let (findings, mode) = check(&self.management, &self.config, &cluster).await;
        Ok((findings, mode == Mode::DryRun))
    }
}

/// The binary's own: how each Cluster of these fleets stands. It judges no Node.
pub async fn examine_fleets(management: &Client, fleets: &[(Installation, Config)]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (installation @ Installation { workload, namespace, pods, .. }, config) in fleets {
        let ready = format!("{installation} has {} of {} pods ready", pods.ready, pods.all);
        let fix = format!("kubectl -n {namespace} describe {workload}, and read its pods' logs");
        findings.push(if pods.ready == 0 {
            Finding::problem("approver", ready, fix)
        } else {
            Finding::ok("approver", ready)
        });
        let mut clusters = clusters(management, config).await?;
        clusters.sort_by_key(Cluster::name);
        let each = stream::iter(&clusters).map(|cluster| check(management, config, cluster)).buffered(AT_ONCE);
        findings.extend(each.map(|(findings, _)| findings).concat().await);
    }
    Ok(findings)
}

async fn clusters(management: &Client, config: &Config) -> Result<Vec<Cluster>> {
    let Some(section) = &config.cluster_api else { return Ok(Vec::new()) };
    Ok(Fleet::list(management, section).await?)
}

/// Also returns the mode that it is in.
async fn check(management: &Client, config: &Config, cluster: &Cluster) -> (Vec<Finding>, Mode) {
    let Some((name, section)) = cluster.name().zip(config.cluster_api.as_ref()) else { return (Vec::new(), Mode::Off) };
    let (order, flaw) = Orders::new(section.default_mode()).read(cluster);
    let relabel =
        format!("kubectl -n {} label --overwrite cluster {} {}=MODE", name.namespace(), name.name(), Mode::LABEL);
    let mut findings =
        Vec::from_iter(flaw.map(|it| Finding::problem(CHECK, format!("{name}: {}", it.message), &relabel)));
    let events =
        format!("kubectl -n {} events --for cluster/{}, and read the approver's log", name.namespace(), name.name());
    let problem = |what: &str| Finding::problem(CHECK, format!("{name}: {what}"), &events);
    let ok = |what: &str| Finding::ok(CHECK, format!("{name}: {what}"));

    let mut mode = order.mode;
    let look = async {
        let client = connect::client(fleet::workload(management, &name).await?)?;
        let owner = Gate::read(&client).await?.owner();
        let is_ours = owner == Owner::Fleet(name.to_string());
        if is_ours && !order.lifts && mode != Mode::Enforce {
            mode = Mode::Enforce;
            findings.extend(
                findings
                    .is_empty()
                    .then(|| Finding::warning(CHECK, format!("{name}: {}", order::lost(mode)), &relabel)),
            );
        }
        anyhow::Ok(match (owner, mode) {
            (Owner::Fleet(other), _) if !is_ours => problem(&format!("its Secret leads to the Cluster {other}")),
            (Owner::Fleet(_), Mode::DryRun | Mode::Off) => {
                problem(&format!("it is labelled {mode}, and its gate is still shut"))
            }
            (_, Mode::Off) => ok("it is off"),
            (_, Mode::DryRun) => ok("it is a dry run, so nothing is written there until it is labelled enforce"),
            (Owner::Nobody, Mode::Enforce) => problem("it is to be enforced, and has no gate"),
            (owner, Mode::Enforce) => match leader(&client, ("kube-system", DEFAULT_LEASE), A_TAKEOVER).await? {
                None => problem("its gate is shut, and no replica leads there"),
                Some(_) if owner == Owner::Another => Finding::warning(
                    CHECK,
                    format!("{name}: its gate is not the fleet's"),
                    "uninstall the release that has it",
                ),
                Some(leader) => ok(&format!("it is enforced, and led by {}", quote(&leader))),
            },
        })
    };
    let finding = look.await.unwrap_or_else(|error| match (order.mode, causes(error.as_ref())) {
        (Mode::Off, cause) => ok(&format!("it is off, and was not seen to have no gate: {cause}")),
        (_, cause) if !cluster.is_initialized => {
            Finding::warning(CHECK, format!("{name}: it is not up yet: {cause}"), &events)
        }
        (_, cause) => problem(&cause),
    });
    findings.push(finding);
    (findings, mode)
}
