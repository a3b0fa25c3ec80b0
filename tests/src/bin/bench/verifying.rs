//! What `--verify-nodes` costs.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{PostParams, WatchEvent, WatchParams};
use lab::aws::Instance;
use lab::{Cluster, Replica};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::Bench;
use crate::arrivals::{KUBELET_VERSION, UNLISTED};
use crate::contender::Contender;
use crate::report::{ALONE, percentile};

pub(crate) const NODES: u32 = 10_000;
const PREFIX: &str = "kube-approver.node-restriction.kubernetes.io";
/// Longer than a pass over all of them.
pub(crate) const AT_REST: Duration = Duration::from_secs(210);

impl Bench<'_> {
    pub(crate) async fn verified_nodes(&mut self) {
        self.register_all().await;
        let start = async |verifies: &str| {
            let mut command = Replica::command(
                &self.cluster.admin_kubeconfig,
                &self.aws.url,
                &[verifies, "--record-identities=false"],
            );
            Replica::spawn(&mut command).ready().await
        };
        // A kubelet that has nothing new to say writes its Node every 5 minutes.
        let heartbeats = async {
            let mut ticks = interval(Duration::from_mins(5) / NODES);
            for n in (0..NODES).cycle() {
                ticks.tick().await;
                self.cluster.patch_node(&Instance::worker(n).name, Cluster::readiness(true)).await;
            }
        };
        let measure = async {
            let without = start("--verify-nodes=false").await;
            // So that it too has paged in the SDK.
            self.aws.put(Instance::worker(3 * UNLISTED));
            self.join(3 * UNLISTED).await;
            sleep(Duration::from_secs(20)).await;
            let without = { without }.peak_mib();

            eprintln!("Verifying them for {} s...", AT_REST.as_secs());
            let writes = self.writes(&["nodes"]).await;
            let (approver, calls) = (start("--verify-nodes").await, self.aws.calls());
            sleep(AT_REST).await;
            let rate = (self.aws.calls() - calls) as f64 / AT_REST.as_secs_f64();
            let at_rest = [self.writes(&["nodes"]).await - writes, rate, approver.peak_mib() - without];

            let mut times = Vec::new();
            for node in (2 * UNLISTED..2 * UNLISTED + 30).map(Instance::worker) {
                self.aws.put(node.clone());
                times.push(self.seconds_to_labels(&node).await);
                sleep(Duration::from_millis(fastrand::u64(..1000))).await;
            }
            eprintln!("20 nodes a second for 30 s...");
            let calls = self.aws.calls();
            let (client, serving) = self.scale_up_in(&[&self.aws], Contender::Ours, UNLISTED).await;
            let calls = self.aws.calls() - calls;
            // Each of the 630 was created, and most have been labelled by now.
            assert!(self.writes(&["nodes"]).await - writes > 1000.0);
            (without, at_rest, percentile(times, 1.0), [client, serving.unwrap()], calls)
        };
        let (without, [writes, rate, mib], slowest, scale_up, calls) = tokio::select! {
            () = heartbeats => unreachable!(),
            measured = measure => measured,
        };

        let mut add = |what: &str, ours: f64, target: f64| {
            self.report.add(&format!("{NODES} verified Nodes{what}"), ours, ALONE, target)
        };
        add(", at rest: writes", writes, 0.0);
        add(", at rest: AWS calls a second", rate, 2.0);
        add(&format!(": peak MiB over the {without:.0} without"), mib, 15.0);
        add(": from registering to its labels, slowest of 30, s", slowest, 2.0);
        for (which, times) in ["client", "serving"].into_iter().zip(scale_up) {
            add(&format!(", scale-up: listing to {which} approval, p99, s"), percentile(times, 0.99), 2.0);
        }
        add(", scale-up: AWS calls", calls as f64, 450.0);
    }

    pub(crate) async fn register_all(&self) {
        eprintln!("Registering {NODES} Nodes that have their labels...");
        let register = async |n| _ = self.register(&Instance::worker(n), true).await;
        stream::iter(0..NODES).for_each_concurrent(16, register).await;
    }

    async fn register(&self, instance: &Instance, is_labelled: bool) -> Node {
        let mut labels = json!({"kubernetes.io/hostname": instance.name, "kubernetes.io/os": "linux"});
        if is_labelled {
            (labels[format!("{PREFIX}/machine")], labels[format!("{PREFIX}/group")]) =
                (json!(instance.id), json!("workers"));
        }
        let mut node =
            json!({"metadata": {"name": instance.name, "labels": labels}, "status": Cluster::readiness(true)});
        node["spec"] = json!({"providerID": format!("aws:///us-east-1a/{}", instance.id)});
        node["status"]["nodeInfo"] = json!({"kubeletVersion": KUBELET_VERSION});
        node["status"]["addresses"] =
            json!([{"type": "InternalIP", "address": instance.ip}, {"type": "Hostname", "address": instance.name}]);
        Api::all(self.cluster.admin.clone())
            .create(&PostParams::default(), &serde_json::from_value(node).unwrap())
            .await
            .unwrap()
    }

    async fn seconds_to_labels(&self, instance: &Instance) -> f64 {
        let (start, node) = (Instant::now(), self.register(instance, false).await);
        let (nodes, own) = (
            Api::<Node>::all(self.cluster.admin.clone()),
            WatchParams::default().fields(&format!("metadata.name={}", instance.name)),
        );
        let changed = nodes
            .watch(&own, &node.metadata.resource_version.unwrap())
            .await
            .unwrap()
            .boxed()
            .try_next()
            .await
            .unwrap();
        assert!(
            matches!(changed, Some(WatchEvent::Modified(node)) if node.metadata.labels.iter().flatten().count() == 4)
        );
        start.elapsed().as_secs_f64()
    }

    /// The writes to these resources so far, as the API server counts them. A heartbeat goes to a subresource.
    pub(crate) async fn writes(&self, resources: &[&str]) -> f64 {
        let metrics =
            self.cluster.admin.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
        let has = |line: &str, label: &str, values: &[&str]| {
            values.iter().any(|it| line.contains(&format!(",{label}=\"{it}\"")))
        };
        let samples = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && has(line, "resource", resources)
                && has(line, "subresource", &[""])
                && !has(line, "verb", &["GET", "LIST", "WATCH"])
        });
        samples.fold(0.0, |sum, line| sum + line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
    }
}
