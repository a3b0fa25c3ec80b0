//! What it costs that a key ends with its machine, and how soon it does.

use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::rbac::v1::Role;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use lab::aws::Instance;
use lab::machines::{Machine, Management, NAMESPACE, Provider};
use lab::{Cluster, Replica, binary};
use serde_json::json;
use tokio::time::sleep;

use crate::Bench;
use crate::arrivals::UNLISTED;
use crate::contender::Contender;
use crate::report::{ALONE, percentile};
use crate::verifying::{AT_REST, NODES};

impl Bench<'_> {
    pub(crate) async fn tickets(&mut self) {
        self.scale_up_with_and_without().await;
        self.cluster.shut_the_gate().await;
        self.machines_end().await;
        self.cluster.rewind("empty").await;
        self.cluster.shut_the_gate().await;
        self.rest_and_then_instances_end().await;
    }

    async fn scale_up_with_and_without(&mut self) {
        let (mut growth, mut busiest, mut refused) = ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for round in 0..self.rounds {
            let mut p99 = [[0.0; 2]; 2];
            for has_tickets in [round % 2 == 0, round % 2 != 0] {
                self.cluster.rewind("empty").await;
                let (_signer, mut writes) = (self.signer(), Vec::new());
                if has_tickets {
                    self.cluster.shut_the_gate().await;
                }
                let roles = Api::<Role>::namespaced(self.cluster.admin.clone(), "kube-system");
                let changes = watcher(roles, Default::default())
                    .try_filter(|it| std::future::ready(matches!(it, watcher::Event::Apply(_))));
                (UNLISTED..UNLISTED + 600).for_each(|n| _ = self.aws.cloud().instances.remove(&Instance::worker(n).id));
                let (client, serving, _) = tokio::select! {
                    () = changes.default_backoff().map(|_| writes.push(Instant::now())).collect::<()>() => unreachable!(),
                    times = self.arrivals(Contender::Recording, UNLISTED) => times,
                };
                p99[usize::from(has_tickets)] = [client, serving.unwrap()].map(|times| percentile(times, 0.99));
                if has_tickets {
                    let in_ten_seconds = |from: &Instant| {
                        writes.iter().filter(|at| (*from..*from + Duration::from_secs(10)).contains(*at)).count()
                    };
                    busiest.push(writes.iter().map(in_ten_seconds).max().unwrap() as f64 / 10.0);
                    refused.push(self.refused.take().into());
                }
            }
            (0..2).for_each(|which| growth[which].push(p99[1][which] - p99[0][which]));
        }
        let mut add = |what: &str, rounds: &[f64], target| {
            self.report.add_rounds(&format!("Tickets, 20 nodes a second: {what}"), rounds, ALONE, Some(target));
        };
        add("first tries to register that are refused", &refused, 0.0);
        add("writes a second, in the busiest 10 s", &busiest, 10.0);
        add("growth of the client approvals' p99, s", &growth[0], 0.15);
        add("growth of the serving approvals' p99, s", &growth[1], 0.15);
    }

    async fn rest_and_then_instances_end(&mut self) {
        self.register_all().await;
        let written = async || self.writes(&["nodes", "roles", "nodeidentities", "events"]).await;
        let (before, _approver) = (written().await, Replica::start(&self.cluster, &self.aws.url, &[]).await);
        eprintln!("Resting for {} s...", AT_REST.as_secs());
        sleep(AT_REST).await;
        let writes = written().await - before;

        let end = async |n: u32| {
            sleep(Duration::from_secs(2) * n).await;
            let node = Instance { state: "terminated", ..Instance::worker(n * 997) };
            self.aws.put(node.clone());
            self.seconds_to_taint(&node.name, Instant::now()).await
        };
        let slowest = percentile(join_all((0..10).map(end)).await, 1.0);
        assert!(written().await - before >= 10.0);
        self.report.add(&format!("Tickets, {NODES} Nodes at rest: writes"), writes, ALONE, 0.0);
        self.report.add(
            &format!("{NODES} Nodes: from an instance's end to its taint, slowest of 10, s"),
            slowest,
            ALONE,
            60.0,
        );
    }

    async fn machines_end(&mut self) {
        let machines = Vec::from_iter((0..10).map(|n| Machine::new(Provider::Vsphere, n)));
        Management::with(&self.cluster, &Vec::from_iter(&machines)).await;
        let section = json!({"namespace": NAMESPACE, "cluster": "prod", "allow": [{"machineDeployment": "md-0"}]});
        let config = json!({"cloud": "cluster-api", "clusterApi": section}).to_string();
        let (config, mut command) = (self.cluster.scratch.write("ends.yaml", config), binary(&self.aws.url));
        command.args(["run", "--config", &config, "--kubeconfig", &self.cluster.admin_kubeconfig]);
        join_all(machines.iter().map(|it| self.cluster.add_node(&it.node, Cluster::readiness(true)))).await;
        let (_approver, mut times) = (Replica::spawn(&mut command).ready().await, Vec::new());
        for machine in &machines {
            sleep(Duration::from_millis(1000 + fastrand::u64(..500))).await;
            let start = Instant::now();
            self.cluster.kubectl_ok(&format!("-n {NAMESPACE} delete machine {} --wait=false", machine.name)).await;
            times.push(self.seconds_to_taint(&machine.node, start).await);
        }
        self.report.add("From a Machine's deletion to its taint, slowest of 10, s", percentile(times, 1.0), ALONE, 2.0);
    }

    async fn seconds_to_taint(&self, node: &str, since: Instant) -> f64 {
        lab::eventually("the taint", async || self.cluster.is_tainted(node).await.then(|| since.elapsed()))
            .await
            .as_secs_f64()
    }
}
