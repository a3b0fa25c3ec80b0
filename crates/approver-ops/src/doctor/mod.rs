//! Can nodes join and renew now, and does anything get past the approver?

mod bypass;
mod fleet;
mod identities;
mod installation;
mod nodes;
mod protections;
mod record_writes;
mod registration;
mod requests;
mod revocations;
mod rights;

use std::time::Duration;

use anyhow::Result;
use approver_core::gate::{Gate, Registration};
use approver_core::identity::{NodeIdentity, Records};
use approver_core::text::causes;
use approver_core::{ApiError, Approver};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::Client;

#[cfg(feature = "aws")]
pub(crate) use self::bypass::is_kubeadms;
pub use self::fleet::{InFleet, examine_fleets};
use self::identities::Credentials;
use self::nodes::Forecast;
use self::protections::Situation;
pub(crate) use self::revocations::NOT_FOLLOWED;
pub(crate) use self::rights::Subject;
use crate::deployed::{Deployed, Installation, ReadFlags};
pub use crate::finding::{Finding, Status, grouped};
pub use crate::rights::ServiceAccount;
use crate::{Cloud, Error, Policy, connect, kubelet};

/// Which approver to examine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whose rights to check. The default is the caller's own.
    pub service_account: Option<ServiceAccount>,
    /// The name of its Lease. The default is `kube-approver`.
    pub lease: Option<String>,
    /// The time by which a request's age is told. The default is the present.
    pub now: Option<Timestamp>,
    /// The binary's own: with this the chart's installations are checked, and give the first two their defaults.
    pub read_flags: Option<ReadFlags>,
    /// The binary's own: whether to compare the policy with the deployed one.
    pub compares_policies: bool,
    /// The binary's own: the fleet that serves the cluster, which is checked in place of any installation.
    pub fleet: Option<InFleet>,
}

/// Runs the checks of `kube-approver doctor`, but for those of the chart's pods, and writes nothing.
///
/// It wants a cluster admin's rights, and the approver's identity at its source. What it cannot read is a finding.
pub async fn examine(cluster: kube::Config, policy: &Policy, options: &Options) -> Result<Vec<Finding>, Error> {
    let findings = vec![Finding::ok("cluster", &cluster.cluster_url)];
    let client = connect::client(cluster).map_err(Error::of)?;
    let mut doctor = Doctor { client, policy, findings, situation: Situation::default() };
    doctor.examine(options).await.map_err(Error::of)?;
    Ok(protections::describe(policy, &doctor.situation).into_iter().chain(doctor.findings).collect())
}

struct Doctor<'a> {
    client: Client,
    policy: &'a Policy,
    findings: Vec<Finding>,
    situation: Situation,
}

/// The records, from one reading.
#[derive(Default)]
struct OnRecord {
    whole: Vec<NodeIdentity>,
    /// `None` if the policy keeps none.
    view: Option<Records>,
    credentials: Option<Credentials>,
}

impl Doctor<'_> {
    async fn examine(&mut self, options: &Options) -> Result<()> {
        let (client, config, source) = (&self.client.clone(), self.policy.config(), &*self.policy.source);
        let installations = self.installations(options.read_flags.filter(|_| options.fleet.is_none())).await;
        let chosen = Installation::choose(&installations).ok().flatten();
        let mut is_shadow = !installations.is_empty() && installations.iter().all(|it| it.run.dry_run);
        if let Some(fleet) = &options.fleet {
            let findings;
            (findings, is_shadow) = fleet.check().await?;
            self.findings.extend(findings);
        }
        if let Some(chosen) = chosen.filter(|_| options.compares_policies) {
            self.findings.push(installation::compare(client, chosen, config).await);
        }
        let warnings = self.policy.warnings().into_iter();
        self.findings.extend(warnings.map(|warning| Finding::warning("config", warning, "see that you mean it")));
        let subject = Subject::new(options.service_account.clone(), options.lease.as_deref(), chosen);
        self.add("rbac", rights::check(client, &subject, config).await);

        let gate = self.value("bypass", Gate::read(client).await);
        if let Some(gate) = &gate {
            self.add("bypass", bypass::check(client, gate, config, is_shadow).await);
        }
        let has_tickets = self.registration(&subject).await;
        self.findings.extend(bypass::check_node_restriction(client).await);
        if config.judges_clients() {
            self.add("token", source.check_tokens(client).await);
        }

        let OnRecord { whole: records, view, credentials } = self.identities(&subject).await.unwrap_or_default();
        self.situation = Situation { gate: gate.clone(), is_shadow, knows_keys: credentials.is_some(), has_tickets };
        self.add("revocation", revocations::check(client, &subject, &records).await);

        if let Err(name) = source.check_access(client, &mut self.findings).await {
            let message = format!("no Node or request was checked, as {name} cannot be read");
            self.findings.push(Finding::warning("node", message, "mend the above and run doctor again"));
            return Ok(());
        }
        let approver = self.policy.approver(Some(client), &mut Default::default()).await?;
        let approver = &view.into_iter().fold(approver, Approver::record_identities);
        let Some(nodes) = self.value("node", crate::nodes::read(client).await) else { return Ok(()) };
        let states = nodes.iter().map(|node| node.slim.entry()).collect();
        if credentials.is_some() {
            self.add("identity", identities::check_keys(client, &records, &states).await);
        }
        self.findings.extend(identities::check_reused_names(&records, &states));
        let now = options.now.unwrap_or_else(Timestamp::now);
        self.add("request", requests::check(client, approver, &states, now, is_shadow).await);
        if approver.judges_serving() {
            self.findings.push(match approver.reserved(Duration::from_mins(1)).await {
                Ok(_) => Finding::ok("reserved", "no worker gets a name or an address of the API server"),
                Err(failure) => Finding::problem("reserved", failure, "mend that, and run doctor again"),
            });
        }
        self.findings.extend(source.check_cluster(client, approver, &nodes).await);
        let forecast = Forecast {
            approver,
            key: &kubelet::new_key()?,
            source,
            credentials: credentials.as_ref(),
            has_machines: config.cloud != Cloud::None,
            gate: gate.as_ref(),
        };
        self.findings.extend(forecast.of_all(&nodes).await);
        Ok(())
    }

    /// Returns whether a dead machine's key is seen to be unable to register.
    async fn registration(&mut self, subject: &Subject<'_>) -> bool {
        let Some(registration) = self.value("registration", Registration::read(&self.client).await) else {
            return false;
        };
        let (config, before) = (self.policy.config(), self.findings.len());
        self.add("registration", registration::check(&self.client, &registration, subject, config).await);
        !registration.is_open(&config.ignore_nodes) && !self.findings[before..].iter().any(Finding::is_problem)
    }

    async fn installations(&mut self, read_flags: Option<ReadFlags>) -> Vec<Installation> {
        let Some(read_flags) = read_flags else { return Vec::new() };
        match Deployed::read(&self.client, read_flags).await {
            Ok(deployed) => {
                self.add("approver", installation::check(&self.client, &deployed).await);
                deployed.installations
            }
            Err(error) => {
                let fix = error.downcast_ref().map_or("use the version of kube-approver that is deployed", fix_for);
                self.findings.push(Finding::problem("approver", causes(error.as_ref()), fix));
                Vec::new()
            }
        }
    }

    /// Records that are left from a time with recording on may have marks of revocation, so they are read in any case.
    async fn identities(&mut self, subject: &Subject<'_>) -> Option<OnRecord> {
        let view = Records::of(&self.client);
        let read = identities::read(&view).await;
        if !self.policy.config().records_identities() {
            return Some(OnRecord { whole: read.ok()?.0, ..OnRecord::default() });
        }
        let Some((records, unreadable, is_defined)) = self.value("identity", read) else {
            // So that the failure is not reported again for each Node.
            return Some(OnRecord { view: Some(Records::from_iter([])), ..OnRecord::default() });
        };
        self.findings.extend(unreadable);
        let checked = identities::check(&self.client, &records).await;
        let (finding, credentials) = self.value("identity", checked)?;
        let mut flaws = Vec::new();
        if !subject.is_dry_run && !is_defined {
            flaws = self.value("identity", subject.check_may_define(&self.client).await).unwrap_or_default();
        } else if !subject.is_dry_run {
            let tried = record_writes::check(&self.client, subject, records.last()).await;
            flaws = self.value("identity", tried).unwrap_or_default();
        }
        if !flaws.iter().any(Finding::is_problem) {
            self.findings.push(finding);
        }
        self.findings.extend(flaws);
        Some(OnRecord { whole: records, view: Some(view), credentials })
    }

    fn add(&mut self, check: &'static str, findings: Result<Vec<Finding>, ApiError>) {
        let findings = self.value(check, findings);
        self.findings.extend(findings.into_iter().flatten());
    }

    /// What could not be checked is not known to be sound.
    fn value<T>(&mut self, check: &'static str, read: Result<T, ApiError>) -> Option<T> {
        read.map_err(|error| self.findings.push(Finding::problem(check, &error, fix_for(&error)))).ok()
    }
}

/// Whether Kubernetes is older than 1.`minor`.
fn is_before(version: &Info, minor: u32) -> bool {
    version.minor.trim_end_matches('+').parse().is_ok_and(|own: u32| own < minor)
}

fn fix_for(error: &ApiError) -> &'static str {
    if error.is_refusal() { "run doctor as a cluster admin" } else { "check the kubeconfig and the API server" }
}
