//! `doctor`: can nodes join and renew now, and does anything get past the approver?

mod aws;
mod bypass;
mod finding;
mod identities;
mod installation;
mod nodes;
mod prefixes;
mod record_writes;
mod requests;
mod revocations;
mod rights;
mod tokens;

use std::net::IpAddr;

use anyhow::Result;
use approver_aws::SdkInventory;
use approver_core::ApiError;
use approver_core::gate::Gate;
use approver_core::identity::NodeIdentity;
use approver_core::text::causes;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::Client;

pub(crate) use self::bypass::is_kubeadms;
use self::finding::Finding;
use self::identities::Credentials;
use self::nodes::Forecast;
pub(crate) use self::rights::Subject;
use crate::config::Cloud;
use crate::deployed::{self, Installation};
use crate::exit::Outcome;
use crate::nodes::Node;
use crate::output::OutputArgs;
use crate::policy::{Policy, PolicyArgs};
use crate::{connect, kubelet};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver doctor                         # the approver that is deployed
  kube-approver doctor --config config.yaml    # what this config would do

Run it as a cluster admin, with the approver's AWS identity. It writes nothing, and exits 1 on any problem.")]
pub(crate) struct Args {
    /// The service account whose rights to check [default: the deployed approver's, or else your own rights]
    #[arg(long, value_name = "NAMESPACE:NAME")]
    service_account: Option<rights::Account>,

    /// The name of the approver's Lease [default: the deployed approver's, or else kube-approver]
    #[arg(long, value_name = "NAME")]
    leader_election_id: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let policy = deployed::policy_or(&args.policy).await?;
    let cluster = args.policy.cluster.config().await?;
    let mut findings = vec![Finding::ok("cluster", &cluster.cluster_url)];
    let server = cluster.cluster_url.host().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
    let doctor = Doctor { client: connect::client(cluster)?, server, policy, findings: &mut findings };
    doctor.examine(&args).await?;

    finding::print(&findings, &args.output)?;
    Ok(if findings.iter().any(Finding::is_problem) { Outcome::No } else { Outcome::Yes })
}

struct Doctor<'a> {
    client: Client,
    /// The address at which that reaches the API server, unless it uses a name.
    server: Option<IpAddr>,
    policy: Policy,
    findings: &'a mut Vec<Finding>,
}

impl Doctor<'_> {
    async fn examine(mut self, args: &Args) -> Result<()> {
        let client = &self.client.clone();
        let installations = self.installations().await;
        let chosen = Installation::choose(&installations).ok().flatten();
        let is_shadow = !installations.is_empty() && installations.iter().all(|it| it.run.dry_run);
        if let Some(chosen) = chosen.filter(|_| args.policy.is_given()) {
            self.findings.push(installation::compare(client, chosen, &self.policy.config).await);
        }
        let subject = Subject::new(args.service_account.clone(), args.leader_election_id.as_deref(), chosen);
        self.add("rbac", rights::check(client, &subject, &self.policy.config).await);

        let gate = self.value("bypass", Gate::read(client).await);
        if let Some(gate) = &gate {
            self.add("bypass", bypass::check(client, gate, &self.policy.config, is_shadow).await);
        }
        self.findings.extend(bypass::check_node_restriction(client).await);
        if self.policy.config.judges_clients() {
            self.add("token", tokens::check(client, &self.policy.config.aws).await);
        }

        let (records, credentials) = self.identities(&subject).await.unwrap_or_default();
        self.add("revocation", revocations::check(client, &subject, &records).await);

        let on_aws = self.policy.config.cloud == Cloud::Aws;
        if on_aws && !aws::check(&mut self.policy, self.findings).await {
            let message = "no Node or request was checked, as AWS cannot be read";
            self.findings.push(Finding::warning("node", message, "mend the above and run doctor again"));
            return Ok(());
        }
        let approver = self.policy.approver(&mut Default::default()).await?;
        // Records or a list that cannot be read have had their finding.
        let approver = &self.policy.with_records(approver.clone(), client).await.unwrap_or(approver);
        let Some(nodes) = self.value("node", crate::nodes::read(client).await) else { return Ok(()) };
        let states = nodes.iter().map(Node::entry).collect();
        if credentials.is_some() {
            self.add("identity", identities::check_keys(client, &records, &states).await);
        }
        self.add("request", requests::check(client, approver, &states, &self.policy.config.aws, is_shadow).await);
        if !on_aws {
            self.add("prefix", prefixes::check_without_cloud(client, self.server, &self.policy.config).await);
        } else if self.policy.config.aws.allow.iter().any(|entry| !entry.extra_ip_prefixes.is_empty()) {
            let inventory = SdkInventory::new(&self.policy.sdk().await?, &self.policy.config.aws);
            let checked = prefixes::check_extra(client, self.server, &inventory, &self.policy.config, &nodes).await;
            self.add("prefix", checked);
        }
        let forecast = Forecast {
            approver,
            key: &kubelet::new_key()?,
            policy: &self.policy.config.aws,
            credentials: credentials.as_ref(),
            built_in_renews: gate.is_some_and(|gate| gate.lets_renew()),
        };
        self.findings.extend(forecast.of_all(&nodes).await);
        Ok(())
    }

    async fn installations(&mut self) -> Vec<Installation> {
        match Installation::all(&self.client).await {
            Ok(all) => {
                self.add("approver", installation::check(&self.client, &all).await);
                all
            }
            Err(error) => {
                let fix = error.downcast_ref().map_or("use the version of kube-approver that is deployed", fix_for);
                self.findings.push(Finding::problem("approver", causes(error.as_ref()), fix));
                Vec::new()
            }
        }
    }

    /// Records that are left from a time with recording on may have marks of revocation, so they are read in any case.
    async fn identities(&mut self, subject: &Subject<'_>) -> Option<(Vec<NodeIdentity>, Option<Credentials>)> {
        let read = identities::read(&self.client).await;
        if !self.policy.config.record_identities {
            return Some((read.ok()?.0, None));
        }
        if read.as_ref().is_err_and(ApiError::is_not_found) {
            let fix = "install the chart with config.recordIdentities, which adds it";
            self.findings.push(Finding::problem("identity", "the cluster has no CRD for NodeIdentity", fix));
            return None;
        }
        let (records, unreadable) = self.value("identity", read)?;
        self.findings.extend(unreadable);
        let checked = identities::check(&self.client, &records).await;
        let (finding, credentials) = self.value("identity", checked)?;
        let mut flaws = Vec::new();
        if !subject.is_dry_run {
            let tried = record_writes::check(&self.client, subject, records.last()).await;
            flaws = self.value("identity", tried).unwrap_or_default();
        }
        if !flaws.iter().any(Finding::is_problem) {
            self.findings.push(finding);
        }
        self.findings.extend(flaws);
        Some((records, credentials))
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
