//! `cloud: cluster-api`.

mod inventory;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use approver_cluster_api::{Allow, ClusterApi, Member, Policy, Survey};
use approver_core::text::{causes, list, quote};
use approver_core::{Reason, Verifier, async_trait};
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::sync::OnceCell;

use super::Support;
use crate::finding::Finding;
use crate::nodes::Node;
use crate::output::count;
use crate::{Config, bad_input, connect};

struct Machines {
    policy: Policy,
    judges_clients: bool,
    /// One that is given wins over any other way to find it.
    management: Option<Client>,
    /// Its metrics are in the first registry that it was asked with.
    source: OnceCell<Arc<ClusterApi>>,
}

pub(crate) fn support(config: &Config, management: Option<Client>) -> Result<Box<dyn Support>> {
    let missing = || bad_input("cloud: cluster-api needs the section clusterApi in the config file");
    let policy = config.cluster_api.clone().ok_or_else(missing)?;
    if policy.lets_pick_names() && !config.records_identities() {
        return Err(bad_input(
            "a name with * in clusterApi.nodeNames needs records, which recordIdentities or signers leaves out",
        ));
    }
    if policy.is_of_a_fleet() && !config.judges_clients() {
        return Err(bad_input("a fleet decides its clusters' client requests, so signers cannot be serving"));
    }
    Ok(Box::new(Machines { policy, judges_clients: config.judges_clients(), management, source: OnceCell::new() }))
}

/// The management cluster is that of the kubeconfig, or else the pod's own, or else the one that is judged.
pub(crate) async fn management(kubeconfig: Option<&PathBuf>, judged: Option<&Client>) -> Result<Client> {
    match (kubeconfig, kube::Config::incluster()) {
        (Some(path), _) => Ok(connect::following(path, None).await?.0),
        (None, Ok(own)) => connect::deciding_client(own),
        (None, Err(_)) => {
            judged.cloned().ok_or_else(|| bad_input("found no management cluster: set clusterApi.kubeconfig"))
        }
    }
}

impl Machines {
    async fn source(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<&Arc<ClusterApi>> {
        let start = async {
            if self.policy.is_of_a_fleet() {
                let ways =
                    "give it namespace and cluster; or for a fleet, use the chart's profile fleet, and --cluster";
                return Err(bad_input(format!("clusterApi names no Cluster: {ways}")));
            }
            let client = match &self.management {
                Some(given) => given.clone(),
                None => management(self.policy.kubeconfig.as_ref(), judged).await?,
            };
            Ok(Arc::new(ClusterApi::watch(client, self.policy.clone()).metrics(registry)))
        };
        self.source.get_or_try_init(|| start).await
    }

    fn findings(&self, Survey { is_paused, machines, pools, .. }: &Survey) -> Vec<Finding> {
        let cluster = format!("the Cluster {} in {}", self.policy.cluster(), self.policy.namespace());
        let mut findings =
            vec![Finding::ok("management", format!("{cluster} has {}", count(machines.len(), "Machine")))];
        if *is_paused {
            let message = format!("{cluster} is paused, so nothing is denied and no Machine counts as gone");
            findings.push(Finding::warning(
                "management",
                message,
                "let it go on when the move or the maintenance is over",
            ));
        }
        for (at, entry) in self.policy.allow().iter().enumerate() {
            findings.push(match machines.iter().chain(pools).filter(|it| it.admitted_by.contains(&at)).count() {
                0 => Finding::warning(
                    "group",
                    format!("{entry} matches no Machine"),
                    "correct it, unless it is scaled to zero",
                ),
                n => Finding::ok("group", format!("{entry} matches {}", count(n, "Machine"))),
            });
        }
        let names = |is_one: fn(&&Member) -> bool| Vec::from_iter(machines.iter().filter(is_one).map(|it| &it.name));
        if let sharing @ [_, ..] = &names(|it| it.lacks_a_proof && !it.admitted_by.is_empty())[..]
            && self.judges_clients
        {
            let message = format!("{} has no token of its own, so no successor could join", list(sharing));
            let fix =
                "take any token out of its template; for a pool or Talos set allowSharedToken, or `signers: serving`";
            findings.push(Finding::problem("token", message, fix));
        }
        if let by_file @ [_, ..] = &names(|it| it.joins_by_a_file && !it.admitted_by.is_empty())[..]
            && self.judges_clients
        {
            let message = format!("{} joins by discovery.file, so it has no token that shows who asks", list(by_file));
            let fix =
                "take discovery.file out of its template; if that file has a bootstrap token, set allowSharedToken";
            findings.push(Finding::problem("token", message, fix));
        }
        if let guests @ [_, ..] = &names(|it| !it.is_trusted)[..] {
            let message =
                format!("the addresses of {} are on the word of their guests", count(guests.len(), "Machine"));
            findings.push(Finding::ok("management", message));
        }
        findings
    }
}

#[async_trait]
impl Support for Machines {
    async fn verifier(&self, judged: Option<&Client>, registry: &mut Registry) -> Result<Arc<dyn Verifier>> {
        Ok(self.source(judged, registry).await?.clone())
    }

    fn verifier_on(&self, files: &[PathBuf]) -> Result<(Arc<dyn Verifier>, Vec<String>)> {
        let (snapshot, notes) = inventory::read(files)?;
        Ok((Arc::new(ClusterApi::of_snapshot(snapshot, self.policy.clone())), notes))
    }

    fn warnings(&self) -> Vec<String> {
        let broken = self.policy.allow().iter().filter_map(Allow::broken_pattern);
        broken
            .map(|text| format!("{} in clusterApi.allow is not a valid pattern, so it matches nothing", quote(text)))
            .collect()
    }

    fn is_machine_id(&self, text: &str) -> bool {
        self.policy.machine_of(text).is_some()
    }

    async fn check_access(&self, judged: &Client, findings: &mut Vec<Finding>) -> Result<(), &'static str> {
        let survey = async { anyhow::Ok(self.source(Some(judged), &mut Registry::default()).await?.survey().await?) };
        match survey.await {
            Ok(survey) => findings.extend(self.findings(&survey)),
            Err(error) => {
                let fix = "give --management-kubeconfig, for a user who may get, list and watch Clusters, Machines, \
                           KubeadmConfigs and their templates in clusterApi.namespace";
                findings.push(Finding::problem("management", causes(error.as_ref()), fix));
                return Err("Cluster API");
            }
        }
        Ok(())
    }

    fn proofs(&self) -> String {
        let shared = self.policy.allow().iter().any(Allow::takes_shared_token);
        format!("its Machine's own token{}", if shared { ", or any token where allowSharedToken is set" } else { "" })
    }

    fn advice(&self, reason: Reason, _: &Node, _: bool) -> Option<&'static str> {
        match reason {
            Reason::INSTANCE_NOT_FOUND => Some("add the form of its name to clusterApi.nodeNames, or delete the Node"),
            Reason::INSTANCE_NOT_ALLOWED => Some("add its group to clusterApi.allow"),
            Reason::INSTANCE_AMBIGUOUS => Some("give its Machine a name that no other has"),
            Reason::SAN_NOT_LISTED | Reason::SAN_NOT_OWNED => Some(
                "compare the Node's addresses with its Machine's; see the kubelet's --node-ip, extraIpPrefixes and clusterApi.nodeNames",
            ),
            _ => None,
        }
    }
}
