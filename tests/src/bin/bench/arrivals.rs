//! Nodes that ask before EC2 lists them, as they do in a real scale-up.

use serde_json::json;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use approver_core::csr;
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use futures::future::join_all;
use lab::Cluster;
use lab::aws::{Aws, Instance};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Bench;
use crate::contender::{Approvals, Contender};
use crate::report::{ALONE, percentile};

const LISTING_LAG: Duration = Duration::from_secs(5);
/// The stand-in starts with the instances below this.
pub(crate) const UNLISTED: u32 = 20_000;
pub(crate) const KUBELET_VERSION: &str = "v1.34.3";

/// When each CSR was seen to be approved.
struct Seen(watch::Sender<HashMap<String, Instant>>);

impl Seen {
    async fn during<T>(cluster: &Cluster, work: impl AsyncFnOnce(&Self) -> T) -> T {
        let (seen, mut approvals) = (Self(watch::Sender::default()), Approvals::watch(cluster).await);
        let follow = async {
            loop {
                let (name, at) = approvals.next().await;
                seen.0.send_modify(|times| _ = times.insert(name, at));
            }
        };
        tokio::select! {
            never = follow => never,
            result = work(&seen) => result,
        }
    }

    /// The seconds from `since` to the approval of a CSR, which are none if that came first.
    async fn approval(&self, name: &str, since: Instant) -> f64 {
        let at = self.0.subscribe().wait_for(|times| times.contains_key(name)).await.unwrap()[name];
        at.saturating_duration_since(since).as_secs_f64()
    }
}

impl Bench<'_> {
    /// Returns when EC2 began to list the instance, and the seconds from then to the approval.
    async fn join_early(&self, seen: &Seen, account: &Aws, node: &Instance, csr: Csr) -> (Instant, f64) {
        let name = self.cluster.file(csr).await;
        sleep(LISTING_LAG).await;
        account.put(node.clone());
        let listed = Instant::now();
        (listed, seen.approval(&name, listed).await)
    }

    /// The seconds from each node's listing to its client approval and to its serving approval, and the AWS calls.
    pub(crate) async fn arrivals(&self, contender: Contender, first: u32) -> (Vec<f64>, Option<Vec<f64>>, usize) {
        eprintln!("{contender}: 20 nodes a second for 30 s...");
        let _process = (contender.prepare(&self.cluster, &self.aws).await)();
        self.join(first - UNLISTED).await;
        let calls_before = self.aws.calls();
        let (client, serving) = self.scale_up_in(&[&self.aws], contender, first).await;
        (client, serving, self.aws.calls() - calls_before)
    }

    /// The same times for an approver that is running, with the nodes spread over these accounts.
    pub(crate) async fn scale_up_in(
        &self,
        accounts: &[&Aws],
        contender: Contender,
        first: u32,
    ) -> (Vec<f64>, Option<Vec<f64>>) {
        let arrive = async |seen: &Seen, n: u32| {
            sleep(Duration::from_millis(50) * n).await;
            let node = Instance::worker(first + n);
            let csr = node.bootstrap().named(&node.id);
            let (listed, client) = self.join_early(seen, accounts[n as usize % accounts.len()], &node, csr).await;
            let mut serving = node.serving();
            if contender == Contender::Recording {
                let issued = self.cluster.issued(&node.id).await;
                let certificate = pem::parse(csr::certificate(&issued).unwrap()).unwrap();
                serving = serving.extra(Fingerprint::EXTRA, &Fingerprint::of(certificate.contents()).to_extra());
            }
            self.register_as(&node.name).await;
            if contender == Contender::BuiltIn {
                return (client, None);
            }
            (client, Some(seen.approval(&self.cluster.file(serving).await, listed).await))
        };
        let times = Seen::during(&self.cluster, async |seen| join_all((0..600).map(|n| arrive(seen, n))).await).await;
        let (client, serving): (Vec<f64>, Vec<Option<f64>>) = times.into_iter().unzip();
        (client, serving.into_iter().collect())
    }

    /// Creates a Node as its kubelet would, and counts a refusal.
    async fn register_as(&self, name: &str) {
        let mut node = json!({"metadata": {"name": name}, "status": Cluster::readiness(true)});
        node["status"]["nodeInfo"] = json!({"kubeletVersion": KUBELET_VERSION});
        let request = http::Request::post("/api/v1/nodes")
            .header("Content-Type", "application/json")
            .header("Impersonate-User", format!("system:node:{name}"))
            .header("Impersonate-Group", "system:nodes");
        if self.cluster.admin.request_text(request.body(node.to_string().into_bytes()).unwrap()).await.is_err() {
            self.refused.update(|count| count + 1);
            self.cluster.add_node(name, node["status"].take()).await;
        }
    }

    pub(crate) async fn scale_up(&mut self) {
        let (_signer, mut results) = (self.signer(), Vec::new());
        self.cluster.shut_the_gate().await;
        for (contender, first) in
            [Contender::Recording, Contender::BuiltIn, Contender::Floor].into_iter().zip((UNLISTED..).step_by(1000))
        {
            results.push(self.arrivals(contender, first).await);
            self.cluster.open_the_gate().await;
        }

        let client = |n: usize| percentile(results[n].0.clone(), 0.99);
        let work = "Scale-up, 20 nodes a second";
        let peers = [Some(client(1)), Some(client(2))];
        self.report.add(&format!("{work}: listing to client approval, p99, s"), client(0), peers, 1.0);
        for (which, share, target) in [("median", 0.5, None), ("p99", 0.99, Some(1.0))] {
            let serving = |n: usize| results[n].1.clone().map(|times| percentile(times, share));
            let what = format!("{work}: listing to serving approval, {which}, s");
            self.report.add(&what, serving(0).unwrap(), [serving(1), serving(2)], target);
        }
        self.report.add(&format!("{work}: AWS calls"), results[0].2 as f64, ALONE, 435.0);
    }

    pub(crate) async fn recovery(&mut self) {
        eprintln!("Holding 1000 CSRs for 50 s...");
        let nodes = Vec::from_iter((UNLISTED..UNLISTED + 1000).map(Instance::worker));
        let approver = self.approver(&[]).await;
        let names = self.cluster.file_all(nodes.iter().map(Instance::bootstrap)).await;
        sleep(Duration::from_secs(50)).await;
        assert_eq!(approver.metric("waiting_nodes").await, 1000.0);

        let calls_before = self.aws.calls();
        let all_fine = async |seen: &Seen| {
            nodes.iter().for_each(|node| self.aws.put(node.clone()));
            let listed = Instant::now();
            percentile(join_all(names.iter().map(|name| seen.approval(name, listed))).await, 1.0)
        };
        let seconds = Seen::during(&self.cluster, all_fine).await;
        self.report.add("1000 held for 50 s become fine: time, s", seconds, ALONE, 6.0);
        self.report.add(
            "1000 held for 50 s become fine: AWS calls",
            (self.aws.calls() - calls_before) as f64,
            ALONE,
            None,
        );
    }

    /// Every other honest node has the very token that the junk comes from.
    pub(crate) async fn flood(&mut self) {
        eprintln!("30 junk CSRs a second for 30 s...");
        let _approver = self.approver(&["--allow-shared-token"]).await;
        let junk = async |n: u32| {
            sleep(Duration::from_secs(1) * n / 30).await;
            self.cluster.file(Csr::bootstrap(&Instance::worker(2 * UNLISTED + n).name)).await;
        };
        let honest = async |seen: &Seen, n: u32| {
            sleep(Duration::from_millis(1030) * n).await;
            let node = Instance::worker(UNLISTED + n);
            let csr = if n.is_multiple_of(2) { node.bootstrap() } else { Csr::bootstrap(&node.name) };
            self.join_early(seen, &self.aws, &node, csr).await.1
        };
        let both =
            async |seen: &Seen| tokio::join!(join_all((0..900).map(junk)), join_all((0..30).map(|n| honest(seen, n))));
        let (_, times) = Seen::during(&self.cluster, both).await;
        for (first, token) in [(0, "its own"), (1, "the junk's")] {
            let slowest = percentile(times.iter().copied().skip(first).step_by(2), 1.0);
            let what = format!("During 30 junk CSRs a second, on {token} token: listing to approval, slowest, s");
            self.report.add(&what, slowest, ALONE, 3.0);
        }
    }

    /// They are listed, in a group that is not allowed, so each look asks both services.
    pub(crate) async fn old_holds(&mut self) {
        eprintln!("Holding 300 CSRs for two minutes...");
        let approver = self.approver(&[]).await;
        for node in (UNLISTED..UNLISTED + 300).map(|n| Instance::worker(n).in_group("batch")) {
            self.aws.put(node.clone());
            self.cluster.file(node.bootstrap()).await;
            sleep(Duration::from_millis(50)).await;
        }
        sleep(Duration::from_mins(1)).await;
        let calls_before = self.aws.calls();
        sleep(Duration::from_mins(1)).await;
        assert_eq!(approver.metric("waiting_nodes").await, 300.0);
        self.report.add(
            "300 held, in their second minute: AWS calls",
            (self.aws.calls() - calls_before) as f64,
            ALONE,
            60.0,
        );
    }
}
